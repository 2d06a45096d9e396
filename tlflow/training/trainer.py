"""`train`: everything that can refuse a run comes first, then the run folder, then the loop."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from tlflow.base.errors import Place, TlflowError
from tlflow.base.observer import Observer, Silent
from tlflow.base.wording import size_text
from tlflow.compiler import Program, claim_device
from tlflow.config import Config
from tlflow.data import Dataset, Preprocessing, load_dataset
from tlflow.model.arguments import arguments_taken
from tlflow.model.pretrained.families import completed
from tlflow.model.pretrained.weights import shortened
from tlflow.runs.checkpoints import Checkpoint, NotFinite
from tlflow.runs.predecessor import inheritance_of
from tlflow.runs.progress import Progress
from tlflow.training.batches import Batches
from tlflow.training.checkpoint_manager import CheckpointManager
from tlflow.training.evaluator import Evaluator
from tlflow.training.factory import ProgramFactory
from tlflow.training.folds import course_of_median, train_folds
from tlflow.training.launchers import kills_at_once
from tlflow.training.loop import Pruner, TrainingLoop
from tlflow.training.memory import EarlyRefusal, Memory, require_room
from tlflow.training.outcome import Ending, Outcome
from tlflow.training.programs import Programs, threads_for
from tlflow.training.ranks import Ranks
from tlflow.training.start import first_state, restored_state
from tlflow.training.state import State
from tlflow.training.stepper import Stepper
from tlflow.training.timeline import Timeline


def read_dataset(config: Config, fitted: Preprocessing | None = None, ranks: Ranks | None = None) -> Dataset:
    ranks, task = ranks or Ranks(), config.loss.task
    inheritance = ranks.from_leader(inheritance_of(config) if ranks.is_leader and fitted is None else None)
    with config.blame("data.train"):
        return load_dataset(config.data, task, config.train.seed, fitted, inheritance, lambda: arguments_taken(config))


def train(
    config: Config, ranks: Ranks, observer: Observer, resume: bool, accept_changes: bool, pruner: Pruner | None = None
) -> Outcome:
    """Every rank reads the data and compiles. Whatever comes from the run folder, the leader passes on."""
    config = completed(config)
    with CheckpointManager(config, observer) if ranks.is_leader else nullcontext() as manager:
        with config.blame("device"):
            config = replace(config, device=claim_device(config.device, ranks.rank_on_host))
        fitted = ranks.from_leader(manager.claim(resume) if manager else None)  # the preprocessing of a resumed run
        dataset = read_dataset(config, fitted, ranks)
        if any(theirs != dataset.fingerprints for theirs in ranks.from_all(dataset.fingerprints)):
            raise TlflowError("the ranks read different data; give each the same files", config.place("data.train"))
        describe_data(config, dataset, observer)
        progress = ranks.from_leader(manager.starting_point(dataset, accept_changes) if manager else Progress())
        timeline = Timeline(config, dataset.train.rows, progress)

        factory = ProgramFactory(config, dataset.preprocessing)
        build = partial(factory.compile, gate=EarlyRefusal(factory, dataset, timeline, ranks))
        programs = Programs.make(factory, dataset, timeline, build, ranks)
        if config.threads == "auto" and max(ranks.count, ranks.on_host) > 1:
            config = replace(config, threads=min(programs.step.useful_threads, ranks.cores))
        memory = Memory.of(programs, config)
        require_room(memory, config, dataset, ranks)
        _describe(config, programs, memory, ranks, observer)

        folds: list[Outcome] = []
        if config.data.cross_validates:
            folder = manager.reserve(programs.manifest, dataset, timeline.steps) if manager else Path()
            folder = ranks.from_leader(folder)
            train_fold = partial(train, ranks=ranks, resume=resume, accept_changes=accept_changes)
            folds, pruner = train_folds(config, folder, train_fold, observer, pruner), None
            if folds[-1].is_cut_short:
                status: Ending = "interrupted" if folds[-1].stop_signal else "pruned"
                if manager:
                    manager.end(status)
                ranks.from_leader(None)  # waits for it
                return folds[-1]._replace(folder=folder, status=status, folds=folds)
            if dataset.val is None:
                timeline.follow(course_of_median(folds))
                observer.note("all rows", f"training to step {timeline.steps:,}, where the median fold was best")

        training = _Training(config, factory, programs, dataset, timeline, memory, ranks)
        try:
            return training.run(progress, manager, observer, pruner)._replace(folds=folds)
        except NotFinite as error:
            failure = error.with_traceback(None)  # which holds all the state
        raise training.explained(failure, manager, observer)


@dataclass(frozen=True)
class _Training:
    """A run that nothing is left to refuse."""

    config: Config
    factory: ProgramFactory
    programs: Programs[Program]
    dataset: Dataset
    timeline: Timeline
    memory: Memory
    ranks: Ranks

    def run(
        self, progress: Progress, manager: CheckpointManager | None, observer: Observer, pruner: Pruner | None
    ) -> Outcome:
        config, programs, dataset, ranks = self.config, self.programs, self.dataset, self.ranks
        state, stepper = self._start(manager.checkpoint if manager else None, observer)
        if spilled := stepper.residency.bytes_on_host:
            observer.warn(f"{size_text(spilled)} of data does not fit on the GPU, and is read from the host's memory")
        evaluator = None
        if programs.evaluation and dataset.val:
            val = dataset.val.by_length()
            batches = Batches(config, programs.evaluation, state.evaluated, val, ranks, stepper.arena)
            evaluator = Evaluator(batches, programs.phases, config.metric_names, self.factory.decision, ranks)

        folder = manager.begin(programs.manifest, dataset, progress, self.timeline.steps) if manager else Path()
        folder = ranks.from_leader(folder)
        loop = TrainingLoop(
            config, self.timeline, progress, state, stepper, evaluator, manager, ranks, observer, pruner
        )
        loop.run()
        return Outcome(folder, progress, self.timeline.steps, programs.step.path, loop.status, loop.stop_signal)

    def explained(self, error: NotFinite, manager: CheckpointManager | None, observer: Observer) -> TlflowError:
        from tlflow.training.divergence import Replay

        checkpoint = manager.newest() if manager else None
        step = self.ranks.from_leader(checkpoint.progress.step if checkpoint else 0)
        observer.note("replay", f"{error.message}; running again from step {step:,} to find the cause")
        replay = Replay(
            lambda: (step, *self._start(checkpoint, Silent())),
            lambda: first_state(self.factory, self.programs, Silent()),
            self.factory.options,
            self.dataset.train,
            self.ranks,
        )
        return replay.explained(error)

    def _start(self, checkpoint: Checkpoint | None, observer: Observer) -> tuple[State, Stepper]:
        factory, programs, ranks = self.factory, self.programs, self.ranks
        if checkpoint:
            state = restored_state(factory, programs, checkpoint)
        else:
            state = first_state(factory, programs, observer) if ranks.is_leader else programs.new_state({})
        for block in state.blocks:
            ranks.copy_leaders(block)
        arena = programs.step.backend.new_arena(self.memory.activations)
        return state, Stepper(self.config, programs, state, self.dataset.train, self.timeline, arena, ranks)


def describe_data(config: Config, dataset: Dataset, observer: Observer) -> None:
    for subject, text in dataset.summary():
        observer.note(subject, text)
    for warning in dataset.warnings:
        observer.warn(warning)
    if isinstance(test := config.data.test, str) and "://" not in test and not Path(test.partition("#")[0]).exists():
        observer.warn(f"`data.test` is {test}, which does not exist; `tlflow eval` will need it")


def describe_host_work(operations: Sequence[tuple[str, Place | None]], observer: Observer) -> None:
    for name, place in operations:
        where = f"{place}: " if place else ""
        observer.warn(f"{where}LAPACK's `{name}` has no form for the GPU, so each step waits for the CPU to run it")


def describe_cautions(programs: Programs[Any], observer: Observer) -> None:
    for caution in dict.fromkeys(programs.listed("cautions")):
        observer.warn(caution)


def _describe(config: Config, programs: Programs[Program], memory: Memory, ranks: Ranks, observer: Observer) -> None:
    manifest, threads = programs.manifest, threads_for(config, programs.step)
    total, trained = manifest.count(manifest.weights), manifest.count(manifest.trained)
    share = f" ({trained:,} trained)" if trained != total else ""
    observer.note("model", f"{manifest.struct}, {total:,} parameters{share}, {size_text(memory.total)} to train")
    each = f" on each of {ranks.count} ranks" if ranks.count > 1 else ""
    observer.note("device", f"{config.device}, {programs.step.backend.workers(threads)}{each}")
    if kills_at_once():
        observer.note("stop", "with `kill -USR1` to mpirun; after Ctrl-C it leaves no time to save")
    describe_host_work(programs.step.host_operations, observer)
    describe_cautions(programs, observer)
    if manifest.format != "f32" and not manifest.narrow:
        observer.warn("`model.weights` changes nothing, since the model has no large matrix that is frozen")
    learning = set(programs.listed("learning"))
    if idle := [path for path in manifest.trained if path not in learning]:
        observer.warn(f"the loss does not depend on {', '.join(shortened(idle))}; these keep their first values")
    for part in _frozen_with_dropout(programs) if config.model.lora is None else ():
        observer.warn(f"`{part}` is frozen, but its dropout is on; `model.eval_mode: [{part}]` turns that off")


def _frozen_with_dropout(programs: Programs[Program]) -> list[str]:
    """For each dropout that is on, the outermost part around it that has weights, and trains none."""
    manifest, parts = programs.manifest, []
    learning = {name for path in programs.listed("learning") for name in manifest.names(path)}
    weights = {name for path in manifest.weights for name in manifest.names(path)}
    for path in programs.listed("dropouts"):
        for part in accumulate(path.split("."), "{}.{}".format):
            if (own := {name for name in weights if name.startswith(f"{part}.")}) and own.isdisjoint(learning):
                parts.append(part)
                break
    return list(dict.fromkeys(parts))
