"""The Language Server Protocol, on standard input and output."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from tlflow.base.errors import Place, TlflowError
from tlflow.lang import limits
from tlflow.lsp import typing_aids
from tlflow.lsp.analysis import Analysis
from tlflow.lsp.descriptions import Describer
from tlflow.lsp.meanings import Spot, definition_of
from tlflow.lsp.workspace import OpenFiles

_Asking = types.HoverParams | types.DefinitionParams | types.CompletionParams | types.SignatureHelpParams


def serve() -> None:
    sys.setrecursionlimit(40 * limits.TREE_DEPTH)  # for good, since two threads would otherwise undo each other's
    protocol, sys.stdout = sys.stdout.buffer, sys.stderr  # nothing else may write among the messages
    Server().start_io(stdout=protocol)


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("tlflow", version("tlflow"), text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self._files = OpenFiles(lambda analysis: self._soon(self._publish, analysis))
        self._uris: dict[Path, str] = {}  # as the editor spells them
        self._soon: Callable[..., Any]  # has the main thread do something; it is known once a file is open
        features: list[tuple[str, Any, Callable[[Any], Any]]] = [
            (types.TEXT_DOCUMENT_DID_OPEN, None, self._changed),
            (types.TEXT_DOCUMENT_DID_CHANGE, None, self._changed),
            (types.TEXT_DOCUMENT_DID_SAVE, None, self._changed),
            (types.TEXT_DOCUMENT_DID_CLOSE, None, self._closed),
            (types.TEXT_DOCUMENT_HOVER, None, self._hover),
            (types.TEXT_DOCUMENT_DEFINITION, None, self._definition),
            (types.TEXT_DOCUMENT_INLAY_HINT, None, self._inlay_hints),
            (types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions([".", ":"]), self._completions),
            (types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(["(", ","]), self._signatures),
        ]
        for method, options, answer in features:
            self.feature(method, options)(self._with_priority(answer))

    def _with_priority(self, answer: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def handler(params: Any) -> Any:
            with self._files.answering():
                return answer(params)

        return handler

    # Files and positions

    def _path(self, document: Any) -> Path:
        """A buffer that was never saved counts as a file of the current folder."""
        return Path(to_fs_path(document.uri) or re.sub(r"\W", "_", document.uri)).resolve()

    def _cursor(self, params: _Asking) -> tuple[Path, str, int, int]:
        """The file, its text, and the line and column."""
        path = self._path(params.text_document)
        text = self._files.texts.get(path, "")
        lines = [f"{line}\n" for line in text.split("\n")]
        position = self.workspace.position_codec.position_from_client_units(lines, params.position)
        line = min(position.line, len(lines) - 1)
        return path, text, line + 1, min(position.character + 1, len(lines[line]))

    def _range(self, place: Place) -> types.Range:
        def position(column: int) -> types.Position:
            return types.Position(
                max(place.line - 1, 0), self.workspace.position_codec.client_num_units(place.text[:column])
            )

        start = max(place.column - 1, 0)
        return types.Range(position(start), position(start + place.width))

    def _location(self, place: Place) -> types.Location:
        path = Path(place.file).resolve()
        return types.Location(self._uris.get(path) or path.as_uri(), self._range(place))

    def _changed(self, params: Any) -> None:
        self._soon = asyncio.get_running_loop().call_soon_threadsafe
        path, uri = self._path(params.text_document), params.text_document.uri
        self._uris[path] = uri
        text = self.workspace.get_text_document(uri).source
        self._files.change(path, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))

    def _closed(self, params: types.DidCloseTextDocumentParams) -> None:
        self._files.change(path := self._path(params.text_document), None)
        self._uris.pop(path, None)
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))

    # Diagnostics

    def _publish(self, analysis: Analysis) -> None:
        if not self._files.is_current(analysis):
            return
        uri = self._uris[analysis.path]
        diagnostics = [self._diagnostic(error, analysis) for error in analysis.errors]
        latest = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, latest))
        hints = self.client_capabilities.workspace and self.client_capabilities.workspace.inlay_hint
        if analysis.shapes and hints and hints.refresh_support:
            self.workspace_inlay_hint_refresh(None)

    def _diagnostic(self, error: TlflowError, analysis: Analysis) -> types.Diagnostic:
        """An error in another file is shown at the call that leads there, or else at the top."""
        places = [error.place, *error.place.callers()] if error.place else []
        here = next((place for place in places if Path(place.file) == analysis.path), Place(str(analysis.path)))
        message = error.message if not places or here is places[0] else f"{places[0]}: {error.message}"
        related = [
            types.DiagnosticRelatedInformation(self._location(place), "called from here" if at else "the error is here")
            for at, place in enumerate(places[: limits.ERRORS_SHOWN])
            if place is not here
        ]
        return types.Diagnostic(
            self._range(here),
            "\n".join([message, *error.notes]),
            types.DiagnosticSeverity.Error,
            source="tlflow",
            related_information=related or None,
        )

    # Requests

    def _hover(self, params: types.HoverParams) -> types.Hover | None:
        path, _, line, column = self._cursor(params)
        spot = Spot.at(self._files.analysis_with_shapes(path), line, column)
        text = spot and Describer(spot.analysis).hover(spot)
        return types.Hover(_markdown(text), self._range(spot.node.place)) if spot and text else None

    def _definition(self, params: types.DefinitionParams) -> types.Location | None:
        path, _, line, column = self._cursor(params)
        spot = Spot.at(self._files.analysis(path), line, column)
        place = definition_of(spot.meaning) if spot else None
        return self._location(place) if place else None

    def _inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        hints = typing_aids.inlay_hints(self._files.analysis_with_shapes(self._path(params.text_document)))
        return [
            types.InlayHint(end, f": {text}", types.InlayHintKind.Type)
            for variable, text in hints
            if params.range.start <= (end := self._range(variable.declaration.place).end) <= params.range.end
        ]

    def _completions(self, params: types.CompletionParams) -> types.CompletionList:
        path, text, line, column = self._cursor(params)
        found = typing_aids.completions(
            text, line, column, lambda typed: Analysis(path, self._files.texts | {path: typed}, line)
        )
        items = [
            types.CompletionItem(
                name,
                kind=types.CompletionItemKind[one.kind],
                detail=one.declaration,
                documentation=_markdown(one.doc) if one.doc else None,
            )
            for name, one in found.items()
        ]
        return types.CompletionList(False, items)

    def _signatures(self, params: types.SignatureHelpParams) -> types.SignatureHelp | None:
        path, text, line, column = self._cursor(params)
        found = typing_aids.signatures(self._files.analysis(path), text, line, column)
        if not found:
            return None
        forms = [
            types.SignatureInformation(
                one.description.declaration,
                _markdown(one.description.doc),
                [types.ParameterInformation(one.description.declaration[start:end]) for start, end in one.parameters],
                len(one.parameters) if one.active is None else one.active,
            )
            for one in found
        ]
        active = next((at for at, one in enumerate(found) if one.active is not None), 0)
        return types.SignatureHelp(forms, active, forms[active].active_parameter)
