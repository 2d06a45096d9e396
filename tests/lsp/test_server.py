import json
import random
import re

import pytest

from tests.lang.cases import ROOT
from tests.lsp.editor import Editor
from tlflow.lang.syntax.parser import _parser

MODEL = """use nn::*;

// Two layers.
struct Net { hidden: Linear, output: Linear }

impl Net {
    fn new(inputs: i64) -> Net { Net { hidden: Linear::new(inputs, 32), output: Linear::new(32, 10) } }

    // The scores of each row.
    fn forward(self, x: Tensor<f32, [B, _]>) -> Tensor<f32, [B, 10]> {
        let features = doubled(self.hidden.forward(x).relu());
        let rows = features.dim(0);
        self.output.forward(features)
    }
}

fn doubled(t: Tensor) -> Tensor { let twice = t * 2; twice }
"""


@pytest.fixture(scope="module")
def running():
    yield (editor := Editor())
    assert editor.quit() == 0


@pytest.fixture
def edit(running, tmp_path):
    """Types the model, with one piece replaced."""
    yield lambda old="", new="": running.type(tmp_path / "my net.tl", MODEL.replace(old, new, 1))
    running.close_all()


def with_line(text):
    return "        let rows", f"        {text}\n        let rows"


def spans(diagnostics):
    return [(one.range.start.line + 1, one.range.start.character, one.range.end.character) for one in diagnostics]


def test_errors_come_and_go(edit):
    assert edit().diagnostics() == []
    (error,) = found = edit(".relu()", ".rleu()").diagnostics()
    assert error.message == "`Tensor` has no method `rleu`; did you mean `relu`?" and spans(found) == [(11, 54, 58)]
    (error,) = edit("new(32, 10)", "new(31, 10)").diagnostics()
    assert error.range.start.line + 1 == 13 and "31" in error.message and "32" in error.message
    (error,) = edit("dim(0);", "dim(0)").diagnostics()
    assert "expected `;`" in error.message
    assert edit().diagnostics() == []


def test_columns_count_utf16_units_and_lines_may_end_in_any_way(running, tmp_path):
    running.type(tmp_path / "a.tl", '// \u2028\x0c\r\nlet s = "😀😀"; let n = s.le$n() + slip;\r\n')
    assert spans(running.diagnostics()) == [(2, 34, 38)]
    assert "String.len() -> i64" in running.hover()
    running.close_all()


def test_an_unsaved_import_is_used_and_its_error_is_shown(running, tmp_path):
    (library := tmp_path / "parts.tl").write_text("fn one() -> i64 { 1 }")
    main = tmp_path / "main.tl"
    assert running.type(main, "use parts::*; let n: i64 = one();").diagnostics() == []
    running.type(library, 'fn one() -> String { "1" }')
    assert [one.message for one in running.diagnostics(main)] == ["expected i64 for `n`, found String"]
    running.type(library, "fn one() -> i64 { slip }")
    (error,) = running.diagnostics(main)
    assert (
        "parts.tl:1:19: unknown name" in error.message and error.related_information[0].location.uri == library.as_uri()
    )
    running.close_all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("let feat$ures", ["features: f32[B, 32]"]),
        ("forward($x)", ["x: f32[B, inputs]"]),
        ("let ro$ws", ["rows: i64 = B"]),
        ("let tw$ice", ["twice: f32[B, 32]"]),
        (".re$lu", ["Tensor.relu() -> Tensor", "The larger of `x` and 0.", "Here it gives `f32[B, 32]`."]),
        ("self.hid$den", ["hidden: Linear"]),
        ("Linear::n$ew", ["fn Linear::new(inputs: i64, outputs: i64, bias: bool = true) -> Linear"]),
        ("fn for$ward", ["fn Net::forward(self, x: Tensor<f32, [B, _]>) -> Tensor<f32, [B, 10]>", "of each row."]),
        ("-> N$et", ["Net(hidden: Linear, output: Linear)", "Two layers."]),
    ],
)
def test_hover(edit, name, expected):
    editor = edit(name.replace("$", ""), name)
    assert all(text in editor.hover() for text in expected), editor.hover()


def test_shapes_outlast_an_error_in_another_line(edit):
    edit().diagnostics()
    assert "features: f32[B, 32]" in edit("        let features", "slip;\n        let feat$ures").hover()


def test_inlay_hints(edit):
    editor = edit()
    editor.diagnostics()
    found = [(hint.position.line + 1, hint.position.character, hint.label) for hint in editor.hints()]
    assert found == [(11, 20, ": f32[B, 32]"), (12, 16, ": i64 = B"), (17, 43, ": f32[B, 32]")]


@pytest.mark.parametrize(
    ("name", "file", "line"),
    [
        ("forward(feat$ures)", "my%20net.tl", "let features ="),
        ("= dou$bled(", "my%20net.tl", "fn doubled"),
        ("self.out$put", "my%20net.tl", "struct Net"),
        ("{ hid$den: Linear::", "my%20net.tl", "struct Net"),
        ("hidden.for$ward", "nn.tl", "fn forward(self, x: Tensor) -> Tensor"),
        ("Lin$ear::new", "nn.tl", "struct Linear"),
        ("hidden: Lin$ear,", "nn.tl", "struct Linear"),
        ("use n$n", "nn.tl", "// Layers"),
    ],
)
def test_definition(edit, name, file, line):
    found = edit(name.replace("$", ""), name).definition()
    text = (ROOT / "tlflow/lang/std/nn.tl").read_text() if file == "nn.tl" else MODEL
    assert found.uri.endswith(file) and line in text.split("\n")[found.range.start.line]


@pytest.mark.parametrize(
    ("typed", "offered", "absent"),
    [
        ("features.$", {"relu", "matmul", "clone"}, {"push", "x", "let"}),
        ("let y = self.$", {"hidden", "forward"}, {"new", "relu"}),
        ("if self.hidden.we$", {"weight", "bias"}, {"hidden"}),
        ("let y = doubled(x.shape().$", {"len", "zip"}, {"relu"}),
        ("let y = Tensor::$", {"zeros", "mse_loss"}, {"relu"}),
        ("let y = nn::$", {"Linear"}, {"Net"}),
        ("let y = f32::$;", {"INFINITY"}, {"zeros"}),
        ("let y = HashSet::$", {"new"}, {"zeros"}),
        ("for k in 0..3 { let y = 1 + $ }", {"k", "features", "x", "B", "doubled", "println", "Tensor"}, {"rows", "y"}),
        ("let y: Lin$", {"Linear", "Vec"}, set()),
        ("// features.$", set(), {"relu", "let"}),
    ],
)
def test_completion(edit, typed, offered, absent):
    found = edit(*with_line(typed)).completions().keys()
    assert offered <= found and not absent & found


@pytest.mark.parametrize(
    ("typed", "label", "parameter"),
    [
        ("let y = x.narrow(0, $", "Tensor.narrow(dim: i64, start: Number, len: i64) -> Tensor", "start: Number"),
        (
            "x.sum([0, 1], keepdim = $);",
            "Tensor.sum(dim: i64, keepdim: bool = false) -> Tensor",
            "keepdim: bool = false",
        ),
        (
            "self.forward($",
            "fn Net::forward(self, x: Tensor<f32, [B, _]>) -> Tensor<f32, [B, 10]>",
            "x: Tensor<f32, [B, _]>",
        ),
        ('println("(,", [1, 2].len(), $', "println(...values: Any)", "...values: Any"),
        ("Net(self.hidden, (1 + $", "Net(hidden: Linear, output: Linear)", "output: Linear"),
    ],
)
def test_signature(edit, typed, label, parameter):
    found = edit(*with_line(typed)).signatures()
    form = found.signatures[found.active_signature]
    assert (form.label, form.parameters[found.active_parameter].label) == (label, parameter)
    assert form.documentation.value


@pytest.mark.parametrize("broken", ["let y = x.", "let = ;", "if x. {", "foo(1, [2", 'let s = "open', "}", "@ #"])
def test_the_rest_of_a_file_that_does_not_parse_is_understood(running, tmp_path, broken):
    text = MODEL.replace(*with_line(broken)).replace("= doubled", "= dou$bled")
    assert len(running.type(tmp_path / "a.tl", text).diagnostics()) == 1
    assert "fn doubled(t: Tensor) -> Tensor" in running.hover()
    running.close_all()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 30))])
def test_no_request_fails_anywhere_in_a_damaged_model(running, tmp_path, seed):
    rng = random.Random(seed)
    source = rng.choice([*sorted(ROOT.glob("models/*.tl")), *sorted(ROOT.glob("tests/lang/programs/*.tl"))])
    for _ in range(8):
        text = source.read_text(encoding="utf-8").replace("$", "")
        at = rng.randrange(len(text))
        running.type(
            source, text[:at] + rng.choice(["", ".", "(", "::", " "]) + "$" + text[at + rng.choice([0, 0, 3, 40]) :]
        )
        for ask in (running.hover, running.definition, running.completions, running.signatures, running.hints):
            ask()  # the client raises the server's errors
        assert all(one.message for one in running.diagnostics())
    running.close_all()


def test_the_editors_grammar_knows_every_keyword():
    grammar = json.loads((ROOT / "editors/vscode/tl.tmLanguage.json").read_text())
    rules = [
        rule["match"]
        for rule in grammar["patterns"]
        if rule.get("name", "").startswith(("keyword", "constant", "storage"))
    ]
    keywords = [word for word in _parser()[1] if word.isalpha() and word.islower()]
    assert len(keywords) > 15 and all(any(re.fullmatch(rule, word) for rule in rules) for word in keywords)
