"""A function's whole schedule, and the figures that describe it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tlflow import graph as g
from tlflow.graph import Dim, Size
from tlflow.schedule.memory import Arena
from tlflow.schedule.nest import estimate
from tlflow.schedule.plan import Buffer, Call, Kernel, Repeat, Report, Step, flattened, stages_of

_WORTH_A_TEAM_CYCLES = 150_000


def formula(size: Dim) -> int | str:
    """As a manifest holds it."""
    return size if isinstance(size, int) else str(size)


@dataclass
class Schedule:
    arguments: list[Buffer]  # the inputs, then the outputs
    variables: list[Size]  # the run-time sizes
    requirements: list[g.Requirement]
    steps: list[Step]
    arena: Arena

    @property
    def kernels(self) -> int:
        return sum(isinstance(step, Kernel | Call) for step, _ in flattened(self.steps))

    @property
    def flops(self) -> Dim:
        """Multiplications and additions in contractions."""
        return sum((stage.flops * times for stage, times in stages_of(self.steps)), 0)

    @property
    def is_worth_threads(self) -> bool:
        shared = [(step, n) for step, n in flattened(self.steps) if isinstance(step, Kernel) and step.shared]
        return sum(stage.cycles * estimate(n) for step, n in shared for stage in step.stages) > _WORTH_A_TEAM_CYCLES

    def profile(self) -> list[dict[str, object]]:
        """For each stage in order: its kernel's number, label and place, and its FLOPs and bytes in one call."""
        kernels = [(step, times) for step, times in flattened(self.steps) if isinstance(step, Kernel)]
        return [
            {
                "kernel": number,
                "label": stage.label,
                "place": stage.place,
                "flops": formula(stage.flops * times),
                "bytes": formula(stage.traffic * times),
            }
            for number, (kernel, times) in enumerate(kernels)
            for stage in kernel.stages
        ]

    def __str__(self) -> str:
        return "\n".join(
            [*self._lines(self.steps), f"arena: {self.arena.bytes} bytes, and {self.arena.thread_bytes} a thread"]
        )

    def _name(self, buffer: Buffer) -> str:
        if (slot := self.arena.slots.get(buffer)) is None:
            return buffer.name or buffer.kind
        return f"arena+{slot.start}" if slot.unit == 1 else f"({slot.unit})+{slot.start}"

    def _lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                yield f"repeat {step.counter} < {step.count}"
                yield from (f"    {line}" for line in self._lines(step.steps))
                continue
            manner = " after a barrier" * step.waits + ", on one thread" * (not step.shared)
            if isinstance(step, Report):
                yield f"check {step.message!r}{manner}"
            elif isinstance(step, Call):
                yield f"call {step.op.symbol}{manner}"
            else:
                yield step.heading + manner
                for stage in step.stages:
                    names = ", ".join(f"@{k} = {self._name(x)}" for k, x in enumerate(stage.buffers))
                    yield f"  {stage.label}{f' at {stage.place}' if stage.place else ''}: {names}"
                    yield from (f"    {line}" for line in str(stage.nest).splitlines())
