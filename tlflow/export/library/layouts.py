"""Weights that never change are stored as their contractions read them, so that no call has to rearrange them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.targets import Target
from tlflow.graph.passes import rules
from tlflow.graph.passes.rewriting import rewrite, rule, transform
from tlflow.ops.tiled_attention import is_attention

_ONE_ROW_WIDTH = 64  # results that a lone row sums at once, to hide the latency of each sum
_ROWS_OF_REGISTERS = 7  # a tile has about six rows of sums, and one of weights


class Layout(NamedTuple):
    """A tensor with one axis split in two, and then transposed."""

    split: tuple[int, ...]
    order: tuple[int, ...]


def relaid(
    functions: Sequence[g.Function], weights: Mapping[str, g.Array], target: Target
) -> tuple[list[g.Function], dict[str, g.Array]]:
    """The functions, and the weights that they read. A weight whose readers disagree stays as it is."""
    functions = [rewrite(function, (_unmark_all_but_attention, *rules.TRANSPOSE_FOLDING)) for function in functions]
    wishes: dict[str, set[Layout | None]] = {}
    for function in functions:
        for name, layout in _wishes(function, target):
            wishes.setdefault(name, set()).add(layout)
    stored = {name: array for name, array in weights.items() if name in wishes}
    layouts = {name: layout for name in stored if len(wishes[name]) == 1 and (layout := wishes[name].pop())}
    stored |= {name: stored[name].reshape(split).transpose(order) for name, (split, order) in layouts.items()}
    return [_reading(function, layouts) for function in functions], stored


@rule(g.Composite)
def _unmark_all_but_attention(node: g.Node, op: g.Composite, users: rules.Users) -> g.Node | None:
    """That is still to be tiled."""
    return None if is_attention(node) else node.inputs[0]


def _wishes(function: g.Function, target: Target) -> Iterator[tuple[str, Layout | None]]:
    """For each use of an input, the layout that suits it, or None for the one that it has."""
    yield from ((root.op.name, None) for root in function.roots if isinstance(root.op, g.Input))
    for node in function.nodes:
        op = node.op
        names = {k: x.op.name for k, x in enumerate(node.inputs) if isinstance(x.op, g.Input)}
        if isinstance(op, g.Loop):
            read = {g.operand_name(k): name for k, name in names.items() if k >= len(op.body.updates)}
            yield from ((read[operand], layout) for operand, layout in _wishes(op.body, target) if operand in read)
            yield from ((name, None) for k, name in names.items() if k < len(op.body.updates))
        elif isinstance(op, g.Contract):
            yield from ((name, _in_panels(op, k, node.inputs, target)) for k, name in names.items())
        else:
            yield from ((name, None) for name in names.values())


def _in_panels(op: g.Contract, operand: int, operands: Sequence[g.Node], target: Target) -> Layout | None:
    """A panel holds the terms of some neighbouring results, in the order in which they are summed."""
    own, other = (op.right, op.left) if operand else (op.left, op.right)
    shape = operands[operand].shape
    columns = [axis for axis, letter in enumerate(own) if letter not in other]
    if not columns or g.variables(*shape) or (sizes := g.concrete(shape))[last := columns[-1]] < target.lanes:
        return None
    rows = g.product(size for letter, size in op.extents(*operands).items() if letter not in own)
    tile_width = target.lanes * (target.registers // _ROWS_OF_REGISTERS)
    width = tile_width if g.bounds(rows)[0] > 1 else _ONE_ROW_WIDTH
    width = width if sizes[last] % width == 0 else sizes[last]
    summed = [axis + 1 if axis > last else axis for axis, letter in enumerate(own) if letter not in op.out]
    inner = [*summed[1:], *summed[:1], last + 1]  # a convolution reads its image channels last
    split = (*sizes[:last], sizes[last] // width, width, *sizes[last + 1 :])
    return Layout(split, (*(axis for axis in range(len(split)) if axis not in inner), *inner))


def _reading(function: g.Function, layouts: Mapping[str, Layout]) -> g.Function:
    """The function with these inputs stored in these layouts."""
    stored: dict[g.Node, tuple[g.Node, Layout]] = {}

    def visit(node: g.Node, _: g.Node) -> g.Node:
        op = node.op
        if isinstance(op, g.Input) and (layout := layouts.get(op.name)):
            source = g.input(op.name, [layout.split[axis] for axis in layout.order], op.dtype)
            node = g.Reshape(op.shape)(g.Transpose(g.Transpose(layout.order).inverse)(source))
            stored[node] = source, layout
        elif isinstance(op, g.Loop):
            inner = {g.operand_name(k): stored[x][1] for k, x in enumerate(node.inputs) if x in stored}
            inputs = tuple(stored[x][0] if x in stored else x for x in node.inputs)
            return node.rebuilt(inputs, replace(op, body=_reading(op.body, inner)))
        return node

    return transform(function, visit, lambda body: body)
