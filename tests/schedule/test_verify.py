"""The schedule's verifier rejects what it should. Every other test shows that it accepts what is right."""

from dataclasses import replace

import pytest

from tlflow import graph as g
from tlflow.backends.cpu import generator
from tlflow.compiler import plan_function
from tlflow.schedule import verify
from tlflow.schedule.commands import Kernel, Repeat, flattened, stages_of
from tlflow.schedule.nest import Load
from tlflow.schedule.verify import InvalidSchedule


def network(rows=300):
    """Three products, each needing the last, and a first result that is needed until the end."""
    x, w = g.input("x", [rows, 300]), g.input("w", [300, 300])
    first = g.contract("bi,io->bo", g.pad(x, 1, 1, 0), g.input("first", [301, 300]))
    last = g.contract("bi,io->bo", g.contract("bi,io->bo", first, w), w)
    return plan_function(g.Function({"y": last + first})).schedule


def with_each_load_changed(schedule, change):
    """Yields after changing one load at a time."""
    for stage, _ in stages_of(schedule.commands):
        nest = stage.nest
        for number, value in enumerate(nest.body):
            if isinstance(value, Load) and (changed := change(value)) != value:
                stage.nest = nest.with_value(number, changed)
                yield
        stage.nest = nest


def shifted_by(elements):
    return lambda load: load if load.sizes[1:] else replace(load, sizes=(load.sizes[0] + elements,))


def unguarded(load):
    return replace(load, sizes=load.sizes[:1])


@pytest.mark.parametrize("rows", [300, g.variable("B")])
@pytest.mark.parametrize("change", [shifted_by(1), shifted_by(-1), unguarded])
def test_a_load_out_of_bounds_is_rejected(change, rows):
    schedule, tried = network(rows), 0
    for _ in with_each_load_changed(schedule, change):
        with pytest.raises(InvalidSchedule, match="is outside"):
            verify.bounds(schedule)
        tried += 1
    assert tried


def test_a_store_out_of_bounds_is_rejected():
    schedule = network()
    schedule.commands[-1].writes[0].count -= 1
    with pytest.raises(InvalidSchedule, match="is outside"):
        verify.bounds(schedule)


def test_live_buffers_that_overlap_are_rejected():
    schedule = network()
    *_, first, second, _ = (stage.writes[0] for stage, _ in stages_of(schedule.commands))
    schedule.arena.slots[second] = schedule.arena.slots[first]
    with pytest.raises(InvalidSchedule, match="writes over"):
        verify.memory(schedule)


def test_a_buffer_that_is_overwritten_before_its_last_use_is_rejected():
    x, y = g.input("x", [50, 50]), g.input("y", [50, 50])
    product = g.contract("ik,kj->ij", g.exp(x), g.tanh(y))
    schedule = plan_function(g.Function({"y": g.contract("ik,kj->ij", product, g.sin(x))})).schedule
    slots = schedule.arena.slots
    first, second = (stage.writes[0] for stage, _ in list(stages_of(schedule.commands))[:2])
    slots[second] = slots[first]
    with pytest.raises(InvalidSchedule, match="was overwritten"):
        verify.memory(schedule)


def test_a_loop_that_overwrites_what_its_next_iteration_reads_is_rejected():
    x, count = g.input("x", [50, 50]), g.variable("T")
    weights = g.exp(x)

    def body(_, carried):
        hidden = g.tanh(g.contract("ik,kj->ij", carried[0], weights))
        return [g.contract("ik,kj->ij", g.contract("ik,kj->ij", hidden, hidden), hidden)]

    schedule = plan_function(g.Function({"y": g.loop(count, [x], body)[0]})).schedule
    [repeat] = [command for command in schedule.commands if isinstance(command, Repeat)]
    slots, inside = schedule.arena.slots, [stage for stage, _ in stages_of(repeat.commands)]
    [invariant] = [buffer for buffer in inside[0].reads if buffer in slots]
    slots[inside[1].writes[0]] = slots[invariant]
    with pytest.raises(InvalidSchedule, match="was overwritten"):
        verify.memory(schedule)


def test_a_slot_that_is_too_small_is_rejected():
    schedule = network()
    buffer, slot = next(iter(schedule.arena.slots.items()))
    schedule.arena.slots[buffer] = slot._replace(end=slot.start + 64)
    with pytest.raises(InvalidSchedule, match="does not fit"):
        verify.memory(schedule)


def test_each_missing_barrier_is_rejected():
    schedule = network()
    waiting = [
        command for command, _ in flattened(schedule.commands) if isinstance(command, Kernel) and command.has_barrier
    ]
    assert len(waiting) >= 2
    for kernel in waiting:
        kernel.has_barrier = False
        with pytest.raises(InvalidSchedule, match="barrier is missing"):
            verify.barriers(schedule)
        kernel.has_barrier = True


def test_a_node_that_no_group_computes_is_rejected():
    schedule = network()
    del schedule.region.groups[0]
    with pytest.raises(InvalidSchedule, match="computed 0 times"):
        verify.groups(schedule)


def test_a_group_before_its_producer_is_rejected():
    schedule = network()
    schedule.region.groups.reverse()
    with pytest.raises(InvalidSchedule, match="comes before"):
        verify.order(schedule)


def test_a_shared_kernel_with_one_result_is_rejected():
    schedule = plan_function(g.Function({"y": g.reduce(g.SUM, g.input("x", [50]))})).schedule
    schedule.commands[0].is_parallel = True
    with pytest.raises(InvalidSchedule, match="cannot share"):
        verify.sharing(schedule)


def test_a_pass_that_breaks_the_schedule_is_blamed(monkeypatch):
    monkeypatch.setattr(generator, "place_barriers", lambda schedule: None)
    with pytest.raises(InvalidSchedule, match="in the pass `barriers`"):
        network()
