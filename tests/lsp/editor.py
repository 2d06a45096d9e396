"""A real client, which talks to `tlflow lsp` over its standard input and output."""

import asyncio
import sys

from lsprotocol import types
from pygls.lsp.client import LanguageClient


class Editor:
    def __init__(self):
        self._loop, self._client = asyncio.new_event_loop(), LanguageClient("tests", "1")
        self._published, self._version, self.texts = {}, 0, {}

        @self._client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def note(params):
            self._published[params.uri] = params

        self._wait(self._client.start_io(sys.executable, "-m", "tlflow", "lsp"))
        self._wait(self._client.initialize_async(types.InitializeParams(types.ClientCapabilities())))
        self._send(self._client.initialized, types.InitializedParams())

    def _wait(self, awaitable):
        return self._loop.run_until_complete(asyncio.wait_for(awaitable, 60))

    def _send(self, notify, params):
        async def send():
            notify(params)

        self._wait(send())

    def quit(self):
        """The server's exit code."""
        self._wait(self._client.shutdown_async(None))
        self._send(self._client.exit, None)
        self._wait(self._client.stop())
        self._loop.close()
        return self._client._server.returncode

    def type(self, path, text):
        """A `$` in the text is the cursor."""
        self._version, self.uri = self._version + 1, path.as_uri()
        before = text.partition("$")[0].split("\n")
        self._cursor = types.Position(len(before) - 1, len(before[-1].encode("utf-16-le")) // 2)
        text = text.replace("$", "", 1)
        self._published.clear()
        if path in self.texts:
            document = types.VersionedTextDocumentIdentifier(self._version, self.uri)
            change = types.DidChangeTextDocumentParams(document, [types.TextDocumentContentChangeWholeDocument(text)])
            self._send(self._client.text_document_did_change, change)
        else:
            document = types.TextDocumentItem(self.uri, "tl", self._version, text)
            self._send(self._client.text_document_did_open, types.DidOpenTextDocumentParams(document))
        self.texts[path] = text
        return self

    def close_all(self):
        for path in self.texts:
            closing = types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(path.as_uri()))
            self._send(self._client.text_document_did_close, closing)
        self.texts = {}

    def diagnostics(self, path=None):
        uri = path.as_uri() if path else self.uri

        async def published():
            while uri not in self._published or (not path and self._published[uri].version != self._version):
                await asyncio.sleep(0.002)
            return list(self._published[uri].diagnostics)

        return self._wait(published())

    def _ask(self, name, params_type):
        params = params_type(text_document=types.TextDocumentIdentifier(self.uri), position=self._cursor)
        return self._wait(getattr(self._client, f"text_document_{name}_async")(params))

    def hover(self):
        found = self._ask("hover", types.HoverParams)
        return found and found.contents.value

    def definition(self):
        return self._ask("definition", types.DefinitionParams)

    def completions(self):
        return {item.label: item for item in self._ask("completion", types.CompletionParams).items}

    def signatures(self):
        return self._ask("signature_help", types.SignatureHelpParams)

    def hints(self):
        whole = types.Range(types.Position(0, 0), types.Position(10**6, 0))
        params = types.InlayHintParams(types.TextDocumentIdentifier(self.uri), whole)
        return self._wait(self._client.text_document_inlay_hint_async(params))
