"""`tlflow serve`."""

import gc
import os
from importlib.util import find_spec
from typing import Annotated

import typer

from tlflow.base.errors import TlflowError, install_advice
from tlflow.cli.arguments import CheckpointOption, ModelArgument, RawOption, SetOption, WeightsOption, open_trained
from tlflow.cli.text import note

_TOKEN = "TLFLOW_TOKEN"


def serve(
    run: ModelArgument = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="`0.0.0.0` lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    method: Annotated[str, typer.Option(metavar="NAME", help="The method of the model to call.")] = "forward",
    max_body: Annotated[
        int, typer.Option(min=1, metavar="BYTES", help="A larger request gets the status 413.")
    ] = 8_000_000,
    max_queue: Annotated[int, typer.Option(min=1, help="With this many requests under way, the next gets 503.")] = 64,
    settings: SetOption = None,
    checkpoint: CheckpointOption = None,
    raw: RawOption = False,
    weights: WeightsOption = None,
) -> None:
    """Answer rows or chats over HTTP. If TLFLOW_TOKEN is set, a client must send it as a bearer token."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise TlflowError(f"`tlflow serve` needs Starlette and uvicorn; {install_advice('serve')}")
    from tlflow.cli.waiting import waiting
    from tlflow.data.text import Text
    from tlflow.serve import listening
    from tlflow.serve.admission import Limits
    from tlflow.serve.app import CHAT, PREDICT, application
    from tlflow.serve.chat import ChatService
    from tlflow.serve.rows import RowService

    token = os.environ.get(_TOKEN)
    if token is not None and not (token.strip() and token.isascii()):
        raise TlflowError(f"{_TOKEN} must hold a token in ASCII; unset it to let anyone in")
    with listening.bound_socket(host, port) as listener:
        model = open_trained(run, checkpoint, raw, settings=settings or (), weights=weights)
        chats = isinstance(model.preprocessing, Text)
        with waiting("compiling"):
            service = ChatService(model) if chats else RowService(model, method)
        if token is None and not listening.is_loopback(listener):
            note("warning", f"anyone who can reach this machine can use the model; set {_TOKEN} to demand a token")
        app = application(service, Limits(max_body, max_queue, token and token.strip()))
        gc.freeze()  # or a request would now and then wait while the compiler's objects are searched for garbage
        url = listening.url_of(listener) + (CHAT if chats else PREDICT)
        listening.serve_until_stopped(app, listener, lambda: note("serving", f"POST {url}"))
    note("stopped", "all requests have been answered")
