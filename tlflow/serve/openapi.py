"""`GET /openapi.json`: the routes, with this model's own columns."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from tlflow.data.dataset import CellKind
from tlflow.serve.admission import HEALTH, Limits
from tlflow.serve.chat import ChatService
from tlflow.serve.rows import RowService

_MOST_EXAMPLES = 100  # of a column's categories
_CELLS: dict[CellKind, dict[str, Any]] = {
    "number": {"type": ["number", "string", "null"]},
    "category": {"type": ["string", "number", "boolean", "null"], "description": "A category. Any value is taken."},
    "embedding": {"type": ["string", "number", "null"], "description": "An id. Any value is taken."},
    "date": {"type": ["string", "null"], "description": "A date in ISO 8601, or as the training data wrote it."},
    "text": {"type": ["string", "null"]},
    "image": {"type": "string", "contentEncoding": "base64", "description": "An image file, or a data URL of one."},
    "array": {"type": ["array", "number"]},
}
_ANSWERS = {str: "string", int: "integer", list: "array"}
_ERRORS = {
    "400": "The body has the wrong form.",
    "401": "The token is missing or wrong.",
    "413": "The body is too large.",
    "422": "The model cannot take these values.",
    "503": "The queue is full.",
}


def description(service: RowService | ChatService, limits: Limits) -> dict[str, Any]:
    health = {"get": {"security": [], "responses": {"200": _body("The server is up.", _object(status="string"))}}}
    document = {
        "openapi": "3.1.0",
        "info": {"title": service.model.run.name, "version": version("tlflow")},
        "paths": {HEALTH: health, **(_predict(service) if isinstance(service, RowService) else _chat())},
    }
    if limits.token is None:
        return document
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"components": {"securitySchemes": schemes}, "security": [{"token": []}]}


def _predict(service: RowService) -> dict[str, Any]:
    raw = service.model.preprocessing.raw_inputs().values()
    categories = {name: {"examples": values[:_MOST_EXAMPLES]} for x in raw for name, values in x.categories.items()}
    cells = {name: _CELLS[kind] | categories.get(name, {}) for name, kind in service.kinds.items()}
    row = {"type": "object", "properties": cells, "required": [*cells]}
    request = _object(rows=_list(row) | {"minItems": 1, "maxItems": service.most_rows}) | {"required": ["rows"]}
    if "array" not in service.kinds.values():
        request["examples"] = [{"rows": service.example}]
    answers = {name: {"type": [_ANSWERS.get(type(x), "number"), "null"]} for name, x in service.example_answer.items()}
    answer = _object(rows=_list({"type": "object", "properties": answers}), warnings=_list({"type": "string"}))
    return {"/predict": _post("A row of answers for each row, in order.", request, answer)}


def _chat() -> dict[str, Any]:
    request = _object(
        messages=_list(_object(role="string", content="string")),
        max_tokens="integer",
        temperature="number",
        top_p="number",
        top_k="integer",
        seed="integer",
        stop=_list({"type": "string"}),
        stream="boolean",
    )
    answer = _object(choices=_list(_object(message=_object(content="string"), finish_reason="string")))
    return {"/v1/chat/completions": _post("As OpenAI's route.", request | {"required": ["messages"]}, answer)}


def _post(summary: str, request: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    error = _object(error=_object(message="string", row="integer", column={"type": ["string", "null"]}))
    responses = {"200": _body(summary, answer)} | {status: _body(text, error) for status, text in _ERRORS.items()}
    return {"post": {"requestBody": _body("JSON", request) | {"required": True}, "responses": responses}}


def _body(about: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": about, "content": {"application/json": {"schema": schema}}}


def _object(**properties: str | dict[str, Any]) -> dict[str, Any]:
    schemas = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": schemas}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}
