"""Text that a trained language model samples, a token at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError
from tlflow.compiler import Program, zeros
from tlflow.data.text import Text
from tlflow.data.tokenizers import Tokenizer
from tlflow.infer.specs import DecodingSpec, NewCacheSpec
from tlflow.infer.trained import TrainedModel
from tlflow.model import names
from tlflow.training.programs import threads_for

_MOST_HELD_TOKENS = 8  # no character takes more, so a longer run of U+FFFD is the text itself


class Sampling(NamedTuple):
    temperature: float = 1.0  # 0 always takes the likeliest token
    top_p: float = 1.0
    seed: int = 0

    def choose(self, logits: Array, random: np.random.Generator) -> int:
        if not np.isfinite(largest := logits.max()):
            raise TlflowError(f"the model's largest logit is {largest}, so no token can be drawn")
        if self.temperature == 0:
            return int(logits.argmax())
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - largest) / self.temperature)
        if self.top_p < 1:
            falling = np.sort(weights)[::-1]
            totals = falling.cumsum()
            weights[weights < falling[totals.searchsorted(self.top_p * totals[-1])]] = 0
        totals = weights.cumsum()
        return int(totals.searchsorted(random.random() * totals[-1], side="right"))


def continuation(model: TrainedModel, prompt: str, max_tokens: int, sampling: Sampling) -> Iterator[str]:
    """The text that follows the prompt, in pieces as they are drawn."""
    text = model.run.preprocessing
    if not isinstance(text, Text):
        raise TlflowError("this run was not trained on a text; use `tlflow predict`")
    ids = text.tokenizer.encode(prompt).tolist()
    if not ids:
        raise TlflowError("the prompt must hold a token for the model to continue")
    tokens = _draw(Decoder(model, text.context), ids, text.vocab, sampling)
    return _spell(text.tokenizer, ids[-_MOST_HELD_TOKENS:], itertools.islice(tokens, max_tokens))


def _draw(decoder: Decoder, prompt: list[int], vocab: int, sampling: Sampling) -> Iterator[int]:
    """A full window restarts from its later half: each position's keys depend on its place, so none can slide."""
    random, window = np.random.default_rng(sampling.seed), prompt[-decoder.context :]
    known = 0
    while True:
        token = sampling.choose(decoder.logits(window, known)[:vocab], random)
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
        self._many_tokens = self._factory.compile(DecodingSpec(self._factory.model, context, length=None))
        self.has_cache: bool = self._many_tokens.metadata["has_cache"]

    def logits(self, window: Sequence[int], known: int = 0) -> Array:
        """Of the token after the window. Its first `known` tokens were the whole window of the last call."""
        start = known if self.has_cache else 0
        if self.has_cache and start == 0:
            self._arrays |= self._new_cache(self._model.arrays)
        self._arrays[names.IDS] = ids = np.array([window[start:]], np.int64)
        program = self._one_token if self.has_cache and ids.size == 1 else self._many_tokens
        sizes, threads = {names.START: start, names.LENGTH: ids.size}, threads_for(self._factory.config, program)
        if (needed := program.arena_bytes(sizes, threads)) > self._arena.size:
            self._arena = zeros(2 * needed, np.uint8)
        call = program.bind(self._arrays, threads, self._arena, sizes)
        call.run()
        return call.outputs[names.LOGITS]

    @cached_property
    def _one_token(self) -> Program:
        return self._factory.compile(DecodingSpec(self._factory.model, self.context, length=1))

    @cached_property
    def _new_cache(self) -> Program:
        return self._factory.compile(NewCacheSpec(self._factory.model))
