"""Native code does what Python does: the same output, and the same errors at the same places."""

import math
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lang.cases import HERE, assert_behaves_as_marked, sections, tlflow
from tests.lang.random_scalars import FLOATS, INTEGERS, NUMBERS, Program
from tlflow.lang.builtins import builtin_table
from tlflow.lang.builtins.numbers import ON_NODES
from tlflow.lang.native import entries

CASES = sections(HERE / "native.tl")
VERDICT = re.compile(r"^\S+: (compiled|not compiled.*)\n", re.MULTILINE)


@pytest.fixture
def both(monkeypatch):
    """Runs a program in Python alone, and then with all that can be compiled. Gives the outcome and the verdicts."""

    def run(source):
        Path("main.tl").write_text(source, encoding="utf-8")
        monkeypatch.setattr(entries, "PATIENCE", math.inf)
        in_python = tlflow("run", "--explain", "main.tl")
        monkeypatch.setattr(entries, "PATIENCE", 0)
        native = tlflow("run", "--explain", "main.tl")
        assert native.out.splitlines() == in_python.out.splitlines()
        assert (native.code, VERDICT.sub("", native.err)) == (in_python.code, in_python.err)
        return in_python, set(VERDICT.findall(native.err))

    return run


@pytest.mark.parametrize("name", CASES)
def test_case(name, both, monkeypatch):
    assert both(CASES[name])[1] == {"compiled"}
    monkeypatch.setattr(entries, "PATIENCE", 100)  # so it also goes over in the middle of loops
    assert_behaves_as_marked(Path("main.tl"))


@pytest.mark.parametrize("name", ["control", "containers", "generics", "structs_and_enums", "prelude", "autograd"])
def test_the_languages_own_programs(name, both):
    assert both((HERE / f"programs/{name}.tl").read_text(encoding="utf-8"))[0].code == 0


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 200))])
def test_random_program(seed, both):
    outcome, verdicts = both(Program(seed).text())
    assert verdicts == {"compiled"}, outcome.err


def edge_values(kind):
    if kind in FLOATS:
        values = ["0.0", "-0.0", "0.5", "-1", "2.5", "-7.25", "300", "1e-40", "4294967296", "1e19"]
        return [*values, *(f"{kind}::{name}" for name in ("MAX", "INFINITY", "NEG_INFINITY", "NAN"))]
    return ["0", "1", "3", "7", f"{kind}::MAX", *([] if kind[0] == "u" else ["-1", "-8", f"{kind}::MIN"])]


def over_edges(left, right, lines):
    declarations = f"let xs: Vec<{left}> = [{', '.join(edge_values(left))}];"
    declarations += f"let ys: Vec<{right}> = [{', '.join(edge_values(right))}];"
    return declarations + "for x in xs { for y in ys {\n" + "\n".join(lines) + "\n} }"


@pytest.mark.parametrize("left", NUMBERS)
def test_operators_and_conversions_on_edge_values(left, both):
    blocks = []
    for right in NUMBERS:
        are_integers = left in INTEGERS and right in INTEGERS
        symbols = ["+", "-", "*", "<", "<=", "==", "!=", *(["&", "|", "^"] if are_integers else [])]
        results = ", ".join([*(f"x {symbol} y" for symbol in symbols), f"x as {right}", "x as bool", "-x"])
        lines = [
            f"println(({results}));",
            f"if y != 0 || {str(not are_integers).lower()} {{ println((x / y, x % y)); }}",
        ]
        lines += ["if y >= 0 && y < 8 { println((x << y, x >> y, !x)); }"] if are_integers else []
        blocks.append("{" + over_edges(left, right, lines) + "}")
    outcome, verdicts = both("for once in 0..1 {" + "\n".join(blocks) + "}")
    assert (outcome.code, verdicts) == (0, {"compiled"}), outcome.err


@pytest.mark.parametrize("kind", NUMBERS)
def test_methods_on_edge_values(kind, both):
    builtins = builtin_table()
    conditions = {"Int.pow": "y >= 0", "Int.div_euclid": "y != 0", "Int.rem_euclid": "y != 0"}
    lines = []
    for name in (name for name in ON_NODES if name.startswith("Float." if kind in FLOATS else "Int.")):
        parameters = builtins[name][0].signature.without_self
        arguments = (
            ["y", "100"] if len(parameters) == 2 else ["y as i64" if x.type.name == "i64" else "y" for x in parameters]
        )
        condition = (
            "y <= 100" if len(parameters) == 2 else conditions.get(name, "true") if parameters else "y == 3 || y == 300"
        )
        call = f"x.{name.partition('.')[2]}({', '.join(arguments)})"
        lines.append(f'if {condition} {{ println(("{name}", x, y, {call})); }}')
    outcome, verdicts = both(over_edges(kind, kind, lines))
    assert (outcome.code, verdicts) == (0, {"compiled"}), outcome.err


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1u8 << (n + 7)", "cannot shift a value of 8 bits by 8"),
        ("2.pow(-n)", "negative power"),
        ("5.rem_euclid(1 - n)", "division by zero"),
        ("1.5.clamp(n, 0.5)", "bounds in order"),
        ("(0xD7FF + n) as Char", "not the code of a character"),
        ("let whole: i64 = t[n]", "expected i64, found the f32 2.5"),
        ("ids[0] = t[n]", "expected i64, found the f32 2.5"),
        ("[0; -n]", "length cannot be negative"),
        ("v.insert(2 * n + 1, 0)", "outside 0..3"),
        ("v.pop().unwrap()", "`unwrap` was called on None"),
    ],
)
def test_each_check(code, message, both):
    outcome, verdicts = both(
        f"let (t, mut ids, v) = ([1.0, 2.5], [1], [1; 1].clone().slice(0, 1));\nfor n in 0..2 {{ {code}; }}"
    )
    assert message in outcome.err and verdicts == {"compiled"}


def test_what_cannot_be_compiled_says_why_and_still_runs(both):
    source = """let map = HashMap::new();
for n in 0..3 {
let mut k = 0; while k < n { k += 1; }
map.insert(n, k); }
println(map);"""
    outcome, verdicts = both(source)
    assert outcome.out == "{0: 0, 1: 1, 2: 2}\n"
    assert verdicts == {"compiled", "not compiled, for `HashMap.insert` at main.tl:4:5"}


def test_elements_with_gradients_stay_in_python(both):
    source = "let w = [1.0, 2.0].detach(true); let mut sum = 0.0;"
    outcome, _ = both(source + "for i in 0..2 { sum += w[i] * w[i]; } [sum].backward(); println(w.grad());")
    assert outcome.out == "[2.0, 4.0]\n"


def test_garbage_is_freed_while_a_loop_runs():
    Path("main.tl").write_text("""
        fn churn(rounds: i64) -> i64 {
            let mut total = 0;
            for n in 0..rounds { let v = [n; 1000]; total += v[999]; }
            System::memory_mb()
        }
        let before = churn(2000);
        println(churn(100000) - before);
    """)
    code, out, _ = tlflow("run", "main.tl")
    assert code == 0 and int(out) < 100  # of the 800 MB that it makes


def test_a_short_script_never_loads_llvm_and_an_endless_one_takes_ctrl_c():
    Path("short.tl").write_text("let mut sum = 0; for n in 0..1000 { sum += n; }")
    Path("endless.tl").write_text("let mut n = 0; loop { n += 1; if n == 10000000 { println(n); } }")
    script = """
import sys
from pathlib import Path
from tlflow.cli import main
from tlflow.lang.program import run_file
run_file(Path("short.tl"))
print("llvmlite.binding" in sys.modules)
main(["run", "endless.tl"])
"""
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.send_signal(signal.SIGINT)
        assert (lines, process.wait(30)) == (["False\n", "10000000\n"], 130)
