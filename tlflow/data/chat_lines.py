"""One line of a chat file, as the texts that a model reads and the parts of them that it learns to write."""

from __future__ import annotations

import json
from os.path import commonprefix
from typing import Any, NamedTuple

from tlflow.base.errors import TlflowError, did_you_mean
from tlflow.data.chat_template import ChatTemplate, Message

FORMS = '{"messages": [{"role": ..., "content": ...}, ...]}, {"prompt": ..., "completion": ...} or {"text": ...}'

_ROLES = ("system", "developer", "user", "assistant", "tool")
_STAND_IN = "\ue000"  # a character that begins no real answer


class Passage(NamedTuple):
    text: str
    answers: list[tuple[int, int]]  # where in the text each part that counts begins and ends
    is_plain: bool = False  # no template has written its special tokens


def is_example(line: str | bytes) -> bool:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and any(key in fields for key in ("messages", "completion", "text"))


def passages_of(line: str, template: ChatTemplate | None) -> list[Passage]:
    fields = fields_of(line)
    if "messages" in fields:
        return _conversation(_messages(fields, "messages"), 0, fields.get("tools"), template)
    if "prompt" in fields or "completion" in fields:
        if template is None and not isinstance(fields.get("prompt"), list):
            prompt, completion = _text(fields, "prompt"), _text(fields, "completion")
            return [Passage(prompt + completion, [(len(prompt), len(prompt + completion))], is_plain=True)]
        asked, answered = _messages(fields, "prompt", "user"), _messages(fields, "completion", "assistant")
        return _conversation(asked + answered, len(asked), fields.get("tools"), template)
    if "text" in fields:
        return [Passage(text := _text(fields, "text"), [(0, len(text))], is_plain=True)]
    found = ", ".join(f"`{key[:40]}`" for key in list(fields)[:8]) or "no keys"
    raise TlflowError(f"this line has {found}, which is no example", notes=[f"write {FORMS}"])


def fields_of(line: str) -> dict[str, Any]:
    """Keys that are null are left out, since a table that is saved as JSON has every key in every line."""
    notes = [f"each line holds one whole example: {FORMS}"]
    try:
        fields = json.loads(line.encode().decode("utf-8-sig"))  # files that were joined keep their byte order marks
        json.dumps(fields, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise TlflowError(f"this line is not JSON: {cause} (column {error.pos + 1})", notes=notes) from None
    except UnicodeError:
        raise TlflowError("this line is not UTF-8 text, or escapes half of a character") from None
    except (ValueError, RecursionError):
        raise TlflowError("this line holds too long a number, or is nested too deeply") from None
    if not isinstance(fields, dict):
        raise TlflowError("this line is not a JSON object", notes=notes)
    return {key: value for key, value in fields.items() if value is not None}


def _text(fields: dict[str, Any], key: str) -> str:
    if not isinstance(text := fields.get(key), str):
        raise TlflowError(f"`{key}` must be text" if key in fields else f"this line has no `{key}`")
    return text


def _messages(fields: dict[str, Any], key: str, role: str | None = None) -> list[Message]:
    """Where a `role` is given, a text stands for one message."""
    if role and not isinstance(fields.get(key), list):
        return [{"role": role, "content": _text(fields, key)}]
    messages = fields[key]
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise TlflowError(f"`{key}` must be a list of objects, each with `role` and `content`")
    for number, message in enumerate(messages, 1):
        if (found := message.get("role")) not in _ROLES:
            hint = did_you_mean(str(found).lower(), _ROLES) or f"; the roles are {', '.join(_ROLES)}"
            what = "no `role`" if found is None else f"the role `{str(found)[:40]}`"
            raise TlflowError(f"message {number} has {what}{hint}")
        only_calls = message.get("content") is None and message.get("tool_calls")
        if not (isinstance(message.get("content"), str) or only_calls):
            raise TlflowError(f"message {number} needs text as its `content`")
    return messages


def _conversation(messages: list[Message], first: int, tools: Any, template: ChatTemplate | None) -> list[Passage]:
    """The assistant's messages from `first` on count, each up to its end token.

    Most templates only append as a conversation grows, which gives one passage. Some write an answer differently once
    another follows it, and then each answer gets a passage of its own, just as the model would meet it.
    """
    if template is None:
        notes = ["start from an instruction-tuned model, or write lines with `prompt` and `completion`"]
        raise TlflowError("messages need a chat template, and this tokenizer has none", notes=notes)
    passages: list[Passage] = []
    for index, message in enumerate(messages):
        if index < first or message["role"] != "assistant" or message.get("weight") == 0:
            continue
        text = template.render(messages[: index + 1], tools=tools).rstrip()
        answers = [(_answer_start(text, messages[:index], tools, template), len(text))]
        if passages and text.startswith(passages[-1].text):
            answers = passages.pop().answers + answers
        passages.append(Passage(text, answers))
    if not passages:
        raise TlflowError("this conversation has no message from the `assistant` to learn from")
    return passages


def _answer_start(text: str, before: list[Message], tools: Any, template: ChatTemplate) -> int:
    """Where generation would take over. If the template's prompt leads elsewhere, where another answer would differ."""
    if before and text.startswith(prompt := template.render(before, add_generation_prompt=True, tools=tools)):
        return len(prompt)
    other = template.render([*before, {"role": "assistant", "content": _STAND_IN}], tools=tools)
    return len(commonprefix([text, other]))  # noqa: RUF071 (these are not paths)
