"""`tlflow export --format onnx` on trained runs of the shipped models."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

from tests.export.test_onnx_operations import session
from tests.project import ROOT
from tlflow import graph as g
from tlflow.compiler import compile_function
from tlflow.export import onnx as exporter
from tlflow.infer.trained import TrainedModel
from tlflow.runs.folder import RunFolder

RNG = np.random.default_rng(0)


def trained(project, source, args, data, **sections):
    model = {"source": str(ROOT / "models" / source), "args": args}
    config = {"model": model, "data": data, "optimizer": {"lr": 1e-3}, "train": {"steps": 2, "batch_size": 4}}
    Path("c.yaml").write_text(yaml.safe_dump(config | sections))
    project.train()


def on_arrays(project, source, args, x, y, **sections):
    np.savez("train.npz", x=x, y=y)
    trained(project, source, args, {"train": "train.npz"}, **sections)


def exported(project):
    return Path(project.json("export", "--format", "onnx")["output"])


def own_forward(x):
    model = TrainedModel(RunFolder.open(Path("runs/c")))
    configured = model.factory.model.configured
    with g.staging():
        inputs = model.run.preprocessing.scale({"x": g.input("x", x.shape, g.DType(x.dtype.name))})
        output = configured.forward(inputs, configured.evaluation_context()).output
    return compile_function(g.Function({"y": output}))(model.arrays | {"x": x})["y"]


def assert_agrees(path, x, expected):
    runtime = session(path)
    for rows in (1, len(x)):
        np.testing.assert_allclose(runtime.run(None, {"x": x[:rows]})[0], expected[:rows], rtol=0, atol=1e-4)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def predictions(project, source):
    project.ok("predict", "--data", source, "-o", "answers.csv")
    return list(csv.DictReader(Path("answers.csv").read_text().splitlines()))


@pytest.mark.parametrize("target", ["size", "colour"])
def test_an_mlp_takes_a_tables_raw_values_and_predicts_as_tlflow_does(target, project):
    rows = ["1200,red,3.5", ",blue,7.5", "900,red,4.5", "1500,blue,9.5", "1100,blue,6.5", "1300,red,2.5"]
    Path("t.csv").write_text("\n".join(["weight,colour,size", *rows]))
    args = {"inputs": "$features", "hidden": 8, "outputs": "$outputs"}
    loss = "mse" if target == "size" else "cross_entropy"
    trained(project, "mlp.tl", args, {"train": "t.csv", "target": target}, loss=loss)
    path, answers = exported(project), predictions(project, "t.csv")
    facts, table = metadata(path), list(csv.DictReader(Path("t.csv").read_text().splitlines()))

    def raw(column, cell):
        return facts["categories"][column].index(cell) if column in facts.get("categories", ()) else cell or "nan"

    x = np.array([[float(raw(column, row[column])) for column in facts["columns"]] for row in table], np.float32)
    if target == "size":
        assert_agrees(path, x, [[float(row["prediction"])] for row in answers])
    else:
        weights = np.exp(session(path).run(None, {"x": x})[0])
        expected = [[float(row[f"p_{name}"]) for name in facts["classes"]] for row in answers]
        np.testing.assert_allclose(weights / weights.sum(1, keepdims=True), expected, atol=1e-5)
    assert "Gemm" in operators(path) and "MatMul" not in operators(path)
    first = path.read_bytes()
    assert exported(project).read_bytes() == first


def test_cnn(project):
    x = RNG.integers(256, size=(8, 1, 8, 8), dtype=np.uint8)
    on_arrays(
        project, "cnn.tl", {"classes": 3, "size": 8, "width": 4, "hidden": 8, "dropout": 0.5}, x, np.arange(8) % 3
    )
    path = exported(project)
    assert_agrees(path, x, own_forward(x))
    layers = "Conv MaxPool Relu Conv MaxPool Relu Reshape Gemm Relu Gemm"
    assert operators(path) == f"Cast Div {layers} Identity".split()


def test_a_gpt_takes_any_length_up_to_its_context(project):
    Path("t.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 4)
    args = {"vocab": "$vocab", "context": "$context", "width": 16, "heads": 2, "layers": 2}
    trained(project, "gpt.tl", args, {"train": "t.txt", "context": 8})
    path = exported(project)
    x = np.array([[metadata(path)["alphabet"].index(c) for c in text] for text in ("lazy fox", "the dog ", "jump own")])
    expected = own_forward(x)
    for length in (1, 5, 8):
        assert_agrees(path, x[:, :length].copy(), expected[:, :length])
    assert {"LayerNormalization", "Softmax", "Gelu"} <= set(operators(path))


@pytest.mark.parametrize("mixed", ["h + self.positions", "h + h.avg_pool2d(T).sumall()"])
def test_a_text_model_that_needs_its_whole_context_gets_a_constant_length(mixed, project):
    Path("t.txt").write_text("abcd" * 9)
    Path("m.tl").write_text(f"""struct Fixed {{ tokens: Tensor, positions: Tensor }}
        impl Fixed {{
            fn new() -> Fixed {{ Fixed(Tensor::randn([4, 4], true), Tensor::randn([3, 4], true)) }}
            fn forward(self, x: Tensor<i64, [B, T]>) -> Tensor {{ let h = x.embedding(self.tokens); {mixed} }}
        }}""")
    trained(project, Path("m.tl").resolve(), {}, {"train": "t.txt", "context": 3})
    path, x = exported(project), np.array([[2, 0, 3]])
    assert session(path).get_inputs()[0].shape == ["batch", 3]
    assert_agrees(path, x, own_forward(x))


def test_gru(project):
    x, y = (RNG.standard_normal(shape, np.float32) for shape in ((8, 20, 3), (8, 2)))
    on_arrays(project, "gru.tl", {"inputs": 3, "hidden": 8, "outputs": 2}, x, y, loss="mse")
    path = exported(project)
    assert_agrees(path, x, own_forward(x))
    (loop,) = (node for node in onnx.load(path).graph.node if node.op_type == "Loop")
    assert "ScatterND" not in [node.op_type for node in loop.attribute[0].g.node]  # it copies all states each turn


@pytest.mark.slow
def test_resnet(project):
    x = RNG.integers(256, size=(8, 3, 64, 64), dtype=np.uint8)
    on_arrays(project, "resnet18.tl", {"classes": 3}, x, np.arange(8) % 3)
    path = exported(project)
    assert_agrees(path, x, own_forward(x))
    assert operators(path).count("Conv") == operators(path).count("BatchNormalization") == 20


def test_a_missing_operation_is_named_with_its_line(project):
    Path("m.tl").write_text("""struct Whitener { w: Tensor }
        impl Whitener {
            fn new() -> Whitener { Whitener(Tensor::eye(2, true)) }
            fn forward(self, x: Tensor) -> Tensor { x.matmul(self.w.cholesky()) }
        }""")
    x = RNG.standard_normal((8, 2), np.float32)
    on_arrays(project, Path("m.tl").resolve(), {}, x, x, loss="mse")
    message = project.refusal("export", "--format", "onnx", "-o", "m.onnx")
    assert "m.tl:4:" in message and "ONNX has no operator for `cholesky`" in message
    assert not Path("m.onnx").exists()


def test_without_the_package_the_message_says_what_to_install(project, monkeypatch):
    project.lin([1, 1])
    project.train()
    monkeypatch.setattr(exporter, "find_spec", lambda name: None)
    assert "pip install '.[onnx]'" in project.refusal("export", "--format", "onnx")
    assert project("export", "--format", "onnx", "--dtype", "f16").code == 2
