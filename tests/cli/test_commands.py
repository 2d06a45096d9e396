import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tests.project import ROOT, SMALL
from tlflow.cli.live import sparkline
from tlflow.config.templates import templates


def test_the_digits_from_init_to_export(project):
    project.ok("init")
    trained = project.json("train")
    assert (trained["run"], trained["steps"]) == ("runs/mlp", 690)
    assert trained["val_accuracy"] >= 0.96
    assert Path(trained["library"]).is_file()
    shown = project.ok("eval")
    assert "runs/mlp" in shown.err and "true \\ predicted" in shown.out and "precision" in shown.out

    shutil.move("runs/mlp", "moved")
    shutil.rmtree("models")
    os.remove("configs/mlp.yaml")
    evaluated = project.json("eval", "moved")
    assert (evaluated["count"], evaluated["accuracy"]) == (359, trained["best_val_accuracy"])
    assert project.json("eval", "moved", "--data", "configs/digits.csv")["count"] == 1797
    assert project.weights("moved")["hidden.0.weight"].shape == (128, 64)


@pytest.mark.parametrize("template", templates())
def test_each_template_is_whole(project, template):
    from tlflow.config import load_config

    written = project.ok("init", template, "new").err
    assert written.splitlines()[-1].endswith(f"tlflow train new/configs/{template}.yaml")
    config = load_config(Path(f"new/configs/{template}.yaml"))
    assert template == "images" or Path(config.model.source or config.data.train).is_file()  # it ships neither
    assert template in project.ok("init", "--list").out


def test_the_wheel_lists_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    files = [*ROOT.glob("tlflow/**/*.py"), *ROOT.glob("tlflow/**/*.tl"), *ROOT.glob("runtime/**/*.*[chl]")]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in files if "__pycache__" not in path.parts}
    packages = {name if name.startswith("tlflow") else f"tlflow.{name}" for name in folders}
    assert packages <= set(settings["tool"]["setuptools"]["packages"])


def test_init_overwrites_nothing(project):
    project.ok("init")
    Path("models/mlp.tl").write_text("mine")
    os.remove("configs/mlp.yaml")
    assert "models/mlp.tl already exists" in project.refusal("init")
    assert not Path("configs/mlp.yaml").exists()
    assert "did you mean `mlp`" in project.refusal("init", "mlpp")


def test_mistakes_exit_1_with_their_place_and_make_no_run(project):
    project.normed()
    Path("broken.tl").write_text("struct M {\n  w: Tensor<f32, 1\n}")
    x, y = np.load("train.npz").values()
    np.savez("wide.npz", x=np.tile(x, 2), y=y)
    np.savez("labels.npz", x=x, y=np.where(np.arange(16) == 9, 3, y))
    for override, expected in {
        "optimizer.lrr=0.1": "did you mean `lr`",
        "data.train=absent.npz": "absent.npz",
        "model.source=absent.tl": "absent.tl",
        "model.source=broken.tl": r"broken.tl:3:1",
        "model.struct=Normd": "Normed",
        "model.args.clases=3": "classes",
        "model.args.classes=$vocab": r"`\$vocab`, which this data does not define",
        "model.args.classes=1": "one logit",
        "data.train=wide.npz": r"small.tl:\d+",
        "data.train=labels.npz": "label 3 in row 9",
        "loss=mse": r"the model gives \[B, 3\], but the targets are \[B\]",
        "loss=model": "needs `fn loss",
    }.items():
        for command in ("train", "check"):
            assert re.search(expected, message := project.refusal(command, "c.yaml", override)), message
    assert "absent.yaml" in project.refusal("train", "absent.yaml")
    assert not Path("runs").exists()
    assert "no run under ./runs" in project.refusal("eval")
    assert "not a run folder" in project.refusal("export", ".")


def test_wrong_usage_exits_2(project):
    for arguments in (
        ["train", "--accept-changes"],
        ["eval", "--split", "val", "--data", "x"],
        ["export", "--format", "x"],
    ):
        assert project(*arguments).code == 2


def test_eval_chooses_the_test_split_and_the_best_checkpoint(project):
    project.lin([1], val=[0.2])
    np.savez("test.npz", x=np.ones((1, 1), np.float32), y=np.full((1, 1), 2.2, np.float32))
    project.train("train.epochs=2", "data.test=test.npz")
    assert project.json("eval")["loss"] == approx(4)
    assert project.json("eval", "--split", "val", "--checkpoint", "last")["loss"] == approx(0.16**2)
    project.train("data.val=null")
    assert "--data FILE" in project.refusal("eval")
    assert "no best checkpoint" in project.refusal("export", "--checkpoint", "best")


def test_an_output_that_is_a_pipe_or_a_link_stays_one(project):
    project.lin([1])
    project.train()
    os.mkfifo("pipe")
    os.symlink("target", "link")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for output in ("pipe", "link"):
            project.ok("export", "-o", output)
        assert pipe.read() == Path("target").read_bytes()
    assert Path("pipe").is_fifo() and Path("link").is_symlink()
    assert "not a checkpoint" in project.refusal("export", "--checkpoint", "target")
    assert "cannot write absent/x" in project.refusal("export", "-o", "absent/x")


def test_list_shows_only_the_settings_that_differ(project, monkeypatch):
    project.lin([1], val=[1])
    project.train()
    project.train("optimizer.lr=0.25")
    first, second = project.json("list")["runs"]
    assert (first["settings"], second["settings"]) == ({"optimizer.lr": 0.1}, {"optimizer.lr": 0.25})
    assert (first["figures"], second["status"]) == (approx({"val_loss": 0.64}), "finished")
    assert re.search(r"runs/c-2 +finished +0.25 +1 +0.2500", project.ok("list").out)
    with monkeypatch.context() as narrow:
        narrow.setattr(sys.stdout, "isatty", lambda: True)
        narrow.setenv("COLUMNS", "30")
        assert "  optimizer.lr=0.25\n" in project.ok("list").out
    Path("runs/c/run.json").write_text("{")
    listed = project.ok("list")
    assert "runs/c-2" in listed.out and "0.2500" in listed.out and "runs/c:" in listed.err


def test_users_text_stays_text(project):
    project.cls()
    hostile = "<script>[bold]\x1b[2J&"
    for name in ("train.csv", "val.csv"):
        Path(name).write_text(Path(name).read_text().replace(",a", f",{hostile}"))
    assert "\x1b" not in project.ok("train", "c.yaml", "output=<b>").err
    assert "<script>[bold]\\x1b[2J&" in project.ok("eval", "<b>").out
    project.ok("report", "<b>")
    page = Path("<b>/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<h1>&lt;b&gt;</h1>" in page
    assert page.count("<svg") == 6 and "true ↓ predicted →" in page and "hidden.0.weight" in page
    os.remove("val.csv")
    assert "no evaluation" in project.ok("report", "<b>", "-o", "page.html").err


def test_tensorboard_gets_the_log(project):
    pytest.importorskip("tensorboardX")
    project.lin([1], val=[1])
    project.train("tensorboard=true")
    [events] = Path("runs/c/tensorboard").iterdir()
    assert b"val_loss" in events.read_bytes()


def test_a_missing_extra_is_named_before_training(project, monkeypatch):
    project.lin([1])
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert "pip install '.[tensorboard]'" in project.refusal("train", "tensorboard=true")
    assert not Path("runs").exists()


def test_a_warm_start_imports_no_compiler_and_rates_are_no_reason_to_compile(project):
    project.lin([1, 1])
    library = project.train()["library"]
    project.lin([1, 2, 3, 4])
    arguments = ["c.yaml", "optimizer.lr=0.01", "train.steps=5", "train.seed=3", "schedule=cosine", "--json"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tlflow", "train", *arguments], capture_output=True, text=True
    )
    assert json.loads(done.stdout)["library"] == library
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "tlflow.training.loop" in imported
    assert not imported & {"lark", "llvmlite", "duckdb", "rich", "tlflow.lang", "tlflow.graph"}
    assert not imported & {"tlflow.backends.cuda.backend", "tlflow.data.tables.spelling"}


def test_an_edited_source_is_compiled_again(project):
    project.lin([1])
    for factor in (1, 3):
        Path("mine.tl").write_text(SMALL.read_text().replace("x * self.w", f"x * self.w * {factor}.0"))
        project.train("model.source=mine.tl")
        assert project.w() == approx(0.2 * factor)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_the_live_view(project, no_color):
    project.cls()
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "NO_COLOR": no_color, "PYTHONUTF8": "1"}
    process = subprocess.Popen([sys.executable, "-m", "tlflow", "train"], stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(controller, 4096) or os.read(-1, 0)
    os.close(controller)
    text = shown.decode()
    assert process.wait() == 0
    assert all(part in text for part in ("step 39/39", "val_accuracy", "samples/s", "left", "█", "tlflow eval runs/c"))
    assert re.search(r"[▁-█] +val_loss", re.sub(r"\x1b\[[\d;]*m", "", text)) and "best val_loss" in text
    assert bool(re.search(r"\x1b\[(\d+;)*3\d[;m]", text)) == (not no_color)


def test_the_sparkline_follows_the_loss():
    assert sparkline([(step, 2.0**-step) for step in range(8)], 30) == "█▇▆▅▄▃▂▁"
    assert sparkline([(1, -1.0), (2, -1.0)], 30) == "▁▁"


def test_version_and_completion(project):
    assert re.fullmatch(r"tlflow \d+\.\d+\.\d+\n", project.ok("--version").out)
    environment = os.environ | {"_TLFLOW_COMPLETE": "complete_bash", "COMP_WORDS": "tlflow tr", "COMP_CWORD": "1"}
    assert project.start(env=environment).communicate()[0] == "train\n"


def test_a_run_of_format_1_evaluates_exports_and_resumes(project):
    shutil.copytree(ROOT / "tests/runs/format1", "old")
    expected = json.loads(Path("old/expected.json").read_text())
    evaluated = project.json("eval", "old/run")
    assert {name: evaluated[name] for name in expected["eval"]} == approx(expected["eval"], rel=1e-4)
    assert project.weights("old/run")["output.bias"] == approx(expected["exported_bias"], rel=1e-6)
    assert project.json("train", "old/run", "--resume")["steps"] == 39
    resumed = project.weights("old/run", "--checkpoint", "last")["output.bias"]
    assert resumed == approx(expected["resumed_bias"], rel=1e-3)


def test_an_edited_record_or_log_is_refused_by_name(project):
    project.lin([1], val=[1])
    project.train()
    Path("runs/c/metrics.jsonl").write_text('{"step": 1, "val_loss": "low"}\n')
    assert "metrics.jsonl:1:" in project.refusal("report")
    record = json.loads(Path("runs/c/run.json").read_text())
    for key in record:
        Path("runs/c/run.json").write_text(json.dumps(record | {key: []}))
        for command in (["eval"], ["train", "--resume"]):
            assert "run.json: this is not a whole record" in project.refusal(*command)


def test_later_formats_are_refused(project):
    project.lin([1])
    project.train()
    record = Path("runs/c/run.json")
    record.write_text(record.read_text().replace('"format": 1', '"format": 2'))
    assert "upgrade tlflow" in project.refusal("eval")


def test_an_output_is_what_its_name_says(project):
    project.cls()
    project.train()
    assert project("export", "--format", "safetensors", "-o", "model.onnx").code == 2
    assert project("predict", "--data", "val.csv", "-o", "scored.xlsx").code == 2
    for command, name in {"export": "model.safetensors", "report": "report.html", "predict": "predictions.csv"}.items():
        project.ok(command, "-o", f"{command}/", *(["--data", "val.csv"] * (command == "predict")))
        assert os.listdir(command) == [name]
    onnx = pytest.importorskip("onnx")
    project.ok("export", "-o", "model.onnx")
    assert onnx.load("model.onnx").graph.node


def test_a_later_table_can_be_read_otherwise(project):
    project.cls()
    project.train()
    Path("saved.csv").write_text(Path("val.csv").read_text(), encoding="utf-16")
    for command in ("eval", "predict"):
        assert "--set data.csv." in project.refusal(command, "--data", "saved.csv")
        read = project.ok(command, "--data", "saved.csv", "--set", "data.csv.encoding=utf-16")
        assert read.out == project.ok(command, "--data", "val.csv").out


def test_a_locale_that_lacks_a_character_still_gets_its_table(project):
    project.cls()
    process = project.start("check", env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert "? hidden.0" in process.communicate()[0]


def test_a_path_that_a_run_could_not_store_is_refused_before_training(project):
    project.lin([1])
    assert "not UTF-8" in project.refusal("train", "data.test=caf\udce9.npz")


def test_a_near_miss_names_the_run_or_the_config(project):
    project.lin([1])
    project.train()
    for wrong in ("c", "c.yaml", "runs", project.checkpoints()[0]):
        assert "did you mean runs/c?" in project.refusal("export", wrong)
    assert "did you mean `c.yaml`?" in project.refusal("train", "c")
    assert [run["run"] for run in project.json("list", "runs/c")["runs"]] == ["runs/c"]
