"""OpenAI's `POST /v1/chat/completions`, for a language model."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tlflow.data.chat_template import Message
from tlflow.infer.generate import Continuation, Decoder, Limits, Sampling
from tlflow.infer.prompts import Conventions
from tlflow.infer.trained import TrainedModel
from tlflow.serve.protocol import Refusal, json_object

MOST_TOKENS = 16_384  # of an answer

_USUAL_TOKENS = 200  # of a model that has no end token
_MOST_STOPS, _LONGEST_STOP = 16, 1000
_LONGEST_TOKEN = 64  # characters; a chat that must then be too long is refused before it is tokenized
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
# What would change the answer and is not implemented, with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "logprobs": (False,),
    "logit_bias": ({},),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "response_format": ({"type": "text"},),
}


class ChatService:
    def __init__(self, model: TrainedModel) -> None:
        self.model, self._conventions = model, Conventions(model)
        Decoder(model, self._conventions.context)  # compiles, so that no client waits for that

    def begin(self, body: bytes) -> Completion:
        request = json_object(body)
        for name, neutral in _UNSUPPORTED.items():
            if request.get(name) not in (None, *neutral):
                raise Refusal(400, f"`{name}` is not supported", param=name)
        prompt = self._prompt(_messages(request.get("messages")))
        sampling = Sampling(
            _number(request, "temperature", 1.0, high=2),
            _number(request, "top_p", 1.0, high=1),
            _whole(request, "seed", secrets.randbits(63), low=-(2**63), high=2**63) % 2**64,
            _whole(request, "top_k", 0, low=0, high=2**31),
        )
        usual = min(self._conventions.context - len(prompt), MOST_TOKENS) if self._conventions.chats else _USUAL_TOKENS
        most = _whole(request, "max_completion_tokens", _whole(request, "max_tokens", usual))
        continuation = Continuation(self.model, self._conventions, prompt, sampling, Limits(most, 0, _stops(request)))
        return Completion(self.model.run.name, request, len(prompt), continuation)

    def _prompt(self, messages: list[Message]) -> list[int]:
        """A model that has no chat template continues the messages' text."""
        conventions, text = self._conventions, "\n".join(message["content"] for message in messages)
        if not conventions.chats:
            return conventions.encode_text(text[-_LONGEST_TOKEN * conventions.context :])
        prompt = conventions.encode_messages(messages) if len(text) < _LONGEST_TOKEN * conventions.context else None
        if prompt is None or len(prompt) >= conventions.context:
            message = f"the messages fill this model's context of {conventions.context:,} tokens"
            raise Refusal(400, message, param="messages", code="context_length_exceeded")
        return prompt


class Completion:
    """One answer. Each step of its iterators draws about one token."""

    def __init__(self, model: str, request: Mapping[str, Any], prompt_tokens: int, continuation: Continuation) -> None:
        self.streams = bool(request.get("stream"))
        self._options = options if isinstance(options := request.get("stream_options"), dict) else {}
        self._prompt_tokens, self._continuation = prompt_tokens, continuation
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

    def pieces(self) -> Iterator[str]:
        return iter(self._continuation)

    def whole(self, text: str) -> dict[str, Any]:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": self._ending}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage}

    def chunks(self) -> Iterator[dict[str, Any]]:
        head = self._head | {"object": "chat.completion.chunk"}

        def chunk(delta: dict[str, str], ending: str | None = None) -> dict[str, Any]:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}

        yield chunk({"role": "assistant", "content": ""})
        yield from (chunk({"content": piece}) for piece in self._continuation if piece)
        yield chunk({}, self._ending)
        if self._options.get("include_usage"):
            yield head | {"choices": [], "usage": self._usage}

    @property
    def _ending(self) -> str:
        return "length" if self._continuation.stop_reason == "max_tokens" else "stop"

    @property
    def _usage(self) -> dict[str, int]:
        counts = {"prompt_tokens": self._prompt_tokens, "completion_tokens": self._continuation.tokens}
        return counts | {"total_tokens": sum(counts.values())}


def _messages(given: object) -> list[Message]:
    if not isinstance(given, list) or not given:
        raise Refusal(400, "`messages` must be a list of one message or more", param="messages")
    messages: list[Message] = []
    for number, message in enumerate(given):
        role, content = (message.get(key) if isinstance(message, dict) else None for key in ("role", "content"))
        parts = content if isinstance(content, list) else [{"text": content}]
        texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
        if str(role) not in _ROLES or not all(isinstance(text, str) for text in texts):
            text = f"message {number} needs a `role` of {', '.join(_ROLES)}, and text as its `content`"
            raise Refusal(400, text, param="messages")
        messages.append({"role": _ROLES[str(role)], "content": "".join(map(str, texts))})
    return messages


def _number(request: Mapping[str, Any], name: str, default: float, low: float = 0, high: float = math.inf) -> float:
    if (value := request.get(name)) is None:
        return default
    if type(value) not in (int, float) or not low <= value <= high:
        raise Refusal(400, f"`{name}` must be a number from {low:,} to {high:,}", param=name)
    return value  # type: ignore[no-any-return]


def _whole(request: Mapping[str, Any], name: str, default: int, low: int = 1, high: int = MOST_TOKENS) -> int:
    if (value := _number(request, name, default, low, high)) % 1:
        raise Refusal(400, f"`{name}` must be a whole number", param=name)
    return int(value)


def _stops(request: Mapping[str, Any]) -> list[str]:
    given = request.get("stop") or []
    stops = given if isinstance(given, list) else [given]
    if len(stops) > _MOST_STOPS or not all(isinstance(text, str) and 0 < len(text) <= _LONGEST_STOP for text in stops):
        message = f"`stop` must be up to {_MOST_STOPS} texts, of 1 to {_LONGEST_STOP:,} characters each"
        raise Refusal(400, message, param="stop")
    return stops
