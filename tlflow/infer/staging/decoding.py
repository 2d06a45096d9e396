"""The graphs that generation runs: a model's `new_cache` and `decode`, or failing those its `forward`."""

from __future__ import annotations

from typing import Any

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.lang.model import Staged, nodes_of, with_nodes
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel


def has_cache(model: ConfiguredModel) -> bool:
    return {"new_cache", "decode"} <= model.loaded.methods.keys()


def new_cache(model: ConfiguredModel) -> g.Function:
    with g.staging() as stage:
        tensors = nodes_of(_call(model, "new_cache", batch=1).result)
    return g.Function({names.CACHE + path: x for path, x in tensors.items()}, {}, stage.checks, stage.requirements)


def cache_starts_at_zero(model: ConfiguredModel) -> bool:
    return has_cache(model) and all(g.constant_value(x) == 0 for x in new_cache(model).outputs.values())


def decoding_step(model: ConfiguredModel, context: int) -> g.Function:
    """The logits of the token after the ids. A cache is updated in place."""
    with g.staging() as stage:
        ids = g.input(names.IDS, (1, length := g.variable(names.LENGTH, 1, context)), g.DType.i64)
        updates = {}
        if has_cache(model):
            empty = _call(model, "new_cache", batch=1).result
            inputs = {path: g.input(names.CACHE + path, x.shape, x.dtype) for path, x in nodes_of(empty).items()}
            start = g.variable(names.START, 0, context - 1)
            staged = _call(model, "decode", ids=ids, start=start, cache=with_nodes(empty, inputs))
            logits = _expect_logits(staged, (1,), "[B, vocabulary]")
            *_, cache = staged.arguments.values()
            for path, x in nodes_of(cache).items():
                updates[names.CACHE + path] = _in_place_of(inputs.get(path), x, staged)
        else:
            staged = model.forward({"x": ids}, model.evaluation_context())
            logits = g.narrow(_expect_logits(staged, (1, length), "[B, T, vocabulary]"), 1, length - 1, 1)
        logits = g.reshape(g.cast(logits, g.DType.f32), logits.shape[-1:])
    return g.Function({names.LOGITS: logits}, updates, stage.checks, stage.requirements)


def _call(model: ConfiguredModel, name: str, **arguments: Any) -> Staged:
    """The arguments go by position, whatever the model calls them."""
    method = model.loaded.methods[name]
    if not sum(each.required for each in method.parameters) <= len(arguments) <= len(method.parameters):
        raise TlflowError(f"to generate, `{name}` must take (self, {', '.join(arguments)})", method.place)
    named = {parameter.name: value for parameter, value in zip(method.parameters, arguments.values())}
    return model.loaded.stage(name, named, model.tensors, model.evaluation_context())


def _expect_logits(staged: Staged, leading: g.Shape, form: str) -> g.Node:
    if staged.output.shape[:-1] != leading:
        shape = g.format_shape(staged.output.shape)
        raise TlflowError(f"to generate, `{staged.method.name}` must return {form}, not {shape}", staged.method.place)
    return staged.output


def _in_place_of(old: g.Node | None, new: g.Node, staged: Staged) -> g.Node:
    if old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
        message = "`decode` must leave the cache's tensors in the shapes and types that `new_cache` gave them"
        raise TlflowError(message, staged.method.place, ["write into them with `with_slice`, as `KvCache` does"])
    return new
