"""The default model for tables, as estimators for scikit-learn. Needs the `sklearn` extra.

from tlflow.sklearn import TableClassifier
probabilities = TableClassifier().fit(frame, churned).predict_proba(new_rows)
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import tlflow
from tlflow.base.errors import install_advice
from tlflow.base.observer import Silent
from tlflow.data import Rows
from tlflow.data.rows import is_frame, rows_of
from tlflow.data.tables.frame_file import stored_as_parquet
from tlflow.data.tables.survey import LEAST_ROWS

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(f"tlflow.sklearn needs scikit-learn; {install_advice('sklearn')}") from error

__all__ = ["TableClassifier", "TableRegressor"]

_TARGET = "tlflow target"


class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    """`steps` by default follows from the rows. `settings` are overrides, as `tlflow.train` takes them.

    A frame is read as a file would be, with its categories, dates, texts and gaps. An array holds numbers.
    """

    def __init__(
        self, steps: int | None = None, settings: Mapping[str, Any] | None = None, random_state: Any = 0
    ) -> None:
        self.steps, self.settings, self.random_state = steps, settings, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, x: Any, reset: bool) -> Rows:
        if is_frame(x):
            validate_data(self, x, reset=reset, skip_check_array=True)
            rows = rows_of(x)
        else:
            array = validate_data(self, x, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")
            rows = rows_of(dict(enumerate(array.T)))
        # scikit-learn has matched the columns by place, and has warned if only one side names them.
        names = getattr(self, "feature_names_in_", [f"x{position}" for position in range(self.n_features_in_)])
        return Rows([*names], rows.count, rows.column)

    def _column(self, y: ArrayLike | None, x: Any, dtype: type | None) -> NDArray[Any]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        column: NDArray[Any] = column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)
        if len(column) == 1:
            raise ValueError("a model cannot be fitted to 1 sample")
        check_consistent_length(x, column)
        return column

    def _train(self, rows: Rows, targets: NDArray[Any], kind: str) -> None:
        """Each fold needs rows, so those of a tiny table are repeated."""
        copies = -(-LEAST_ROWS // rows.count)
        columns = [
            *(rows.cells(at) if copies > 1 else rows.column(at) for at in range(len(rows.names))),
            targets.tolist(),
        ]
        table = Rows(
            [*rows.names, _TARGET], copies * rows.count, lambda at: columns[at] * copies if copies > 1 else columns[at]
        )
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        with tempfile.TemporaryDirectory() as scratch:
            data = {"train": stored_as_parquet(table, Path(scratch)), "target": _TARGET, "columns": {_TARGET: kind}}
            train = {"seed": seed} | ({} if self.steps is None else {"steps": self.steps})
            config = {"data": data, "train": train, "output": Path(scratch, "run")}
            run = tlflow.train(config, self.settings or {}, observer=Silent())
            self.best_ = run.best
            self.model_: tlflow.Model = pickle.loads(pickle.dumps(tlflow.load(run)))  # which outlives the folder

    def _answers(self, x: Any) -> dict[str, NDArray[Any]]:
        check_is_fitted(self)
        return self.model_.predict(self._rows(x, reset=False))


class TableClassifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    __doc__ = _TableEstimator.__doc__

    def fit(self, X: Any, y: ArrayLike) -> Self:
        rows, labels = self._rows(X, reset=True), self._column(y, X, None)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes_) == 1:
            raise ValueError("there is one class, so there is nothing to learn")
        self._train(rows, numbers, "category")
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        numbers = self._answers(X)["prediction"].astype(int)
        return np.asarray(self.classes_[numbers])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        answers = self._answers(X)
        shares = np.column_stack([answers[f"p_{number}"] for number in range(len(self.classes_))]).astype(np.float64)
        return np.asarray(shares / shares.sum(1, keepdims=True))


class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    __doc__ = _TableEstimator.__doc__

    def fit(self, X: Any, y: ArrayLike) -> Self:
        self._train(self._rows(X, reset=True), self._column(y, X, np.float64), "number")
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._answers(X)["prediction"].astype(np.float64)
