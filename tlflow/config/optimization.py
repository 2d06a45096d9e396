"""The sections of the config that say how weights move: optimisers, the schedule and phases."""

# ruff: noqa: RUF009
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from tlflow.config.keys import MOST_STEPS, Argument, about, key
from tlflow.data.config import Location, SettingError

# Each optimiser's struct in std/optim.tl, and the arguments of its `new` that are keys too, with their defaults.
BUILT_IN: dict[str, tuple[str, dict[str, Any]]] = {
    "sgd": ("Sgd", {"momentum": 0.0, "weight_decay": 0.0}),
    "adam": ("Adam", {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}),
    "adamw": ("AdamW", {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}),
    "lion": ("Lion", {"betas": (0.9, 0.99), "weight_decay": 0.0}),
    "muon": ("Muon", {"momentum": 0.95, "eps": 1e-7, "weight_decay": 0.1}),
    "rmsprop": ("RmsProp", {"alpha": 0.99, "eps": 1e-8, "momentum": 0.0, "weight_decay": 0.0}),
    "adagrad": ("Adagrad", {"eps": 1e-10, "weight_decay": 0.0}),
}
_SETTINGS = ("momentum", "betas", "alpha", "eps", "weight_decay")


def _taking(setting: str) -> tuple[str, ...]:
    return tuple(name for name, (_, defaults) in BUILT_IN.items() if setting in defaults)


@dataclass(frozen=True, kw_only=True)
class RuleConfig:
    """Which optimiser moves some parameters, and its settings."""

    name: Literal["sgd", "adam", "adamw", "lion", "muon", "rmsprop", "adagrad"] | None = key(
        None, "One of `std/optim.tl`. By default `adamw`.", excludes="source"
    )
    source: Location | None = key(None, "A TL file with an optimiser of your own.", excludes="name")
    struct: str | None = key(None, "Its struct. By default, the file's last one that has `update`.", excludes="name")
    args: dict[str, Argument | tuple[Argument, ...]] = field(
        default_factory=dict, metadata=about("Further arguments of the optimiser's `new`, by name.")
    )
    momentum: float | None = key(
        None, "The decay of the velocity. By default 0.95 for `muon`, else 0.", only=_taking("momentum"), min=0, below=1
    )
    betas: tuple[float, float] | None = key(
        None, "Two decays. By default 0.9, and 0.999 or for `lion` 0.99.", only=_taking("betas"), min=0, below=1
    )
    alpha: float | None = key(
        None, "The decay of the mean square. By default 0.99.", only=_taking("alpha"), min=0, below=1
    )
    eps: float | None = key(
        None,
        "Keeps a divisor from 0. By default 1e-8, but 1e-7 for `muon` and 1e-10 for `adagrad`.",
        only=_taking("eps"),
        above=0,
    )
    weight_decay: float | None = key(
        None, "By default 0.01 for `adamw`, 0.1 for `muon`, else 0. Applies to every parameter.", min=0
    )

    @property
    def settings(self) -> dict[str, Any]:
        """The keys above as arguments of `new`, unless `args` has them."""
        own = {name: value for name in _SETTINGS if (value := getattr(self, name)) is not None}
        settings = (BUILT_IN[self.name][1] if self.name else {}) | own
        return {name: value for name, value in settings.items() if name not in self.args}

    def check(self, section: str) -> None:
        if self.struct and not self.source:
            raise SettingError(f"{section}.struct", "needs `source`, the file that has it")
        for setting in self.settings.keys() - {"weight_decay"}:
            if self.name is None:
                raise SettingError(f"{section}.{setting}", "is for the built-in optimisers; give yours `args`")
            if self.name not in _taking(setting):
                raise SettingError(f"{section}.{setting}", f"does not apply to `{self.name}`")


@dataclass(frozen=True)
class GroupConfig(RuleConfig):
    """Parameters with settings, or an optimiser, of their own. Each belongs to the first group that matches it.
    A group also takes the keys of `optimizer` from `name` to `weight_decay`.
    """

    match: tuple[str, ...] = field(metadata=about("Patterns of parameter names."))
    lr: float | None = key(None, "The group's peak rate; the schedule scales it as it scales `optimizer.lr`.", min=0)


@dataclass(frozen=True)
class OptimizerConfig(RuleConfig):
    """How gradients move the weights, with PyTorch's formulas and defaults."""

    lr: float = key(1e-3, "The peak learning rate.", min=0)
    clip_norm: float | None = key(None, "Scale the gradients down to this joint L2 norm.", above=0)
    groups: tuple[GroupConfig, ...] = key((), "Parameters with settings or an optimiser of their own.")
    sparse: tuple[str, ...] = key(
        (), "Patterns of embedding tables in which a step changes only the rows that it looks up, as `SparseAdam` does."
    )

    def __post_init__(self) -> None:
        """A run's config spells out what it was trained with."""
        if self.source is None:
            object.__setattr__(self, "name", self.name or "adamw")
            for setting, value in self.settings.items():
                if setting != "weight_decay":
                    object.__setattr__(self, setting, value)

    def rules(self, section: str) -> dict[str, tuple[RuleConfig, float]]:
        """By config key, each group's optimiser and peak rate, and last those of all other parameters."""
        own = {
            f"{section}.groups.{number}": (self._completed(group), self.lr if group.lr is None else group.lr)
            for number, group in enumerate(self.groups)
        }
        return own | {section: (self, self.lr)}

    def _completed(self, group: GroupConfig) -> RuleConfig:
        """A group that names another optimiser inherits only the decay, and one with a `source` not even that."""
        inherited = [each.name for each in fields(RuleConfig)]
        if group.source or group.name not in (None, self.name):
            inherited = [] if group.source else ["weight_decay"]
        unset = {name: getattr(self, name) for name in inherited if getattr(group, name) is None}
        return replace(group, **unset, args=(self.args if "args" in inherited else {}) | group.args)


@dataclass(frozen=True)
class PhaseConfig:
    """One part of a step, with a loss, parameters and an optimiser's state of its own. Each step runs all, in order."""

    loss: str = field(metadata=about("A method of the model, which works as `loss` does, or a built-in loss."))
    trainable: tuple[str, ...] | None = key(None, "Patterns of the parameters that it changes. By default all.")
    repeat: int = key(1, "How often it runs in a step, on the same batch with fresh random draws.", min=1, max=10**6)
    optimizer: OptimizerConfig | None = key(
        None, "As the top-level `optimizer`, which gives the keys left out unless this has a `name` or a `source`."
    )


@dataclass(frozen=True)
class ScheduleConfig:
    """How the learning rate changes over the run."""

    name: Literal["constant", "linear", "cosine", "step", "one_cycle", "plateau"] = key(
        "constant", "The shape after the warm-up."
    )
    warmup_steps: int = key(0, "Steps over which the rate climbs to its peak.", min=0, max=MOST_STEPS)
    min_lr: float = key(0.0, "The rate that the decay tends to.", only=("linear", "cosine", "step", "plateau"), min=0)
    step_size: int | None = key(None, "Steps between two drops. Required.", only=("step",), min=1, max=MOST_STEPS)
    gamma: float = key(0.1, "The factor of each drop.", only=("step",), above=0, max=1)
    pct_start: float = key(0.3, "The share of the steps in which the rate climbs.", only=("one_cycle",), min=0, max=1)
    div_factor: float = key(25.0, "The peak rate over the first.", only=("one_cycle",), above=0)
    final_div_factor: float = key(1e4, "The first rate over the last.", only=("one_cycle",), above=0)
    factor: float = key(0.1, "The factor of each drop.", only=("plateau",), above=0, below=1)
    patience: int = key(10, "Evaluations in a row without progress that bring no drop yet.", only=("plateau",), min=0)
    threshold: float = key(
        1e-4, "The share by which `checkpoint.monitor` must improve to count.", only=("plateau",), min=0, below=1
    )

    def __post_init__(self) -> None:
        if self.name == "step" and self.step_size is None:
            raise SettingError("schedule.name", "is `step`, which needs `step_size`, the steps between two drops")
