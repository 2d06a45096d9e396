"""What makes a step fast, guarded without a stopwatch."""

import re

import pytest

from tests.compiler.steps import REFERENCE_STEPS, gpt, planned
from tlflow import graph as g
from tlflow.compiler.cache import plan_function
from tlflow.compiler.pipeline import listing
from tlflow.schedule.commands import stages_of
from tlflow.schedule.nest import Load


def stages(plan):
    return [stage for stage, _ in stages_of(plan.schedule.commands)]


@pytest.mark.parametrize(("name", "most"), [("tiny", 24), ("mlp", 24), ("wide", 28), ("cnn", 44), ("gpt", 260)])
def test_kernel_count(name, most):
    assert planned(name).kernels <= most


@pytest.mark.parametrize("target", ["avx512", "avx2", "neon", "generic"])
@pytest.mark.parametrize("name", REFERENCE_STEPS)
def test_every_contraction_is_tiled_and_walks_its_results_densely(name, target):
    products = [stage.nest for stage in stages(planned(name, target)) if stage.flops > 5e5]
    assert products
    for nest in products:
        assert nest.tile
        is_long = g.product(a.extent for a in nest.inner) > 10_000
        assert is_long or all(nest.slope(store.offset, nest.along.variable) == 1 for store in nest.stores)


def test_the_update_is_the_epilogue_of_the_weights_gradient():
    writers = {x.name: stage for stage in stages(planned("wide")) for x in stage.writes}
    for path in ("hidden.0.weight", "hidden.1.weight", "output.weight"):
        assert writers[f"weight/{path}"].flops
        assert writers[f"weight/{path}"] is writers[f"first_moment/{path}"] is writers[f"second_moment/{path}"]


def test_images_lie_channels_last():
    pooling = [stage.nest for stage in stages(planned("cnn")) if stage.label == "reduce[64, 32, 14, 14]"]
    assert pooling
    for nest in pooling:
        assert nest.along.extent == 32
        assert all(nest.slope(x.sizes[0], nest.along.variable) == 1 for x in nest.body if isinstance(x, Load))


def test_equal_layers_share_their_code():
    few, many = (gpt(4, layers, 16, 32).plan() for layers in (3, 9))
    assert many.kernels > 2 * few.kernels
    assert listing([many], "llvm").count("\ndefine") == listing([few], "llvm").count("\ndefine")


def innermost_loops(assembly):
    """Blocks that jump back to their own label."""
    blocks = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)+)", assembly, re.MULTILINE)
    return [
        body[: found.end()] for label, body in blocks if (found := re.search(rf"\tj\w+\t{re.escape(label)}\n", body))
    ]


@pytest.mark.parametrize(("name", "target"), [("gpt", "avx512"), ("cnn", "avx512"), ("mlp", "avx2")])
def test_no_libm_call_and_no_spill_in_a_tile(name, target):
    assembly = listing([planned(name, target)], "asm")
    assert set(re.findall(r"(\w+)@PLT", assembly)) <= {"memset", "memcpy"}
    hot = [loop for loop in innermost_loops(assembly) if loop.count("vfmadd231ps") >= 8 and "vdiv" not in loop]
    assert len(hot) >= 3
    assert not [loop for loop in hot if re.search(r"mm\d+, -?\d*\(%rsp\)", loop)]


def test_equal_sizes_let_loops_fuse():
    def kernels(knows):
        with g.staging() as stage:
            a, b = g.input("a", [g.variable("N")]), g.input("b", [g.variable("M")])
            first = g.exp(a)
            outputs = {"first": first, "second": first * g.tanh(b) if knows else g.tanh(b)}
        return plan_function(g.Function(outputs, {}, (), stage.requirements)).kernels

    assert (kernels(knows=True), kernels(knows=False)) == (1, 2)
