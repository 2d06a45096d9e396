"""LAPACK's routines on batches of matrices, with no gradients. The compiled code calls them itself.

Matrices come and go in row-major order here; they are transposed on the way to Fortran and back.
"""

from __future__ import annotations

import ctypes
import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tlflow import graph as g
from tlflow.base.errors import TlflowError, install_advice
from tlflow.graph import Dim, DType, Node
from tlflow.ops.arithmetic import absolute
from tlflow.ops.common import require
from tlflow.ops.creation import eye
from tlflow.ops.shapes import swap_axes

_PREFIXES = {DType.f32: "s", DType.f64: "d", DType.c32: "c", DType.c64: "z"}
_PANEL = 32  # columns of workspace beyond the least, so that the blocked algorithms run
_BUILTINS = {
    "`cholesky`": ("potrf",),
    "`lu`, `solve` or `inverse`": ("getrf", "getrs", "laswp"),
    "`triangular_solve`": ("trtrs",),
    "`qr`": ("geqrf", "orgqr", "ungqr"),
    "`svd`": ("gesdd",),
    "`eigh`": ("syevd", "heevd"),
    "`eig`": ("geev",),
}


def builtins_of(call: g.External) -> str:
    """What a user wrote to make this call, for messages."""
    return next(names for names, routines in _BUILTINS.items() if call.symbol.rstrip("_").endswith(routines))


@cache
def library() -> Path:
    """The library's path. It is set to one thread, since its sums depend on the number of threads."""
    # Importing the package would put its symbols in place of those of SciPy's own copy.
    package = find_spec("scipy_openblas32")
    if package is None or package.origin is None:
        raise TlflowError(f"linear algebra needs LAPACK; {install_advice('linalg')}", g.current_stage().place)
    path = next(Path(package.origin).with_name("lib").glob("libscipy_openblas*"))
    ctypes.CDLL(str(path)).scipy_openblas_set_num_threads(1)
    return path


class _Routine:
    """Calls on each matrix of one batch, in one type."""

    def __init__(self, a: Node) -> None:
        library()
        self.batch, self.dtype = a.shape[:-2], a.dtype

    def space(self, *shape: Dim, dtype: DType | None = None) -> Node:
        return g.constant(0, (*self.batch, *shape), dtype or self.dtype)

    def work(self, size: Dim, dtype: DType | None = None) -> tuple[Node, Dim]:
        """A workspace and its length."""
        return self.space(size + 1, dtype=dtype), size + 1

    def __call__(self, name: str, *arguments: Node | Dim | str) -> list[Node]:
        """The tensors among the arguments, as the routine leaves them."""
        symbol = f"scipy_{_PREFIXES[self.dtype]}{name}_"
        strings = sum(isinstance(x, str) for x in arguments)
        results = g.external(f"{__name__}:library", symbol, [*map(self._passed, arguments)], self.batch, strings)
        return [result for result, x in zip(results, arguments) if isinstance(x, Node)]

    def _passed(self, x: Node | Dim | str) -> Node:
        if isinstance(x, Node):
            return x
        if isinstance(x, str):
            return g.constant(ord(x), self.batch, DType.u8)
        require(g.at_most(x, 2**31 - 1), "the matrix is too large for LAPACK's 32-bit sizes")
        return g.broadcast(g.size_value(x, DType.i32), self.batch)

    @property
    def status(self) -> Node:
        return self.space(dtype=DType.i32)


def _columns(x: Node) -> tuple[Node, Dim]:
    """A matrix as Fortran takes it, and its leading dimension."""
    return swap_axes(x), g.largest(x.shape[-2], 1)


def expect_success(status: Node, message: str) -> None:
    g.check(g.equal(status, 0), status, message + (" in row {row} of the batch" if status.rank else ""))


def _finite(a: Node) -> Node:
    """Checked, and cleaned too, since the iterative routines print or hang on a NaN before a check can end the call."""
    is_finite = absolute(a) < math.inf
    expect_success(g.reduce(g.SUM, ~is_finite, [-2, -1]), "the matrix holds NaN or infinity")
    return g.select(is_finite, a, 0)


def cholesky(a: Node) -> Node:
    """The factor is the result's lower triangle."""
    call = _Routine(a)
    factor, status = call("potrf", "L", a.shape[-1], *_columns(_finite(a)), call.status)
    expect_success(status, "the matrix is not positive definite")
    return swap_axes(factor)


def lu(a: Node) -> tuple[Node, Node, Node]:
    """Both triangles in one matrix, the row swaps counted from 1, and a status that is not 0 if it is singular."""
    call, (m, n) = _Routine(a), a.shape[-2:]
    packed, pivots, status = call(
        "getrf", m, n, *_columns(a), call.space(g.smallest(m, n), dtype=DType.i32), call.status
    )
    return swap_axes(packed), pivots, status


def permutation(pivots: Node, size: Dim, dtype: DType) -> Node:
    """The matrix that undoes the row swaps."""
    identity = g.broadcast(eye(size, dtype), (*pivots.shape[:-1], size, size))
    return _Routine(identity)("laswp", size, *_columns(identity), 1, pivots.shape[-1], pivots, 1)[0]


def lu_solve(packed: Node, pivots: Node, b: Node, adjoint: bool = False) -> Node:
    call = _Routine(packed)
    form = "N" if not adjoint else "C" if packed.dtype.is_complex else "T"
    return swap_axes(call("getrs", form, *b.shape[-2:], *_columns(packed), pivots, *_columns(b), call.status)[2])


def triangular_solve(a: Node, b: Node, lower: bool, unit: bool = False) -> tuple[Node, Node]:
    """The solution, and a status that is not 0 if the matrix is singular."""
    call, form = _Routine(a), ("L" if lower else "U", "N", "U" if unit else "N")
    _, solution, status = call("trtrs", *form, *b.shape[-2:], *_columns(a), *_columns(b), call.status)
    return swap_axes(solution), status


def qr(a: Node) -> tuple[Node, Node]:
    """For a matrix that is not wide: Q, and a matrix of the same shape whose upper triangle is R."""
    call, (m, n) = _Routine(a), a.shape[-2:]
    work, leading = call.work(_PANEL * n), g.largest(m, 1)
    reflectors, scales, *_ = call("geqrf", m, n, *_columns(a), call.space(n), *work, call.status)
    q, *_ = call("ungqr" if a.dtype.is_complex else "orgqr", m, n, n, reflectors, leading, scales, *work, call.status)
    return swap_axes(q), swap_axes(reflectors)


def svd(a: Node) -> tuple[Node, Node, Node]:
    call, (m, n) = _Routine(a), a.shape[-2:]
    k, real = g.smallest(m, n), a.dtype.real
    results = call.space(k, dtype=real), *_columns(call.space(m, k)), *_columns(call.space(k, n))
    work = [*call.work(4 * k * k + 7 * k + _PANEL * (m + n))]
    if a.dtype.is_complex:
        work.append(call.space(5 * k * k + 5 * k + 2 * m * n + 1, dtype=real))
    work.append(call.space(8 * k + 1, dtype=DType.i32))
    _, s, u, vh, *_, status = call("gesdd", "S", m, n, *_columns(_finite(a)), *results, *work, call.status)
    expect_success(status, "the singular values did not converge")
    return swap_axes(u), s, swap_axes(vh)


def eigh(a: Node) -> tuple[Node, Node]:
    call, n, real = _Routine(a), a.shape[-1], a.dtype.real
    work = [*call.work(2 * n * n + 6 * n), *(call.work(2 * n * n + 5 * n, real) if a.dtype.is_complex else ())]
    vectors, values, *_, status = call(
        "heevd" if a.dtype.is_complex else "syevd",
        *("V", "L", n, *_columns(_finite(a)), call.space(n, dtype=real)),
        *(*work, *call.work(5 * n + 2, DType.i32), call.status),
    )
    expect_success(status, "the eigenvalues did not converge")
    return values, swap_axes(vectors)


def eig(a: Node) -> tuple[Node, Node]:
    call, n = _Routine(a), a.shape[-1]
    problem = "N", "V", n, *_columns(_finite(a))
    room = call.space(1), 1, *_columns(call.space(n, n)), *call.work((4 + _PANEL) * n)
    if a.dtype.is_complex:
        real_work = call.space(2 * n + 1, dtype=a.dtype.real)
        _, values, _, vectors, *_, status = call("geev", *problem, call.space(n), *room, real_work, call.status)
    else:
        _, re, im, _, parts, _, status = call("geev", *problem, call.space(n), call.space(n), *room, call.status)
        values, vectors = g.from_parts(re, im), _paired_up(parts, im)
    expect_success(status, "the eigenvalues did not converge")
    return values, swap_axes(vectors)


def _paired_up(parts: Node, im: Node) -> Node:
    """Two conjugate vectors are stored as two real rows: the first one's real part, then its imaginary part."""
    im = g.broadcast(im, parts.shape, range(im.rank))
    before, after = (g.narrow(g.pad(parts, -2, 1, 1), -2, start, parts.shape[-2]) for start in (0, 2))
    return g.from_parts(g.select(im < 0, before, parts), g.select(im > 0, after, g.select(im < 0, -parts, 0)))
