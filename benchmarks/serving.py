"""`tlflow serve` on the loopback address, beside the same server round ONNX Runtime; and `Model.predict` on one row.

    python benchmarks/serving.py [--seconds 3] [--requests 100000]

Both servers have the same routes, admission and worker thread. The peer feeds the run's `--named-columns` export with
the least glue that works, so it checks no cell. Needs the `serve` and `onnx` extras, onnxruntime and pandas.
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tlflow

BATCHES = (1, 100, 5000)
ROUNDS = 3


def customers(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 20, (rows, 12)).round(2)).add_prefix("measure")
    for column in range(7):
        frame[f"kind{column}"] = rng.choice(["basic", "plus", "pro", "team"], rows)
    risk = (frame.measure0 - frame.measure1) / 20 + (frame.kind0 == "basic") + rng.logistic(size=rows)
    return frame.assign(churned=np.where(risk > 1, "yes", "no"))


def serve_peer(run):
    import onnxruntime

    from tlflow.infer.published import open_run
    from tlflow.infer.trained import TrainedModel
    from tlflow.serve import admission, app, listening, rows

    session = onnxruntime.InferenceSession(f"{run}/model.onnx")
    dtypes = {x.name: object if x.type == "tensor(string)" else np.float32 for x in session.get_inputs()}

    class Peer(rows.RowService):
        def answer(self, given):
            feed = {name: np.array(given.column(given.names.index(name)), dtype) for name, dtype in dtypes.items()}
            labels, shares = session.run(["label", "probabilities"], feed)
            pairs = zip(labels.tolist(), shares.tolist())
            return {"rows": [{"prediction": label, "p_no": no, "p_yes": yes} for label, (no, yes) in pairs]}

    service = Peer(TrainedModel(open_run(run)), "forward")
    with listening.bound_socket("127.0.0.1", 0) as listener:
        application = app.application(service, admission.Limits(8_000_000, 64))
        listening.serve_until_stopped(
            application, listener, lambda: print("serving", listening.url_of(listener), file=sys.stderr)
        )


class Server:
    def __init__(self, *command):
        self.process = subprocess.Popen([sys.executable, *map(str, command)], stderr=subprocess.PIPE, text=True)
        line = next(line for line in self.process.stderr if line.startswith("serving"))
        self.address = line.split("//")[1].strip().removesuffix("/predict")

    def answers(self, body):
        """Without end, over one connection."""
        connection = http.client.HTTPConnection(self.address)
        while True:
            connection.request("POST", "/predict", body)
            response = connection.getresponse()
            assert response.status == 200
            yield response.read()

    def resident_megabytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def median_ms(call, seconds):
    call()
    times, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def compare(ours, peer, records, seconds):
    print("| Rows in a request | tlflow, ms | ONNX Runtime, ms | Its time over ours |\n|---|---|---|---|")
    for count in BATCHES:
        body = json.dumps({"rows": records[:count]}).encode()
        shares = [[row["p_yes"] for row in json.loads(next(x.answers(body)))["rows"]] for x in (ours, peer)]
        np.testing.assert_allclose(*shares, atol=1e-4)
        rounds = [[median_ms(x.answers(body).__next__, seconds / ROUNDS) for x in (ours, peer)] for _ in range(ROUNDS)]
        own, other = np.median(rounds, axis=0)
        print(f"| {count:,} | {own:.2f} | {other:.2f} | {other / own:.2f} |")


def watch_memory(server, record, requests):
    readings = []
    for number, _ in zip(range(requests + 1), server.answers(json.dumps({"rows": [record]}).encode())):
        if number % (requests // 5) == 0:
            readings.append(f"{server.resident_megabytes():.1f}")
    print(f"\nResident MB at each fifth of {requests:,} requests: {', '.join(readings)}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return serve_peer(options.peer)
    frame = customers(max(BATCHES))
    records = frame.drop(columns="churned").to_dict("records")
    with tempfile.TemporaryDirectory() as scratch:
        run = tlflow.train({"data": {"train": frame, "target": "churned"}, "output": f"{scratch}/run"}).folder
        export = [sys.executable, "-m", "tlflow", "export", run, "--format", "onnx", "--named-columns"]
        subprocess.run(export, check=True, capture_output=True)
        model = tlflow.load(run)
        for title, row in {"a dict": records[:1], "a pandas frame": frame[:1]}.items():
            print(f"Model.predict on {title} of one row: {median_ms(lambda row=row: model.predict(row), 1):.2f} ms")
        servers = Server("-m", "tlflow", "serve", run, "--port", 0), Server(__file__, "--peer", run)
        try:
            compare(*servers, records, options.seconds)
            watch_memory(servers[0], records[0], options.requests)
        finally:
            for server in servers:
                server.process.terminate()
                server.process.wait()


if __name__ == "__main__":
    main()
