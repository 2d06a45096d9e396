"""Updates of only the rows that a batch looks up."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import tlflow
from tests.compiler.engine import run_compiled
from tests.export.library.host import BAD_VALUE, Library, export
from tests.training import test_ranks
from tests.training.tables import BATCH, COUNT, IDS, LAZY, PLAIN, TARGETS, configure
from tests.training.test_optimizers import last_tensors
from tlflow import graph as g
from tlflow.training.staging.rows import Lookup, gradient_by_rows

BATCHES = list(zip(IDS.reshape(-1, BATCH, 4), TARGETS.reshape(-1, BATCH, 3)))
TABLE_BYTES = COUNT * 3 * 4


def first_weights(project):
    project.train("train.steps=0", "output=first")
    return tlflow.load("first").weights()


def pairs_gradients(table, gain, ids, targets):
    first, others = table[ids[:, 0]], table[ids[:, 1:]].mean(1)
    error = 2 * (first * others * gain - targets) / targets.size
    of_table = np.zeros_like(table)
    np.add.at(of_table, ids[:, 0], error * others * gain)
    np.add.at(of_table, ids[:, 1:], (error * first * gain / 3)[:, None])
    return {"table": of_table, "gain": (error * first * others).sum(0)}


def in_numpy(weights, name, lr, sparse=(), weight_decay=0, clip_norm=np.inf, momentum=0, betas=(0, 0), eps=0):
    weights = {path: x.astype(np.float64) for path, x in weights.items()}
    firsts, seconds = ({path: np.zeros_like(x) for path, x in weights.items()} for _ in range(2))
    for step, (ids, targets) in enumerate(BATCHES, 1):
        gradients = pairs_gradients(**weights, ids=ids, targets=targets)
        factor = min(1, clip_norm / (np.sqrt(sum((x**2).sum() for x in gradients.values())) + 1e-6))
        for path, weight in weights.items():
            rows, first, second = np.unique(ids) if path in sparse else ..., firsts[path], seconds[path]
            gradient = factor * gradients[path][rows]
            if name == "adamw":
                weight[rows] *= 1 - lr * weight_decay
            else:
                gradient += weight_decay * weight[rows]
            if name == "sgd":
                first[rows] = momentum * first[rows] + gradient
                weight[rows] -= lr * first[rows]
                continue
            first[rows] += (1 - betas[0]) * (gradient - first[rows])
            second[rows] += (1 - betas[1]) * (gradient**2 - second[rows])
            root = np.sqrt(1 - betas[1] ** step)
            divisor = np.sqrt(second[rows]) + (eps if path in sparse else eps * root)
            weight[rows] -= lr * root / (1 - betas[0] ** step) * first[rows] / divisor
    return weights


def assert_trained_to(wanted, run="runs/c"):
    for path, got in tlflow.load(run).weights().items():
        assert_allclose(got, wanted[path], 1e-5, 1e-6, err_msg=path)


@pytest.mark.parametrize(
    "optimizer",
    [
        PLAIN,
        PLAIN | {"clip_norm": 0.1},
        PLAIN | {"momentum": 0.9, "weight_decay": 0.1, "sparse": ["table"]},
        LAZY,
        LAZY | {"name": "adamw", "weight_decay": 0.5, "clip_norm": 0.1},
    ],
    ids=["plain", "clipped", "momentum", "adam", "adamw"],
)
def test_a_step_equals_numpys_and_needs_no_second_table(project, optimizer):
    configure(project, optimizer)
    project.train()
    assert_trained_to(in_numpy(first_weights(project), **optimizer))
    assert project.json("check")["memory"]["activations"] < TABLE_BYTES / 20


def test_decay_still_reaches_every_row_unless_a_group_has_none(project):
    optimizer = PLAIN | {"weight_decay": 0.1}
    configure(project, optimizer)
    project.train()
    assert_trained_to(in_numpy(first_weights(project), **optimizer))
    spared = project.json("check", "optimizer.groups=[{match: table, weight_decay: 0}]")
    assert spared["memory"]["activations"] < TABLE_BYTES / 20


def test_a_table_with_another_use_is_dense_and_cannot_be_called_sparse(project):
    configure(project, PLAIN | {"lr": 1e-3}, "Tied", count=200)
    table = first_weights(project)["table"].astype(np.float64)
    for ids, targets in BATCHES:
        error = 2 * (table[ids % 200].mean(1) + table.sum(0) - targets) / targets.size
        table -= 1e-3 * error.sum(0)
        np.add.at(table, ids % 200, -1e-3 * error[:, None] / 4)
    project.train()
    assert_trained_to({"table": table})
    for more in ([], ["train.accumulate=2"]):
        said = project.refusal("check", "optimizer.sparse=[table]", *more)
        assert "`optimizer.sparse` names `table`, whose gradient does not come from lookups" in said
    assert "matches nothing; did you mean `table`" in project.refusal("check", "optimizer.sparse=[tabel]")


def test_accumulated_batches_update_the_rows_of_any_of_them(project):
    configure(project, LAZY)
    project.train(f"train.batch_size={BATCH // 2}", "train.accumulate=2")
    assert_trained_to(in_numpy(first_weights(project), **LAZY))


@test_ranks.needs_mpi
def test_ranks_update_the_rows_of_any_of_them(project):
    configure(project, LAZY)
    test_ranks.train(2)
    assert_trained_to(in_numpy(first_weights(project), **LAZY))


def test_averages_move_in_every_row_and_a_run_resumes_to_the_same_bits(project):
    configure(project, LAZY)
    project.train("train.ema=0.5", "checkpoint.every=1")
    tables = [load_file(path)["weight/table"] for path in project.checkpoints()]
    wanted = first_weights(project)["table"]
    for table, decay in zip(tables, (1 / 10, 2 / 11, 3 / 12), strict=True):
        wanted = decay * wanted + (1 - decay) * table
    assert_allclose(tlflow.load("runs/c").weights()["table"], wanted, atol=1e-6)
    project.train("train.ema=0.5", "train.steps=1", "output=broken")
    project.train("train.ema=0.5", "output=broken", "threads=3", "--resume")
    assert project.state("broken") == project.state()


def test_a_16_bit_table_moves_through_the_rows_of_its_master_copy(project):
    configure(project, PLAIN | {"lr": 1e-3}, "Narrow", count=200)
    project.train("train.steps=1")
    wanted = np.ones((200, 3))
    np.add.at(wanted, IDS[:BATCH, 0] % 200, -1e-3 * 2 * (1 - TARGETS[:BATCH]) / (3 * BATCH))
    assert_allclose(last_tensors(project, "runs/c")["master/table"], wanted, 0, 3e-6)


@pytest.mark.parametrize("optimizer", [PLAIN, LAZY], ids=["plain", "adam"])
def test_an_exported_library_takes_the_same_steps_in_place(project, optimizer):
    configure(project, optimizer)
    wanted = in_numpy(first_weights(project), **optimizer)
    library = Library(export("first", Path("lib").absolute(), "--train"))
    state, loss = library.state(), np.zeros((), np.float32)
    assert library.failure("train", state, BATCH, 0.1, IDS[:BATCH], TARGETS[:BATCH] * np.inf, loss)[0] == BAD_VALUE
    assert_array_equal(state, library.state())
    for ids, targets in BATCHES:
        library("train", state, BATCH, optimizer["lr"], ids, targets, loss, room=TABLE_BYTES // 20)
    assert_allclose(library.read(state, "table", wanted["table"].astype(np.float32)), wanted["table"], 1e-5, 1e-6)


@pytest.mark.parametrize("count", [7, 1 << 16, (1 << 16) + 1, 1 << 30])
def test_the_last_place_of_each_id_gets_its_whole_gradient(count):
    rng = np.random.default_rng(0)
    ids = rng.choice(np.array([0, 1, 15, 16, 17, 256, 4096, 65_536, -17, -16, -1]) % count, 60)
    with g.staging():
        lookup = Lookup(g.input("ids", [60], g.DType.i64), g.constant(1.0, [60]))
        function = g.Function({"sums": gradient_by_rows(g.constant(0.0, [count]), [lookup]).values})
    wanted = [0 if x in ids[k + 1 :] else np.count_nonzero(ids == x) for k, x in enumerate(ids)]
    assert_array_equal(run_compiled(function, {"ids": ids})["sums"], wanted)


@pytest.mark.peers
def test_adam_on_a_sparse_table_is_pytorchs_sparse_adam(project):
    import torch

    configure(project, LAZY)
    weights = {path: torch.tensor(x, requires_grad=True) for path, x in first_weights(project).items()}
    settings = {key: LAZY[key] for key in ("lr", "betas", "eps")}
    optimizers = torch.optim.SparseAdam([weights["table"]], **settings), torch.optim.Adam([weights["gain"]], **settings)
    for ids, targets in BATCHES:
        rows = torch.nn.functional.embedding(torch.tensor(ids), weights["table"], sparse=True)
        output = rows[:, 0] * rows[:, 1:].mean(1) * weights["gain"]
        torch.nn.functional.mse_loss(output, torch.tensor(targets)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    project.train()
    assert_trained_to({path: x.detach().numpy() for path, x in weights.items()})


ROW_ADAGRAD = """struct Own { sum: Tensor }
impl Own {
    fn new(weight: Tensor) -> Own { Own(weight.mean(AXIS, true) * 0.0 + 0.1) }
    fn update(self, weight: Tensor, gradient: Tensor, lr: f32, step: i64) -> Tensor {
        self.sum += (gradient * gradient).mean(AXIS, true);
        weight - gradient / self.sum.sqrt() * lr
    }
}"""


def test_an_optimiser_with_a_number_for_each_row_is_sparse_however_the_step_is_divided(project):
    Path("own.tl").write_text(ROW_ADAGRAD.replace("AXIS", "-1"))
    configure(project, {"source": "own.tl", "lr": 0.1, "sparse": ["table"]}, count=30)
    whole = project.weights(project.train()["run"])["table"]
    halves = project.weights(project.train("train.batch_size=4", "train.accumulate=2")["run"])["table"]
    assert_allclose(whole, halves, atol=1e-6)


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("optimizer", [{"name": "muon"}, {"source": "own.tl"}])
def test_an_optimiser_that_combines_rows_is_refused(project, optimizer, count):
    Path("own.tl").write_text(ROW_ADAGRAD.replace("AXIS", "0"))
    configure(project, optimizer | {"sparse": ["table"]}, count=count)
    refusal = project.refusal("train", "c.yaml")
    assert refusal.startswith("c.yaml:") and "combines the rows of `table`" in refusal
