"""From a config to compiled programs. A key holds only what its graph depends on, and a hit stages nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tlflow.compiler import Build, Options, Program, cached_program
from tlflow.data import Preprocessing, SettingError, Split
from tlflow.errors import TlflowError, did_you_mean
from tlflow.training import names
from tlflow.training.config import Config, as_plain

if TYPE_CHECKING:
    from tlflow.graph import Function
    from tlflow.training.planning import Planned
    from tlflow.training.staging.model import ConfiguredModel
    from tlflow.training.staging.step import StagedStep


class Order(NamedTuple):
    """How to make one program, and its key in the cache."""

    key: dict[str, Any]
    build: Callable[[], Build]


class Recipe:
    """Every program's metadata holds the model's `manifest`."""

    def __init__(self, config: Config, preprocessing: Preprocessing) -> None:
        self.config = config
        self.options = Options(precision=config.train.precision, device=config.device)
        self.arguments = arguments_of(config, preprocessing)
        self.class_weights = _class_weights(config, preprocessing)
        self._staged: StagedStep | None = None

    @cached_property
    def model(self) -> ConfiguredModel:
        """Parses and stages the TL source."""
        from tlflow.training.staging.model import ConfiguredModel

        return ConfiguredModel(self.config, self.arguments)

    def compile(self, order: Order) -> Program:
        return cached_program(order.key, self.options, order.build)

    def plan(self, order: Order) -> Planned:
        from tlflow.training.planning import Planned

        return Planned(order.build(), self.options)

    def initialisation(self) -> Order:
        return Order(self.key("initialisation"), lambda: self.build(self.model.initialisation))

    def step(self, split: Split, rows: int | None, in_phases: bool) -> Order:
        """The whole step or its gradient phase, for a batch of `rows`, or without them of any size."""

        def build() -> Build:
            staged = self.staged_step(split, in_phases)
            facts = {
                "learning": staged.learning,
                "figures": [*staged.objective.totals],
                "logits": staged.objective.logits,
            }
            return self.build(staged.function, {names.BATCH: rows} if rows else {}, **facts)

        update = {} if in_phases else self._update_key()
        return Order(self.key("step", rows=rows, in_phases=in_phases, **self._objective_key(split), **update), build)

    def staged_step(self, split: Split, in_phases: bool) -> StagedStep:
        """Staged once for all batch sizes: a recipe serves one training split."""
        from tlflow.training.staging.step import gradient_phase, whole_step

        if self._staged is None:
            self._staged = (gradient_phase if in_phases else whole_step)(self.model, split, self.class_weights)
        return self._staged

    def update(self, learning: Sequence[str], figures: Sequence[str]) -> Order:
        def build() -> Build:
            from tlflow.training.staging.step import update_phase

            return self.build(update_phase(self.model, learning, figures))

        return Order(self.key("update", learning=learning, figures=figures, **self._update_key()), build)

    def evaluation(self, split: Split) -> Order:
        def build() -> Build:
            from tlflow.training.staging.evaluation import evaluation

            function, classes, logits = evaluation(self.model, split, self.class_weights)
            return self.build(function, classes=classes, logits=logits)

        return Order(self.key("evaluation", metrics=self.config.metric_names, **self._objective_key(split)), build)

    def key(self, program: str, **more: Any) -> dict[str, Any]:
        """The key of a program of this model. `more` is whatever else its graph depends on."""
        model = self.config.model
        frozen = {"freeze": model.freeze, "trainable": model.trainable}
        return {"program": program, "model": [model.source, model.struct, self.arguments, frozen], **more}

    def build(self, function: Function, sizes: dict[str, int] | None = None, **facts: Any) -> Build:
        metadata = {"manifest": self.model.manifest.to_json(), **facts}
        return Build(function, sizes=sizes or {}, metadata=metadata, files=self.model.model.files)

    def _objective_key(self, split: Split) -> dict[str, Any]:
        loss = as_plain(self.config.loss) | {"class_weights": self.class_weights}
        return {"data": split.description, "loss": loss, "batch_size": self.config.train.batch_size}

    def _update_key(self) -> dict[str, Any]:
        optimizer = as_plain(self.config.optimizer)
        for rated in (optimizer, *optimizer.get("groups", ())):
            rated.pop("lr", None)
        return {"optimizer": optimizer, "ema": self.config.train.ema}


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


def _class_weights(config: Config, preprocessing: Preprocessing) -> list[float] | None:
    wanted, counts = config.loss.class_weights, preprocessing.class_counts
    if wanted is None or isinstance(wanted, tuple):
        return (wanted and list(wanted)) or None
    with config.blame("loss.class_weights"):
        if not counts:
            raise SettingError("loss.class_weights", "must be a list here, since this data's targets are not classes")
        if wanted == "balanced":
            present = sum(count > 0 for count in counts)
            return [sum(counts) / (present * count) if count else 1.0 for count in counts]
        classes = preprocessing.classes or [str(label) for label in range(len(counts))]
        for name in wanted:
            if name not in classes:
                hint = did_you_mean(name, classes) or f"; the classes are {', '.join(classes[:20])}"
                raise SettingError("loss.class_weights", f"names `{name}`, which is not a class{hint}")
        return [wanted.get(name, 1.0) for name in classes]
