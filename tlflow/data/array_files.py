"""The arrays in npz, npy, safetensors and IDX files, readable a block of rows at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import Place, TlflowError
from tlflow.base.tensorfile import TensorFile
from tlflow.data.cache import reading
from tlflow.data.fetch import open_unzipped, suffix_of

BUNDLE_SUFFIXES = (".npz", ".safetensors")

_BLOCK_BYTES = 1 << 20
_MOST_ROW_BYTES = 1 << 30
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DAMAGE = (ValueError, EOFError, NotImplementedError, struct.error, zipfile.BadZipFile, zlib.error)

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class StoredArray(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[Array]]


def open_arrays(files: dict[str, Path]) -> dict[str, StoredArray]:
    """The arrays of one bundle, under the empty name, or of one file for each name. Only headers are read."""
    if "" not in files:
        return {name: _lone_array(name, path) for name, path in files.items()}
    path = files[""]
    if suffix_of(path) not in BUNDLE_SUFFIXES:
        return {"x": _lone_array("x", path)}
    return _npz(path) if suffix_of(path) == ".npz" else _safetensors(path)


def _lone_array(name: str, path: Path) -> StoredArray:
    if suffix_of(path) not in BUNDLE_SUFFIXES:
        return _with_header(path, functools.partial(open_unzipped, path, "rb"))
    arrays = open_arrays({"": path})
    if name not in arrays and len(arrays) != 1:
        raise TlflowError(f"there is no array `{name}` here, only {', '.join(arrays)}", Place(str(path)))
    return arrays.get(name) or next(iter(arrays.values()))


def _npz(path: Path) -> dict[str, StoredArray]:
    @contextlib.contextmanager
    def open_member(name: str) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(name) as stream:
            yield stream

    with reading(path, *_DAMAGE), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): _with_header(path, functools.partial(open_member, name)) for name in members}


def _with_header(path: Path, opener: _Opener) -> StoredArray:
    """An array whose elements follow an npy or IDX header."""
    with reading(path, *_DAMAGE), opener() as stream:
        shape, by_column, dtype = _read_header(stream)

    @contextlib.contextmanager
    def open_elements() -> Iterator[IO[bytes]]:
        with opener() as stream:
            _read_header(stream)
            yield stream
            if stream.read(1):  # reaching the end is also what checks a zip's or gzip's checksum
                raise ValueError(f"it goes on after the {shape[0]:,} rows that its header promises")

    return _streamed(path, open_elements, shape, dtype, by_column)


def _streamed(
    path: Path, opener: _Opener, shape: tuple[int, ...], dtype: np.dtype[Any], by_column: bool = False
) -> StoredArray:
    if dtype.kind not in "biuf":
        raise TlflowError(
            f"an array holds {'Python objects' if dtype.hasobject else dtype}, not real numbers",
            Place(str(path)),
            ["number the classes from 0, or keep data with text in a CSV or Parquet table"],
        )
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if row_bytes > _MOST_ROW_BYTES:
        raise TlflowError(f"one row of shape {list(shape[1:])} is past the limit of 1 GiB", Place(str(path)))

    def blocks() -> Iterator[Array]:
        step = shape[0] if by_column else max(1, _BLOCK_BYTES // max(1, row_bytes))
        with reading(path, *_DAMAGE), opener() as stream:
            for first in range(0, shape[0], step):
                rows = min(step, shape[0] - first)
                if len(data := stream.read(rows * row_bytes)) != rows * row_bytes:
                    raise EOFError(f"it ends before the {shape[0]:,} rows that its header promises")
                yield np.frombuffer(data, dtype).reshape((rows, *shape[1:]), order="F" if by_column else "C")

    return StoredArray(path, shape, dtype.newbyteorder("="), blocks)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    magic = stream.read(4)
    if magic == b"\x93NUM":
        major = stream.read(4)[2:3]
        return (np.lib.format.read_array_header_1_0 if major == b"\1" else np.lib.format.read_array_header_2_0)(stream)
    if len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _IDX_TYPES:
        return struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3])), False, np.dtype(_IDX_TYPES[magic[2]])
    raise ValueError("it is not an npy or IDX array")


def _safetensors(path: Path) -> dict[str, StoredArray]:
    file, arrays = TensorFile(path), {}
    for name, shape in sorted(file.shapes.items()):
        code = file.code(name)
        if code != "BOOL" and not (code[0] in "FIU" and code[1:] in ("8", "16", "32", "64")):
            raise TlflowError(f"`{name}` holds {code}; save the data as F32 or F16", Place(str(path)))
        dtype = np.dtype(bool if code == "BOOL" else f"{code[0].lower()}{int(code[1:]) // 8}")
        arrays[name] = _streamed(path, functools.partial(file.opened, name), shape, dtype)
    return arrays
