"""What this machine can do at best, measured with two functions that are bound by nothing else."""

from __future__ import annotations

import timeit
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.machine import zeros
from tlflow.compiler.cache import compile_function
from tlflow.compiler.options import Options

_STREAMED_FLOATS = 1 << 25  # beyond any cache


class Peaks(NamedTuple):
    flops: float  # a second, in f32 products whose operands stay in each core's cache
    bytes: float  # a second, read and written in main memory


def measure_peaks(threads: int) -> Peaks:
    a, b = g.input("a", [threads, 192, 512]), g.input("b", [threads, 512, 64])
    products = g.Function({"c": g.contract("tik,tkj->tij", a, b)})
    stream = g.Function({}, {"x": g.input("x", [_STREAMED_FLOATS]) + 1})
    return Peaks(
        2 * threads * 192 * 512 * 64 / _seconds(products, threads, 100),
        8 * _STREAMED_FLOATS / _seconds(stream, threads, 1),
    )


def _seconds(function: g.Function, threads: int, repeats: int) -> float:
    program = compile_function(function, Options())
    arrays = {name: zeros(spec.sized({}), spec.dtype) for name, spec in program.inputs.items()}
    for array in arrays.values():
        array[...] = 1
    call = program.bind(arrays, threads)
    return min(timeit.repeat(lambda: call.run(repeats), number=1, repeat=7)) / repeats
