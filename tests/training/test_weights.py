"""Starting weights, frozen tensors, ties and exports."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tlflow.base.dtypes import DType
from tlflow.base.tensorfile import write_tensors


def first_weights(project):
    project.train("train.steps=0", "output=first")
    return project.weights("first")


@pytest.mark.parametrize("choice", ["model.freeze=body.*", "model.trainable=head.*"])
def test_frozen_tensors_keep_their_bits_and_are_stored_once(project, choice):
    project.normed()
    before = first_weights(project)
    project.train(choice, "checkpoint.every=1")
    after = project.weights()
    assert {name for name in before if before[name].tobytes() != after[name].tobytes()} == {"head.weight", "head.bias"}
    assert all("head." in name for name in project.state())
    [frozen] = Path("runs/c/checkpoints").glob("frozen-*")
    assert "buffer/body.norm.running_mean" in load_file(frozen)


def test_buffers_change_unless_frozen(project):
    project.normed()
    project.train()
    assert project.weights()["body.norm.running_mean"].any()


def test_patterns_must_match(project):
    project.normed()
    assert "`bdy.*`, which matches nothing; did you mean `body.*`" in project.refusal("train", "model.freeze=bdy.*")
    assert "nothing to train" in project.refusal("train", "model.freeze=*")
    assert "needs `model.init_from`" in project.refusal("train", "model.init_skip=head.*")
    assert not Path("runs").exists()


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 0), ("f16", 2**-11), ("bf16", 2**-8)])
def test_an_export_starts_another_run(project, dtype, tolerance):
    project.normed()
    project.train()
    trained = project.weights()
    project.ok("export", "-o", "start.safetensors", *(["--dtype", dtype] if dtype else []))
    project.train("model.init_from=start.safetensors", "train.steps=0", "train.seed=1")
    for name, tensor in project.weights().items():
        np.testing.assert_allclose(tensor, trained[name], rtol=tolerance, atol=1e-7 * bool(dtype))


def test_init_from_names_what_does_not_fit(project):
    project.normed()
    start = first_weights(project)
    extras = {"spare": np.zeros(1, np.float32), "body.norm.num_batches_tracked": np.zeros((), np.int64)}
    save_file({name: x + 1 for name, x in start.items() if name != "head.bias"} | extras, "start.safetensors")
    wider = ["model.init_from=start.safetensors", "model.args.classes=5", "train.steps=0"]
    message = project.refusal("train", *wider)
    assert "`head.weight` is [3, 6] in the file, and [5, 6] in the model" in message
    assert "`head.bias` is missing" in message
    assert project.refusal("check", *wider) == message
    assert "start.safetensors: spare\n" in project.ok("train", *wider, "model.init_skip=head.*").err
    loaded = project.weights()
    assert np.array_equal(loaded["body.linear.weight"], start["body.linear.weight"] + 1)
    assert 0 < np.abs(loaded["head.weight"]).max() < 0.5
    Path("start.safetensors").write_bytes(b"PK\x03\x04 a pickle")
    assert "not a whole safetensors file" in project.refusal("train", *wider)
    assert "absent.safetensors" in project.refusal("train", "model.init_from=absent.safetensors")


def test_init_rename_maps_the_models_prefixes_to_the_files(project):
    project.normed()
    start = {name: x + 1 for name, x in first_weights(project).items()}
    save_file({name.removeprefix("body.").replace("head.", "fc."): x for name, x in start.items()}, "start.safetensors")
    settings = ["train", "model.init_from=start.safetensors", "train.steps=0"]
    assert "the file has `linear.weight`, which `model.init_rename` can map" in project.refusal(*settings)
    assert "`bdy.*`, which matches nothing" in project.refusal(*settings, 'model.init_rename={bdy.: ""}')
    project.ok(*settings, 'model.init_rename={body.: "", head.: fc.}')
    assert all(np.array_equal(tensor, start[name]) for name, tensor in project.weights().items())


def test_init_from_the_hub(project, monkeypatch):
    project.lin([1])
    Path("snapshot").mkdir()
    save_file({"w": np.float16([2])}, "snapshot/model.safetensors")
    files = {"owner/name": "snapshot"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, **_: f"{files[name]}/{file}")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: files[name])
    project.train("model.init_from=hf://owner/name")
    assert project.w() == pytest.approx(1.8)
    files.clear()
    assert project.train("model.init_from=hf://owner/name", "train.epochs=2", "--resume")["steps"] == 2


def test_a_frozen_batch_norm_trains_with_its_stored_statistics(project):
    project.normed()
    result = project.train("model.freeze=body.*", "optimizer.lr=0", "data.val=train.npz")
    assert result["train_loss"] == pytest.approx(result["val_loss"])


def tied(project, ids):
    np.savez("train.npz", x=np.array(ids), y=np.arange(len(ids)))
    project.configure("Tied", optimizer={"name": "sgd", "lr": 0.1}, train={"steps": 1, "batch_size": 4})


def test_a_tie_is_one_parameter_with_summed_gradients(project):
    ids = [1, 5, 5, 2]
    tied(project, ids)
    assert project.json("check")["parameters"] == 24
    table = first_weights(project)["tokens"].astype(np.float64)
    logits = table[ids] @ table.T
    error = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True) - np.eye(8)[:4]) / 4
    gradient = error.T @ table[ids]
    np.add.at(gradient, ids, error @ table)
    project.train()
    trained = project.weights()
    np.testing.assert_allclose(trained["tokens"], table - 0.1 * gradient, atol=1e-6)
    assert np.array_equal(trained["head"], trained["tokens"])
    with safe_open("exported.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["ties"]) == {"head": "tokens"}

    save_file({"head": trained["head"]}, "start.safetensors")
    project.train("model.init_from=start.safetensors", "train.steps=0")
    assert np.array_equal(project.weights()["tokens"], trained["head"])
    save_file({"head": trained["head"], "tokens": -trained["head"]}, "start.safetensors")
    assert "they differ" in project.refusal("train", "model.init_from=start.safetensors")
    save_file({"other": trained["head"]}, "start.safetensors")
    assert "`tokens` is missing" in project.refusal("train", "model.init_from=start.safetensors")


@pytest.mark.parametrize("bad", [-1, 8])
@pytest.mark.parametrize("batches", [[], ["train.accumulate=2"]])
def test_a_bad_id_is_named_with_its_row_in_the_data(project, bad, batches):
    tied(project, [0, 1, 2, 3, 4, 5, bad, 7])
    message = project.refusal("train", "train.epochs=1", *batches)
    assert f"{bad} in row 6 " in message and "small.tl:" in message


def test_an_export_has_the_same_bytes_each_time(project):
    project.normed()
    exports = []
    for _ in range(2):
        project.train()
        exports.append(Path(project.json("export")["output"]).read_bytes())
    assert exports[0] == exports[1]
    assert not any("moment" in name for name in load_file("runs/c/model.safetensors"))


def test_arrays_are_written_by_their_logical_values(tmp_path):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    arrays = {"f": np.asfortranarray(x), "t": x.T, "s": x[:, ::2, ::-1], "0": x[0, 0, 1, ...], "e": x[:0], "b": x > 3}
    write_tensors(tmp_path / "x.safetensors", arrays, {}, checksum=True)
    loaded = load_file(tmp_path / "x.safetensors")
    assert all(np.array_equal(loaded[name], array) for name, array in arrays.items())


def test_bfloat16_rounds_to_the_nearest_even():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, -1.001, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(DType.bf16.decode(DType.bf16.encode(values)), [1, 1 + 2**-6, -1, np.inf, np.nan])
