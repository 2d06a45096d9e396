"""Exported libraries answer as `tlflow predict` does, and refuse wrong calls."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.export.library.host import (
    BAD_ARGUMENT,
    BAD_SIZE,
    BAD_VALUE,
    BAD_WORKSPACE,
    HERE,
    Library,
    answers,
    assert_same_answers,
    build,
    export,
    needs_cc,
    predict,
    run_example,
    tlflow,
    train,
)
from tests.project import ROOT
from tlflow import graph as g
from tlflow import load
from tlflow.graph.oracle import interpret
from tlflow.infer.trained import TrainedModel
from tlflow.runs.folder import RunFolder

pytestmark = needs_cc

MLP = {"source": "mlp.tl", "args": {"inputs": "$features", "hidden": 16, "outputs": "$outputs"}}


def test_the_example_predicts_as_tlflow_does(digits_library, pixels, digits_predicted):
    assert_same_answers(answers(run_example(digits_library, pixels)), digits_predicted)
    done = run_example(digits_library, [pixels[0], np.arange(65)])
    assert (done.returncode, done.stderr) == (1, "line 2: expected 64 numbers, with nan for a missing one\n")


def test_the_manuals_program(digits, digits_library, tmp_path):
    (tmp_path / "manual.c").write_text(
        re.findall(r"```c\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)[0]
    )
    printed = np.loadtxt(subprocess.check_output([build(tmp_path / "manual.c", digits_library)]).splitlines())
    np.testing.assert_allclose(printed, [*enumerate(load(digits)(np.zeros((1, 64)))[0])], atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_the_library_is_small_and_stands_alone(digits_library):
    assert digits_library.stat().st_size < 150_000
    listing = subprocess.check_output(["readelf", "-dW", "--dyn-syms", digits_library], text=True)
    assert re.findall(r"NEEDED.*\[(.*)\]", listing) == ["libm.so.6", "libc.so.6"]
    assert sorted(re.findall(r"(?:GLOBAL|WEAK) +\w+ +\d+ (\S+)", listing)) == ["mlp_forward", "mlp_forward_bytes"]


def test_any_batch_works_in_the_memory_that_it_asks_for(digits_library, pixels, digits_predicted):
    library, wanted = Library(digits_library), np.array([row[1:] for row in digits_predicted], float)
    batches = [*range(1, 30), 64, 513, len(pixels)]
    for batch in batches:
        odds = np.exp(library.output("forward", [batch], [pixels[:batch]], (batch, 10)))
        np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), wanted[:batch], rtol=1e-5, atol=2e-6)
    needs = [library.bytes("forward", batch, 1) for batch in batches]
    assert needs == sorted(needs)


def test_wrong_calls_get_a_status_and_a_message(digits_library, pixels):
    library, output = Library(digits_library), np.zeros((2, 10), np.float32)
    for batch in (0, -1, 2**20 + 1, 2**62):
        assert library.bytes("forward", batch, 1) == 0
        wanted = BAD_SIZE, f"`batch` must be from 1 to 1048576, and is {batch}"
        assert library.failure("forward", batch, pixels, output) == wanted
    assert library.bytes("forward", 1, 0) == 0
    assert library.failure("forward", 2, None, output) == (BAD_ARGUMENT, "`x` is null")
    needed = library.bytes("forward", 2, 1)
    wanted = BAD_WORKSPACE, f"this call needs a workspace of {needed} bytes, and has {needed - 1}"
    assert library.failure("forward", 2, pixels, output, room=needed - 1) == wanted
    assert not output.any()


@pytest.mark.parametrize("cc", [("cc", "-std=c99"), ("c++", "-std=c++11")], ids=["C", "C++"])
def test_two_models_share_a_program_and_threads(digits, digits_library, cc):
    if not shutil.which(cc[0]):
        pytest.skip(f"needs {cc[0]}")
    if not (other := digits / "other" / digits_library.name.replace("mlp", "other")).exists():
        export(digits, other.parent, "--name", "other")
    program = build(HERE / "two_models.c", digits_library, other, cc=cc)
    assert subprocess.check_output([program], text=True, timeout=60) == "20 shared calls\n"


def test_users_text_stays_text(tmp_path):
    texts = ['a"); system("x', "*/ #error /*", "back\\", "??/", "%s%n${name}", "größe 日本", "one\x1b7", "\u202eevil"]
    quoted = ['"' + text.replace('"', '""') + '"' for text in texts]
    rows = [",".join([*[str(k % 5)] * 7, quoted[k % 8], quoted[k // 3 % 8]]) for k in range(48)]
    (tmp_path / "t.csv").write_text("\n".join([",".join([*quoted, "label"]), *rows]), encoding="utf-8")
    run = train(tmp_path, MLP, {"train": "t.csv", "target": "label"})
    library = export(run, tmp_path / "lib")
    (tmp_path / "names.c").write_text("""#include <stdio.h>
        #include "mlp.h"
        static void list(const char *const *names) { while (*names) printf("%s|", *names++); }
        int main(void) { list(mlp_columns); list(mlp_categories[7]); list(mlp_classes); return !!mlp_categories[0]; }
    """)
    printed = subprocess.check_output([build(tmp_path / "names.c", library)]).decode().split("|")[:-1]
    assert printed == [*texts, *sorted(texts), *sorted(texts)]
    assert "\u202e" not in Library(library).header
    assert run_example(library, [np.zeros(8)]).stdout.partition("\t")[0] in texts


def test_a_table_goes_in_and_comes_out_in_its_own_units(tmp_path):
    rows = [f"{1000 + 7 * k if k % 9 else ''},{['oslo', 'rome'][k % 2]},{5000 + 30 * k}" for k in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["area,city,price", *rows]))
    (tmp_path / "new.csv").write_text("area,city\n1100,rome\n,oslo\n900,lima\n1200,\n")
    run = train(tmp_path, MLP, {"train": "t.csv", "target": "price"}, loss="mse")
    library = export(run, tmp_path / "lib")
    raw = [[1100, 1], [np.nan, 0], [900, 2], [1200, np.nan]]
    assert_same_answers(answers(run_example(library, raw)), predict(run, tmp_path / "new.csv"), labels=0)
    for index in (3, -1, 0.5):
        x, output = np.array([[1, 0], [1, index]], np.float32), np.zeros(2, np.float32)
        message = f"{index} in row 1 is not an index into its column's categories (with batch 2)"
        assert Library(library).failure("forward", 2, x, output) == (BAD_VALUE, message)


def test_two_classes_from_one_logit(tmp_path):
    (tmp_path / "t.csv").write_text("\n".join(["u,label", *(f"{k},{['no', 'yes'][k > 9]}" for k in range(20))]))
    run = train(tmp_path, MLP, {"train": "t.csv", "target": "label"}, loss="binary_cross_entropy")
    got = answers(run_example(export(run, tmp_path / "lib"), range(20)))
    assert_same_answers(got, predict(run, tmp_path / "t.csv"))


def test_images_go_in_as_pixels(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 1, 8, 8), dtype=np.uint8)
    model = {"source": "cnn.tl", "args": {"classes": 3, "size": 8, "width": 8, "hidden": 16}}
    run = train(tmp_path, model, {"x": images, "y": np.arange(6) % 3}, "data.image.mean=[0.4]", "data.image.std=[0.2]")
    library = export(run, tmp_path / "lib")
    assert_same_answers(answers(run_example(library, images)), predict(run, tmp_path / "train.npz"))
    got = Library(library).output("forward", [6], [images], (6, 3))
    np.testing.assert_allclose(got[:1], Library(library).output("forward", [1], [images], (1, 3)), atol=1e-6)


def test_a_transformer_takes_any_length_up_to_its_context(tmp_path):
    (tmp_path / "t.txt").write_text("the quick brown fox " * 9)
    model = {"source": "gpt.tl", "args": {"vocab": "$vocab", "context": 8, "width": 16, "heads": 2, "layers": 1}}
    run = train(tmp_path, model, {"train": "t.txt", "context": 8})
    library = Library(path := export(run, tmp_path / "lib"))
    assert "#define GPT_FORWARD_MAX_LENGTH 8\n" in library.header
    ids = np.random.default_rng(0).integers(16, size=(3, 8))
    wanted = load(run)(ids)
    for batch, length in [(1, 1), (1, 8), (3, 5), (2, 8)]:
        got = library.output("forward", [batch, length], [ids[:batch, :length].copy()], (batch, length, 16))
        np.testing.assert_allclose(got, wanted[:batch, :length], atol=1e-5)
    alphabet = sorted(set("the quick brown fox"))
    assert answers(run_example(path, ids[:1])) == [[alphabet[k] for k in wanted[0].argmax(1)]]

    assert library.failure("forward", 1, 9, ids, wanted) == (BAD_SIZE, "`length` must be from 1 to 8, and is 9")
    for wrong in (-1, 16, 2**31):
        ids[2, 3] = wrong
        status, message = library.failure("forward", 3, 8, ids, wanted)
        assert status == BAD_VALUE
        assert re.fullmatch(rf"gpt\.tl:\d+: .* {wrong} in row 2 is outside 0\.\.16 \(with batch 3, length 8\)", message)


def test_a_recurrent_model_takes_a_series_of_any_length(tmp_path):
    data = {"train": str(ROOT / "configs/sea_temperature.csv"), "time": "month", "target": "celsius", "context": 6}
    model = {"source": "gru.tl", "args": {"inputs": "$features", "hidden": 16, "outputs": "$outputs"}}
    run = train(tmp_path, model, data | {"horizon": 2}, loss="mse")
    library, trained = Library(export(run, tmp_path / "lib")), TrainedModel(RunFolder.open(run))
    model, fitted = trained.factory.model.configured, trained.run.preprocessing
    for batch, length in [(1, 6), (5, 1), (2, 40)]:
        x = np.random.default_rng(0).uniform(1, 12, (batch, length, 3)).astype(np.float32)
        with g.staging():
            output = model.forward(fitted.scale({"x": g.input("x", x.shape)}), model.evaluation_context()).output
        wanted = interpret(g.Function({"y": fitted.unscale(output)}), trained.arrays | {"x": x})["y"]
        np.testing.assert_allclose(library.output("forward", [batch, length], [x], (batch, 2)), wanted, rtol=1e-5)


def test_several_inputs(tmp_path):
    arrays = {"int": np.arange(6) % 5, "errno": np.random.default_rng(0).random((6, 2), np.float32)}
    run = train(tmp_path, {"struct": "Pair"}, arrays | {"y": np.arange(6) % 3})
    library = export(run, tmp_path / "lib")
    assert "const int64_t *in_int, const float *in_errno" in Library(library).header
    rows = np.column_stack([*arrays.values()])
    assert_same_answers(answers(run_example(library, rows)), predict(run, tmp_path / "train.npz"))


def test_tied_and_narrow_weights(tmp_path):
    ids = np.arange(64)
    run = train(tmp_path, {"struct": "Tied"}, {"x": ids, "y": ids})
    path = export(run, tmp_path / "lib")
    np.testing.assert_allclose(Library(path).output("forward", [64], [ids], (64, 64)), load(run)(ids), atol=1e-5)


@pytest.fixture(scope="module")
def autoencoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("autoencoder")
    (folder / "t.csv").write_text("a,b,c\n" + "8,1,0\n12,5,6\n" * 4)  # means 10, 3, 3 and deviations 2, 2, 3
    return train(folder, {"struct": "AutoEncoder", "args": {"inputs": 3}}, {"train": "t.csv"}, loss="model")


def test_other_methods(autoencoder, tmp_path):
    methods = [f"--method={name}" for name in ("encode", "decode", "both", "checked", "pairs")]
    library = Library(export(autoencoder, tmp_path, *methods))
    assert "auto_encoder_forward" not in library.header
    tlflow("export", autoencoder, "-o", tmp_path / "weights")
    w, x = load_file(tmp_path / "weights"), np.array([[1, 2, 3], [14, 0, -6]], np.float32)
    code = library.output("encode", [2], [x], (2, 2))
    np.testing.assert_allclose(
        code, (x - [10, 3, 3]) / [2, 2, 3] @ w["encoder.weight"].T + w["encoder.bias"], atol=1e-6
    )
    decoded = library.output("decode", [2], [code], (2, 3))
    np.testing.assert_allclose(decoded, code @ w["decoder.weight"].T + w["decoder.bias"], atol=1e-6)
    first, second = np.zeros_like(code), np.full(2, 9)
    library("both", 2, x, first, second)
    np.testing.assert_equal((first, second), (code, code.argmax(1)))
    status, message = library.failure("checked", 2, x * 100, decoded)
    assert status == BAD_VALUE and '100%s too "large" %n' in message

    values = np.arange(12.0).reshape(2, 6)
    np.testing.assert_equal(library.output("pairs", [2, 6], [values], (2, 3), float), [[1, 5, 9], [13, 17, 21]])
    status, message = library.failure("pairs", 2, 5, values, values.copy())
    assert status == BAD_SIZE
    assert re.fullmatch(r"models\.tl:\d+: .*pairs need an even count \(with batch 2, x_size1 5\)", message)


def test_remainders_are_exact_without_fused_multiply_adds(autoencoder, tmp_path):
    library = Library(export(autoencoder, tmp_path, "--method=wrapped", "--cpu=generic"))
    values = np.array([[1e10, -1e30, 0.5]])
    wanted = np.fmod(values, 3) + np.fmod(values.astype(np.float32), 7)
    np.testing.assert_equal(library.output("wrapped", [1, 3], [values], (1, 3), float), wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "encod"], "has no method `encod`; did you mean `encode`?"),
        (["--method", "scaled"], r"models.tl:\d+:\d+: `scaled` cannot be given `by`"),
        (["--method", "width"], r"models.tl:\d+:\d+: `[\w:]*width` must return a tensor"),
        (["--method", "train"], "cannot have a method called `train`"),
        (["--name", "a-b"], "`a-b` cannot begin the names of a C library"),
        (["--name", "../up"], "cannot begin the names"),
        (["--cpu", "avx3"], "there is no CPU target `avx3`; did you mean `avx2`"),
        (["--platform", "aarch64-linux"], "did you mean `aarch64-linux-gnu`"),
        (["--platform", "aarch64-linux-gnu", "--cpu", "avx2"], "`avx2` is not a CPU of aarch64-linux-gnu"),
    ],
)
def test_refusals_write_nothing(autoencoder, tmp_path, options, message):
    assert re.search(message, tlflow("export", autoencoder, "--format=lib", "-o", tmp_path / "lib", *options, code=1))
    assert not (tmp_path / "lib").exists()


def test_too_many_weights_are_refused(autoencoder, monkeypatch):
    monkeypatch.setattr("tlflow.export.library.image.MOST_BYTES", 200)
    assert "holds at most 200 bytes of tensors" in tlflow("export", autoencoder, "--format=lib", code=1)


def test_options_of_a_library_need_its_format(autoencoder):
    assert "applies only to --format lib" in tlflow("export", autoencoder, "--train", code=2)


def test_lapack_is_refused_with_its_line(tmp_path):
    pytest.importorskip("scipy_openblas32")
    tlflow("train", ROOT / "configs/gp.yaml", f"output={tmp_path / 'run'}", "train.steps=1", "data.val=0.9")
    assert re.search(
        r"gp\.tl:\d+:\d+: this operation calls LAPACK",
        tlflow("export", tmp_path / "run", "--format=lib", "--train", code=1),
    )


def test_an_export_gives_the_same_bytes_each_time(digits, digits_library, tmp_path):
    export(shutil.copytree(digits, tmp_path / "moved"), tmp_path / "again")
    for file in (tmp_path / "again").iterdir():
        assert file.read_bytes() == digits_library.with_name(file.name).read_bytes(), file.name
