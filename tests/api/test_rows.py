"""Raw rows in Python get the answers of `tlflow predict`."""

import gc
import io
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import tlflow
from tests import jobs
from tests.model.pretrained.small_bert import write_bert


@pytest.fixture
def model(project):
    jobs.churn(project)
    return tlflow.load(project.train()["run"])


def predicted(project, *arguments):
    return pd.read_csv(io.StringIO(project.ok("predict", *arguments).out))


def assert_equal(answers, table):
    assert list(answers) == list(table)
    for name, column in answers.items():
        np.testing.assert_array_equal(column, table[name].to_numpy(column.dtype))


def test_every_form_of_rows_gives_the_commands_bits(project, model):
    expected, frame = predicted(project, "--data", "new.csv"), pd.read_csv("new.csv")
    forms = [
        Path("new.csv"),
        frame,
        frame.iloc[:, ::-1].rename(columns=str.upper).convert_dtypes(),
        frame.assign(signup=pd.to_datetime(frame.signup), plan=frame.plan.astype("category")),
        frame.to_dict("records"),
        frame.to_dict("list"),
        pd.read_csv("new.csv", dtype=str, keep_default_na=False).to_dict("records"),
        pa.table(frame),
        pa.table(frame).to_reader(),
        pl.read_csv("new.csv", try_parse_dates=True),
        pl.scan_csv("new.csv"),
        (_connection := duckdb.connect()).read_csv("new.csv"),  # older versions close one that nothing holds
    ]
    for rows in forms:
        assert_equal(model.predict(rows), expected)
    with ThreadPoolExecutor(4) as pool:
        alone = [answers["p_churned"].item() for answers in pool.map(model.predict, frame.to_dict("records"))]
    assert alone == pytest.approx(expected.p_churned, abs=1e-6)


def test_cells_are_read_as_a_files_are(model):
    row = {"tenure": 3, "monthly": 1234.5, "plan": "Café", "signup": "2021-03-04"}
    spellings = [
        {"tenure": np.int8(3), "monthly": Decimal("1234.5")},
        {"tenure": " 3 ", "monthly": "1,234.5"},
        {"plan": "CAFE\u0301", "signup": np.datetime64("2021-03-04")},
    ]
    assert len({*model.predict([row, *(row | each for each in spellings)])["p_stayed"]}) == 1
    gaps = [row | {"monthly": gap} for gap in (None, "", "NA", np.nan, pd.NA)]
    assert len({*model.predict(gaps)["p_stayed"]}) == 1
    with pytest.warns(UserWarning, match="`plan` has 1 value that training never saw"):
        model.predict([row | {"plan": "Gold"}])
    for cell, message in [
        ("many", "`many`"),
        (True, "`true`"),
        ([1], r"`\[1\]`"),
        (np.inf, "`inf`"),
        (10**400, "`inf`"),
    ]:
        with pytest.raises(tlflow.TlflowError, match=f"row 1: {message} in column `tenure` is not a number"):
            model.predict([row, row | {"tenure": cell}])


def test_wrong_arguments_are_tlflow_errors(model):
    frame = jobs.customers(3)
    calls = [
        *(
            lambda rows=rows: model.predict(rows)
            for rows in (None, 3, [], [1, 2], np.ones((2, 4)), frame[:0], frame.plan)
        ),
        lambda: model.predict(frame.drop(columns="plan")),
        lambda: model.predict(pd.concat([frame, frame.plan], axis=1)),
        lambda: model.predict({"tenure": [1, 2], "plan": ["Pro"]}),
        lambda: model.predict(frame, method=None),
        lambda: model.predict(frame, method="nothing"),
        lambda: model.evaluate(3),
        lambda: model.evaluate(frame, split="val"),
        lambda: model.evaluate(observer=print),
        lambda: model(),
        lambda: model([[1], [1, 2]]),
        lambda: tlflow.load(3),
        lambda: tlflow.train(frame),
        lambda: tlflow.train("c.yaml", 3),
        lambda: tlflow.train({"model": frame}),
        lambda: tlflow.train({"modle": {}}),
    ]
    for call in calls:
        with pytest.raises(tlflow.TlflowError):
            call()


def test_a_frame_trains_resumes_and_evaluates_as_its_file_does(project, model):
    frame = pl.read_csv("churn.csv")
    tlflow.train(jobs.churn_config(frame), {"train.steps": 10})
    run = tlflow.train(jobs.churn_config(frame), resume=True)
    assert project.state(run.folder) == project.state() and len([*Path("runs/.frames").iterdir()]) == 1
    assert tlflow.load(run).evaluate() == model.evaluate()
    assert model.evaluate(pd.read_csv("new.csv")) == model.evaluate("new.csv")


def test_a_pickle_needs_no_run_folder(model):
    expected, stored, shown = model.predict("new.csv"), pickle.dumps(model), repr(model)
    assert "Affine from runs/c at step" in shown and "reads tenure, monthly" in shown and "threshold 0." in shown
    shutil.rmtree("runs")
    copy = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert_equal(copy.predict("new.csv"), pd.DataFrame(expected))
    assert repr(copy) == shown
    folder = copy._trained.run.folder
    del copy
    gc.collect()
    assert not folder.exists()


def test_texts_keep_their_order(project):
    texts = ["bad very very film", "good film", "good very very very film", "bad"]
    Path("texts.txt").write_text("\n".join(texts))
    project.ok("predict", write_bert(), "--method", "embed", "--data", "texts.txt", "-o", "vectors.npy")
    model = pickle.loads(pickle.dumps(tlflow.load(write_bert())))
    for rows in (texts, pd.Series(texts), [{"text": text} for text in texts]):
        np.testing.assert_array_equal(model.predict(rows, method="embed")["output"], np.load("vectors.npy"))


def test_images_as_paths_bytes_or_pillows(project):
    for number in range(4):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 5), (60 * number, 0, 9)).save(f"photos/{number % 2}/{number}.png")
    data = {"train": "photos", "image": {"size": [2, 3]}}
    project.configure(None, model=jobs.churn_config()["model"], data=data, train={"steps": 1})
    model, files = tlflow.load(project.train()["run"]), sorted(Path("photos").glob("*/*"))
    expected = predicted(project, "--data", "photos").drop(columns="file")
    for rows in (
        files,
        [*map(str, files)],
        [*map(Path.read_bytes, files)],
        [Image.open(file).copy() for file in files],
    ):
        assert_equal(model.predict(rows), expected)
    with pytest.raises(tlflow.TlflowError, match=r"row 1: column `image`: `no\.png` is not a file"):
        model.predict([files[0], "no.png"])


def test_arrays_as_rows(project):
    project.normed()
    model, x = tlflow.load(project.train()["run"]), np.load("train.npz")["x"]
    for rows in (x, [{"x": row} for row in x.tolist()]):
        assert_equal(model.predict(rows), predicted(project, "--data", "train.npz"))
    with pytest.raises(tlflow.TlflowError, match=r"row 0: column `x` must hold numbers in the shape \[4\]"):
        model.predict(x[:, :3])


def test_a_notebook_shows_progress(project):
    from jupyter_client.manager import start_new_kernel

    jobs.churn(project)
    assert "ipykernel" not in sys.modules
    manager, client = start_new_kernel()
    messages = []
    try:
        client.execute_interactive(
            "import tlflow; run = tlflow.train('c.yaml')", timeout=60, output_hook=messages.append
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    shown = [each for each in messages if "display_data" in each["msg_type"]]
    assert [each["msg_type"] for each in shown].count("display_data") == 1
    assert all(part in shown[-1]["content"]["data"]["text/html"] for part in ("step 40/40", "<svg", "best val_loss"))


def test_standard_input(project, model, monkeypatch):
    expected, frame = project.ok("predict", "--data", "new.csv").out, pd.read_csv("new.csv")
    for content in (frame.to_csv().encode(), frame.to_json(orient="records", lines=True).encode(), frame.to_parquet()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert project.ok("predict", "--data", "-").out == expected
