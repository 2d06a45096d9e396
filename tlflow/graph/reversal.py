"""The gradient of a loop, which is a loop that runs the other way.

Each of its iterations reads the carried values of one forward iteration from their histories, computes the body
again, and differentiates it. It carries the gradients of the carried values, and sums those of the other operands.

A gradient's mask (see `masks`) is at first taken to be the same in every iteration, which costs nothing. Where
the traced body shows that it changes, the body is traced again, with that mask as one more carried value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tlflow import graph as g
from tlflow.graph import masks
from tlflow.graph.autodiff import masked_gradients
from tlflow.graph.context import StagingContext, current_stage, staging
from tlflow.graph.masks import Masked
from tlflow.graph.node import Node, Primitive
from tlflow.graph.primitives.effects import Result
from tlflow.graph.primitives.loops import History, Loop, Trace
from tlflow.graph.sizes import Atom, Dim, Shape, Size, from_terms, terms


def loop_gradients(node: Node, seeds: Mapping[Primitive, Masked], wanted: Sequence[bool]) -> list[Masked | None]:
    """The gradient of each operand. The seeds are given by the primitive that picks each result or history."""
    stage = StagingContext()  # whose checks are dropped, as the forward loop has made them
    stage.place, stage.origin, stage.counters = node.place, current_stage().origin, dict(current_stage().counters)
    with staging(stage):
        found = _Reversal(node, seeds, wanted).gradients()
    return [found.get(k) for k in range(len(node.inputs))]


class _Reversal:
    def __init__(self, node: Node, seeds: Mapping[Primitive, Masked], wanted: Sequence[bool]) -> None:
        assert isinstance(node.op, Loop)
        self.loop, self.inputs = node.op, node.inputs
        carried = len(self.loop.body.updates)
        length = g.largest(_most(self.loop.count, set(current_stage().counters)), 0)
        self.histories = [History(k, length)(node) for k in range(carried)]
        self.of_histories = {op.position: _clean(seed) for op, seed in seeds.items() if isinstance(op, History)}
        self.seeds = {
            k: _clean(seeds.get(Result(k)) or Masked.nowhere(x))
            for k, x in enumerate(node.inputs[:carried])
            if x.dtype.is_float
        }
        self.summed = [k for k in range(carried, len(node.inputs)) if wanted[k]]
        self.mask_shapes: dict[
            int, Shape
        ] = {}  # of the carried gradients whose masks change from iteration to iteration

    def gradients(self) -> dict[int, Masked]:
        while True:
            with Trace(self.loop.count) as trace:
                before = {k: self._carried(trace, k) for k in self.seeds}
                after = self._iteration(self.loop.count - 1 - trace.counter, before)
                if not self._widen_masks(before, after):
                    slots = self._passed_on(trace, before, after)
                    break
        final = trace.close(hoists=False)
        return {
            k: Masked(final[x.grad], None if x.mask is None else final.get(x.mask, x.mask)) for k, x in slots.items()
        }

    def _carried(self, trace: Trace, k: int) -> Masked:
        seed = self.seeds[k]
        if k not in self.mask_shapes:
            return Masked(trace.carry(seed.grad), seed.mask)
        return Masked(trace.carry(seed.grad), trace.carry(_spread(seed.mask, self.mask_shapes[k])))

    def _iteration(self, iteration: Dim, before: Mapping[int, Masked]) -> dict[int, Masked]:
        """The gradients of one forward iteration's operands, from those of its results."""

        def row(x: Node) -> Node:
            return g.Take(0, 0)(x, g.size_value(iteration)) if x.rank else x

        # A fresh node for each operand, in case one tensor came in twice.
        operands = [g.Reshape(x.shape)(x) for x in (*map(row, self.histories), *self.inputs[len(self.histories) :])]
        results = self.loop.iteration(iteration, operands)
        outputs, seeds = [results[k] for k in before], list(before.values())
        for k, seed in self.of_histories.items():  # in a gradient of a gradient
            outputs.append(operands[k])
            seeds.append(Masked(row(seed.grad), None if seed.mask is None else row(seed.mask)))
        positions = [*before, *self.summed]
        found = masked_gradients(outputs, seeds, [operands[k] for k in positions])
        return {k: gradient or Masked.nowhere(operands[k]) for k, gradient in zip(positions, found)}

    def _widen_masks(self, before: Mapping[int, Masked], after: Mapping[int, Masked]) -> bool:
        """Make room for the masks that the next iteration would read. Returns whether any lacked it."""
        if g.bounds(self.loop.count)[1] <= 1:
            return False
        earlier = dict(self.mask_shapes)
        for k in before:
            if not _keeps_mask(before[k], after[k]):
                self.mask_shapes[k] = _common_shape(before[k].mask, after[k].mask)
        return self.mask_shapes != earlier

    def _passed_on(self, trace: Trace, before: Mapping[int, Masked], after: Mapping[int, Masked]) -> dict[int, Masked]:
        """Give the carried values their next ones. Returns those that hold each operand's gradient and mask."""
        always_runs = g.is_nonnegative(self.loop.count - 1)
        slots = {}
        for k, new in after.items():
            if k in before:
                grad, mask = before[k].grad, before[k].mask
                trace.update(grad, new.cleaned())
                if k not in self.mask_shapes and not _keeps_mask(before[k], new):
                    mask = trace.carry(_spread(mask, _common_shape(mask, new.mask)))
                if mask in trace.carried:
                    trace.update(mask, _spread(new.mask, mask.shape))
            elif new.is_nowhere:
                continue
            else:
                grad = trace.carry(g.zeros_like(self.inputs[k]))
                trace.update(grad, grad + new.cleaned())
                mask = trace.carry(g.constant(False, _common_shape(new.mask)))
                trace.update(mask, mask | _spread(new.mask, mask.shape))
            slots[k] = Masked(grad, None if new.mask is None and always_runs else mask)
        return slots


def _clean(gradient: Masked) -> Masked:
    return Masked(gradient.cleaned(), gradient.mask)


def _keeps_mask(before: Masked, after: Masked) -> bool:
    return masks.is_same(before.mask, after.mask) or (before.is_nowhere and after.is_nowhere)


def _common_shape(*some: Node | None) -> Shape:
    return g.broadcast_shape([() if mask is None else mask.shape for mask in some])


def _spread(mask: Node | None, shape: Shape) -> Node:
    return g.constant(True, shape) if mask is None else g.broadcast(mask, shape)


def _most(size: Dim, counters: set[Size]) -> Dim:
    """An upper bound that mentions none of the counters.

    The size is linear in any one of its factors, so it is largest at one end of that factor's range.
    """
    atoms = [atom for atom in getattr(size, "atoms", ()) if atom.size.variables & counters]
    if not atoms:
        return size
    if g.bounds(size)[1] <= 1:  # a branch, whose condition may be long
        return 1
    atom = min(atoms, key=lambda atom: atom.kind == "variable")  # those that hold counters, before the counters
    slope = from_terms((_without(monomial, atom), factor) for monomial, factor in terms(size) if atom in monomial)
    rest = size - slope * atom.size
    ends, divisor = atom.operands, 1
    if atom.kind == "floor":
        a, b = atom.operands
        ends, divisor = ((a, a - b + 1), b) if isinstance(b, int) else ((a, -a), 1)
    found = [_most(slope * end + divisor * rest, counters) // divisor for end in ends]
    is_below_each = atom.kind in ("min", "max") and g.is_nonnegative(slope if atom.kind == "min" else -slope)
    return g.smallest(*found) if is_below_each else g.largest(*found)


def _without(monomial: tuple[Atom, ...], atom: Atom) -> tuple[Atom, ...]:
    at = monomial.index(atom)
    return monomial[:at] + monomial[at + 1 :]
