"""The graph's verifier rejects what it should. Every other test shows that it accepts what is right."""

import pytest

from tlflow import graph as g
from tlflow.compiler import plan_function
from tlflow.graph import DType, Node
from tlflow.graph.verify import InvalidGraph


def tensor(*shape, dtype=DType.f32):
    return g.input(f"{dtype}{list(shape)}", shape, dtype)


def loop_over(body_input, operand):
    body = g.Function({}, {g.operand_name(0): g.input(g.operand_name(0), body_input) + 1})
    return g.Result(0)(g.Loop(g.variable("iteration0", 0, 2), 3, body)(operand))


BAD_NODES = [
    ("mixes shapes", lambda: Node(g.add, (tensor(4), tensor(4000)))),
    ("mixes shapes", lambda: Node(g.add, (tensor(g.variable("M")), tensor(g.variable("N"))))),
    ("mixes types", lambda: Node(g.add, (tensor(4), tensor(4, dtype=DType.f64)))),
    ("not bool", lambda: Node(g.SELECT, (tensor(4), tensor(4), tensor(4)))),
    ("two sizes", lambda: g.Contract("ik", "kj", "ij")(tensor(2, 3), tensor(4, 5))),
    ("has axes", lambda: g.Reduce(g.SUM, (2,))(tensor(2, 3))),
    ("do not fit", lambda: g.Concat(0)(tensor(2, 3), tensor(2, 4))),
    ("not i64", lambda: g.Take(0, 0)(tensor(5), tensor(2))),
    ("whose batch", lambda: g.Take(1, 1)(tensor(5, 3), tensor(4, dtype=DType.i64))),
    ("do not match", lambda: g.Scatter(0, 0, True)(tensor(5), tensor(2, dtype=DType.i64), tensor(3))),
    ("number of elements", lambda: g.Reshape((7,))(tensor(2, 3))),
    ("each axis once", lambda: g.Transpose((0, 0))(tensor(2, 3))),
    ("stretches", lambda: g.Broadcast((4, 3), (0, 1))(tensor(2, 3))),
    ("reaches outside", lambda: g.Slice((4,), (3,), (1,))(tensor(6))),
    ("no room", lambda: g.Pad((6,), (3,), (1,))(tensor(4), g.constant(0.0))),
    ("does not give its body", lambda: loop_over([4], tensor(5))),
    ("two types", lambda: g.Concat(0)(g.input("x", [2]), g.input("x", [3]))),
]


@pytest.mark.parametrize(("problem", "build"), BAD_NODES, ids=[problem for problem, _ in BAD_NODES])
def test_a_bad_graph_is_rejected_on_entry(problem, build):
    function = g.Function({"y": build()})
    with pytest.raises(InvalidGraph, match=problem):
        plan_function(function)


def test_an_update_must_have_its_inputs_type():
    with pytest.raises(InvalidGraph, match="cannot update"):
        plan_function(g.Function({}, {"x": g.reduce(g.SUM, g.input("x", [4]))}))
