"""`train`: everything that can refuse a run comes first, then the run folder, then the loop."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tlflow.compiler import Program, zeros
from tlflow.data import Dataset, Preprocessing, Task, load_dataset
from tlflow.errors import TlflowError
from tlflow.training import names
from tlflow.training.changes import changes
from tlflow.training.checkpoints import Checkpoint
from tlflow.training.config import Config
from tlflow.training.evaluator import Evaluator
from tlflow.training.log import Log, tensorboard_writer_class
from tlflow.training.loop import Loop
from tlflow.training.memory import Memory, require_room, size_text
from tlflow.training.observer import Observer
from tlflow.training.pretrained import Pretrained, shortened
from tlflow.training.programs import Programs, threads_for
from tlflow.training.progress import Progress
from tlflow.training.recipe import Recipe
from tlflow.training.run import Run, RunWriter
from tlflow.training.state import State
from tlflow.training.stepper import Stepper
from tlflow.training.timeline import Timeline

_TASKS: dict[str, Task] = {"cross_entropy": "classes", "binary_cross_entropy": "binary", "model": "any"}


@dataclass(frozen=True)
class Outcome:
    run: Run
    progress: Progress
    library: Path
    status: str  # `finished`, `stopped early` or `interrupted`
    stop_signal: int | None

    def to_json(self) -> dict[str, Any]:
        progress = self.progress
        best = {f"best_{name}": value for name, value in {"step": progress.best_step, **progress.best}.items()}
        return {
            "run": str(self.run.folder),
            "status": self.status,
            "steps": progress.step,
            "seconds": progress.seconds,
            "train_loss": progress.train_loss,
            **progress.latest,
            **(best if progress.best else {}),
            "library": str(self.library),
        }


def read_dataset(config: Config, fitted: Preprocessing | None = None) -> Dataset:
    with config.blame("data.train"):
        return load_dataset(config.data, _TASKS.get(config.loss.name, "numbers"), config.train.seed, fitted)


def train(
    config: Config, resume: bool = False, accept_changes: bool = False, observer: Observer | None = None
) -> Outcome:
    observer = observer or Observer()
    if config.tensorboard:
        tensorboard_writer_class()
    with closing(RunWriter(config, resume)) as writer:
        checkpoint, damaged = _resume_point(writer.previous, observer) if resume else (None, [])
        resumed = writer.previous if checkpoint else None
        dataset = read_dataset(config, resumed.preprocessing if resumed else None)
        for subject, text in dataset.summary():
            observer.note(subject, text)
        for warning in dataset.warnings:
            observer.warn(warning)
        progress = checkpoint.progress if checkpoint else Progress()
        timeline = Timeline(config, dataset.train.rows, progress)
        if resumed:
            progress = _after_changes(resumed, config, dataset, timeline, progress, accept_changes, observer)

        recipe = Recipe(config, dataset.preprocessing)
        programs = Programs.make(recipe, dataset, timeline, recipe.compile)
        memory = Memory.of(programs, config)
        require_room(memory, recipe, dataset.train, programs)
        _describe(config, programs, memory, observer)
        state = State(programs)
        if checkpoint:
            state.restore(checkpoint)
        else:
            _initialise(state, recipe, programs, observer)
        arena = zeros((memory.activations,), "uint8")
        stepper = Stepper(config, programs, state, dataset.train, timeline, arena)
        evaluator = None
        if programs.evaluation and dataset.val:
            evaluator = Evaluator(config, programs.evaluation, state.evaluated, dataset.val, arena)

        facts = {"data": dataset.fingerprints, "steps": timeline.steps}
        run = writer.begin(programs.manifest, None if resumed else dataset.preprocessing, facts)
        run.checkpoints.set_aside(damaged)
        observer.note("run", str(run.folder))
        last_logged = progress.step if progress.settled else progress.step - 1
        with closing(Log(run.log_path, last_logged, config.tensorboard)) as log:
            loop = Loop(
                config, timeline, progress, state, stepper, evaluator, run.checkpoints, log, observer, bool(resumed)
            )
            try:
                loop.run()
            except TlflowError:
                with suppress(TlflowError):
                    writer.set_status("failed")
                raise
        writer.set_status(loop.status)
        return Outcome(Run(run.folder), progress, Path(programs.step.path), loop.status, loop.stop_signal)


def _resume_point(run: Run | None, observer: Observer) -> tuple[Checkpoint | None, list[Path]]:
    checkpoint, damaged = run.checkpoints.newest_whole() if run else (None, [])
    if checkpoint is None and damaged:
        raise TlflowError(f"every checkpoint is damaged: {', '.join(map(str, damaged))}")
    for path in damaged:
        observer.warn(f"{path} is damaged, so the checkpoint before it is taken")
    if checkpoint is None:
        observer.note("resume", "there is no checkpoint yet, so training starts at step 0")
    else:
        observer.note("resume", f"from {checkpoint.path}, at step {checkpoint.progress.step:,}")
    return checkpoint, damaged


def _after_changes(
    run: Run,
    config: Config,
    dataset: Dataset,
    timeline: Timeline,
    progress: Progress,
    accepted: bool,
    observer: Observer,
) -> Progress:
    found = changes(run, config, dataset.fingerprints, timeline.steps)
    if fitted := [change.text for change in found if change.is_fitted]:
        raise TlflowError(f"{run.folder} keeps the preprocessing that it fitted, so these need a new run", notes=fitted)
    if found and not accepted:
        notes = [*(change.text for change in found), "add --accept-changes to go on with these changes"]
        raise TlflowError(f"{run.folder} was trained with other settings", notes=notes)
    for change in found:
        observer.note("accepted", change.text)
    if any(change.key.startswith(("data", "loss", "checkpoint.monitor")) for change in found) and progress.best:
        observer.note("resume", "earlier evaluations no longer compare, so the best starts afresh")
        return replace(progress, best_step=None, best={}, stale_evaluations=0)
    return progress


def _describe(config: Config, programs: Programs[Program], memory: Memory, observer: Observer) -> None:
    manifest, threads = programs.manifest, threads_for(config, programs.step)
    total, trained = manifest.count(manifest.weights), manifest.count(manifest.trained)
    share = f" ({trained:,} trained)" if trained != total else ""
    observer.note("model", f"{manifest.struct}, {total:,} parameters{share}, {size_text(memory.total)} to train")
    observer.note("device", f"cpu, {threads} thread{'s' * (threads != 1)}")
    learning = set(programs.step.metadata["learning"])
    if idle := [path for path in manifest.trained if path not in learning]:
        observer.warn(f"the loss does not depend on {', '.join(shortened(idle))}; these keep their first values")


def _initialise(state: State, recipe: Recipe, programs: Programs[Program], observer: Observer) -> None:
    config = recipe.config
    with config.blame("model.init_from"):
        pretrained = Pretrained(config.model, programs.manifest)
        if not pretrained.is_complete:
            program = recipe.compile(recipe.initialisation())
            seed = {names.SEED: np.array(config.train.seed, np.int64)}
            program.bind(state.model | seed, threads=threads_for(config, program)).run()
        pretrained.read_into(state.model)
    if pretrained.unused:
        observer.note("unused", f"in {config.model.init_from}: {', '.join(shortened(pretrained.unused))}")
    state.start_averages()
