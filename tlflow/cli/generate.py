"""`tlflow generate`."""

import math
import re
import sys
from typing import Annotated

import typer

from tlflow.cli.arguments import CheckpointOption, RawOption, RunArgument, open_trained

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tabs and newlines


def _a_number(value: float) -> float:
    if not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number")
    return value


def generate(
    run: RunArgument = None,
    prompt: Annotated[
        str, typer.Option(metavar="TEXT", help="The text to continue. By default, a newline.", show_default=False)
    ] = "\n",
    max_tokens: Annotated[int, typer.Option(min=0, max=10**9, help="How many tokens to draw.")] = 200,
    temperature: Annotated[
        float, typer.Option(min=0, callback=_a_number, help="Divides the logits; 0 always takes the likeliest token.")
    ] = 1.0,
    top_p: Annotated[
        float,
        typer.Option(min=0, max=1, callback=_a_number, help="Draw from the likeliest tokens that hold this share."),
    ] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same text.")] = 0,
    checkpoint: CheckpointOption = None,
    raw: RawOption = False,
) -> None:
    """Continue a prompt with text that a language model samples."""
    from tlflow.infer.generate import Sampling, continuation

    pieces = continuation(open_trained(run, checkpoint, raw), prompt, max_tokens, Sampling(temperature, top_p, seed))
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
