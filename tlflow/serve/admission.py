"""Which requests get in: those with the token, while the queue has room, and with a body of bounded size."""

from __future__ import annotations

import asyncio
import hmac
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tlflow.serve.protocol import Refusal

HEALTH = "/health"  # which a probe may ask for at any time, with no token

_BODY_SECONDS = 30  # or a few stalled clients could hold the whole queue


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    queue: int  # the requests that may wait or be answered at once
    token: str | None = field(default=None, repr=False)


class Admission:
    """A request holds its place until its answer has been sent. All this runs on one thread, so it needs no lock."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits, self._admitted = app, limits, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == HEALTH:
            await self._app(scope, receive, send)
        elif not self._is_authorised(scope):
            refusal = Refusal(401, "this server needs the header `Authorization: Bearer TOKEN`, with its token")
            await refusal.response({"WWW-Authenticate": "Bearer"})(scope, receive, send)
        elif self._admitted >= self._limits.queue:
            refusal = Refusal(503, f"the queue of {self._limits.queue:,} is full; try again soon")
            await refusal.response({"Retry-After": "1"})(scope, receive, send)
        else:
            self._admitted += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._admitted -= 1

    def _is_authorised(self, scope: Scope) -> bool:
        if self._limits.token is None:
            return True
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._limits.token.encode())
        return is_right and scheme.lower() == "bearer"


async def body_of(request: Request, limits: Limits) -> bytes:
    """A body that states its length is refused before it is read."""

    def require_room(size: int) -> None:
        if size > limits.body_bytes:
            raise Refusal(413, f"a body may have at most {limits.body_bytes:,} bytes")

    require_room(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                require_room(len(body))
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    return bytes(body)
