"""A function's schedule, which the passes fill in, and the figures that describe it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tlflow import graph as g
from tlflow.graph import Dim, Size
from tlflow.schedule.commands import Buffer, Command, Kernel, Repeat, count_kernels, dense, stages_of
from tlflow.schedule.memory import PRIVATE, Arena
from tlflow.schedule.regions import Port, Region

_LARGEST_SIZE = 1 << 48  # far beyond any memory, and far from overflowing an offset


@dataclass
class Schedule:
    region: Region
    arguments: dict[Port, Buffer]  # the inputs, then the outputs
    variables: list[Size]  # the run-time sizes
    requirements: list[g.Requirement]
    announced: Sequence[str] = ()  # the updates that the host wants to hear of as soon as they are complete
    commands: list[Command] = field(default_factory=list)
    arena: Arena = field(default_factory=Arena)
    scratch_bytes: int = 0  # that one kernel needs on each thread
    most_threads: int | None = 1  # that would make it faster; None if that depends on the run-time sizes

    @classmethod
    def of(cls, optimised: g.Function, declared: g.Function, known: Mapping[Size, Dim]) -> Schedule:
        """Before any pass. It takes all that was declared, even what the optimised function no longer reads."""
        inputs = declared.inputs | optimised.inputs
        arguments = {Port(name): _argument(name, x) for name, x in inputs.items()}
        arguments |= {Port(name, is_output=True): _argument(name, x) for name, x in optimised.outputs.items()}
        unproven: dict[Dim, g.Requirement] = {}
        for requirement in declared.requirements:
            if not g.is_nonnegative(slack := g.substitute(requirement.condition.slack, known)):
                unproven.setdefault(slack, requirement._replace(condition=g.Condition(slack)))
        variables = sorted(declared.variables - known.keys(), key=str)
        return cls(Region(optimised), arguments, variables, list(unproven.values()))

    @property
    def kernels(self) -> int:
        return count_kernels(self.commands)

    @property
    def thread_bytes(self) -> int:
        """Each thread's own memory follows the arena: its scratch memory, then its private buffers."""
        return self.scratch_bytes + self.arena.private_bytes

    @property
    def flops(self) -> Dim:
        """Multiplications and additions in contractions."""
        return sum((stage.flops * times for stage, times in stages_of(self.commands)), 0)

    def size_ranges(self) -> Iterator[tuple[Size, int, int, str]]:
        """Each run-time size with its least and greatest value, and what to say of any other."""
        for size in self.variables:
            low, high = int(size.bounds[0]), int(min(size.bounds[1], _LARGEST_SIZE))
            allowed = f"from {low} to {high}" if high == size.bounds[1] else f"at least {low}"
            yield size, low, high, f"the size {size} must be {allowed}"

    def size_checks(self) -> Iterator[g.Requirement]:
        """All that a call's sizes must satisfy."""
        for size, low, high, message in self.size_ranges():
            yield g.Requirement(g.at_most(low, size), message, None)
            yield g.Requirement(g.at_most(size, high), message, None)
        yield from self.requirements

    def __str__(self) -> str:
        memory = f"arena: {self.arena.bytes} bytes, and {self.thread_bytes} a thread"
        return "\n".join([*self._lines(self.commands), memory])

    def _lines(self, commands: Sequence[Command]) -> Iterator[str]:
        for command in commands:
            yield command.heading + command.ordering
            if isinstance(command, Repeat):
                yield from (f"    {line}" for line in self._lines(command.commands))
            for stage in command.stages if isinstance(command, Kernel) else ():
                place = f" at {stage.place}" if stage.place else ""
                slots = ", ".join(f"@{k} = {self._name(buffer)}" for k, buffer in enumerate(stage.buffers))
                yield f"  {stage.label}{place}: {slots}"
                yield from (f"    {line}" for line in str(stage.nest).splitlines())

    def _name(self, buffer: Buffer) -> str:
        if (slot := self.arena.slots.get(buffer)) is None:
            return buffer.name or buffer.kind
        if slot.unit == PRIVATE:
            return f"private+{slot.start}"
        return f"arena+{slot.start}" if slot.unit == 1 else f"({slot.unit})+{slot.start}"


def _argument(name: str, tensor: g.Node | g.Input) -> Buffer:
    return Buffer("argument", tensor.dtype, g.product(tensor.shape), dense(tensor.shape), name)
