import contextlib
import json
import random
from pathlib import Path

import pytest

from tlflow.base.errors import TlflowError
from tlflow.config import as_plain, dump_config, load_config
from tlflow.config.reference import json_schema, reference_page

ROOT = Path(__file__).parents[2]
BASE = "model: {source: m.tl}\ndata: {train: d.csv}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def load(text="", *overrides, base=BASE):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else (base + text).encode())
        return load_config(tmp_path / "c.yaml", overrides)

    return load


def refusal(load, *arguments, **options):
    with pytest.raises(TlflowError) as caught:
        load(*arguments, **options)
    return str(caught.value)


def test_the_schema_types_each_scalar(load, tmp_path):
    config = load(
        "optimizer: {lr: 1e-3}\noutput: 695e0514\ntrain: {steps: 1e3, seed: 010, shuffle: No}\n"
        "loss: {name: cross_entropy, class_weights: {no: 1, yes: 2, on: 3, 01: 4, 1: 5}}"
    )
    assert config.optimizer.lr == 0.001
    assert config.output == str(tmp_path / "695e0514")
    assert (config.train.steps, config.train.seed, config.train.shuffle) == (1000, 10, False)
    assert config.loss.class_weights == {"no": 1, "yes": 2, "on": 3, "01": 4, "1": 5}


def test_quotes_do_not_change_a_type(load):
    assert load("", "data.val='0.2'", "checkpoint.every='5'") == load("", "data.val=0.2", "checkpoint.every=5")


def test_model_arguments_are_typed_by_their_spelling(load):
    config = load("", 'model.args={a: 1, b: 1.0, c: 1e-3, d: true, e: no, f: "7", g: [1, 2], h: $classes}')
    expected = {"a": 1, "b": 1.0, "c": 0.001, "d": True, "e": "no", "f": "7", "g": (1, 2), "h": "$classes"}
    assert repr(config.model.args) == repr(expected)


def test_a_saved_config_reads_back_the_same(load, tmp_path):
    config = load(
        "optimizer: {name: sgd, momentum: 0.9, groups: [{match: '*.bias', lr: 1e-7}]}\nmetrics: []",
        'model.args={text: "1e-3", word: "null", flag: "true", list: [], odd: "é: #\\n"}',
        "data.columns={007: id, 'null': ignore}",
    )
    (tmp_path / "saved.yaml").write_text(dump_config(as_plain(config)), encoding="utf-8")
    assert load_config(tmp_path / "saved.yaml") == config


def test_paths_follow_the_file_or_the_working_folder(load, tmp_path):
    (tmp_path / "bases").mkdir()
    (tmp_path / "bases/b.yaml").write_text("model: {source: m.tl}\ndata: {root: sets, train: a.csv, val: b.csv}")
    config = load("extends: bases/b.yaml\noutput: out", "data.val=here.csv", base="")
    assert config.model.source == str(tmp_path / "bases/m.tl")
    assert config.data.train == str(tmp_path / "bases/sets/a.csv")
    assert config.data.val == str(tmp_path / "work/here.csv")
    assert config.output == str(tmp_path / "out")
    assert load("", "data.root=https://example.org/sets/").data.train == "https://example.org/sets/d.csv"


def test_layers_merge_and_displace(load):
    text = "loss: cross_entropy\ntrain: {epochs: 3, seed: 5}\noptimizer: {betas: [0.8, 0.9], groups: [{match: a}]}"
    config = load(text, "train.steps=7", "optimizer.name=sgd", "loss.label_smoothing=0.1", "optimizer.groups.0.lr=2")
    assert (config.train.steps, config.train.epochs, config.train.seed) == (7, None, 5)
    assert (config.optimizer.name, config.optimizer.groups[0].lr, config.loss.label_smoothing) == ("sgd", 2, 0.1)
    assert load(text, "train.seed=null").train.seed == 0
    assert load("", "model.freeze=*.bias").model.freeze == ("*.bias",)
    assert load("", "model.freeze=a", "model.trainable=[b, c]").model.freeze == ()


def test_anchors_and_merge_keys(load):
    config = load("optimizer:\n  groups:\n  - &g {match: a, lr: 0.5}\n  - {<<: *g, match: b}")
    assert [(group.match, group.lr) for group in config.optimizer.groups] == [(("a",), 0.5), (("b",), 0.5)]


def test_files_as_editors_save_them(load):
    clean = load("train:\n  epochs: 3\n")
    assert (
        load(b"\xef\xbb\xbf---\r\n" + (BASE + "train:\n  epochs: 3  # few\n---\n").replace("\n", "\r\n").encode())
        == clean
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("optimizer: {lr: 1}\noptimizer: {lr: 2}", ["c.yaml:4:1", "set twice", "c.yaml:3:1"]),
        ("optimiser: {}", ["c.yaml:3:1", "did you mean `optimizer`"]),
        ("lr: 0.1", ["did you mean `optimizer.lr`"]),
        ("optimizer.lr: 0.1", ["nest the keys"]),
        ("optimizer:\n  lr: 0,1", ["c.yaml:4:3", "must be a number, not `0,1`"]),
        ("optimizer: {lr: .nan}", ["must be a number"]),
        ("optimizer: {lr: 1e300}", ["at most 3.4e+38"]),
        ("train:\u00a0\n  epochs: 2", ["line 3 has the space U+00A0"]),
        ("```", ["Markdown fence"]),
        ("optimizer: {lr: -1}", ["at least 0"]),
        ("optimizer: {name: AdamW}", ["did you mean `adamw`"]),
        ("optimizer: {name: adam, momentum: 0.9}", ["applies to `sgd`, `muon`, `rmsprop`, not to `adam`"]),
        ("optimizer: {betas: [0.9]}", ["a list of 2, not a list of 1"]),
        ("optimizer: {groups: [{lr: 1}]}", ["`optimizer.groups.0.match` is missing"]),
        ("train: {epochs: 1, steps: 2}", ["not both"]),
        ("train: {batch_size: 1.5}", ["a whole number"]),
        ("train: {patience: 2}", ["c.yaml:3:9", "needs `data.val`"]),
        ("train:\n\tepochs: 2", ["c.yaml:4", "never tabs"]),
        ("train: {epochs: 2", ["invalid YAML"]),
        ("metrics: [acuracy]", ["c.yaml:3", "did you mean `accuracy`"]),
        ("metrics: [rmse]", ["does not apply to `loss: cross_entropy`"]),
        ("metrics: [*.bias]", ["needs quotes"]),
        ("checkpoint: {every: often}", ["c.yaml:3:14", "such as `30s`"]),
        ("checkpoint: {monitor: accuracy}", ["did you mean `val_accuracy`"]),
        ("schedule: {name: step}", ["step_size"]),
        ("schedule: {name: cosine, min_lr: 1}", ["above `optimizer.lr`"]),
        ("device: metal", ["not supported"]),
        ("threads: !!python/object:os.system x", ["tags"]),
        ("extends: c.yaml", ["circle"]),
        ("extends: absent.yaml", ["c.yaml:3:1", "absent.yaml", "No such file"]),
        ("---\ntrain: {}", ["one YAML document"]),
        ("output: a\x01", ["c.yaml:3", "control character"]),
    ],
)
def test_mistakes_name_their_place(load, text, expected):
    message = refusal(load, text)
    assert all(part in message for part in expected), message


def test_mistakes_in_overrides(load):
    assert "`optimizer.lrr=0.1`: unknown key `optimizer.lrr`; did you mean `lr`?" in refusal(
        load, "", "optimizer.lrr=0.1"
    )
    assert "KEY=VALUE" in refusal(load, "", "train.epochs")
    assert "has 1 entries" in refusal(load, "metrics: [f1]", "metrics.3=auc")
    assert "`model` is missing" in refusal(load, "", base="")
    assert "UTF-8" in refusal(load, BASE.encode("utf-16"))


def test_limits(load):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    assert "at most 100,000 values" in refusal(load, bomb)
    assert "32 levels" in refusal(load, "a: " + "[" * 500)
    assert "1 MiB" in refusal(load, "#" * (2 << 20))
    assert "whole number" in refusal(load, f"train: {{seed: {'9' * 5000}}}")


def test_any_input_gives_a_config_or_a_diagnostic(load):
    rng = random.Random(0)
    clean = (ROOT / "configs/mlp.yaml").read_text(encoding="utf-8")
    keys = [
        f"{name}.{key}" for name, section in as_plain(load()).items() if isinstance(section, dict) for key in section
    ]
    pieces = [
        *"[]{}:,-&*!|>'\"#%@`?~ \t\n\0é\u2028",
        "<<",
        "null",
        "1e999",
        "extends",
        "&a ",
        "*a",
        "---",
        "name",
        "0",
        "\\",
    ]
    accepted = 0
    for _ in range(600):
        text = list(clean)
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(8)] = rng.choices(pieces, k=rng.randrange(4))
        overrides = [f"{rng.choice(keys)}={''.join(rng.choices(pieces, k=rng.randrange(4)))}"][: rng.randrange(2)]
        with contextlib.suppress(TlflowError):
            dump_config(as_plain(load("".join(text), *overrides, base="")))
            accepted += 1
    assert 50 < accepted < 550


def test_the_json_schema_lists_every_key_with_its_bounds():
    schema = json.loads(json.dumps(json_schema()))
    optimizer = schema["properties"]["optimizer"]["anyOf"]
    assert optimizer[1] == {"enum": ["sgd", "adam", "adamw", "lion", "muon", "rmsprop", "adagrad"]}
    assert optimizer[0]["additionalProperties"] is False
    assert optimizer[0]["properties"]["momentum"]["anyOf"][0] == {"type": "number", "minimum": 0, "exclusiveMaximum": 1}


def test_the_reference_page_is_current():
    assert (ROOT / "docs/config.md").read_text(encoding="utf-8") == reference_page().rstrip() + "\n", (
        "run: tlflow schema --markdown > docs/config.md"
    )
