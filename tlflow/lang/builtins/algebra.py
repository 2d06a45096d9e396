"""The builtins of contraction, linear algebra and Fourier transforms."""

from __future__ import annotations

from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.ops import determinants, einsum, factorizations, fourier, products, solvers

contract = BuiltinGroup("Contract")

contract(
    "Tensor::einsum(spec: String, ...operands: Tensor) -> Tensor",
    "Einstein summation in NumPy's notation, in the cheapest order found.",
)(einsum.einsum)
contract(
    "Tensor::einsum_in(semiring: Semiring, spec: String, ...operands: Tensor) -> Tensor",
    "The same with a semiring's sum and product.",
)(lambda semiring, spec, operands: einsum.einsum(spec, operands, einsum.SEMIRINGS[semiring]))
contract("Tensor.dot(other: Tensor) -> Tensor", "The sum of the products of two vectors' elements.")(products.dot)
contract(
    "Tensor.dot_general(other: Tensor, dims: Shape, other_dims: Shape) -> Tensor",
    "Sums the products over pairs of axes. This tensor's other axes come first in the result.",
)(products.dot_general)
contract(
    "Tensor.dot_general(other: Tensor, dims: Shape, other_dims: Shape, batch: Shape, other_batch: Shape) -> Tensor",
    "The same for each index of the paired batch axes, which lead the result.",
)(products.dot_general)

linear = BuiltinGroup("Linear algebra")

_EPS = f"eps: f32 = {factorizations.DEFAULT_EPS}"

linear("Tensor.cholesky() -> Tensor", "The lower factor of a positive definite matrix.")(factorizations.cholesky)
linear("Tensor.lu() -> (Tensor, Tensor, Tensor)", "`(p, l, u)`, whose product is the matrix.")(factorizations.lu)
linear("Tensor.qr() -> (Tensor, Tensor)", "`(q, r)`, in the reduced form.")(factorizations.qr)
linear(f"Tensor.svd({_EPS}) -> (Tensor, Tensor, Tensor)", "`(u, s, vh)`, in the reduced form; `s` descends.")(
    factorizations.svd
)
linear(f"Tensor.eigh({_EPS}) -> (Tensor, Tensor)", "A symmetric matrix's ascending values, and vectors as columns.")(
    factorizations.eigh
)
linear(f"Tensor.eig({_EPS}) -> (Tensor, Tensor)", "A square matrix's complex values, and vectors as columns.")(
    factorizations.eig
)
linear("Tensor.solve(b: Tensor) -> Tensor", "The `x` of `a x = b`, for a vector or for matrices `b`.")(solvers.solve)
linear(
    "Tensor.triangular_solve(b: Tensor, lower: bool, left: bool = true, transpose: bool = false,"
    " unit_diagonal: bool = false) -> Tensor",
    "The `x` of `a x = b`, or of `x a = b`, for one triangle of `a`.",
)(solvers.triangular_solve)
linear("Tensor.inverse() -> Tensor", "The inverse.")(solvers.inverse)
linear("Tensor.det() -> Tensor", "The determinant.")(determinants.determinant)

transform = BuiltinGroup("Fourier transforms")

_TRANSFORMS = {
    "fft": (fourier.fft, "The discrete Fourier transform of an axis, which is first cut or padded with zeros to `n`."),
    "ifft": (fourier.ifft, "Its inverse."),
    "rfft": (fourier.rfft, "The first `n / 2 + 1` frequencies of a real tensor."),
    "irfft": (fourier.irfft, "Its inverse, of length `n`, which is even by default."),
}
for name, (function, doc) in _TRANSFORMS.items():
    transform(f'Tensor.{name}(n: Option<i64> = None, dim: i64 = -1, norm: String = "backward") -> Tensor', doc)(
        function
    )
