"""The routes. The model runs on one thread of its own, so the event loop stays free to admit and to refuse."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from tlflow.base.errors import TlflowError
from tlflow.data.rows import RowError
from tlflow.serve.admission import HEALTH, Admission, Limits, body_of
from tlflow.serve.chat import ChatService, Completion
from tlflow.serve.openapi import description
from tlflow.serve.protocol import Refusal, json_response
from tlflow.serve.rows import RowService

T = TypeVar("T")

PREDICT, CHAT = "/predict", "/v1/chat/completions"


def application(service: RowService | ChatService, limits: Limits) -> Starlette:
    worker = _Worker()
    fixed = {HEALTH: {"status": "ok"}, "/openapi.json": description(service, limits)}
    if isinstance(service, RowService):
        route = Route(PREDICT, _predicting(service, limits, worker), methods=["POST"])
    else:
        route = Route(CHAT, _chatting(service, limits, worker), methods=["POST"])
        model = {"id": service.model.run.name, "object": "model", "created": 0, "owned_by": "tlflow"}
        fixed["/v1/models"] = {"object": "list", "data": [model]}

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            message = f"{error.detail}; this server has POST {route.path}, and GET {', '.join(fixed)}"
            return Refusal(error.status_code, message).response(error.headers)
        return _as_refusal(error).response()

    return Starlette(
        routes=[route, *(Route(path, json_response(content), methods=["GET"]) for path, content in fixed.items())],
        middleware=[Middleware(Admission, limits)],
        exception_handlers=dict.fromkeys((HTTPException, Refusal, TlflowError), refuse),
    )


def _as_refusal(error: Exception) -> Refusal:
    """A client learns neither the places of files nor the keys of the config."""
    if isinstance(error, RowError):
        return Refusal(422, error.message, row=error.row, column=error.column)
    return error if isinstance(error, Refusal) else Refusal(422, getattr(error, "message", ""))


class _Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def each(self, steps: Iterator[T]) -> AsyncIterator[T]:
        """Other requests take their turns between the steps."""
        while (step := await self.run(lambda: next(steps, None))) is not None:
            yield step


def _predicting(service: RowService, limits: Limits, worker: _Worker) -> Callable[[Request], Any]:
    async def predict(request: Request) -> Response:
        body = await body_of(request, limits)
        return await worker.run(lambda: json_response(service.respond(body)))

    return predict


def _chatting(service: ChatService, limits: Limits, worker: _Worker) -> Callable[[Request], Any]:
    async def events(completion: Completion) -> AsyncIterator[str]:
        try:
            async for chunk in worker.each(completion.chunks()):
                yield f"data: {json.dumps(chunk)}\n\n"
        except TlflowError as error:  # the status has been sent
            yield f"data: {json.dumps(_as_refusal(error).as_json())}\n\n"
        yield "data: [DONE]\n\n"

    async def chat(request: Request) -> Response:
        body = await body_of(request, limits)
        completion = await worker.run(lambda: service.begin(body))
        if completion.streams:
            return StreamingResponse(events(completion), media_type="text/event-stream")
        text = ""
        async for piece in worker.each(completion.pieces()):
            text += piece
            if await request.is_disconnected():
                break
        return json_response(completion.whole(text))

    return chat
