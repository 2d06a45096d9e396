"""From a config to the specs of its programs. Nothing else passes from the one to the graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.compiler import Options, Program, Spec, cached_program, plan_function
from tlflow.config import Config
from tlflow.data import Preprocessing, SettingError, Split
from tlflow.model.lora import LoraSpec
from tlflow.model.spec import ModelSpec
from tlflow.training.hyperparameters import hyperparameters
from tlflow.training.specs import ObjectiveSpec, OptimizerSpec
from tlflow.training.step_specs import EvaluationSpec, StepGraphSpec

if TYPE_CHECKING:
    from tlflow.compiler.pipeline import Plan


class ProgramFactory:
    def __init__(self, config: Config, preprocessing: Preprocessing) -> None:
        model, optimizer = config.model, config.optimizer
        assert model.source is not None, "the config has not been completed"
        self.config = config
        self.options = Options(precision=config.train.precision, device=config.device)
        arguments = arguments_of(config, preprocessing)
        lora = LoraSpec(model.lora, model.init_skip) if model.lora else None
        self.model = ModelSpec(
            model.source, model.struct, arguments, model.freeze, model.trainable, config.places, lora, model.weights
        )
        self.objective = ObjectiveSpec(config.loss, _class_weights(config, preprocessing), config.train.batch_size)
        self.optimizer = OptimizerSpec(
            optimizer.name,
            groups=tuple(group.match for group in optimizer.groups),
            has_momentum=optimizer.momentum != 0,
            clips=optimizer.clip_norm is not None,
            averages=config.train.ema is not None,
            sparse=optimizer.sparse,
            is_plain_sgd=tuple(
                optimizer.name == "sgd" and not (x.momentum or x.weight_decay) for x in hyperparameters(config)
            ),
            batch_size=config.train.batch_size,
        )

    def compile(self, spec: Spec) -> Program:
        return cached_program(spec, self.options)

    def plan(self, spec: Spec) -> Plan:
        build = spec.build()
        return plan_function(build.function, self.options, build.sizes, build.metadata)

    def step(self, split: Split, in_phases: bool) -> StepGraphSpec:
        optimizer = None if in_phases else self.optimizer
        return StepGraphSpec(self.model, split.spec, self.objective, optimizer, self.optimizer.sparse)

    def evaluation(self, split: Split) -> EvaluationSpec:
        return EvaluationSpec(self.model, split.spec, self.objective, self.config.metric_names)


def arguments_of(config: Config, preprocessing: Preprocessing) -> dict[str, Any]:
    """The arguments of `new`, with `$features` and its like filled in."""
    variables = {f"${name}": value for name, value in preprocessing.variables().items()}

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
        classes = preprocessing.classes or [str(label) for label in range(len(counts))]
        for name in wanted:
            if name not in classes:
                hint = did_you_mean(name, classes) or f"; the classes are {', '.join(classes[:20])}"
                raise SettingError("loss.class_weights", f"names `{name}`, which is not a class{hint}")
        return tuple(wanted.get(name, 1.0) for name in classes)
