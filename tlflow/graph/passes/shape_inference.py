"""Sizes that are known, or required to be equal, put into the graph."""

from __future__ import annotations

from collections.abc import Mapping

from tlflow import graph as g
from tlflow.graph.function import Function
from tlflow.graph.sizes import Dim, Size


def infer_shapes(function: Function, known: Mapping[Size, Dim]) -> Function:
    """Give known sizes their values and equal sizes one name, and derive every shape and type again."""
    facts = g.Facts()
    for requirement in function.requirements:
        facts.learn(g.Condition(g.substitute(requirement.condition.slack, known)))
    values = {**known, **facts.equalities}
    if not values:
        return function
    new = dict(zip(function.roots, g.replay(function.roots, {}, values)))
    return function.mapped(new.__getitem__)
