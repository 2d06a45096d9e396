"""A `for` in a model. A short constant range unrolls; a long or symbolic one becomes a loop node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import NotStatic, TlflowError
from tlflow.lang.diagnostics import TooLarge
from tlflow.lang.staging.aliases import Merge, by_identity
from tlflow.lang.staging.branches import as_node, heap_of, like
from tlflow.lang.staging.heap import Frozen, Route
from tlflow.lang.staging.tensors import TensorStager
from tlflow.lang.values import Rows, Scalar, Span, Tensor, has_rows
from tlflow.ops import indexing

Body = Callable[..., tuple[Any, ...]]

_MOST_UNROLLED = 16  # iterations, where there is a choice: more would compile slowly, and gain little
_WHERE = "all iterations of a loop of symbolic length"


def loop(stager: TensorStager, source: Any, body: Body, assigned: tuple[Any, ...], read: Sequence[Any]) -> Any:
    if type(source) is Tensor or has_rows(source):
        if type(source) is Tensor:
            stager.expect_vector(source)
        owner: Any = stager.copy(source) if type(source) is Tensor else source[:]
        span = stager.span(0, (owner if type(owner) is Tensor else stager.stack(owner)).shape[0])
        return loop(stager, span, lambda at, *state: body(stager.index(owner, at), *state), assigned, read)
    if isinstance(source, Span):
        try:
            return Rolled(stager, source, body, assigned, read).run()
        except NotStatic as error:
            error.unknown = (*error.unknown, *source)
            raise
    is_long = isinstance(source, range) and source.stop - source.start > _MOST_UNROLLED
    if is_long and stager.can_roll and not stager.index_lengths:
        outer, stager.can_unroll = stager.can_unroll, True
        try:
            return Rolled(stager, source, body, assigned, read).run()
        except TooLarge:
            raise
        except TlflowError:
            pass  # a true mistake shows again in the iteration that makes it
        finally:
            stager.can_unroll = outer
    return _unrolled(stager, stager.iterate(source), body, assigned)


def _unrolled(stager: TensorStager, items: Any, body: Body, assigned: tuple[Any, ...]) -> Any:
    """A loop that is heading far past the limit on nodes is refused long before it gets there."""
    first = g.next_serial()
    for done, item in enumerate(items):
        made = g.next_serial() - first
        if done >= _MOST_UNROLLED and made > stager.most_nodes // 10:
            count = items.stop - items.start if isinstance(items, range) else len(items)
            if made * count > 2 * stager.most_nodes * done:
                raise stager.too_many_nodes(
                    f"the first {done:,} of this loop's {count:,} iterations have made {made:,}"
                )
        assigned = body(item, *assigned)
    return assigned


def _refuse_updates_of_pushed(before: Frozen, after: Frozen, changed: list[Route], pushed: list[Tensor]) -> None:
    for route in changed:
        handle, successor = (state.at(route[:-1]).original for state in (before, after))
        if type(handle) is Tensor and handle.value is not before.at(route) and successor in pushed:
            notes = ["the Vec's element would change too; push a `clone()` of it"]
            raise NotStatic("a loop of symbolic length cannot update in place a tensor that it has pushed", notes=notes)


class _ChangesMore(Exception):
    """The body changes something that the loop does not carry yet."""


class Rolled:
    """Stages the body again and again, until the loop carries all that it changes, and knows what may be an alias."""

    def __init__(
        self,
        stager: TensorStager,
        span: range | Span,
        body: Body,
        assigned: Any,
        read: Sequence[Any],
        may_stop: bool = False,
    ) -> None:
        """If it `may_stop`, the first of the assigned variables says whether it goes on."""
        self.stager, self.span, self.body, self.may_stop = stager, span, body, may_stop
        self.count = g.largest(span.stop - span.start, 0)
        self.heap = heap_of(stager, assigned, read)
        self.start = self.heap.freeze(assigned)
        self.routes: list[Route] = [(len(self.heap.cells), 0)] if may_stop else []
        self.handles: list[Route] = []  # of the tensors and containers that an iteration replaces by others
        self.merge = Merge(stager.aliases, self.heap.cells)  # its slots are those routes, and the cells in `pushed`
        self.stale: dict[int, Any] = {}  # what an iteration leaves stale, of the handles from before the loop
        self.pushed: dict[int, list[g.Node]] = {}  # for each Vec that grows, by its cell, what one iteration adds

    def run(self) -> Any:
        while True:
            try:
                with self.stager.tentatively():
                    self.stager.stage()
                    initial = [as_node(self.start.at(route)) for route in self.routes]
                    for rows in self.pushed.values():
                        initial.append(g.constant(0, (self.count * len(rows), *rows[0].shape), rows[0].dtype))
                    results = g.loop(self.count, initial, self._iteration, may_stop=self.may_stop)
                break
            except _ChangesMore:
                pass
            finally:
                self.heap.install(self.start, {})
        variables = self._install([*map(self.finished, results)])
        groups = dict(zip(self.pushed, map(Rows, results[len(self.routes) :])))
        self.merge.apply(self.heap.freeze(variables).handles(self.handles) | groups)
        for cell, group in groups.items():
            self.heap.cells[cell] += self._rows(group)
        return variables

    def finished(self, result: g.Node) -> g.Node:
        """A carried value, as the code after the loop gets it."""
        return result

    def _install(self, nodes: Sequence[g.Node]) -> Any:
        new = {route: like(self.start.at(route), x) for route, x in zip(self.routes, nodes)}
        return self.heap.install(self.start, new, self.handles)

    def _iteration(self, counter: g.Size, carried: list[g.Node]) -> list[g.Node]:
        variables = self._install(carried)
        earlier_rows = {cell: Rows(None) for cell in self.pushed}
        for cell, group in earlier_rows.items():
            self.heap.cells[cell].append(group)
        before = self.heap.freeze(variables)
        stale = self._begin_aliases(before, earlier_rows)
        self.stager.carried.append((min((x.serial for x in carried), default=0), carried))
        try:
            variables = self.body(self.span.start + counter, *variables)
        finally:
            self.stager.carried.pop()
        self.stager.stage()
        handles = self._cut_pushes(before)
        pushed = {cell: [tensor.value for tensor in tensors] for cell, tensors in handles.items()}
        after = self.heap.freeze(variables)
        changed = self.heap.differences(before, after, _WHERE)
        _refuse_updates_of_pushed(before, after, changed.values, [tensor for row in handles.values() for tensor in row])
        routes = [route for route in changed.values if route not in self.routes]
        if self.stager.can_unroll and not all(isinstance(before.at(r), g.Node | Scalar) for r in routes):
            raise NotStatic("unrolling keeps these scalars known")
        replaced = [route for route in changed.handles if route not in self.handles]
        self.handles += replaced
        all_rows = {cell: [*tensors, earlier_rows.get(cell, Rows(None))] for cell, tensors in handles.items()}
        shares_more = self._end_aliases(after, all_rows, stale)
        pushes_more = pushed.keys() != self.pushed.keys() or any(map(self._is_news, pushed.items()))
        if routes or replaced or shares_more or pushes_more:
            self.routes, self.pushed = self.routes + routes, pushed
            raise _ChangesMore
        values = [as_node(after.at(route)) for route in self.routes]
        for stacked, rows in zip(carried[len(values) :], pushed.values()):
            for at, row in enumerate(rows):
                row = g.expect_shape(row, stacked.shape[1:], "like the others in its Vec, the tensor")
                stacked = g.scatter(stacked, g.size_value(counter * len(rows) + at), row, adds=False)
            values.append(stacked)
        return values

    def _slots(self, state: Frozen) -> dict[Any, list[Any]]:
        return {route: [handle] for route, handle in state.handles(self.handles).items()}

    def _begin_aliases(self, before: Frozen, rows: dict[int, Rows]) -> int:
        """An iteration finds what the start or an earlier one has left. Returns how many handles are then stale."""
        aliases = self.stager.aliases
        self.merge.observe(self._slots(self.start))
        self.merge.apply(before.handles(self.handles) | rows)
        aliases.stale += self.stale.values()
        return len(aliases.stale)

    def _end_aliases(self, after: Frozen, rows: dict[int, list[Any]], already_stale: int) -> bool:
        """Whether the iteration leaves anything that it did not find."""
        stale = by_identity(self.stager.aliases.stale[already_stale:])
        if self.stager.can_unroll and any(isinstance(handle, Tensor | Rows) for handle in stale.values()):
            raise NotStatic("unrolling tells which handles are one tensor")
        known = len(self.merge), len(self.stale)
        self.merge.observe(self._slots(after) | rows)
        self.stale |= {key: handle for key, handle in stale.items() if key in self.merge.outside}
        return known != (len(self.merge), len(self.stale))

    def _is_news(self, entry: tuple[int, list[g.Node]]) -> bool:
        return [x.dtype for x in entry[1]] != [x.dtype for x in self.pushed[entry[0]]]

    def _cut_pushes(self, before: Frozen) -> dict[int, list[Tensor]]:
        pushed = {}
        for at, cell in enumerate(self.heap.cells):
            length = len(before.parts[at].parts)
            if type(cell) is list and len(cell) > length:
                if not all(type(item) is Tensor for item in cell[length:]):
                    raise NotStatic("a loop of symbolic length can push only tensors")
                pushed[at] = cell[length:]
                if any(g.variables(*x.shape) & g.current_stage().counters.keys() for x in pushed[at]):
                    raise NotStatic(f"a tensor must have one shape in {_WHERE}")
                del cell[length:]
        return pushed

    def _rows(self, group: Rows) -> list[Any]:
        stacked = group.stacked
        assert stacked is not None
        if not isinstance(count := stacked.shape[0], int):
            return [group]
        rows = [Tensor(indexing.select(stacked, 0, at)) for at in range(count)]
        self.stager.stacks[tuple(row.value for row in rows)] = stacked
        self.stager.aliases.add_rows(rows, group)
        return rows
