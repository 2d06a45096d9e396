"""Random scalar expressions mean the same in all three ways of computing them."""

import random
from pathlib import Path

import numpy as np
import pytest

from tests.lang.cases import tlflow
from tests.lang.test_models import load_function
from tlflow import graph as g
from tlflow.base.printing import show_number
from tlflow.graph.oracle import interpret
from tlflow.lang.values import Scalar

VALUES = {"i64": -7, "i32": 2_000_000_011, "u32": 4_000_000_007, "u8": 201, "f32": 0.3, "f64": -1e10 / 3}
INTEGERS = ["i64", "i32", "u32", "u8"]


def expression(rng, depth, whole):
    """Source text whose value is an integer if `whole`. Divisors are leaves, so none is zero."""
    kinds = INTEGERS if whole else [*VALUES]
    if depth == 0:
        return rng.choice([*(f"a_{kind}" for kind in kinds), "3", "-5", "4611686018427387905", "2" if whole else "0.1"])
    a, b, leaf = expression(rng, depth - 1, whole), expression(rng, depth - 1, whole), expression(rng, 0, whole)
    forms = [
        f"({a} {rng.choice('+-*')} {b})",
        f"({a} {rng.choice('+-*')} {b})",
        f"({a} {rng.choice('/%' if whole else '/')} {leaf})",
        f"({expression(rng, depth - 1, False)} as {rng.choice(kinds)})",
        f"((if {a} {rng.choice(['<', '>=', '==', '!='])} {leaf} {{ {a} }} else {{ {b} }}))",
        f"({a}).abs()",
    ]
    bits = [f"({a} {rng.choice('&|^')} {b})", f"({a} {rng.choice(['<<', '>>'])} {rng.randrange(8)})", f"(!{a})"]
    return rng.choice(forms + bits * whole)


@pytest.mark.parametrize("count", [150, pytest.param(3000, marks=pytest.mark.slow)])
def test_translated_code_the_evaluator_and_the_graph_agree(count):
    rng = random.Random(count)
    cases = [expression(rng, rng.randint(1, 3), rng.random() < 0.5) for _ in range(count)]
    parameters = ", ".join(f"a_{kind}: {kind}" for kind in VALUES)
    Path("main.tl").write_text(
        f"fn all({parameters}) -> _ {{ ({', '.join(cases)}) }}\nprintln(all({', '.join(map(repr, VALUES.values()))}));"
    )
    code, out, err = tlflow("run", "main.tl")
    assert code == 0, err

    function = load_function(Path("main.tl"))
    known = {f"a_{kind}": g.DType[kind].convert(value)[()] for kind, value in VALUES.items()} | {"a_i64": VALUES["i64"]}
    with g.staging():
        evaluated = function.stage(known).result
        symbolic = function.stage({name: Scalar(g.input(name, (), g.DType[name[2:]])) for name in known}).result
    nodes = {str(at): x for at, x in enumerate(symbolic) if isinstance(x, g.Node)}
    with np.errstate(all="ignore"):
        computed = interpret(g.Function(nodes), {name: np.asarray(value) for name, value in known.items()})
    for at, (case, printed) in enumerate(zip(cases, out.strip("()\n").split(", "), strict=True)):
        from_graph = computed[str(at)][()] if str(at) in nodes else symbolic[at]
        assert printed == show_number(evaluated[at]) == show_number(from_graph), case


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_the_quick_real_functions_agree_with_numpy_at_the_edges(kind):
    edges = ["0.0", "-0.0", "0.3", "-1.0", "2.0", "100.0", "-1000.0", "1.0 / 0.0", "-1.0 / 0.0", "0.0 / 0.0"]
    peers = {name: getattr(np, name) for name in ("sqrt", "exp", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh")}
    peers |= {"tanh": np.tanh, "ln": np.log, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}
    shown = "".join(f"println(x.{name}() * 0.001);" for name in peers)
    Path("main.tl").write_text(f"let xs: Vec<{kind}> = [{', '.join(edges)}]; for x in xs {{ println(x); {shown} }}")
    number = g.DType[kind].storage.type
    for x, *found in np.array(tlflow("run", "main.tl").out.split(), number).reshape(len(edges), -1):
        with np.errstate(all="ignore"):
            wanted = [number(peer(np.float64(x))) * number(0.001) for peer in peers.values()]
        np.testing.assert_allclose(found, wanted, rtol=1e-15)
