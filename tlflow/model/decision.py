"""How a classifier's probabilities become a class: which one is positive, and how likely it has to be."""

from __future__ import annotations

from dataclasses import dataclass

from tlflow.base.errors import did_you_mean
from tlflow.base.wording import first_few
from tlflow.config import Config
from tlflow.data import Preprocessing, SettingError
from tlflow.data.matching import find_values


@dataclass(frozen=True)
class Decision:
    """With a threshold, the positive class is predicted where its probability reaches that; else the likeliest other.

    Without one, the likeliest class is. Where a row has several labels, the threshold holds for each.
    """

    positive: int | None = None  # unless stated, the second of two classes
    threshold: float | None = None
    maximised: str | None = None  # the metric by which a threshold is yet to be chosen

    @classmethod
    def of(cls, config: Config, preprocessing: Preprocessing) -> Decision:
        stated, names = config.data.positive, preprocessing.class_names
        key = "threshold" if stated is None else "data.positive"
        with config.blame(key):
            if not names and (stated is not None or config.threshold is not None):
                raise SettingError(key, "is for a classifier, and this data's targets are not classes")
            if stated is None and config.threshold is not None and len(names) > 2:
                raise SettingError(key, f"needs `data.positive` to name one of the {len(names)} classes")
            if (positive := None if stated is None else find_values([stated], names)[0]) is None and stated is not None:
                hint = did_you_mean(stated, names) or f"; the classes are {first_few(names, 12)}"
                raise SettingError(key, f"is `{stated}`, which is not a class{hint}")
        if isinstance(config.threshold, str):
            return cls(positive, maximised=config.threshold)
        return cls(positive, config.threshold)

    @property
    def positive_class(self) -> int:
        return 1 if self.positive is None else self.positive

    @property
    def needs_scores(self) -> bool:
        return self.threshold is not None or self.maximised is not None

    def to_json(self) -> dict[str, float]:
        """For an export. It is empty without a threshold."""
        return {} if self.threshold is None else {"positive": self.positive_class, "threshold": self.threshold}
