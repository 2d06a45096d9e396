"""The scheduler: a list of passes, each with the check that blames it if it breaks the schedule."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import NamedTuple, Protocol

from tlflow import graph as g
from tlflow.schedule import verify
from tlflow.schedule.fusion import fuse
from tlflow.schedule.lowering import Arranger, lower
from tlflow.schedule.memory import plan_memory
from tlflow.schedule.ordering import order
from tlflow.schedule.schedule import Schedule


class Pass(NamedTuple):
    name: str
    run: Callable[[Schedule], None]  # fills in or changes a part of the schedule
    check: Callable[[Schedule], None]


class Machine(Protocol):
    """What a back end adds to the scheduler."""

    def arranger(self, function: g.Function) -> Arranger:
        """What chooses the loop order of each of the function's nests, and the layout of its results."""

    def kernel_passes(self, disabled: Set[str]) -> Sequence[Pass]:
        """They may split, join and add commands, since no buffer has an address yet."""

    def synchronising_passes(self) -> Sequence[Pass]:
        """They decide what runs at the same time, which depends on the buffers that share memory."""


def schedule_passes(machine: Machine, disabled: Set[str]) -> list[Pass]:
    return [
        Pass("fusion", partial(_fuse, enabled="fusion" not in disabled), verify.groups),
        Pass("ordering", _order, verify.order),
        Pass("lowering", partial(_lower, machine=machine), verify.bounds),
        *machine.kernel_passes(disabled),
        Pass("memory", partial(_plan_memory, in_place="last-use" not in disabled), verify.memory),
        *machine.synchronising_passes(),
    ]


def _fuse(schedule: Schedule, enabled: bool) -> None:
    for region in schedule.region.walk():
        region.groups = fuse(region.function, enabled)
        region.pass_destinations_back()


def _order(schedule: Schedule) -> None:
    for region in schedule.region.walk():
        overwrites = {group: region.overwritten_by(group) for group in region.groups}
        region.groups = order(region.groups, overwrites, region.destinations.keys())


def _lower(schedule: Schedule, machine: Machine) -> None:
    schedule.commands = lower(schedule.region, schedule.arguments, machine.arranger)


def _plan_memory(schedule: Schedule, in_place: bool) -> None:
    schedule.arena = plan_memory(schedule.commands, in_place)
