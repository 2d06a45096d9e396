"""Every primitive: compiled against the oracle, and its gradient against float64 finite differences."""

import numpy as np
import pytest

from tests.compiler.engine import assert_close, assert_matches_oracle, random_arrays, run_compiled, with_gradients
from tlflow import graph as g
from tlflow.backends.cpu.targets import runnable
from tlflow.compiler import Options
from tlflow.graph import DType
from tlflow.graph.oracle import interpret

N = g.variable("N", 1, 50)
SIZES = {"N": 5}
IDS = np.array([[2, 0, 2], [1, 4, 4]])
UNARY = "negate absolute exp expm1 sin cos tanh erf floor"
POSITIVE = "sqrt log log1p"
BINARY = "add subtract multiply remainder maximum minimum atan2 log_add_exp equal not_equal less less_equal"
INTEGER = "quotient bit_and bit_or bit_xor shift_left shift_right"


def recurrence(x, w):
    def turn(t, carried):
        h = g.tanh(g.contract("bi,oi->bo", carried[0], w) + g.reshape(g.narrow(x, 1, t, 1), [2, 3]))
        return [h, g.scatter(carried[1], g.size_value(t), h, axis=1, adds=False)]

    return g.loop(N, [g.constant(0, [2, 3], x.dtype), g.zeros_like(x)], turn)[1]


def nested_loops(x):
    def outer(i, carried):
        return g.loop(3, carried, lambda j, inner: [g.sin(inner[0]) + g.narrow(g.narrow(x, 0, i, 1), 1, j, 1)])

    return g.loop(N, [g.constant(1, [1, 1], x.dtype)], outer)[0]


def swap(x, y):
    a, b = g.loop(N, [x, y], lambda t, carried: [g.flip(carried[1], 0), g.sin(carried[0])])
    return a + 2 * b


def branches(limit):
    return lambda x: g.branch(
        g.at_most(limit, N), lambda: [g.sin(g.narrow(x, 0, limit - 1, 1))], lambda: [g.narrow(x, 0, 0, 1)]
    )[0]


def convolution(x, w, stride=1):
    patches = g.windows(g.windows(g.pad(g.pad(x, 2, 1, 1), 3, 1, 1), 2, 3, stride), 3, 3, stride)
    return g.contract("nchwij,ocij->nohw", patches, w)


def contraction(semiring):
    return lambda a, b: g.contract("ik,kj->ij", a, b, semiring), (9, 7), (7, 21)


CASES = {
    **{name: (g.ELEMENTWISE[name], (3, 19)) for name in UNARY.split()},
    **{name: (lambda x, op=g.ELEMENTWISE[name]: op(x * x + 0.1), (3, 19)) for name in POSITIVE.split()},
    **{name: (g.ELEMENTWISE[name], (3, 19), (19,)) for name in BINARY.split()},
    **{
        name: (
            lambda x, y, op=g.ELEMENTWISE[name]: op(g.cast(x * 99, DType.i32), g.cast(y * 3, DType.i32)),
            (40,),
            (40,),
        )
        for name in INTEGER.split()
    },
    "divide": (lambda x, y: x / (y * y + 1), (3, 19), (3, 1)),
    "power": (lambda x, y: (x * x + 0.5) ** y + x**3 + (x * x + 1) ** -0.5, (19,), (19,)),
    "select": (lambda x, y: g.select(x > y, x, y * 2), (3, 19), (3, 19)),
    "iota": (lambda x: x * g.iota([N, 3], 0) + g.positions([N, 3]) + g.size_value(N), (N, 3)),
    "literal": (lambda x: x * g.literal(np.arange(6).reshape(2, 3)), (2, 3)),
    "reshape": (lambda x: g.reshape(g.transpose(x, [1, 0, 2]), [2, -1, 3]), (N, 6, 5)),
    "broadcast": (lambda x: g.broadcast(x, [4, 3, N, 2], [2, 1, 0]), (N, 1, 4)),
    "slice": (lambda x: g.slice_axis(g.flip(x, 0), 1, -17, 99, 3), (N, 20)),
    "pad": (lambda x, fill: g.pad(g.pad(x, 0, 1, 2, fill), 1, 3, 0, step=2), (N, 9), ()),
    "concat": (lambda x, y: g.sin(g.concat([x, y, x * x], 1)), (3, N), (3, 18)),
    "windows": (lambda x: g.windows(x, 1, 3, 2, 2), (2, 23)),
    "pool": (lambda x: g.reduce(g.MAX, g.windows(g.windows(x, 1, 2, 2), 2, 2, 2), [-2, -1]), (3, 7, 6)),
    **{
        m.name: (lambda x, m=m: g.reduce(m, x, [0, 2]), (3, 4, 7))
        for m in (g.SUM, g.PRODUCT, g.MAX, g.MIN, g.LOG_SUM_EXP)
    },
    "columns": (lambda x: g.reduce(g.SUM, x, [0]), (N, 70)),
    "empty": (lambda x: g.reduce(g.SUM, g.narrow(x, 1, 0, 0), [1]) + g.concat([g.narrow(x, 0, 0, 0), x]), (4, 4)),
    "cumulative_sum": (lambda x: g.cumulative_sum(x, 0) + g.cumulative_sum(x, 1), (N, 19)),
    **{s.name: contraction(s) for s in (g.ARITHMETIC, g.MAX_PLUS, g.MIN_PLUS, g.MAX_TIMES, g.LOG_PLUS)},
    "boolean": (lambda a, b: g.contract("ik,kj->ij", a > 1, b > 0, g.BOOLEAN), (9, 7), (7, 21)),
    "batched": (lambda a, b: g.contract("bhtd,bshd->bhts", a, b), (2, 3, N, 20), (2, 33, 3, 20)),
    "convolution": (convolution, (2, 3, 7, 6), (18, 3, 3, 3)),
    "strided": (lambda x, w: convolution(x, w, 2), (N, 2, 7, 8), (5, 2, 3, 3)),
    "take": (lambda x: g.take(x, g.literal(IDS)), (5, 19)),
    "gather": (lambda x: g.take(x, g.literal(IDS), 1, 1), (2, 5)),
    "scatter": (lambda x, y: g.scatter(g.sin(x), g.literal(IDS), y, 1), (3, 5), (3, 2, 3)),
    "write": (lambda x, y: g.scatter(x, g.literal([3, 1]), y, adds=False) * x, (5, 19), (2, 19)),
    "dynamic": (lambda x: g.narrow(x, 1, g.reduce(g.SUM, g.literal([1, 2])), 18), (2, 25)),
    "loop": (recurrence, (2, N, 3), (3, 3)),
    "nested": (nested_loops, (N, 3)),
    "swap": (swap, (7,), (7,)),
    "taken": (branches(3), (N, 4)),
    "not taken": (branches(30), (N, 4)),
    "recompute": (lambda x, w: g.recompute(lambda: g.tanh(g.contract("ik,kj->ij", g.sin(x), w))), (4, 5), (5, 6)),
    "random": (lambda x: g.random_bits(g.fold_key(g.cast(x * 9, DType.i64), 1), [N, 19], g.BatchRows(N, 2)), ()),
}


def build(name, dtype, order=1):
    """The value and its gradients. For each further order, the value gives way to a function of its gradients."""
    make, *shapes = CASES[name]
    with g.staging() as stage:
        inputs = [g.input(f"x{k}", shape, dtype) for k, shape in enumerate(shapes)]
        value = make(*inputs)
        for _ in range(order - 1):
            # The sine makes a linear primitive's gradient depend on its inputs too.
            found = g.gradients([g.sin(value)], [g.constant(0.1)], inputs)
            value = sum(g.reduce(g.SUM, g.sin(grad)) for grad in found if grad is not None)
        return with_gradients(value, inputs, stage)


def test_the_cases_cover_every_elementwise_primitive():
    assert g.ELEMENTWISE.keys() <= CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_compiled_equals_oracle(name):
    assert_matches_oracle(build(name, DType.f32), sizes=SIZES)
    assert_matches_oracle(build(name, DType.f64), fixed=SIZES, threads=3)


@pytest.mark.parametrize("target", runnable()[1:])
@pytest.mark.parametrize(
    "name", ["tanh", "log", "pad", "max", "batched", "convolution", "max_plus", "scatter", "random"]
)
def test_each_target(name, target):
    assert_matches_oracle(build(name, DType.f32), options=Options(target), fixed=SIZES)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", [name for name in CASES if "grad0" in build(name, DType.f64).outputs])
def test_gradient_equals_finite_difference(name, order):
    function = build(name, DType.f64, order)
    arrays, direction = random_arrays(function, SIZES), random_arrays(function, SIZES, seed=1)
    moved = [name for name in arrays if name.startswith("x")]

    def along(step):
        shifted = arrays | {name: arrays[name] + step * direction[name] for name in moved}
        return (interpret(function, shifted, SIZES)["value"] * arrays["seed"]).sum()

    grads = interpret(function, arrays, SIZES)
    slope = sum((grads[f"grad{name[1:]}"] * direction[name]).sum() for name in moved)
    assert slope == pytest.approx((along(1e-6) - along(-1e-6)) / 2e-6, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("name", ["loop", "nested", "swap", "taken"])
def test_the_gradient_of_a_loops_gradient_compiles(name):
    assert_matches_oracle(build(name, DType.f64, order=2), sizes=SIZES)


SPECIAL = [0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 88.7, 88.8, -87.0, 1e-30, 3e38, -3e38, 65504, 65520, 6e-8, 6.1e-5]


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf"])
def test_inline_functions_are_within_a_few_units_in_the_last_place(name):
    magnitudes = np.concatenate([np.geomspace(1e-20, 87, 20000), np.linspace(0, 10, 20000)])
    x = np.concatenate([SPECIAL, magnitudes, -magnitudes]).astype(np.float32)
    op = g.ELEMENTWISE[name]
    got = run_compiled(g.Function({"y": op(g.input("x", x.shape))}), {"x": x})["y"]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, op.reference(x.astype(np.float64)).astype(np.float32), 5e-7, 3e-38)


@pytest.mark.parametrize("target", runnable())
def test_sine_and_cosine_are_accurate_at_any_angle_and_beside_their_zeros(target):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e38, 9001), np.arange(1 << 20) * (np.pi / 2)])
    angles = np.concatenate([SPECIAL, magnitudes, -magnitudes]).astype(np.float32)
    x = g.input("x", angles.shape)
    got = run_compiled(g.Function({"sin": g.sin(x), "cos": g.cos(x)}), {"x": angles}, Options(target))
    for name, y in got.items():
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(y, getattr(np, name)(angles.astype(np.float64)), 7e-8, 3e-38)


def assert_accurate_powers_and_angles(options, count=20_001):
    """Of special values, of results from the whole range, and of bases so near 1 that the exponent is huge."""
    rng, special = np.random.default_rng(0), [*SPECIAL, -0.0, 0.5, -0.5, 2, -2, 3, -3, 10, 1 - 2**24, 2**24 + 2]
    bases = np.float32([2 ** rng.uniform(-126, 127, count), 1 + rng.uniform(-1, 1, count) ** 5 / 2]).ravel()
    bases = bases[bases != 1]
    pairs = [
        np.stack(np.meshgrid(special, special)).reshape(2, -1),
        [bases, rng.uniform(-135, 135, len(bases)) / np.log2(bases)],
        [rng.uniform(-9, 0, count), rng.integers(-40, 40, count)],
        rng.standard_normal((2, count)),
    ]
    x, y = np.concatenate(pairs, axis=1).astype(np.float32)
    inputs, units = [g.input(name, x.shape) for name in "xy"], {g.power: 0.75, g.atan2: 2.5}
    results = run_compiled(g.Function({op.name: op(*inputs) for op in units}), {"x": x, "y": y}, options)
    for op, limit in units.items():
        with np.errstate(all="ignore"):
            got, exact = results[op.name], op.reference(x.astype(np.float64), y.astype(np.float64))
            rounded = exact.astype(np.float32)
            is_close = np.abs(got - exact) <= limit * np.spacing(np.abs(rounded)).astype(np.float64)
        is_flushed = (got == 0) & (np.abs(exact) < 2.0**-126)
        np.testing.assert_array_equal(np.where(is_close | is_flushed, rounded, got), rounded, op.name)
        assert (np.signbit(got) == np.signbit(exact))[~np.isnan(exact)].all(), op.name


@pytest.mark.parametrize("target", runnable())
def test_powers_and_angles_are_within_a_few_units_in_the_last_place(target):
    assert_accurate_powers_and_angles(Options(target))


def test_a_power_that_f32_can_hold_is_exact():
    base, exponent = np.array([(x, n) for x in range(-20, 21) for n in range(25) if abs(x**n) <= 2**24], np.float32).T
    x, n, twos = g.input("x", base.shape), g.input("n", base.shape), np.arange(-126, 128)
    function = g.Function({"whole": x**n, "twos": g.power(2, g.iota([254], 0, DType.f32) - 126)})
    got = run_compiled(function, {"x": base, "n": exponent})
    np.testing.assert_array_equal(got["whole"], base.astype(np.int64) ** exponent.astype(np.int64))
    np.testing.assert_array_equal(got["twos"], 2.0**twos)


def assert_exact_remainders(dtype, options, count=4001):
    """Of special values, of magnitudes far apart and close together, and of near multiples."""
    rng, most = np.random.default_rng(0), {DType.f16: 15, DType.f64: 960}.get(dtype, 100)
    special = np.stack(np.meshgrid([*SPECIAL, -0.0, 0.1, 6], [*SPECIAL, -0.0, 0.1, 0.6])).reshape(2, -1)
    apart, close = (rng.standard_normal((2, count)) * 2.0 ** rng.integers(-n, n, (2, count)) for n in (most, 5))
    multiples = close[0] * rng.integers(1, 2**12, count), close[0]
    x, y = dtype.convert(np.concatenate([special, apart, close, multiples], axis=1))
    function = g.Function({"rest": g.remainder(*(g.input(name, x.shape, dtype) for name in "xy"))})
    got = run_compiled(function, {"x": x, "y": y}, options)["rest"]
    with np.errstate(invalid="ignore"):
        wanted = np.fmod(x, y)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=0 if dtype is DType.f64 else 2.0**-126)  # denormals flush
    assert (np.signbit(got) == np.signbit(x))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("target", runnable())
@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16, DType.f32, DType.f64], ids=str)
def test_a_remainder_is_exact(dtype, target):
    assert_exact_remainders(dtype, Options(target))


@pytest.mark.parametrize(
    "source", [DType.f32, DType.f64, DType.i64, DType.u8, DType.bool, DType.f16, DType.bf16], ids=str
)
def test_casts(source):
    values = np.concatenate([SPECIAL, np.random.default_rng(0).standard_normal(99) * np.geomspace(1e-9, 1e9, 99)])
    x = g.input("x", values.shape, source)
    function = g.Function({str(dtype): g.cast(x, dtype) for dtype in DType if not dtype.is_complex})
    arrays = {"x": source.convert(values.astype(np.float32))}
    got, wanted = run_compiled(function, arrays), interpret(function, arrays)
    assert_close(got, wanted, tolerance=0)


def test_nan_survives_maximum_and_reductions():
    x = g.input("x", [2, 40])
    values = np.ones((2, 40), np.float32)
    values[0, 17] = np.nan
    outputs = {"relu": g.maximum(x, 0), "low": g.minimum(3, x), "max": g.reduce(g.MAX, x, [1]), "zero": x * 0}
    assert all(np.isnan(y).sum() == 1 for y in assert_matches_oracle(g.Function(outputs), {"x": values}).values())
