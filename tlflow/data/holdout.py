"""Which rows of a training file are kept for validation, and which fold each row belongs to.

`strata` gives each row's class number, or zeros. `groups` numbers the rows that must stay together, from 0.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.data.config import DataConfig, SettingError
from tlflow.data.order import shuffled_ranks


class Holdout(NamedTuple):
    """How a training file is divided."""

    fraction: float  # kept for validation
    seed: int
    split_by: str | None = None
    out_of_fold: int = 0  # the number of folds that the training rows are dealt into
    folds: int = 0
    fold: int = 0  # counted from 1; it is kept for validation, in place of a fraction

    @classmethod
    def of(cls, config: DataConfig, seed: int) -> Holdout | None:
        if config.folds and config.fold:
            return cls(0.0, seed, config.split_by, config.out_of_fold or 0, config.folds, config.fold)
        fraction = config.val if isinstance(config.val, float) else 0.0
        holdout = cls(fraction, seed, config.split_by, config.out_of_fold or 0)
        return holdout if holdout.holds_rows or holdout.out_of_fold else None

    @property
    def holds_rows(self) -> bool:
        return self.fraction > 0 or self.fold > 0

    @property
    def held_part(self) -> str:
        """For messages."""
        return f"fold {self.fold} of `data.folds`" if self.fold else "the part that `data.val` holds"

    def span_in_time(self, lengths: Array) -> tuple[Array, Array]:
        """Where the held part of each series starts and stops. Only the rows before it may train.

        So the folds are the later blocks of a series, and one more block comes before them.
        """
        if self.fold:
            return lengths * self.fold // (self.folds + 1), lengths * (self.fold + 1) // (self.folds + 1)
        return lengths - np.round(lengths * self.fraction).astype(np.int64), lengths

    def held(self, strata: Array, groups: Array | None = None) -> Array:
        """Whether each row is for validation."""
        if not self.holds_rows:
            return np.zeros(len(strata), np.bool_)
        if self.fold:
            return np.asarray(self._folds("data.folds", self.folds, strata, groups) == self.fold - 1)
        units = strata if groups is None else _strata_of_groups(strata, groups)
        shares = _apportion(np.bincount(units), self.fraction)
        if not shares.any():
            unit = "" if groups is None else f" values of `{self.split_by}`"
            raise SettingError("data.val", f"holds out no rows: a class needs two{unit} before it can spare one")
        held = shuffled_ranks(units, self.seed) < shares.astype(np.int32)[units]
        return held if groups is None else held[groups]

    def training_folds(self, strata: Array, groups: Array | None = None) -> Array:
        """The fold of each row that is not held out."""
        training = ~self.held(strata, groups)
        groups = None if groups is None else np.unique(groups[training], return_inverse=True)[1]
        return self._folds("data.out_of_fold", self.out_of_fold, strata[training], groups).astype(np.uint8)

    def _folds(self, key: str, count: int, strata: Array, groups: Array | None) -> Array:
        """Folds of nearly one size, each with nearly its share of every class."""
        units = len(strata) if groups is None else int(groups.max(initial=-1)) + 1
        if units < count:
            what = "rows" if groups is None else f"values of `{self.split_by}`"
            raise SettingError(key, f"is {count:,}, but the {what} to share out are only {units:,}")
        if groups is not None:
            return _folds_of_groups(_strata_of_groups(strata, groups), np.bincount(groups), count, self.seed)[groups]
        sizes = np.bincount(strata)
        folds = shuffled_ranks(strata, self.seed)
        folds += (np.cumsum(sizes) - sizes).astype(np.int32)[strata]  # each class goes on where the last one ended
        folds %= count
        return folds


def _strata_of_groups(strata: Array, groups: Array) -> Array:
    """A group counts as its rarest class, since that is the one that a split can most easily lack."""
    by_rarity = np.argsort(np.bincount(strata), kind="stable")
    rarest = np.full(int(groups.max(initial=-1)) + 1, len(by_rarity), np.int32)
    np.minimum.at(rarest, groups, np.argsort(by_rarity).astype(np.int32)[strata])
    return rarest


def _folds_of_groups(strata: Array, sizes: Array, count: int, seed: int) -> Array:
    """Largest first, each group joins the fold that has the fewest rows of its stratum, and then of all."""
    order = np.lexsort((shuffled_ranks(strata, seed), -sizes, strata))
    folds = np.empty(len(sizes), np.int32)
    loads = [(0, 0, fold) for fold in range(count)]
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        loads = sorted((0, rows, fold) for _, rows, fold in loads)
        for group, size in zip(members.tolist(), sizes[members].tolist()):
            in_stratum, rows, folds[group] = loads[0]
            heapq.heapreplace(loads, (in_stratum + size, rows + size, loads[0][2]))
    return folds


def _apportion(counts: Array, fraction: float) -> Array:
    """Each class's share of the held rows, by largest remainder. Every class keeps a row for training."""
    exact = counts * fraction
    most = np.maximum(counts - 1, 0)
    shares = np.minimum(exact.astype(np.int64), most)
    wanting = [label for label in np.argsort(shares - exact, kind="stable") if shares[label] < most[label]]
    shares[wanting[: max(1, round(counts.sum() * fraction)) - shares.sum()]] += 1
    return np.asarray(shares)
