"""What a program takes, gives and needs. It is plain JSON, and is known before any code is generated."""

from __future__ import annotations

import ctypes
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from tlflow.backends.machine import usable_cores
from tlflow.base.errors import Place, TlflowError
from tlflow.base.printing import PRINTED

Formula = int | str  # a number, or an expression in the run-time sizes

_cores = cache(usable_cores)


def formula(size: object) -> Formula:
    return size if isinstance(size, int) else str(size)


@lru_cache(4096)
def _parsed(formula: str) -> CodeType:
    return compile(formula, "<size>", "eval")


def evaluate(formula: Formula, sizes: Mapping[str, int]) -> int:
    if isinstance(formula, int):
        return formula
    try:
        return int(eval(_parsed(formula), {"__builtins__": {"min": min, "max": max}}, sizes))
    except ZeroDivisionError:  # of an empty tensor
        return 0


def place_from(fields: Sequence[Any] | None) -> Place | None:
    return Place(*fields[:-1])._replace(caller=place_from(fields[-1])) if fields else None


class TensorSpec(NamedTuple):
    shape: tuple[Formula, ...]
    dtype: np.dtype[Any]  # as memory holds it, so uint16 for bf16

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple([max(0, evaluate(size, sizes)) for size in self.shape])


class Descriptor:
    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = fields
        self.inputs, outputs = _specs(fields["inputs"]), _specs(fields["outputs"])
        self.outputs = {name: spec for name, spec in outputs.items() if not name.startswith(PRINTED)}
        self.printed = {name: spec for name, spec in outputs.items() if name.startswith(PRINTED)}  # they come last
        self.updated: frozenset[str] = frozenset(fields["updated"])
        self.variables: list[str] = fields["variables"]  # the run-time sizes
        self.fixed_sizes: dict[str, int] = fields["fixed_sizes"]
        self.metadata: Any = fields["metadata"]
        self.kernels: int = fields["kernels"]
        self.flops: Formula = fields["flops"]
        self.stages: list[dict[str, Any]] = fields["stages"]  # of a timed program

    @property
    def entry(self) -> Mapping[str, Any]:
        """The back end's own part, once there is code."""
        return self.fields["entry"]  # type: ignore[no-any-return]

    @property
    def host_operations(self) -> list[tuple[str, Place | None]]:
        """Those that have no form for the device, and so run on the CPU."""
        return [(name, place_from(place)) for name, place in self.fields["host_operations"]]

    @property
    def useful_threads(self) -> int:
        """All usable cores, or fewer for a function so small that more would slow it."""
        most: int | None = self.fields["most_threads"]
        return 1 if most == 1 else min(_cores(), most or _cores())

    def arena_bytes(self, sizes: Mapping[str, int] | None = None, threads: int = 1) -> int:
        shared = evaluate(self.fields["arena_bytes"], {**self.fixed_sizes, **(sizes or {})})
        return shared + threads * int(self.fields["thread_bytes"])

    def require_sizes(self, sizes: Mapping[str, int]) -> None:
        known = {**self.fixed_sizes, **sizes}
        for slack, message, place in self.fields["requirements"]:
            if evaluate(slack, known) < 0:
                values = ", ".join(f"{name} = {value}" for name, value in sizes.items())
                raise TlflowError(message, place_from(place), [f"with {values}"])

    def site(self, number: int) -> tuple[str, Place | None]:
        """The message and the place of one of the code's checks."""
        message, place = self.entry["sites"][number]
        return message, place_from(place)

    @cached_property
    def routines(self) -> list[int | None]:
        """The addresses of the external routines that the code calls."""
        libraries = [
            (ctypes.CDLL(str(pkgutil.resolve_name(finder)())), name) for finder, name in self.entry["routines"]
        ]
        return [ctypes.cast(library[name], ctypes.c_void_p).value for library, name in libraries]


def _specs(fields: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(tuple(shape), np.dtype(dtype)) for name, (shape, dtype) in fields.items()}
