"""Any source gives a result or a diagnostic, however it was saved, and the limits refuse quickly."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lang.cases import HERE, ROOT, tlflow
from tlflow.base.errors import TlflowError
from tlflow.lang import limits
from tlflow.lang.checker import load_program
from tlflow.lang.definitions import CheckedProgram
from tlflow.lang.running.runner import Runner
from tlflow.lang.staging.stager import Stager
from tlflow.lang.syntax.parser import parse

WORD = re.compile(r'"[^"\n]*"|\w+|\S')
SAMPLES = [re.sub(r"//.*|use nn::\*;", "", path.read_text()) for path in sorted(HERE.glob("programs/*.tl"))]
SAMPLES.append((HERE / "models/control.tl").read_text().partition("\n")[2])


def mutated(rng):
    """A few lines of a real program, with some words dropped, swapped, doubled or taken from elsewhere."""
    words = [*WORD.finditer(text := rng.choice(SAMPLES))]
    for match in sorted(rng.sample(words, rng.choice((1, 1, 2, 3))), key=lambda match: -match.start()):
        alike = [other[0] for other in words if other[0][0].isalnum() == match[0][0].isalnum()]
        new = rng.choice(("", f"{match[0]} {match[0]}", *rng.choices(alike, k=6)))
        text = text[: match.start()] + new + text[match.end() :]
    return text


def load_and_translate(text):
    """Whether the checker accepts it, in which case both translations must succeed too."""
    Path("main.tl").write_text(text, encoding="utf-8")
    try:
        program: CheckedProgram = load_program(Path("main.tl"))
    except TlflowError as error:
        assert error.place and 1 <= error.place.line <= text.count("\n") + 1, text
        return False
    for evaluator in (Runner(program), Stager(program)):
        evaluator.translator.script(program.root, program.root.syntax.script.statements)
        for function in program.functions:
            evaluator.translator.function(function)
    return True


@pytest.mark.parametrize("count", [150, pytest.param(4000, marks=pytest.mark.slow)])
def test_a_mutated_program_is_translated_or_refused_at_a_line(count):
    rng = random.Random(count)
    accepted = [load_and_translate(mutated(rng)) for _ in range(count)]
    assert any(accepted) and not all(accepted)


def test_any_text_is_parsed_or_refused_at_a_line():
    rng = random.Random(0)
    pieces = sorted({*WORD.findall("".join(SAMPLES[:4])), *"\0\t\r\n\\'\"\ufeffé٣", "::", "<-", "..", "->", "=>", "/*"})
    marks = [piece for piece in pieces if not piece[0].isalnum()] + [
        "fn",
        "let",
        "if",
        "for",
        "match",
        "impl",
        "Tensor",
        "Vec",
        "x",
        "1",
    ]
    parsed = 0
    for _ in range(5000):
        text = rng.choice(("", " ")).join(rng.choices(rng.choice((pieces, marks)), k=rng.randint(1, 9)))
        try:
            parsed += bool(parse(text, "text.tl"))
        except TlflowError as error:
            assert error.place and error.place.line >= 1, text
    assert parsed > 50


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace(" = ", "\u00a0=\t").rstrip().encode(),
    ],
)
def test_files_as_editors_save_them(save):
    Path("main.tl").write_bytes(save('// é\nlet a = "x\ny";\nprintln(a);\n'))
    assert tlflow("run", "main.tl") == (0, "x\ny\n", "")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(encoding):
    Path("main.tl").write_bytes('println("é");'.encode(encoding))
    assert "main.tl: this file is not UTF-8" in tlflow("run", "main.tl").err


def test_files_that_hold_no_program():
    Path("empty.tl").touch()
    assert tlflow("run", "empty.tl") == (0, "", "")
    assert "cannot read absent.tl: No such file" in tlflow("run", "absent.tl").err
    assert "Is a directory" in tlflow("run", ".").err


def test_a_diagnostic_has_its_place_a_caret_and_its_calls():
    Path("main.tl").write_text("fn f(n: i64) -> i64 {\n\t10 / n\n}\nfn main() { f(0); }\n")
    assert tlflow("run", "main.tl").err.splitlines() == [
        "error: main.tl:2:5: division by zero",
        "   2 |     10 / n",
        "     |        ^",
        "  called from main.tl:4:13 in main",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" " * (limits.SOURCE_BYTES + 1), "at most 1,000,000 characters"),
        ("(" * 10_000, "brackets are nested more than 64 deep"),
        ("let a = 1" + " + 1" * 10_000 + ";", "nested more than 500 deep"),
        ("let a = " + "-" * 10_000 + "x;", "nested more than 500 deep"),
        ("let a: " + "Vec<" * 2000 + "i64" + ">" * 2000 + " = 1;", "main.tl:1:"),
        ("loop { " * 17 + "}" * 17, "loops are nested more than 16 deep"),
        ("let a = 1" + "0" * 10_000 + ";", "is not a number that TL can read"),
        ("".join(f"f{n}();" for n in range(100)), "100 errors; the first 20 are shown"),
    ],
    ids=lambda value: value[:12],
)
def test_limits(text, message):
    Path("main.tl").write_text(text)
    code, _, err = tlflow("run", "main.tl")
    assert code == 1 and message in err and len(err) < 20_000


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("let x = 1; println(x" + " + x" * 490 + ");", "491"),
        ("let x = 1; println(" + "if x == 0 { 0 } else " * 200 + "{ 7 });", "7"),
        ("println(match 299 {" + "".join(f"{n} => {n}," for n in range(300)) + "_ => 0 });", "299"),
        ("for i in 0..1 { " * 16 + "println(i);" + "}" * 16, "0"),
        ("println(" + "{" * 63 + "1" + "}" * 63 + ");", "1"),
    ],
    ids=lambda value: value[:24],
)
def test_programs_just_inside_the_limits_run(text, printed):
    Path("main.tl").write_text(text)
    assert tlflow("run", "main.tl") == (0, f"{printed}\n", "")


@pytest.mark.parametrize(
    "path", [*sorted(ROOT.glob("models/*.tl")), ROOT / "tlflow/lang/std/nn.tl"], ids=lambda path: path.stem
)
def test_shipped_sources_pass_check(path):
    code, out, err = tlflow("check", path)
    assert code == 0 and " ok" in out, err


def test_output_is_utf_8_in_any_locale():
    Path("main.tl").write_text('println("é");', encoding="utf-8")
    command = [sys.executable, "-m", "tlflow", "run", "main.tl"]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}) == "é\n".encode()


def test_a_programs_own_names_win_over_those_that_the_library_has_gained():
    Path("mine.tl").write_text("""
        struct GroupNorm { own: i64 }
        struct Dropout { own: i64 }
        fn score_penalty() -> i64 { 2 }
    """)
    Path("main.tl").write_text("""
        use mine::*;
        use nn::*;
        struct Conv3d { own: i64 }
        struct Ints { own: i64 }
        trait Rolled { fn roll(self) -> i64 { 5 } }
        impl Rolled for Tensor {}
        impl Tensor {
            fn norm(self) -> i64 { 6 }
            fn randint() -> i64 { 7 }
        }
        fn sort(ints: Ints) -> i64 { ints.own }
        let (x, untyped) = ([1.0], |t| t.norm());
        println((GroupNorm(1).own, score_penalty(), Conv3d(3).own, sort(Ints(4)), x.roll(), x.norm(), untyped(x)));
        println((Tensor::randint(), Dropout::new().p));
    """)
    assert tlflow("run", "main.tl") == (0, "(1, 2, 3, 4, 5, 6, 6)\n(7, 0.5)\n", "")
