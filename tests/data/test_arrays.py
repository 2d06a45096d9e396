import gzip
import struct
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tlflow.base.errors import TlflowError
from tlflow.base.tensorfile import TensorFile, write_tensors
from tlflow.data import AugmentConfig, DataConfig, ImageConfig, arrays, load_dataset, load_preprocessing, load_split

X = np.arange(60, dtype=np.float32).reshape(20, 3)
Y = np.arange(20) % 4
PIXELS = np.random.default_rng(0).integers(1, 256, (20, 3, 6, 5), np.uint8)


@pytest.fixture
def npz(tmp_path):
    def save(name="data.npz", **named):
        np.savez(tmp_path / name, **named)
        return str(tmp_path / name)

    return save


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


@pytest.mark.parametrize("in_memory_bytes", [0, 1 << 20], ids=["mapped", "in memory"])
@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X.astype(">f8"), X.astype("f2")],
    ids=["plain", "fortran", "strided", "big-endian f64", "f16"],
)
def test_floats_reach_the_model_as_they_are(npz, batch, monkeypatch, x, in_memory_bytes):
    monkeypatch.setattr(arrays, "_IN_MEMORY_BYTES", in_memory_bytes)
    monkeypatch.setattr("tlflow.data.array_files._BLOCK_BYTES", 40)
    dataset = load_dataset(DataConfig(npz(x=x, y=Y)), "classes")
    given = batch(dataset.train, [7, 0, 19])
    assert given["x"].dtype == np.float32 and (given["x"] == X[[7, 0, 19]]).all()
    assert given["y"].dtype == np.int64 and given["y"].tolist() == [3, 0, 3]
    assert all(array.flags.c_contiguous and array.flags.aligned for array in dataset.train.arrays.values())
    assert dataset.preprocessing.variables() == {"features": 3, "classes": 4, "outputs": 4}


def test_every_container_gives_the_same_rows(tmp_path, batch):
    save_file({"x": X, "y": Y}, tmp_path / "data.safetensors")
    np.savez_compressed(tmp_path / "data.npz", x=X, y=Y[:, None].astype(float))
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y.astype("i2"))
    pair = {"x": str(tmp_path / "x.npy"), "y": str(tmp_path / "y.npy")}
    for source in (str(tmp_path / "data.safetensors"), str(tmp_path / "data.npz"), pair):
        given = batch(load_dataset(DataConfig(source), "classes").train)
        assert (given["x"] == X).all() and given["y"].tolist() == Y.tolist()


def test_named_inputs_keep_their_names_and_ids(npz, batch):
    tokens = np.arange(40).reshape(20, 2)
    dataset = load_dataset(DataConfig(npz(tokens=tokens, index=X, y=X[:, 0]), val=0.25), "numbers")
    given = batch(dataset.val)
    rows = [dataset.val.position(row) for row in range(5)]
    assert (given["tokens"] == tokens[rows]).all() and (given["index"] == X[rows]).all()
    assert dataset.preprocessing.variables()["vocab"] == 40


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_images_gain_a_channel_and_are_scaled(write, batch, suffix):
    pack = gzip.compress if suffix else bytes
    source = {"x": write(f"images{suffix}", pack(idx(PIXELS[:, 0]))), "y": write(f"labels{suffix}", pack(idx(Y)))}
    dataset = load_dataset(DataConfig(source), "classes")
    assert np.allclose(batch(dataset.train)["x"], PIXELS[:, :1] / 255)
    assert dataset.preprocessing.variables()["features"] == 30


def test_images_are_normalised_channels_first(npz, batch):
    image = ImageConfig(mean=(0.1, 0.2, 0.3), std=(0.5,))
    dataset = load_dataset(DataConfig(npz(x=PIXELS.transpose(0, 2, 3, 1), y=Y), image=image), "classes")
    assert np.allclose(batch(dataset.train)["x"], (PIXELS / 255 - np.c_[[0.1, 0.2, 0.3]][..., None]) / 0.5, atol=1e-6)


def test_augmentation_draws_every_flip_and_crop_and_only_in_training(npz, batch):
    config = DataConfig(npz(x=PIXELS, y=Y), augment=AugmentConfig(flip=True, crop_padding=1))
    split = load_dataset(config, "classes").train
    padded = np.pad(PIXELS, [(0, 0), (0, 0), (1, 1), (1, 1)]) / 255
    crops = [padded[..., top : top + 6, left : left + 5] for top in range(3) for left in range(3)]
    choices = np.stack([*crops, *(crop[..., ::-1] for crop in crops)])
    matches = np.stack([np.isclose(choices, batch(split, key=key)["x"]).all(axis=(2, 3, 4)) for key in range(10)])
    assert (matches.sum(axis=1) == 1).all() and matches.any(axis=(0, 2)).all()
    assert (batch(split, [4, 9], key=1)["x"] == batch(split, key=1)["x"][[4, 9]]).all()
    assert np.allclose(batch(split)["x"], PIXELS / 255)


def test_a_resumed_run_takes_new_augmentation_but_not_another_kind_of_target(npz):
    fitted = load_dataset(DataConfig(npz(x=PIXELS, y=Y)), "classes").preprocessing
    config = DataConfig(npz(x=PIXELS, y=Y), augment=AugmentConfig(flip=True))
    assert load_dataset(config, "classes", 0, fitted).train.spec.preprocessing.augment.flip
    with pytest.raises(TlflowError, match="`loss` needs other targets"):
        load_dataset(config, "numbers", 0, fitted)


def test_a_fraction_is_stratified_seeded_and_found_again_by_a_stored_run(npz, batch, tmp_path):
    config = DataConfig(npz(x=X, y=Y), val=0.2)
    dataset = load_dataset(config, "classes", seed=3)
    train, val = batch(dataset.train), batch(dataset.val)
    assert sorted(val["y"]) == [0, 1, 2, 3] and dataset.preprocessing.class_counts == [4, 4, 4, 4]
    assert sorted([*train["x"][:, 0], *val["x"][:, 0]]) == X[:, 0].tolist()
    assert (batch(load_dataset(config, "classes", seed=4).val)["x"] != val["x"]).any()
    dataset.preprocessing.save(tmp_path)
    assert load_preprocessing(tmp_path) == dataset.preprocessing
    assert (batch(load_split(config, "val", 3, load_preprocessing(tmp_path)))["x"] == val["x"]).all()


def test_the_fingerprint_follows_the_content_and_the_description_does_not(npz):
    def load(name, x):
        return load_dataset(DataConfig(npz(name, x=x, y=Y[: len(x)])), "classes").train

    first, edited, shorter = load("a.npz", X), load("a.npz", X + (X == 7)), load("b.npz", X[:8])
    assert first.fingerprint != edited.fingerprint
    assert first.spec == edited.spec == shorter.spec


@pytest.mark.parametrize(
    ("named", "task", "message"),
    [
        ({"x": X}, "classes", "needs inputs and their targets `y`, but it holds `x`"),
        ({"x": X, "y": Y[:5]}, "classes", "`x` has 20, `y` has 5"),
        ({"x": X, "y": Y / 2}, "classes", "row 1 of `y` holds 0.5, but classes are whole"),
        ({"x": X, "y": Y * 10**12}, "classes", "the limit is 16,777,216 classes"),
        ({"x": X, "y": Y}, "binary", "row 2 of `y` holds 2"),
        ({"x": X[:0], "y": Y[:0]}, "classes", "holds no rows"),
        ({"x": X, "y": Y.astype(str)}, "classes", "not real numbers"),
        ({"x": X.astype(object), "y": Y}, "classes", "Python objects"),
    ],
)
def test_unusable_arrays_are_refused(npz, named, task, message):
    with pytest.raises(TlflowError, match=f"data.npz: .*{message}"):
        load_dataset(DataConfig(npz(**named)), task)


def test_a_later_file_must_match_the_training_one(npz):
    with pytest.raises(TlflowError, match=r"b.npz: a row of `x` is floats \[2\] here, but floats \[3\]"):
        load_dataset(DataConfig(npz(x=X, y=Y), val=npz("b.npz", x=X[:, :2], y=Y)), "classes")


def test_a_label_out_of_range_is_named_with_its_row(npz):
    split = load_dataset(DataConfig(npz(x=X, y=Y)), "classes").train
    split.check_labels(4)
    with pytest.raises(TlflowError, match="label 3 in row 3 of `y` is out of range: the model has 3 outputs"):
        split.check_labels(3)


def test_gaps_and_idle_settings_are_warned_of(npz):
    warnings = load_dataset(DataConfig(npz(x=np.where(X == 4, np.nan, X), y=Y), target="y"), "classes").warnings
    assert "`data.target` has no effect" in warnings[0] and "NaN or infinity, as f32, in 1 place" in warnings[1]


def test_a_damaged_file_gives_its_own_rows_or_an_error(tmp_path, write):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    np.savez_compressed(tmp_path / "b.npz", x=X, y=Y)
    random, refused = np.random.default_rng(0), 0
    for trial in range(300):
        content = bytearray((tmp_path / "ab"[trial % 2]).with_suffix(".npz").read_bytes())
        content[random.integers(len(content))] ^= 1 << random.integers(8)
        try:
            split = load_dataset(
                DataConfig(write("c.npz", content[: -trial if trial % 5 == 0 else None])), "classes"
            ).train
            assert (split.arrays["x.x"] == X).all() and (split.arrays["y"] == Y).all()
        except TlflowError:
            refused += 1
    assert refused > 200


def test_a_short_idx_file_is_refused(write):
    with pytest.raises(TlflowError, match="ends before the 20 rows"):
        load_dataset(DataConfig({"x": write("x", idx(PIXELS)[:-1]), "y": write("y", idx(Y))}), "classes")


def test_a_warm_start_imports_nothing_heavy(npz, write):
    configs = [DataConfig(npz(x=X, y=Y), val=0.2), DataConfig(write("a.csv", "a,y\n1,0\n2,1\n"), target="y")]
    for config in configs:
        load_dataset(config, "classes")
    script = (
        f"import sys; from tlflow.data import *\nfor config in {configs}: load_dataset(config, 'classes').summary()\n"
        "print(*{'duckdb', 'PIL', 'urllib.request', 'tlflow.graph', 'numpy.random'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"


def test_labels_that_are_no_class_numbers_are_warned_of(npz):
    def warnings(y):
        return load_dataset(DataConfig(npz(x=X, y=y)), "classes").warnings

    assert "holds 10 negative labels, which the loss and the metrics skip" in warnings(Y % 2 * 2 - 1)[0]
    assert "looks one-hot" in warnings(np.eye(4)[Y])[0]
    assert warnings(Y) == warnings(np.c_[Y, Y, np.full(20, -100)]) == []


MOVED = AugmentConfig(flip=True, crop_padding=2)
MASKS = np.random.default_rng(0).integers(1, 9, (20, 6, 8))


def test_a_mask_of_classes_moves_with_its_image_and_is_skipped_beyond_the_edge(npz, batch):
    config = DataConfig(npz(x=MASKS.astype("u1"), hint=MASKS, y=MASKS.astype("u1")), augment=MOVED)
    given = batch(load_dataset(config, "classes").train, key=3)
    image = (given["x"][:, 0] * 255).round()
    assert (given["hint"] == image).all() and (given["y"] == np.where(image, image, -1)).all()
    assert (given["y"] == -1).any()


@pytest.mark.parametrize(
    "laid_out",
    [lambda x: x[:, None], lambda x: np.stack([x, x], -1), lambda x: x.repeat(2, 1).repeat(2, 2)],
    ids=["channels first", "channels last", "finer"],
)
def test_a_map_of_numbers_moves_with_its_image(npz, batch, laid_out):
    config = DataConfig(npz(x=MASKS[..., None] * 1.0, y=laid_out(MASKS) * 1.0), augment=MOVED)
    given = batch(load_dataset(config, "numbers").train, key=3)
    assert (given["y"] == laid_out(given["x"][..., 0])).all() and (given["x"][..., 0] != MASKS).any()


def test_a_target_that_cannot_move_is_not_left_behind_in_silence(npz):
    images = np.zeros((2, 16, 16), "u1")
    boxes = load_dataset(DataConfig(npz(x=images, y=np.ones((2, 4))), augment=MOVED), "numbers")
    assert "moves the images but not `y`" in boxes.warnings[0]
    with pytest.raises(TlflowError, match="cannot shift `y`"):
        load_dataset(DataConfig(npz(x=images, y=np.ones((2, 8, 8))), augment=MOVED), "numbers")


def test_an_integer_never_wraps(npz, tmp_path):
    with pytest.raises(TlflowError, match="row 1 of `x` holds 9223372036854775808"):
        load_dataset(DataConfig(npz(x=np.array([1, 2**63], "u8"), y=[0, 1])), "classes")
    write_tensors(tmp_path / "counts.safetensors", {"n": np.array([1, 2**31])}, {})
    with pytest.raises(TlflowError, match="`n` holds 2147483648, which does not fit the model's I32"):
        TensorFile(tmp_path / "counts.safetensors").read_into("n", np.empty(2, "i4"))
