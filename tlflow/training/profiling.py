"""Where a step's time goes: real steps, in a library that reads the processor's clock around each kernel."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from tlflow.backends.descriptor import evaluate, place_from
from tlflow.base.errors import Place, TlflowError
from tlflow.base.observer import Observer
from tlflow.compiler import backend_for, zeros
from tlflow.compiler.peaks import Peaks, measure_peaks
from tlflow.config import Config
from tlflow.model.pretrained.families import completed
from tlflow.training.factory import ProgramFactory
from tlflow.training.memory import Memory, require_room
from tlflow.training.programs import Programs
from tlflow.training.ranks import Ranks
from tlflow.training.start import first_state
from tlflow.training.stepper import Stepper
from tlflow.training.timeline import Timeline
from tlflow.training.trainer import read_dataset


@dataclass
class KernelTime:
    """Kernels that do the same at the same line count as one. Figures are for a step."""

    label: str
    place: Place | None
    count: float = 0  # on average: the kernels of a short last batch run once an epoch
    seconds: float = 0
    flops: float = 0
    bytes: float = 0


class Profile(NamedTuple):
    kernels: list[KernelTime]  # the slowest first
    step_seconds: float
    threads: int
    peaks: Peaks


def profile(config: Config, seconds: float, observer: Observer) -> Profile:
    """Trains for about that long, and keeps nothing."""
    if not backend_for(config.device).can_time_kernels:
        raise TlflowError("`profile` times kernels on the CPU only", config.place("device"))
    config = completed(config)
    dataset, ranks = read_dataset(config), Ranks()
    config = replace(config, train=replace(config.train, steps=1 << 40, epochs=None))
    timeline, factory = Timeline(config, dataset.train.rows), ProgramFactory(config, dataset.preprocessing)
    factory.options = replace(factory.options, timed=True)
    programs = Programs.make(factory, dataset, timeline, factory.compile, ranks)
    memory = Memory.of(programs, config)
    require_room(memory, config, dataset, ranks)
    state = first_state(factory, programs, observer)
    stepper = Stepper(config, programs, state, dataset.train, timeline, zeros(memory.activations, "uint8"), ranks)

    stepper.run(0, 1)
    for call in stepper.calls:
        call.executable.ticks[...] = call.repeats = 0
    done, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not done:
        done += len(stepper.run(1 + done, 2 + done + done // 4)["count"])

    tick = elapsed / done / sum(int(call.executable.ticks[0]) for call in stepper.calls)
    kernels: dict[tuple[str, str], KernelTime] = {}
    for call in stepper.calls:
        for stage, ticks in zip(call.program.stages, call.executable.ticks[1:].tolist()):
            place = place_from(stage["place"])
            kernel = kernels.setdefault((stage["label"], str(place)), KernelTime(stage["label"], place))
            kernel.count += call.repeats / done
            kernel.seconds += tick * ticks
            kernel.flops += evaluate(stage["flops"], call.sizes) * call.repeats / done
            kernel.bytes += evaluate(stage["bytes"], call.sizes) * call.repeats / done
    threads = stepper.calls[0].threads
    return Profile(sorted(kernels.values(), key=lambda k: -k.seconds), elapsed / done, threads, measure_peaks(threads))
