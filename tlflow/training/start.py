"""The state that training starts from: a checkpoint's, or else the first."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tlflow.base.errors import TlflowError
from tlflow.base.observer import Observer
from tlflow.compiler import Program
from tlflow.model import names
from tlflow.runs.checkpoints import Checkpoint
from tlflow.runs.predecessor import starting_weights
from tlflow.training.factory import ProgramFactory
from tlflow.training.hyperparameters import hyperparameters
from tlflow.training.programs import Programs, threads_for
from tlflow.training.state import State
from tlflow.training.step_specs import FirstStateSpec, InitialisationSpec


def first_state(factory: ProgramFactory, programs: Programs[Program], observer: Observer) -> State:
    """Only the tensors that no file gives are initialised."""
    config, weights = factory.config, starting_weights(factory.config, programs.manifest)
    with config.blame("model.init_from"):
        stored = weights.stored()
        state = programs.new_state(stored)
    if programs.manifest.narrow.keys() - stored.keys():
        message = "`model.weights` needs the frozen matrices to come from `model.pretrained` or `model.init_from`"
        raise TlflowError(message, config.place("model.weights"))
    if programs.manifest.specs.keys() - stored.keys():
        _run(factory, InitialisationSpec(factory.model, frozenset(stored)), state)
    weights.report_unused(observer)
    _start_optimizer(factory, programs, state, state.optimizer)
    return state


def restored_state(factory: ProgramFactory, programs: Programs[Program], checkpoint: Checkpoint) -> State:
    """What the checkpoint lacks starts afresh, since the optimiser or `freeze` may have changed."""
    state = programs.new_state(checkpoint.stored_model(factory.config, programs.manifest))
    _start_optimizer(factory, programs, state, state.restore_optimizer(checkpoint))
    return state


def _start_optimizer(
    factory: ProgramFactory, programs: Programs[Program], state: State, fresh: Collection[str]
) -> None:
    """A new block is zero already, so most optimisers need no program for this."""
    computed = {x.name for x in programs.state if not x.starts_at_zero and x.name in fresh}
    for piece in programs.pieces:
        if own := computed & piece.program.inputs.keys():
            _run(factory, FirstStateSpec(piece.graph, frozenset(own)), state)


def _run(factory: ProgramFactory, spec: InitialisationSpec | FirstStateSpec, state: State) -> None:
    config, program = factory.config, factory.compile(spec)
    counters = {names.SEED: np.array(config.train.seed, np.int64), names.REPEAT: np.zeros((), np.int64)}
    program.bind(state.model | state.optimizer | hyperparameters(config) | counters, threads_for(config, program)).run()
