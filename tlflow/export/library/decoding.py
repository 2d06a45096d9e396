"""A language model's `decode`, with its cache in one array of the caller's, and an example that generates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from string import Template

from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.export.library.interface import runtime_text
from tlflow.export.library.platforms import Platform
from tlflow.export.library.routines import ArrayArgument, Routine
from tlflow.infer.staging.decoding import cache_starts_at_zero, decoding_step
from tlflow.model import names
from tlflow.model.configured import ConfiguredModel
from tlflow.model.inputs import OpenSize
from tlflow.schedule.memory import aligned


def decoding_routine(model: ConfiguredModel, context: int) -> Routine:
    step, starts, end = decoding_step(model, context), {}, 0
    for name, x in step.inputs.items():
        if name.startswith(names.CACHE):
            starts[name], end = end, end + aligned(g.concrete([g.product(x.shape)])[0] * x.dtype.bytes)
    if not cache_starts_at_zero(model):
        message = "a C library can have `decode` only if `new_cache` gives nothing but zeros"
        raise TlflowError(message, model.loaded.methods["new_cache"].place)
    length, start = g.variable(names.LENGTH, 1, context), g.variable(names.START, 0, context - 1)
    arguments = [
        ArrayArgument("ids", (length,), g.DType.i64, "tokens, after the `start` in the cache", holds=((names.IDS, 0),)),
        ArrayArgument("cache", (end,), g.DType.u8, "zeros at first", is_output=True, holds=tuple(starts.items())),
        ArrayArgument("logits", step.outputs[names.LOGITS].shape, g.DType.f32, "of the next token", is_output=True),
    ]
    sizes = [OpenSize("length", length, 1, context, 1), OpenSize("start", start, 0, context - 1, 0)]
    return Routine("decode", sizes, arguments, [replace(step, outputs={"logits": step.outputs[names.LOGITS]})])


def generating_example(name: str, vocab: int, end_tokens: Iterable[int], platform: Platform) -> str:
    return Template(runtime_text("generate.c")).substitute(
        name=name,
        NAME=name.upper(),
        library=platform.library_file(name),
        origin=platform.origin,
        vocab=vocab,
        is_end=" || ".join(f"best == {token}" for token in sorted(end_tokens)) or "0",
    )
