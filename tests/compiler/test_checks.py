"""What a library checks: sizes at its entry, and values as it runs."""

import numpy as np
import pytest

from tlflow import graph as g
from tlflow.base.errors import CheckFailed, Place, TlflowError
from tlflow.compiler import compile_function

PLACE = Place("model.tl", 7, 3)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_an_unproven_relation_is_checked_at_entry_and_names_its_line():
    with g.staging() as stage:
        stage.place = PLACE
        total = g.input("a", [g.variable("N", 1, 50)]) + g.input("b", [g.variable("M")])
    program = compile_function(g.Function({"total": total}, {}, (), stage.requirements))
    assert program({"a": ones(3), "b": ones(3)})["total"].tolist() == [2, 2, 2]
    with pytest.raises(TlflowError, match="do not broadcast") as caught:
        program({"a": ones(3), "b": ones(4)})
    assert caught.value.place == PLACE
    with pytest.raises(TlflowError, match="the size N must be from 1 to 50"):
        program({"a": ones(51), "b": ones(51)})


@pytest.mark.parametrize("threads", [1, 3])
def test_a_failed_check_ends_the_call_with_its_row_value_and_repeat(threads):
    with g.staging() as stage:
        stage.place = PLACE
        ids = g.input("ids", [4, 2], g.DType.i64)
        g.check_range(ids, 8, "id")
        rows = g.take(g.input("table", [8, 5000]), ids)
    program = compile_function(g.Function({"rows": rows}, {"ids": ids + 1}, stage.checks, stage.requirements))
    arrays = {"ids": np.array([[0, 1], [2, 3], [0, 5], [1, 1]]), "table": ones(8, 5000)}
    call = program.bind(arrays, threads)
    with pytest.raises(CheckFailed, match=r"id 8 in row 2 is outside 0\.\.8") as caught:
        call.run(100)
    assert (caught.value.place, caught.value.repeat, arrays["ids"][0, 0]) == (PLACE, 3, 4)
    arrays["ids"][...] = 0
    call.run(2)


def test_denormals_are_flushed_inside_a_call_only():
    tiny = np.full(20, 1e-30, np.float32)
    assert not compile_function(g.Function({"y": g.input("x", [20]) * 1e-10}))({"x": tiny})["y"].any()
    assert (tiny * np.float32(1e-10)).all()
