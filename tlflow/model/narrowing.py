"""Frozen matrices, encoded in a narrow format once, and mapped from the cache from then on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.formats import GROUP, parts_of
from tlflow.base.tensorfile import StoredTensor, as_numbers
from tlflow.compiler import Build, Options, Program, cached_program
from tlflow.data.cache import ArrayWriter, cached, file_identity

_WIDTH = 2 * GROUP  # a format's bytes are the same however a matrix is cut into such rows, so one program serves all
_ROWS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class _EncodingSpec:
    format: str

    def build(self) -> Build:
        from tlflow import graph as g
        from tlflow.ops.narrow import encode

        with g.staging():
            matrix = g.input("matrix", (g.variable("rows", 1, _ROWS_AT_ONCE), _WIDTH))
            return Build(g.Function(encode(matrix, self.format)))


def encoded(tensors: Mapping[str, StoredTensor], format: str) -> dict[str, dict[str, Array]]:
    """The parts of each tensor, in an integer format."""
    program = cached_program(_EncodingSpec(format), Options("native"))

    def convert(writer: ArrayWriter) -> None:
        for tensor in tensors.values():
            _append(writer, tensor, program)

    sources = [[*file_identity(x.file.path), x.key] for x in tensors.values()]
    arrays = {
        part: x.reshape(-1) for part, x in cached(["weights", program.path.stem, sources], convert).arrays.items()
    }
    found: dict[str, dict[str, Array]] = {name: {} for name in tensors}
    for name, tensor in tensors.items():
        for part, (shape, _) in parts_of(tensor.file.shapes[tensor.key], format).items():
            own, arrays[part] = np.split(arrays[part], [prod(shape)])
            found[name][part] = own.reshape(shape)
    return found


def _append(writer: ArrayWriter, tensor: StoredTensor, program: Program) -> None:
    """It is read, not mapped, so that the wide values never take more memory than a block."""
    file, key = tensor.file, tensor.key
    rows = prod(file.shapes[key]) // _WIDTH
    with file.opened(key) as source:
        for start in range(0, rows, _ROWS_AT_ONCE):
            block = np.fromfile(source, file.storage(key), _WIDTH * min(_ROWS_AT_ONCE, rows - start))
            matrix = as_numbers(block).astype(np.float32, copy=False).reshape(-1, _WIDTH)
            if not np.isfinite(matrix).all():
                raise TlflowError(
                    f"`{key}` holds a value that is not finite, which no integer can", Place(str(file.path))
                )
            for part, array in program({"matrix": matrix}, program.useful_threads).items():
                writer.append(part, array)
