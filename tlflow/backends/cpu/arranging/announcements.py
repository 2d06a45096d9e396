"""Telling the host that an update is complete while the call goes on, so that it can send that to other ranks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tlflow.schedule.commands import Buffer, Command
from tlflow.schedule.nest import estimate
from tlflow.schedule.regions import Port
from tlflow.schedule.schedule import Schedule

_LEAST_BYTES = 1 << 18  # that are worth a barrier and a call of the host


@dataclass(eq=False)
class Announcement(Command):
    """The host may change these arguments from here on, so it counts as their last writer."""

    arguments: list[Buffer]

    @property
    def heading(self) -> str:
        return f"announce {', '.join(buffer.name for buffer in self.arguments)}"

    @property
    def buffers(self) -> Sequence[Buffer]:
        return self.arguments

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.arguments


def add_announcements(schedule: Schedule) -> None:
    """Each follows the last command that touches its arguments. The end of the call speaks for the rest."""
    wanted = {schedule.arguments.get(Port(name)) for name in schedule.announced}
    last_users = {x: command for command in schedule.commands for x in command.buffers if x in wanted}
    commands: list[Command] = []
    complete: list[Buffer] = []
    for command in schedule.commands:
        if sum(estimate(buffer.bytes) for buffer in complete) >= _LEAST_BYTES:
            commands.append(Announcement(complete, is_parallel=False))
            complete = []
        commands.append(command)
        complete += [x for x in dict.fromkeys(command.buffers) if last_users.get(x) is command]
    schedule.commands = commands
