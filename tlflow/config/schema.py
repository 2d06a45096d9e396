"""Every config key with its type, default, bounds and meaning.

The loader, the JSON Schema and the reference page are all driven by these classes.
"""

# ruff: noqa: RUF009
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, get_args

from tlflow.backends.devices import device_problem
from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.base.formats import Format
from tlflow.config.keys import MOST_STEPS, Argument, about, key
from tlflow.config.optimization import OptimizerConfig, PhaseConfig, RuleConfig, ScheduleConfig
from tlflow.config.places import Places
from tlflow.data.config import DataConfig, Location, SettingError
from tlflow.data.dataset import Task

RANKING_METRICS = ("auc", "average_precision")  # which need every row's scores
CLASS_METRICS = ("accuracy", "precision", "recall", "f1", "iou", *RANKING_METRICS)
VALUE_METRICS = ("mae", "rmse", "r2", "coverage")
TOP_K = re.compile(r"top([1-9][0-9]{0,5})")

_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smh])")
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_MOST_PHASES = 16

# A phase that names any other loss means a method of the model.
PhaseLoss = Literal["cross_entropy", "binary_cross_entropy", "mse", "mae", "huber", "model"]
LossName = Literal[PhaseLoss, "focal", "binary_focal", "quantile"]

_TASKS: dict[str, Task] = {
    "cross_entropy": "classes",
    "focal": "classes",
    "binary_cross_entropy": "binary",
    "binary_focal": "binary",
    "model": "any",
}
_MOST_QUANTILES = 99


@dataclass(frozen=True)
class LoraConfig:
    """Low-rank adapters on Linear layers. Only they, a new head and what `trainable` names are trained."""

    rank: int = key(8, "The width of each adapter.", min=1, max=4096)
    alpha: float = key(8.0, "An adapter's output is multiplied by `alpha / rank`.", above=0)
    match: tuple[str, ...] = key(("*",), "Patterns of the layers to adapt. Tied and new layers never are.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


@dataclass(frozen=True)
class ModelConfig:
    """The TL struct to train, and the weights that it starts from."""

    source: Location | None = key(None, "The TL file. Required, unless `pretrained` gives it.")
    pretrained: Location | None = key(
        None,
        "A checkpoint's folder, or `hf://owner/name`. It gives the source, the arguments, the weights, and defaults "
        "for `data`.",
        excludes="init_from",
    )
    struct: str | None = key(
        None, "The struct. By default, the file's last one that has the loss's method, or `forward`."
    )
    args: dict[str, Argument | tuple[Argument, ...]] = field(
        default_factory=dict,
        metadata=about(
            "Arguments of `new`, by name. The data fills in `$features`, `$classes`, `$vocab`, `$context`, "
            "`$outputs` (the width that the loss wants) and [others](data.md)."
        ),
    )
    init_from: Location | None = key(
        None,
        "A safetensors file, a run, a folder or `hf://owner/name`, with the starting weights.",
        excludes="pretrained",
    )
    init_skip: tuple[str, ...] = key((), "Patterns of tensors that the starting weights leave as initialised.")
    init_rename: dict[str, str] = field(
        default_factory=dict, metadata=about("Prefixes of paths in the model, each with what it is in the weights.")
    )
    freeze: tuple[str, ...] = key((), "Patterns of tensors that never change. `*` crosses dots.", excludes="trainable")
    trainable: tuple[str, ...] | None = key(None, "Patterns of the only tensors that change.", excludes="freeze")
    eval_mode: tuple[str, ...] = key((), "Patterns of the parts in which `Param::training()` is always false.")
    lora: LoraConfig | None = key(None, "Low-rank adapters, which are trained in place of the weights.")
    weights: Format = key("f32", "How frozen matrices are held.")

    def __post_init__(self) -> None:
        if self.source is None and self.pretrained is None:
            raise SettingError("model.source", "is missing; name a TL file, or a checkpoint as `model.pretrained`")


@dataclass(frozen=True)
class LossConfig:
    """What training minimises. `loss: mse` is short for `loss: {name: mse}`."""

    name: LossName = key("cross_entropy", "The loss. `model` is the struct's own `loss` method.")
    class_weights: Literal["balanced"] | dict[str, float] | tuple[float, ...] | None = key(
        None,
        "A weight for each class, by name (1 if left out) or in order. `balanced` is rows / (classes × class rows).",
        only=("cross_entropy", "binary_cross_entropy", "focal", "binary_focal"),
        min=0,
    )
    label_smoothing: float = key(
        0.0,
        "The share of each label that is spread evenly over the classes.",
        only=("cross_entropy", "binary_cross_entropy"),
        min=0,
        max=1,
    )
    delta: float = key(1.0, "The error at which the loss turns from quadratic to linear.", only=("huber",), above=0)
    gamma: float = key(
        2.0,
        "Each cross-entropy is multiplied by (1 - the probability of the truth) to this power.",
        only=("focal", "binary_focal"),
        min=0,
        max=100,
    )
    quantiles: tuple[float, ...] = key(
        (0.1, 0.5, 0.9), "Those to predict for each target, in rising order.", only=("quantile",), above=0, below=1
    )

    def __post_init__(self) -> None:
        if not 0 < len(self.quantiles) <= _MOST_QUANTILES or list(self.quantiles) != sorted(set(self.quantiles)):
            raise SettingError("loss.quantiles", f"must be 1 to {_MOST_QUANTILES} different numbers, in rising order")

    @property
    def task(self) -> Task:
        return _TASKS.get(self.name, "numbers")

    @property
    def classifies(self) -> bool:
        return self.task in ("classes", "binary")

    @property
    def predicted_quantiles(self) -> tuple[float, ...]:
        return self.quantiles if self.name == "quantile" else ()


@dataclass(frozen=True)
class TrainConfig:
    """How long to train, and on what batches."""

    epochs: int | None = key(None, "Passes over the data. By default 10.", excludes="steps", min=1, max=10**9)
    steps: int | None = key(None, "Optimiser steps, in place of `epochs`.", excludes="epochs", min=0, max=MOST_STEPS)
    batch_size: int = key(64, "Rows in a batch, over all ranks.", min=1, max=2**31 - 1)
    accumulate: int = key(1, "Batches whose gradients make one step.", min=1, max=2**16)
    shuffle: bool = key(True, "Visit the rows in a new order each epoch.")
    drop_last: bool = key(False, "Leave out the rows of an epoch's short last step, which then needs no program.")
    seed: int = key(0, "Decides the initial weights, the splits, the order and every random draw.", min=0, below=2**63)
    precision: Literal["f32", "tf32", "bf16"] = key(
        "f32", "`bf16` multiplies matrices in bf16, and on a GPU `tf32` in TF32; sums and weights stay f32."
    )
    eval_every: int | None = key(None, "Steps between evaluations. By default one epoch.", min=1, max=MOST_STEPS)
    log_every: int | None = key(
        None, "Steps between lines of `metrics.jsonl`. By default a run has about 1,000.", min=1, max=MOST_STEPS
    )
    patience: int | None = key(None, "Stop after this many evaluations without a new best.", min=1)
    ema: float | None = key(None, "Keep a moving average of the weights with this decay, and use it.", above=0, below=1)
    watch: bool = key(False, "Also log each layer's activations, gradient norm and update ratio.")


@dataclass(frozen=True)
class CheckpointConfig:
    """When the state is saved. It is also saved at a new best, at the end, and on a signal to stop."""

    every: int | str = key("30s", "A number of steps, or a time such as `30s`, `10m` or `1h`.", min=1, max=MOST_STEPS)
    keep: int = key(3, "How many of the newest to keep, beside the best.", min=1)
    monitor: str = key("val_loss", "The figure that decides the best: `val_loss`, or `val_` and any metric.")

    def __post_init__(self) -> None:
        if isinstance(self.every, str) and not _DURATION.fullmatch(self.every):
            raise SettingError("checkpoint.every", f"is steps or a time such as `30s` or `5m`, not `{self.every}`")

    @property
    def seconds(self) -> float:
        """Between two checkpoints, or infinity if `every` counts steps."""
        found = _DURATION.fullmatch(self.every) if isinstance(self.every, str) else None
        return float(found[1]) * _SECONDS[found[2]] if found else math.inf


@dataclass(frozen=True)
class Config:
    """One training run."""

    model: ModelConfig = field(metadata=about("The model, with at least its `source` or `pretrained`."))
    data: DataConfig = field(metadata=about("The data, with at least its `train`."))
    loss: LossConfig = field(default_factory=LossConfig, metadata=about("The loss."))
    phases: tuple[PhaseConfig, ...] = key((), "In place of `loss`: several losses, each for its own parameters.")
    metrics: tuple[str, ...] | None = key(
        None,
        "Any of `accuracy`, `top5` (any k), `precision`, `recall`, `f1`, `iou`, `auc`, `average_precision`, "
        "`perplexity`, `mae`, `rmse`, `r2` and `coverage`. By default `accuracy` for a classifier, and `coverage` for "
        "quantiles.",
    )
    threshold: float | Literal["f1", "iou", "accuracy"] | None = key(
        None,
        "The probability from which the positive class is predicted, or the metric that it should maximise on the "
        "validation rows.",
        min=0,
        max=1,
    )
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig, metadata=about("The optimiser."))
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig, metadata=about("The schedule."))
    train: TrainConfig = field(default_factory=TrainConfig, metadata=about("The loop."))
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig, metadata=about("The checkpoints."))
    device: str = key("auto", "`cpu`, `cuda` or `cuda:1`. `auto` is the CPU.")
    threads: Literal["auto"] | int = key("auto", "CPU threads. `auto` counts performance cores.", min=1, max=1024)
    tensorboard: bool = key(False, "Also log to the run's `tensorboard` folder. Needs the `tensorboard` extra.")
    mlflow: bool = key(False, "Also log to MLflow, at its `MLFLOW_TRACKING_URI`. Needs the `mlflow` extra.")
    output: Location | None = key(None, "The run folder. By default `runs/<config name>`, numbered if taken.")

    name: str = field(default="run", compare=False)
    """The config file's name without its suffix. Like `places`, it is not a key."""
    places: Places = field(default_factory=Places, compare=False, repr=False)

    def __post_init__(self) -> None:
        if problem := device_problem(self.device):
            raise SettingError("device", problem)
        if self.phases:
            self._check_phases()
        for section, (rule, _) in self.rules.items():
            rule.check(section)
        if self.schedule.min_lr > self.peak_rate:
            raise SettingError("schedule.min_lr", f"is above `optimizer.lr` ({self.peak_rate:g})")
        if self.schedule.name == "plateau" and not self.is_evaluated:
            raise SettingError("schedule.name", "is `plateau`, which counts evaluations, so it needs `data.val`")
        if self.train.patience is not None and not self.is_evaluated:
            raise SettingError("train.patience", "counts evaluations, so it needs `data.val`")
        if self.data.out_of_fold and (self.phases or self.loss.name != "model"):
            raise SettingError("data.out_of_fold", "needs `loss: model`, with a `loss` method that takes `fold`")
        if isinstance(self.threshold, str) and not self.is_evaluated:
            raise SettingError("threshold", f"is `{self.threshold}`, so it needs `data.val` to be chosen on")
        for metric in self.metrics or ():
            self._check_metric(metric, "metrics")
        self._check_monitor()

    def _check_phases(self) -> None:
        """To the data and the metrics, phases are a model's own loss."""
        if len(self.phases) > _MOST_PHASES:
            raise SettingError("phases", f"may have at most {_MOST_PHASES} entries")
        if "loss" in self.places and self.loss.name != "model":
            raise SettingError("loss", "cannot be set together with `phases`, which each name their own")
        object.__setattr__(self, "loss", LossConfig("model"))

    def _check_metric(self, metric: str, setting: str) -> None:
        if metric == "coverage":
            fits = len(self.loss.predicted_quantiles) > 1
        elif metric in VALUE_METRICS:
            fits = not self.loss.classifies
        elif metric in CLASS_METRICS:
            fits = self.loss.task != "numbers"
        elif metric == "perplexity" or TOP_K.fullmatch(metric):
            fits = self.loss.task in ("classes", "any")
        else:
            known = [*CLASS_METRICS, *VALUE_METRICS, "perplexity", "top5"]
            hint = did_you_mean(metric.lower(), known) or f"; the metrics are {', '.join(known)}"
            raise SettingError(setting, f"has the unknown metric `{metric}`{hint}")
        if not fits:
            raise SettingError(setting, f"has `{metric}`, which does not apply to `loss: {self.loss.name}`")

    def _check_monitor(self) -> None:
        monitor = self.checkpoint.monitor
        if not monitor.startswith("val_"):
            hint = did_you_mean(f"val_{monitor}", [f"val_{name}" for name in ("loss", *CLASS_METRICS, *VALUE_METRICS)])
            raise SettingError("checkpoint.monitor", f"is `val_loss`, or `val_` and a metric, not `{monitor}`{hint}")
        if monitor == "val_coverage":
            raise SettingError("checkpoint.monitor", "is `val_coverage`, which the widest intervals would win")
        if monitor != "val_loss":
            self._check_metric(monitor.removeprefix("val_"), "checkpoint.monitor")
        if monitor != "val_loss" and not self.is_evaluated:
            raise SettingError("checkpoint.monitor", f"is `{monitor}`, which needs `data.val`")

    @property
    def is_evaluated(self) -> bool:
        """Whether training gives validation figures: its own, or those of its folds."""
        return self.data.has_validation or self.data.cross_validates

    @property
    def optimizers(self) -> list[tuple[str, OptimizerConfig]]:
        """That of each phase, or the only one, with its key."""
        default = "optimizer", self.optimizer
        own = [(f"phases.{k}.optimizer", x.optimizer) if x.optimizer else default for k, x in enumerate(self.phases)]
        return own or [default]

    @property
    def rules(self) -> dict[str, tuple[RuleConfig, float]]:
        """`OptimizerConfig.rules`, of all phases."""
        return {name: rule for section, each in self.optimizers for name, rule in each.rules(section).items()}

    @property
    def peak_rate(self) -> float:
        """The one that the log shows, and that `schedule.min_lr` is measured against."""
        return self.optimizers[0][1].lr

    @property
    def model_methods(self) -> tuple[str, ...]:
        """Those that training calls, by which the struct is found unless it is named."""
        losses = [phase.loss for phase in self.phases] or [self.loss.name]
        own = [
            "loss" if name == "model" else name for name in losses if name == "model" or name not in get_args(PhaseLoss)
        ]
        return (*own, "forward")

    @property
    def metric_names(self) -> tuple[str, ...]:
        """With those that choose the best checkpoint and the threshold."""
        usual = ("accuracy",) if self.loss.classifies else ("coverage",) if self.loss.predicted_quantiles[1:] else ()
        names = usual if self.metrics is None else self.metrics
        choosing = (self.checkpoint.monitor.removeprefix("val_"), self.threshold)
        return (*names, *dict.fromkeys(x for x in choosing if isinstance(x, str) and x not in ("loss", *names)))

    def place(self, name: str) -> Place | None:
        return self.places.of(name)

    @contextmanager
    def blame(self, name: str) -> Iterator[None]:
        """As `Places.blame`. An error about a data file that is missing also says which key names it."""
        try:
            with self.places.blame(name):
                yield
        except TlflowError as error:
            if error.place and not os.path.exists(file := error.place.file):
                error.notes += [
                    f"`data.{split}` names it, at {self.place(f'data.{split}')}"
                    for split in ("train", "val", "test")
                    if getattr(self.data, split) == file
                ]
            raise
