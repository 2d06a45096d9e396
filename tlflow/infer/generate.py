"""Text that a trained language model samples, a token at a time."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.compiler import BoundProgram, Program, TensorSpec, zeros
from tlflow.data.tokenizers import Tokenizer
from tlflow.infer.prompts import Conventions
from tlflow.infer.specs import DecodingSpec, NewCacheSpec
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.training.programs import threads_for

_MOST_HELD_TOKENS = 8  # no character takes more, so a longer run of U+FFFD is the text itself


class Sampling(NamedTuple):
    temperature: float = 1.0  # 0 always takes the likeliest token
    top_p: float = 1.0
    seed: int = 0
    top_k: int = 0  # 0 for no limit

    def choose(self, logits: Array, random: np.random.Generator) -> int:
        if not np.isfinite(largest := logits.max()):
            raise TlflowError(f"the model's largest logit is {largest}, so no token can be drawn")
        if self.temperature == 0:
            return int(logits.argmax())
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - largest) / self.temperature)
        if 0 < self.top_k < len(logits):
            weights[logits < np.partition(logits, -self.top_k)[-self.top_k]] = 0
        if self.top_p < 1:
            falling = np.sort(weights)[::-1]
            totals = falling.cumsum()
            weights[weights < falling[totals.searchsorted(self.top_p * totals[-1])]] = 0
        totals = weights.cumsum()
        return int(totals.searchsorted(random.random() * totals[-1], side="right"))


class Limits(NamedTuple):
    max_tokens: int
    min_tokens: int = 0  # before which no end token is drawn
    stop: Sequence[str] = ()  # texts that end the continuation, and are no part of it


class Continuation:
    """The text that follows some tokens, in pieces as they are drawn. It can be read once."""

    def __init__(
        self, model: TrainedModel, conventions: Conventions, prompt: list[int], sampling: Sampling, limits: Limits
    ) -> None:
        if not prompt:
            raise TlflowError("the prompt must hold a token for the model to continue")
        self._conventions, self._prompt, self._sampling, self._limits = conventions, prompt, sampling, limits
        self._decoder = Decoder(model, conventions.context)
        self.tokens = 0  # drawn so far, without an end token
        self.stop_reason: Literal["max_tokens", "end_token", "stop"] = "max_tokens"

    def __iter__(self) -> Iterator[str]:
        """What may become a stop text is held back until the next piece decides."""
        stop, held = self._limits.stop, ""
        for piece in _spell(self._conventions.tokenizer, self._prompt[-_MOST_HELD_TOKENS:], self._draw()):
            held += piece
            if found := [held.index(text) for text in stop if text in held]:
                self.stop_reason, held = "stop", held[: min(found)]
                break
            undecided = (at for at in range(len(held)) if any(text.startswith(held[at:]) for text in stop))
            cut = next(undecided, len(held))
            yield held[:cut]
            held = held[cut:]
        yield held

    def _draw(self) -> Iterator[int]:
        """A full window restarts from its later half: each position's keys depend on its place, so none can slide."""
        decoder, end_tokens = self._decoder, self._conventions.end_tokens
        random, window = np.random.default_rng(self._sampling.seed), self._prompt[-decoder.context :]
        known = 0
        while self.tokens < self._limits.max_tokens:
            logits = decoder.logits(window, known)[: self._conventions.vocab]
            if self.tokens < self._limits.min_tokens:
                logits[list(end_tokens)] = -np.inf
            if (token := self._sampling.choose(logits, random)) in end_tokens:
                self.stop_reason = "end_token"
                return
            self.tokens += 1
            yield token
            known, window = len(window), [*window, token]
            if len(window) > decoder.context:
                known, window = 0, window[len(window) // 2 :]


def _spell(tokenizer: Tokenizer, before: list[int], tokens: Iterable[int]) -> Iterator[str]:
    """A token's text can depend on the one before it, and a character can take several tokens."""
    held: list[int] = []

    def text() -> str:
        return tokenizer.decode(before + held)[len(tokenizer.decode(before)) :]

    for token in tokens:
        held.append(token)
        if not (piece := text()).endswith("\ufffd") or len(held) == _MOST_HELD_TOKENS:
            yield piece
            before, held = held, []
    yield text()


class Decoder:
    """Runs a model on a window of at most `context` tokens. Lengths are run-time sizes, so none compiles again."""

    def __init__(self, model: TrainedModel, context: int) -> None:
        self.context = context
        self._model, self._factory = model, model.factory
        self._arrays = dict(model.arrays)
        self._arena = zeros(0, np.uint8)
        self._next_token: BoundProgram | None = None
        self._many_tokens = self._factory.compile(DecodingSpec(self._factory.model, context, length=None))
        self.has_cache: bool = self._many_tokens.metadata["has_cache"]
        self._one_token = self._many_tokens
        if self.has_cache:
            self._one_token = self._factory.compile(DecodingSpec(self._factory.model, context, length=1))

    def logits(self, window: Sequence[int], known: int = 0) -> Array:
        """Of the token after the window. Its first `known` tokens were the whole window of the last call."""
        start = known if self.has_cache else 0
        if self.has_cache and start == 0:
            self._arrays |= self._empty_cache()
            self._next_token = None
        if not self.has_cache or len(window) - start > 1:
            call = self._bound(self._many_tokens, window[start:], start)
        else:  # binding takes as long as a small model does, so it is done once, with room for the last position
            call = self._next_token = self._next_token or self._bound(self._one_token, [0], self.context - 1)
            call.inputs[names.IDS][...] = window[-1]
            if names.START in call.sizes:
                call.resize(names.START, start)
        call.run()
        return call.outputs[names.LOGITS].copy()

    def _bound(self, program: Program, ids: Sequence[int], start: int) -> BoundProgram:
        sizes, threads = {names.START: start, names.LENGTH: len(ids)}, threads_for(self._factory.config, program)
        if (needed := program.arena_bytes(sizes, threads)) > self._arena.size:
            self._arena = zeros(2 * needed, np.uint8)
        return program.bind(self._arrays | {names.IDS: np.array([ids], np.int64)}, threads, self._arena, sizes)

    def _empty_cache(self) -> dict[str, Array]:
        if not self._many_tokens.metadata["cache_starts_at_zero"]:
            return self._new_cache(self._model.arrays)
        inputs = self._many_tokens.inputs | self._one_token.inputs
        return {name: _untouched_zeros(spec) for name, spec in inputs.items() if name.startswith(names.CACHE)}

    @cached_property
    def _new_cache(self) -> Program:
        return self._factory.compile(NewCacheSpec(self._factory.model))


def _untouched_zeros(spec: TensorSpec) -> Array:
    """It takes memory a small page at a time as it is written, so a cache for a long context costs nothing unused."""
    shape = spec.sized({})
    pages = mmap.mmap(-1, max(1, prod(shape) * spec.dtype.itemsize), mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has huge pages
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, spec.dtype, pages)
