"""What all routes share: JSON in and out, and errors in OpenAI's form."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response


class Refusal(Exception):
    """A request that gets an error. `details` join its message."""

    def __init__(self, status: int, message: str, **details: Any) -> None:
        super().__init__(message)
        self.status, self.details = status, details

    def as_json(self) -> dict[str, Any]:
        return {"error": {"message": str(self), **self.details}}

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        return json_response(self.as_json(), self.status, headers)


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content, allow_nan=False), status, headers, "application/json")


def json_object(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text := body.decode("utf-8-sig"))
        if "\\u" in text:  # an escape can spell half a character, which no tokenizer takes
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the body is not JSON in UTF-8: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, "the body must be a JSON object")
    return value
