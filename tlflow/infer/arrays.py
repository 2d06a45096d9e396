"""A caller's arguments, as the arrays that a program takes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tlflow.base.errors import ArgumentError, TlflowError, did_you_mean

T = TypeVar("T")


def by_name(
    parameters: Sequence[str], positional: Sequence[T], named: Mapping[str, T], optional: Collection[str] = ()
) -> dict[str, T]:
    if len(positional) > len(parameters):
        raise ArgumentError(f"got {len(positional)} arguments for ({', '.join(parameters)})")
    given = dict(zip(parameters, positional))
    for name in named:
        if name not in parameters:
            raise ArgumentError(f"there is no argument `{name}`{did_you_mean(name, parameters)}")
        if name in given:
            raise ArgumentError(f"`{name}` is given twice")
    given |= named
    if missing := [name for name in parameters if name not in given and name not in optional]:
        raise ArgumentError(f"the argument `{missing[0]}` is missing")
    return given


def converted(name: str, values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """In row-major order. Floats may be rounded to narrower floats, but no other value may change."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise TlflowError(f"`{name}` must be an array, but its rows differ in shape") from None
    if array.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise TlflowError(f"`{name}` must hold {dtype}, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        result = np.asarray(array, dtype, order="C")
    if dtype.kind in "biu" and array.dtype != dtype and not np.array_equal(result, array):
        raise TlflowError(f"`{name}` must hold {dtype}, and {array[result != array][0]} is not one")
    return result
