"""Operations that take PyTorch's names and meanings: each as TL spells it, beside its twin in PyTorch.

A case is a function of `x` and maybe `w`. The sizes 3 and 7 are symbolic in a second run, so no kernel has them.
"""

import math
from dataclasses import dataclass

import numpy as np

from tests.ops.harness import complex_normal, integers, normal, positive
from tests.ops.models import Model
from tlflow import graph as g
from tlflow.ops.indexing import select
from tlflow.ops.shapes import unsqueeze


@dataclass
class Twins:
    text: str
    peer: str  # Python, with `torch` and its functional `F`; `inf` is infinity
    arrays: tuple

    def in_pytorch(self, *tensors):
        import torch

        return eval(self.peer, {"torch": torch, "F": torch.nn.functional, "inf": math.inf, **dict(zip("xw", tensors))})


def method(text, *arrays):
    """Spelt alike in both."""
    peer = text.replace("true", "True").replace("false", "False").replace("1.0 / 0.0", "inf")
    return Twins(text, peer.replace(").0", ")[0]").replace(").1", ")[1]"), arrays)


def functional(call, *arrays, module="F"):
    name, _, arguments = method(call).peer.partition("(")
    return Twins(f"x.{call}", f"{module}.{name}(x, {arguments}", arrays)


def fourier(call, x):
    return functional(call, x, module="torch.fft")


X, LINES, IMAGES, VOLUMES = normal(3, 4, 7), normal(3, 4, 7), normal(3, 4, 7, 6), normal(3, 4, 5, 7, 6)
SHARES = positive(3, 7) / positive(3, 7).sum(1, keepdims=True)
LABELS = np.array([[2, -100, 0, 6], [1, 1, -100, 3], [5, 4, 0, 0]])

_ALL = [
    *(functional(f"{name}()", 3 * X) for name in ("mish", "hardswish", "hardsigmoid")),
    method("x.log().isnan()", X),
    method("x[:, 1:-1:2, -5:]", X),
    Twins("x[::-1, 2, 5:0:-2]", "x.flip(0)[:, 2, 1:6:2].flip(1)", (X,)),
    method("x.dot(w)", normal(7), positive(7)),
    method("x.norm()", X),
    method("x.norm(dim = -1, keepdim = true)", complex_normal(3, 7)),
    *(method(f"x.norm({p}, [0, 2])", X) for p in ("0", "1", "3", "0.5", "-2", "1.0 / 0.0", "-1.0 / 0.0")),
    method("x.unsqueeze(1).expand([2, -1, 5, 4, -1])", X),
    method("x.split(2, 1)[1]", X),
    method("x.split(4, -1)[1]", normal(3, 6)),
    method("x.split([1, 0, 3], 1)[2]", X),
    method("x.chunk(2, -1)[1]", X),
    method("x.chunk(4, 1)[2]", normal(3, 5)),
    method("x.roll(9)", X),
    method("x.roll(-5, 1)", X),
    method("x.roll([1, -16], [0, 2])", X),
    functional("one_hot(5)", integers(5, 3, 7)),
    method("x.sort().0", X),
    method("x.sort(0, true).0", normal(130, 3)),
    method("x.argsort(1, descending = true)", X),
    method("x.topk(2).0", X),
    method("x.topk(4, 0, false).0", normal(90, 3)),
    method("x.topk(5).1", normal(3, 90)),
    method("x.topk(130).0", normal(3, 140)),
    fourier("fft()", X),
    fourier('fft(dim = 0, norm = "ortho")', complex_normal(3, 7)),
    fourier('ifft(9, norm = "forward")', complex_normal(3, 7)),
    fourier("ifft()", complex_normal(3, 2310)),
    fourier("fft()", normal(3, 2 * 263)),
    fourier("rfft()", X),
    fourier("rfft(96, 0)", normal(100, 3)),
    fourier("irfft()", complex_normal(3, 7)),
    fourier("irfft(5)", complex_normal(3, 7)),
    fourier('irfft(21, norm = "ortho")', complex_normal(3, 7)),
    functional("conv_transpose1d(w)", LINES, normal(4, 5, 2)),
    functional("conv_transpose1d(w, w[0, :, 0], 2, 5, 1)", LINES, normal(4, 5, 4)),
    functional("conv_transpose1d(w, None, 2, 1, 3, 2, 4)", LINES, normal(4, 5, 2)),
    functional("conv_transpose1d(w, stride = 2)", complex_normal(3, 2, 7), complex_normal(2, 5, 4)),
    functional("conv_transpose2d(w, stride = 2)", IMAGES, normal(4, 5, 2, 2)),
    functional("conv_transpose2d(w, stride = 2, padding = 1)", IMAGES, normal(4, 5, 4, 4)),
    functional(
        "conv_transpose2d(w, stride = [2, 4], padding = [0, 1], output_padding = 1)", IMAGES, normal(4, 1, 5, 2)
    ),
    functional("conv_transpose2d(w, stride = 2, groups = 4)", IMAGES, normal(4, 1, 4, 4)),
    functional("conv_transpose2d(w, padding = 2, groups = 2, dilation = [1, 2])", IMAGES, normal(4, 5, 2, 2)),
    functional("conv3d(w, w[:, 0, 0, 0, 0], padding = 1)", VOLUMES, normal(2, 4, 2, 2, 2)),
    functional("conv3d(w, None, [1, 2, 2], [0, 1, 2], 1, 2)", VOLUMES, normal(6, 2, 2, 4, 4)),
    functional("interpolate(scale_factor = 2)", IMAGES),
    functional("interpolate(scale_factor = 1.5)", VOLUMES),
    functional("interpolate([10, 4])", IMAGES),
    functional('interpolate(12, mode = "linear")', LINES),
    functional('interpolate(1, mode = "linear", align_corners = true)', LINES),
    functional('interpolate(scale_factor = 2, mode = "bilinear")', IMAGES),
    functional('interpolate(scale_factor = 0.7, mode = "bilinear")', normal(3, 2, 7, 10)),
    functional('interpolate([4, 11], mode = "bilinear", align_corners = true)', IMAGES),
    functional('interpolate(scale_factor = 1.5, mode = "trilinear")', VOLUMES),
    functional('interpolate(scale_factor = 3, mode = "bicubic")', IMAGES),
    functional('interpolate([9, 4], mode = "bicubic", align_corners = true)', IMAGES),
    *(functional(f"adaptive_{kind}_pool1d({size})", LINES) for kind in ("avg", "max") for size in (4, 9)),
    *(functional(f"adaptive_{kind}_pool2d({size})", IMAGES) for kind in ("avg", "max") for size in (1, [1, 2], [5, 4])),
    functional("group_norm(2, w, w.sin(), 0.1)", IMAGES, normal(4)),
    functional("group_norm(1)", normal(3, 7)),
    *(functional(f'kl_div(w, reduction = "{how}")', normal(3, 7), SHARES) for how in ("none", "sum", "batchmean")),
    Twins("x.kl_div(w, log_target = true)", 'F.kl_div(x, w, reduction="none", log_target=True).mean()', (X, -X / 2)),
    *(
        Twins(
            f'x.cross_entropy(w, 0.25, "{how}")',
            f'F.cross_entropy(x.transpose(1, 2), w, label_smoothing=0.25, reduction="{how}")',
            (X, LABELS),
        )
        for how in ("none", "sum")
    ),
]
CASES = {f"{twins.text} on {list(twins.arrays[0].shape)}": twins for twins in _ALL}
SYMBOLIC = (3, 7)


def staged(folder):
    """Each case as a function of nodes."""

    def source(number, twins):
        parameters = ", ".join(f"{name}: Tensor" for name in "xw"[: len(twins.arrays)])
        return f"fn case{number}(self, {parameters}) -> Tensor {{ {twins.text} }}"

    methods = "\n".join(source(number, twins) for number, twins in enumerate(CASES.values()))
    (folder / "cases.tl").write_text(f"struct Cases; impl Cases {{ fn new() -> Cases {{ Cases() }} {methods} }}")
    model = Model(folder / "cases.tl", "Cases")

    def operation(number):
        return lambda *nodes: model.staged(f"case{number}", dict(zip("xw", nodes))).output

    return {name: operation(number) for number, name in enumerate(CASES)}


def on_real_numbers(operation, arrays):
    """The operation and its operands, with a last axis of 2 in place of any complex numbers."""

    def through_pairs(*nodes):
        operands = [
            g.from_parts(select(x, -1, 0), select(x, -1, 1)) if np.iscomplexobj(array) else x
            for x, array in zip(nodes, arrays)
        ]
        out = operation(*operands)
        return (
            g.concat([unsqueeze(part, -1) for part in (g.real(out), g.imaginary(out))], -1)
            if out.dtype.is_complex
            else out
        )

    return through_pairs, [np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for x in arrays]
