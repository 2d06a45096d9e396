"""One method of a trained model, compiled to take a caller's raw arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from tlflow.base.dtypes import Array
from tlflow.base.errors import CheckFailed, TlflowError
from tlflow.infer.arrays import converted
from tlflow.infer.specs import MethodSpec
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.model.signature import ModelInput, Signature
from tlflow.training.programs import threads_for


class CompiledMethod:
    def __init__(self, model: TrainedModel, method: str = "forward") -> None:
        self._model, self._config = model, model.run.config
        factory, preprocessing = model.factory, model.run.preprocessing.without_counts()
        self._program = factory.compile(MethodSpec(factory.model, method, preprocessing, self._config.train.batch_size))
        self.signature = Signature.from_json(self._program.metadata["signature"])

    def batches(self, given: Mapping[str, ArrayLike]) -> Iterator[dict[str, Array]]:
        """The outputs, a batch at a time, so that any number of rows takes no more memory than training did."""
        inputs, program, most = self.signature.inputs, self._program, self._config.train.batch_size
        arrays = {x.name: self._checked(x, given[x.name]) for x in inputs}
        counts = {name: len(array) for name, array in arrays.items() if array.ndim}
        if len({*counts.values()}) != 1:
            listed = ", ".join(f"`{name}` {count}" for name, count in counts.items())
            raise TlflowError(f"the inputs differ in their rows: {listed}" if counts else "no input has rows")
        rows, arena = max(counts.values()), None
        sizes = {size: n for x in inputs for size, n in zip(x.shape, arrays[x.name].shape) if isinstance(size, str)}
        for first in range(0, rows, most):
            batch = {names.DATA + name: x[first : first + most] if x.ndim else x for name, x in arrays.items()}
            batch[names.FIRST_ROW] = np.array(first, np.int64)
            sizes[names.BATCH] = min(most, rows - first)
            call = program.bind(self._model.arrays | batch, threads_for(self._config, program), arena, sizes)
            try:
                call.run()
            except CheckFailed as error:
                raise CheckFailed(error.template, error.place, first + error.row, error.value) from None
            arena = call.arena
            yield call.outputs

    def _checked(self, wanted: ModelInput, values: ArrayLike) -> Array:
        array, limits = converted(wanted.name, values, np.dtype(wanted.dtype)), self.signature.limits
        row = wanted.shape[1:]
        fits = (n == size if isinstance(size, int) else 0 < n <= limits[size] for size, n in zip(row, array.shape[1:]))
        if array.ndim != len(wanted.shape) or not all(fits) or array.shape[:1] == (0,):
            sizes = ["rows", *(str(size) if isinstance(size, int) else f"at most {limits[size]}" for size in row)]
            shape = f"the shape [{', '.join(sizes)}] and a row" if wanted.shape else "no axes"
            raise TlflowError(f"`{wanted.name}` must have {shape}, but has {list(array.shape)}")
        return array
