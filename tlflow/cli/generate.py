"""`tlflow generate`."""

import math
import re
import sys
from typing import Annotated

import typer

from tlflow.cli.arguments import (
    CheckpointOption,
    JsonOption,
    ModelArgument,
    RawOption,
    WeightsOption,
    open_trained,
    origin,
)
from tlflow.cli.text import note, print_json
from tlflow.cli.waiting import waiting

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tabs and newlines


def _a_number(value: float) -> float:
    if not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number")
    return value


def _not_empty(values: list[str] | None) -> list[str] | None:
    if values and "" in values:
        raise typer.BadParameter("it must not be empty")
    return values


def generate(
    run: ModelArgument = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The text to continue. By default, a newline.")
    ] = None,
    chat: Annotated[
        bool, typer.Option("--chat", help="The prompt is a user's message, and only the answer is printed.")
    ] = False,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system message. It implies --chat.")] = None,
    max_tokens: Annotated[int, typer.Option(min=0, max=10**9, help="The most tokens to draw.")] = 200,
    min_tokens: Annotated[int, typer.Option(min=0, help="Draw no end token before this many others.")] = 0,
    stop: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", callback=_not_empty, help="End just before this text. It may be repeated."),
    ] = None,
    temperature: Annotated[
        float, typer.Option(min=0, callback=_a_number, help="Divides the logits; 0 always takes the likeliest token.")
    ] = 1.0,
    top_k: Annotated[int, typer.Option(min=0, help="Draw from this many of the likeliest tokens; 0 is all.")] = 0,
    top_p: Annotated[
        float,
        typer.Option(min=0, max=1, callback=_a_number, help="Draw from the likeliest tokens that hold this share."),
    ] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same text.")] = 0,
    checkpoint: CheckpointOption = None,
    raw: RawOption = False,
    weights: WeightsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a prompt, or answer it, with text that a language model samples."""
    from tlflow.infer.generate import Continuation, Limits, Sampling
    from tlflow.infer.prompts import Conventions

    chat = chat or system is not None
    if chat and prompt is None:
        raise typer.BadParameter("a chat needs the user's message", param_hint="--prompt")
    if min_tokens > max_tokens:
        raise typer.BadParameter(f"it is above --max-tokens, which is {max_tokens}", param_hint="--min-tokens")
    prompt = "\n" if prompt is None else prompt
    model = open_trained(run, checkpoint, raw, weights=weights)
    conventions = Conventions(model)
    ids = conventions.encode_chat(prompt, system) if chat else conventions.encode_text(prompt)
    if chat and len(ids) > conventions.context:
        note("warning", f"the chat has {len(ids):,} tokens, and the model sees only the last {conventions.context:,}")
    sampling, limits = Sampling(temperature, top_p, seed, top_k), Limits(max_tokens, min_tokens, stop or ())
    with waiting("compiling"):
        pieces = Continuation(model, conventions, ids, sampling, limits)
    if as_json:
        text = "".join(pieces)
        counts = {"prompt_tokens": len(ids), "tokens": pieces.tokens}
        return print_json({"text": text, "stop_reason": pieces.stop_reason, **counts, **origin(model)})
    if not chat:
        _show(prompt)
    for piece in pieces:
        _show(piece)
    _show("\n")


def _show(text: str) -> None:
    """As UTF-8, whatever the locale. A model must not steer a terminal, so there its control characters are spelt."""
    if sys.stdout.isatty():
        text = _CONTROL.sub(lambda control: repr(control[0])[1:-1], text)
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
