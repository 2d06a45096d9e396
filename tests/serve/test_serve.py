"""A real server on the loopback address, and real clients."""

import base64
import contextlib
import io
import json
import os
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import openai
import pandas as pd
import pytest
import urllib3
from PIL import Image

from tests import chat_model, jobs
from tests.model.pretrained.small_bert import write_bert


class Server:
    def __init__(self, process):
        self.process = process
        shown = ""
        while not (line := process.stderr.readline()).startswith("serving"):
            assert line, shown
            shown += line
        self.address = urlsplit(line.split()[-1])
        self.url = f"http://{self.address.netloc}"

    def request(self, path="/predict", method="POST", **options):
        response = urllib3.request(method, self.url + path, retries=False, **options)
        return response.status, response.json()

    def rows(self, rows):
        return self.request(json={"rows": rows})

    def begun(self, body):
        """A connection whose request has been let in, and whose body has not been sent."""
        connection = socket.create_connection((self.address.hostname, self.address.port), timeout=20)
        head = f"POST /predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        return connection


@contextlib.contextmanager
def serving(project, *arguments, **environment):
    with project.start("serve", "--port", 0, *arguments, env=os.environ | environment) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
            assert process.wait(20) == 0 and "Traceback" not in process.stderr.read()


def records(file):
    return json.loads(pd.read_csv(file).to_json(orient="records"))


def predicted(project, *arguments):
    project.ok("predict", *arguments, "-o", "p.jsonl")
    return [*map(json.loads, Path("p.jsonl").read_text().splitlines())]


def test_rows(project):
    jobs.churn(project)
    project.train()
    rows = records("new.csv")
    with serving(project, "--max-body", 100_000, "--max-queue", 2) as server:
        assert server.address.hostname == "127.0.0.1"
        assert server.rows(rows) == (200, {"rows": predicted(project, "--data", "new.csv")})
        assert "never saw" in server.rows([rows[0] | {"plan": "Gold"}])[1]["warnings"][0]

        for cell, column in [("many", "tenure"), ({"a": 1}, "monthly"), (1e300, "monthly"), ("2021-02-30", "signup")]:
            status, answer = server.rows([rows[0], rows[1] | {column: cell}])
            assert (status, answer["error"]["row"], answer["error"]["column"]) == (422, 1, column)
            assert answer["error"]["message"].startswith("row 1: ") and f"`{column}`" in answer["error"]["message"]
        assert server.rows([{"plan": "Pro"}])[1]["error"]["column"] == "tenure"
        assert server.rows([rows[0], 3])[0] == 422
        for body in (
            b"",
            b"{",
            b"[]",
            b"\xff",
            b'{"rows": []}',
            b'{"rows": "new.csv"}',
            b"[" * 9999,
            b'{"rows": ["\\ud800"]}',
        ):
            assert server.request(body=body)[0] == 400
        assert server.request(body=b" " * 100_001)[0] == server.request(body=iter([b" " * 60_000] * 2))[0] == 413
        assert server.rows([{}] * 10_001)[0] == 413
        assert server.request("/nothing")[0] == 404 and server.request(method="GET")[0] == 405

        schema = server.request("/openapi.json", "GET")[1]["paths"]["/predict"]["post"]["requestBody"]["content"]
        schema = schema["application/json"]["schema"]
        assert schema["properties"]["rows"]["items"]["properties"]["plan"]["examples"] == ["Basic", "Café", "Pro"]
        assert server.request(json=schema["examples"][0])[0] == 200
        assert "cannot listen on 127.0.0.1" in project.refusal("serve", "--port", server.address.port)

        body = json.dumps({"rows": rows[:1]}).encode()
        with server.begun(body) as first, server.begun(body) as second:
            assert server.rows(rows)[0] == 503 and server.request("/health", "GET") == (200, {"status": "ok"})
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(urllib3.exceptions.HTTPError):
                while True:
                    server.request("/health", "GET")
            for connection in (first, second):
                connection.sendall(body)
                with connection.makefile("rb") as answer:
                    assert b'"prediction"' in answer.read()
        assert server.process.wait(20) == 0


def test_images_are_never_opened_by_name(project):
    jobs.scenes(project)
    project.train()
    project.ok("predict", "--data", "scenes", "-o", "found")
    photo = base64.b64encode(Path("scenes/images/0.png").read_bytes()).decode()
    Image.new("1", (8000, 8000)).save(huge := io.BytesIO(), "PNG")
    with serving(project) as server:
        masks = server.rows([{"image": photo}, f"data:image/png;base64,{photo}"])[1]["rows"]
        assert [base64.b64decode(row["prediction"]) for row in masks] == [Path("found/0.png").read_bytes()] * 2
        path = os.path.abspath("scenes/images/0.png")
        for cell in (
            path,
            f"file://{path}",
            f"{server.url}/health",
            photo[:40],
            None,
            base64.b64encode(huge.getvalue()).decode(),
        ):
            status, answer = server.rows([photo, {"file": cell, "image": cell}])
            assert (status, answer["error"]["row"], answer["error"]["column"]) == (422, 1, "image")


def test_texts_behind_a_token(project, monkeypatch):
    texts = ["bad very very film", "good"]
    Path("texts.txt").write_text("\n".join(texts))
    project.ok("predict", write_bert(), "--method", "embed", "--data", "texts.txt", "-o", "vectors.npy")
    with serving(project, write_bert(), "--method", "embed", TLFLOW_TOKEN="secret") as server:
        for header in ("", "Bearer", "Bearer secre", "Basic secret", "Bearer sécret"):
            assert server.request(json={"rows": texts}, headers={"Authorization": header})[0] == 401
        assert server.request("/openapi.json", "GET")[0] == 401 and server.request("/health", "GET")[0] == 200
        answer = server.request(json={"rows": texts}, headers={"Authorization": "Bearer secret"})[1]
        np.testing.assert_array_equal(np.float32([row["output"] for row in answer["rows"]]), np.load("vectors.npy"))
    monkeypatch.setenv("TLFLOW_TOKEN", "")
    assert "TLFLOW_TOKEN must hold a token" in project.refusal("serve")


def test_a_series(project):
    jobs.sales(project)
    project.train("train.steps=1")
    with serving(project) as server:
        assert server.rows(records("sales.csv"))[1]["rows"] == predicted(project, "--data", "sales.csv")
        status, answer = server.rows(records("sales.csv")[:5])
        assert status == 422 and "too short" in answer["error"]["message"]


def test_openais_client(project):
    chat_model.write_llama()
    asked = "base", "--system", "Be brief", "--prompt", "red?", "--max-tokens", 12, "--seed", 5, "--top-p", 0.9
    expected = project.json("generate", *asked)
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "red?"}]},
    ]
    settings = {"model": "any", "messages": messages, "max_tokens": 12, "seed": 5, "top_p": 0.9}
    with (
        serving(project, "base", TLFLOW_TOKEN="key") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="key") as client,
    ):
        create = client.chat.completions.create
        whole = create(**settings)
        assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected["text"], "length")
        assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (expected["prompt_tokens"], 12)
        streams = [create(**settings, stream=True, stream_options={"include_usage": True}) for _ in range(2)]
        for *chunks, last in map(list, streams):
            assert len(chunks) > 4 and "".join(x.choices[0].delta.content or "" for x in chunks) == expected["text"]
            assert chunks[-1].choices[0].finish_reason == "length" and last.usage == whole.usage
        stopped = create(**settings, stop=expected["text"][3:5]).choices[0]
        assert stopped.finish_reason == "stop" and expected["text"][:3].startswith(stopped.message.content)
        assert [model.id for model in client.models.list()] == ["base"]
        long = [{"role": "user", "content": "x" * 200}]
        for wrong in (
            {"n": 2},
            {"temperature": -1},
            {"max_tokens": 1.5},
            {"messages": [{"role": "tool"}]},
            {"messages": long},
        ):
            with pytest.raises(openai.BadRequestError) as refusal:
                create(**settings | wrong)
            assert [refusal.value.param] == [*wrong]
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()
