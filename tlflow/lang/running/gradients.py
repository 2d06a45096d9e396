"""`grad(y, x)` in a running program.

The history from `x` to `y` is pulled back part by part. Each pullback is recorded as any other operation is, on tensors
that have their histories, so the result can be differentiated to any order.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang.running.backward import LONGEST_PART, Recorder
from tlflow.lang.running.history import Excerpt, Link, Structure, steps_behind
from tlflow.lang.running.provisional import ProvisionalStep
from tlflow.lang.semantics.tensors import LATER_THAN_OUTPUT, same
from tlflow.lang.values import LeafLink, Tensor, source_of
from tlflow.ops import creation


@dataclass(frozen=True)
class _Pullback:
    """From a part's inputs, and the gradients of some of its results, to the gradients at some slots."""

    structure: Structure
    seeded: tuple[int, ...]
    wanted: tuple[int, ...]

    def __call__(self, inputs: list[g.Node], seeds: list[g.Node]) -> list[g.Node]:
        nodes = self.structure.nodes_on(inputs, apart=self.wanted)
        wanted = [nodes[slot] if slot >= 0 else inputs[~slot] for slot in self.wanted]
        return g.total_gradients([nodes[slot] for slot in self.seeded], seeds, wanted)


def differentiate(runner: Recorder, output: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    sources = [source_of(tensor) for tensor in tensors]
    if all(source is None for source in sources):
        notes = [
            "a program keeps histories only from tracked tensors on; call `enable_grad()` before computing from it"
        ]
        raise TlflowError("`grad` needs a tensor that is tracked", notes=notes)
    if isinstance(output.history, Link) and any(
        isinstance(x, Link) and x.step.serial > output.history.step.serial for x in sources
    ):
        raise TlflowError(LATER_THAN_OUTPUT, notes=["keep it in a `let` first, and compute from that"])
    found = {} if output.history is None else _gradients(runner, runner.compute(same, output), sources)
    zeros = (runner.compute(creation.full, tensor.shape, 0, tensor.dtype) for tensor in tensors)
    return [found.get(source, zero) for source, zero in zip(sources, zeros)]


def _gradients(runner: Recorder, output: Tensor, sources: list[Any]) -> dict[Any, Tensor]:
    """By source. Those of a part's other inputs are the seeds of the parts before it."""
    asked = {source for source in sources if source is not None}
    oldest = min(source.step.serial if isinstance(source, Link) else -1 for source in asked)

    def leads_on(link: Link) -> bool:
        if not runner.provisional.is_kept(link):
            raise TlflowError("this depends on a `grad()` or an element `t[i]` whose history is gone")
        return link.step.serial > oldest or type(link.step) is ProvisionalStep

    steps = steps_behind([output.history.step], leads_on)
    remaining = set(steps)
    length = len(steps) if any(type(step) is ProvisionalStep for step in steps) else LONGEST_PART
    sums = {output.history: runner.compute(creation.full, output.shape, 1, output.dtype)}
    for end in range(len(steps), 0, -length):
        part = Excerpt(steps[max(end - length, 0) : end])
        remaining -= part.first_slots.keys()
        inside = [x for x in dict.fromkeys([*sums, *sources]) if isinstance(x, Link) and x.step in part.first_slots]
        seeds = {link: sums.pop(link) for link in inside if link in sums}
        wanted = [(part.slot_of(link), link) for link in inside if link in asked]
        wanted += [(~at, x) for at, x in enumerate(part.sources) if x in asked or getattr(x, "step", None) in remaining]
        if not (seeds and wanted):
            continue
        pullback = _Pullback(part.structure, tuple(map(part.slot_of, seeds)), tuple(slot for slot, _ in wanted))
        inputs = [Tensor(value, x() if type(x) is LeafLink else x) for value, x in zip(part.inputs, part.sources)]
        for (_, source), gradient in zip(wanted, runner.compute(pullback, inputs, list(seeds.values()))):
            sums[source] = runner.compute(g.add, sums[source], gradient) if source in sums else gradient
        if end > length:
            runner.tape.run()
    return sums
