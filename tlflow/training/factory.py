"""From a config to the specs of its programs. Nothing else passes from the one to the graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast, get_args

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.compiler import Gate, Options, Program, Spec, cached_program, plan_function
from tlflow.config import Config, LossConfig
from tlflow.config.schema import PhaseLoss
from tlflow.data import Preprocessing, SettingError, Split
from tlflow.model.decision import Decision
from tlflow.model.lora import LoraSpec
from tlflow.model.spec import ModelSpec
from tlflow.training.hyperparameters import optimizer_spec
from tlflow.training.specs import PhaseSpec
from tlflow.training.step_specs import EvaluationSpec, WholeStep

if TYPE_CHECKING:
    from tlflow.compiler.pipeline import Plan


class ProgramFactory:
    def __init__(self, config: Config, preprocessing: Preprocessing) -> None:
        model = config.model
        assert model.source is not None, "the config has not been completed"
        self.config = config
        self.options = Options(precision=config.train.precision, device=config.device)
        arguments = arguments_of(config, preprocessing)
        lora = LoraSpec(model.lora, model.init_skip) if model.lora else None
        self.phases = _phases(config, preprocessing)
        self.decision = Decision.of(config, preprocessing)
        self.optimizers = tuple(optimizer_spec(key, optimizer, config.train) for key, optimizer in config.optimizers)
        self.model = ModelSpec(
            model.source,
            model.struct,
            arguments,
            model.freeze,
            model.trainable,
            config.places,
            lora,
            model.weights,
            model.eval_mode,
            having=config.model_methods,
            quantiles=config.loss.predicted_quantiles,
        )

    def compile(self, spec: Spec, gate: Gate | None = None) -> Program:
        return cached_program(spec, self.options, gate)

    def plan(self, spec: Spec) -> Plan:
        build = spec.build()
        return plan_function(build.function, self.options, build.sizes, build.metadata, build.announced)

    def step(self, split: Split) -> WholeStep:
        return WholeStep(self.model, split.spec, tuple(zip(self.phases, self.optimizers)))

    def evaluation(self, split: Split, further: Sequence[str] = ()) -> EvaluationSpec:
        """Its outputs also serve the `further` metrics."""
        scoring = ["auc"] if self.decision.needs_scores else []
        metrics = dict.fromkeys([*self.config.metric_names, *scoring, *further])
        return EvaluationSpec(self.model, split.spec, self.phases, tuple(metrics))


def _phases(config: Config, preprocessing: Preprocessing) -> tuple[PhaseSpec, ...]:
    whole = PhaseSpec(config.loss, _class_weights(config, preprocessing), config.train.batch_size)
    phases = []
    for number, phase in enumerate(config.phases):
        own = replace(whole, number=number, trainable=phase.trainable, repeat=phase.repeat)
        is_built_in = phase.loss in get_args(PhaseLoss)
        phases.append(
            replace(own, loss=LossConfig(cast(PhaseLoss, phase.loss)))
            if is_built_in
            else replace(own, method=phase.loss)
        )
    return tuple(phases) or (whole,)


def arguments_of(config: Config, preprocessing: Preprocessing) -> dict[str, Any]:
    """The arguments of `new`, with `$features` and its like filled in."""
    defined: dict[str, Any] = {**preprocessing.variables(), **preprocessing.tensor_variables()}
    if "outputs" in defined and config.loss.predicted_quantiles:
        defined["outputs"] *= len(config.loss.quantiles)
    variables = {f"${name}": value for name, value in defined.items()}
    if config.data.out_of_fold:
        variables["$folds"] = config.data.out_of_fold

    def filled(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return [filled(name, element) for element in value]
        if not (isinstance(value, str) and value.startswith("$")):
            return value
        if value not in variables:
            hint = did_you_mean(value, variables) or f"; it defines {', '.join(variables) or 'nothing'}"
            message = f"`model.args.{name}` is `{value}`, which this data does not define{hint}"
            raise TlflowError(message, config.place(f"model.args.{name}"))
        return variables[value]

    return {name: filled(name, value) for name, value in config.model.args.items()}


def _class_weights(config: Config, preprocessing: Preprocessing) -> tuple[float, ...] | None:
    wanted, counts = config.loss.class_weights, preprocessing.class_counts
    if wanted is None or isinstance(wanted, tuple):
        return wanted or None
    with config.blame("loss.class_weights"):
        if not counts:
            raise SettingError("loss.class_weights", "must be a list here, since this data's targets are not classes")
        if wanted == "balanced":
            present = sum(count > 0 for count in counts)
            return tuple(sum(counts) / (present * count) if count else 1.0 for count in counts)
        classes = preprocessing.class_names
        for name in wanted:
            if name not in classes:
                hint = did_you_mean(name, classes) or f"; the classes are {', '.join(classes[:20])}"
                raise SettingError("loss.class_weights", f"names `{name}`, which is not a class{hint}")
        return tuple(wanted.get(name, 1.0) for name in classes)
