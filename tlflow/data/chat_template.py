"""A model's chat template: the Jinja program that turns a conversation into the text that the model was trained on."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from tlflow.base.errors import Place, TlflowError, install_advice
from tlflow.data.cache import reading
from tlflow.data.tokenizers import Tokenizer

if TYPE_CHECKING:
    import jinja2

Message: TypeAlias = Mapping[str, Any]

SETTINGS_FILES = ("chat_template.jinja", "tokenizer_config.json", "special_tokens_map.json", "config.json")

_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    special_tokens: dict[str, str]  # which a template knows by name, such as `eos_token`

    def render(
        self, messages: Sequence[Message], add_generation_prompt: bool = False, tools: Sequence[Any] | None = None
    ) -> str:
        """The text that transformers' `apply_chat_template` gives. It holds its own special tokens, so add none."""
        template = _compile(self.source)
        try:
            return template.render(
                messages=[_normalised(message) for message in messages],
                add_generation_prompt=add_generation_prompt,
                tools=tools,
                documents=None,
                **self.special_tokens,
            )
        except Exception as error:  # a template is a program, and can fail as any Python expression can
            raise TlflowError(f"the model's chat template refuses these messages: {error}") from None


def read_chat_template(folder: Path) -> ChatTemplate | None:
    """The template among a tokenizer's files, if they have one."""
    file = folder / "chat_template.jinja"
    if file.is_file():
        with reading(file, ValueError):
            source = file.read_text("utf-8-sig")
    else:
        file = folder / "tokenizer_config.json"
        source = _read_settings(file).get("chat_template") or ""
    if isinstance(source, list):
        with reading(file, LookupError, TypeError, what="the default chat template"):
            source = {entry["name"]: entry["template"] for entry in source}["default"]
    if not isinstance(source, str):
        raise TlflowError("`chat_template` must be text", Place(str(file)))
    return ChatTemplate(source, read_special_tokens(folder)) if source else None


def read_special_tokens(folder: Path) -> dict[str, str]:
    """The text of those of `bos_token`, `eos_token` and their like that a tokenizer's files name."""
    settings = _read_settings(folder / "special_tokens_map.json") | _read_settings(folder / "tokenizer_config.json")
    tokens = {name: settings.get(name) for name in _SPECIAL_TOKENS}
    texts = {name: token.get("content") if isinstance(token, dict) else token for name, token in tokens.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def read_ending(folder: Path, tokenizer: Tokenizer) -> list[int]:
    """The token that ends a text, if there is one. GPT-2's is named only in the model's own settings."""
    if name := read_special_tokens(folder).get("eos_token"):
        return list(map(int, tokenizer.encode(name)))
    number = _read_settings(folder / "config.json").get("eos_token_id")
    return [number] if isinstance(number, int) else []


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    with reading(path, ValueError):
        settings = json.loads(path.read_bytes())
    if not isinstance(settings, dict):
        raise TlflowError("this must hold a JSON object", Place(str(path)))
    return settings


def _normalised(message: Message) -> Message:
    """Templates expect a key to be absent rather than null, and differ in what they call the model's reasoning."""
    present = {key: value for key, value in message.items() if value is not None}
    for key in _REASONING_KEYS:
        if key in present:
            return {"thinking": present[key], **present, "reasoning_content": present[key]}
    return present


@functools.cache
def _compile(source: str) -> jinja2.Template:
    environment = _sandbox()
    try:
        return environment.from_string(source)
    except Exception as error:  # besides Jinja's own errors, Python's compiler has limits on nesting
        raise TlflowError(f"the model's chat template is not valid Jinja: {error}") from None


def _sandbox() -> jinja2.Environment:
    """A template comes with a download, so it may reach nothing but its arguments, and change none of them."""
    try:
        from jinja2.exceptions import SecurityError
        from jinja2.ext import Extension, loopcontrols
        from jinja2.sandbox import ImmutableSandboxedEnvironment
        from jinja2.utils import Namespace
    except ImportError:
        raise TlflowError(f"a chat template needs the jinja2 package; {install_advice('text')}") from None

    class Generation(Extension):
        """Some templates put `{% generation %}` around an answer. The tag prints nothing."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    class PublicNamespace(Namespace):
        """Python looks up names such as `__html__` on its own, past the sandbox, so a template may not define any."""

        def __init__(self, /, *pairs: Any, **values: Any) -> None:
            super().__init__()
            for name, value in dict(*pairs, **values).items():
                self[name] = value

        def __setitem__(self, name: str, value: Any) -> None:
            if str(name).startswith("_"):
                raise SecurityError(f"a namespace may not hold `{name}`")
            super().__setitem__(name, value)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(
        raise_exception=_raise_exception,
        strftime_now=lambda pattern: datetime.now().strftime(pattern),
        namespace=PublicNamespace,
        dict=lambda *pairs, **values: dict(*pairs, **values),  # the class itself would lend its methods
    )
    return environment


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **layout: Any) -> str:
    """Jinja's own filter sorts keys and escapes for HTML."""
    separators, sort_keys = layout.get("separators"), layout.get("sort_keys", False)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)
