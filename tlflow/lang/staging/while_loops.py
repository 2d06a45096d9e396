"""A `while` in a model. It unrolls for as long as its condition is known, and goes on as a loop node.

That loop carries the condition as a flag, and its body is `if flag { body; flag = condition }`. So it is an ordinary
loop of fixed length, which autodiff and every back end know, and which a back end may leave once the flag is false.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang import limits
from tlflow.lang.staging.branches import branch
from tlflow.lang.staging.loops import Body, Rolled
from tlflow.lang.staging.symbolic import is_size, node_of
from tlflow.lang.staging.tensors import TensorStager
from tlflow.lang.values import Scalar, Span


def loop_while(
    stager: TensorStager, test: Body, bound: Body, body: Body, assigned: Sequence[Any], read: Sequence[Any]
) -> Any:
    """`test` and `bound` return a value, and then the variables. The bound is None unless the loop states one."""

    def tested(variables: Sequence[Any]) -> tuple[Any, ...]:
        value, *variables = test(*variables)
        return stager.condition(value), *variables

    def iteration(_: g.Size, flag: Scalar, *variables: Any) -> Any:
        return branch(stager, flag, lambda *own: tested(body(*own)), lambda *own: (False, *own), variables, read)

    holds, *variables = tested(assigned)
    while holds is True:
        holds, *variables = tested(body(*variables))
    if holds is False:
        return variables
    if stager.index_lengths:  # each element of a comprehension would end at its own time
        stager.truth(holds)
    start, most = (Scalar(node_of(holds)), *variables), bound(*variables)[0]
    if is_size(most):
        kind, when = Rolled, "within the bound of its counter; a call in it changes the counter or the limit"
    else:
        kind, most, when = _Unbounded, limits.WHILE_ITERATIONS, f"after {limits.WHILE_ITERATIONS:,} iterations"
    flag, *variables = kind(stager, Span(0, most), iteration, start, read, may_stop=True).run()
    stager.stage()
    g.check(~flag.node, flag.node, f"this `while` has not ended {when}")
    return variables


class _Unbounded(Rolled):
    """A gradient would need memory for every iteration that could run."""

    def finished(self, result: g.Node) -> g.Node:
        self.stager.stage()
        return g.composite("unbounded_while", result, [result], _refuse_gradient) if result.dtype.is_float else result


def _refuse_gradient(*_: g.Node) -> g.Gradients:
    notes = [
        "count the iterations: `while i < 100 && error > tolerance { ...; i += 1; }`",
        "or `detach()` the result, if no gradient is wanted",
    ]
    raise TlflowError("a `while` on tensor data needs a bound to have a gradient", g.current_stage().place, notes)
