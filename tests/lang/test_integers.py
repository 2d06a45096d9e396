"""An integer that does not fit its type is an error. Only arithmetic and `as` wrap."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tlflow
from tests.lang.cases import tlflow as command
from tlflow.base.errors import TlflowError


def model(body):
    return tlflow.compile(f"fn byte(b: u8) -> u8 {{ b }}\nfn f(x: Tensor, n: i64) -> Tensor {{\n{body}\n}}")


def run(body):
    source = "fn byte(b: u8) -> u8 { b }\nfn f(x: Tensor, n: i64) -> Tensor {\n" + body + "\n}\n"
    Path("main.tl").write_text(source + "println(f([300, 7], 300));")
    return command("run", "main.tl")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x + 9223372036854775808", "9223372036854775808 does not fit in i64"),
        ("x + byte(300)", "300 does not fit in u8"),
        ("x + byte(n)", "300 does not fit in u8"),
        ("x + byte(x[0])", "300 does not fit in u8"),
        ("x + byte(x.dim(0) + 298)", "300 does not fit in u8"),
        ("let k: u32 = 7 - n; x + k", "-293 does not fit in u32"),
        ("let k: i32 = n * n * n * n; x + k", "8100000000 does not fit in i32"),
        ("let t: Tensor<u8, 1> = [1, 300]; t", "300 does not fit in u8"),
        ("let t: Tensor<i8, 2> = [[1], [-129]]; t", "-129 does not fit in i8"),
        ("let t: Tensor<u8, 1> = [1, x[0]]; t", "300 does not fit in u8"),
        ("Tensor::full_like(x as u8, -1)", "-1 does not fit in u8"),
        ("Tensor::full_like(x as u8, x[0])", "300 does not fit in u8"),
        ("(x as u8).pad(0, 1, n)", "300 does not fit in u8"),
        ("let mut t = x as u8; t[1] = n; t", "300 does not fit in u8"),
        ("let mut t = x as i8; t[1] = x[0]; t", "300 does not fit in i8"),
        ("let mut t = x as u8; t[1:] = n; t", "300 does not fit in u8"),
    ],
)
def test_a_misfit_is_an_error_in_a_model_and_in_a_program(body, message):
    with pytest.raises(TlflowError, match=message) as caught:
        model(body)(np.array([300, 7]), 300)
    assert caught.value.place.line == 3
    code, _, err = run(body)
    assert code == 1 and message in err and "main.tl:3:" in err


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x + (n as u8) + (x[0] as u8)", [388, 95]),
        ("x as u8", [44, 7]),
        ("let mut b = byte(200); b += 100; b = b * 31 + n; x * 0 + b", [128, 128]),
        ("x * 0xFFFFFFFFFFFFFFFF", [-300, -7]),
        ("((x as u8) > -1) as i64", [1, 1]),
        ("x * 0 + !byte(x[1])", [248, 248]),
        ("let mut t = x as i8; t[0] = -128; t", [-128, 7]),
    ],
)
def test_arithmetic_and_as_wrap(body, expected):
    assert model(body)(np.array([300, 7]), 300).tolist() == expected
    assert run(body)[1] == f"{expected}\n"


def test_numbers_from_python():
    function = tlflow.compile("fn f(x: Tensor<u8, 1>, n: i64, b: u8, more: Vec<i64>) -> Tensor { x + n + b }")
    fitting = {"x": [255], "n": 0, "b": 0, "more": []}
    for name, value in [("x", [256]), ("x", np.int8([-1])), ("n", 2**63), ("n", 1e30), ("b", 256), ("more", [2**64])]:
        with pytest.raises(TlflowError, match=r"does not fit|is not one"):
            function(**fitting | {name: value})
    with pytest.raises(TlflowError, match="9223372036854775808 is not one"):
        tlflow.compile("fn f(x: Tensor) -> Tensor { x }")(np.uint64([2**63]))
    with pytest.raises(TlflowError, match=r"`seed`: .* does not fit"):
        tlflow.compile("fn f() -> Tensor { Tensor::rand([1]) }", seed=2**64)


TABLE = """struct M { w: Tensor, ids: Tensor<u8, 1> }
impl M {
    fn new(ids: Tensor<u8, 1>, n: i32 = 0, free: Tensor = [0]) -> M { M(Tensor::ones([1], true), ids) }
    fn forward(self, x: Tensor) -> Tensor { x * self.w }
}"""


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.args.ids=[1, 256]", "256 does not fit in u8"),
        ("model.args.free=[1, 9223372036854775808]", "9223372036854775808 does not fit in i64"),
        ("model.args.free=[-1, 99999999999999999999]", "99999999999999999999 does not fit in i64"),
        ("model.args.n=2147483648", "`n` must be of type i32"),
        ("train.patience=9223372036854775808", "as an i64 is"),
        ("model.init_from=w.safetensors", "`ids` holds"),
    ],
)
def test_numbers_from_a_config_or_a_checkpoint(project, setting, message):
    project.lin([1, 1], val=[1])
    Path("m.tl").write_text(TABLE)
    save_file({"w": np.float32([1]), "ids": np.uint32([256])}, "w.safetensors")
    assert message in project.refusal("train", "model={source: m.tl, struct: M, args: {ids: [1]}}", setting)
