"""A program's own names win over every builtin one."""

import re
from pathlib import Path

import pytest

from tests.lang.cases import tlflow
from tlflow.lang import reference
from tlflow.lang.checker.annotations import ALIASES, BUILTIN_TYPES
from tlflow.lang.definitions import PRELUDE
from tlflow.lang.overloading import OPERATOR_TRAITS
from tlflow.lang.syntax.parser import _parser

DECLARATIONS = [entry.declaration for entry in reference.entries()]
WORDS = {word for declaration in DECLARATIONS for word in re.findall(r"\b[A-Za-z]\w*", declaration)}
# The types that the checker has and no declaration mentions, and the keywords that are names too.
WORDS |= {*BUILTIN_TYPES, *ALIASES, *PRELUDE, *OPERATOR_TRAITS, "Array", "ignored", "tensor", "type", "dyn", "Clone"}
NAMES = sorted(WORDS - _parser()[1].keys() - {"Self", "self"})
# Only these can be mistaken for a type or a free function.
TYPE_NAMES = [name for name in NAMES if name[0].isupper() or name in {*BUILTIN_TYPES, *ALIASES, "ignored"}]
FUNCTION_NAMES = sorted({*TYPE_NAMES, *(found[0] for one in DECLARATIONS if (found := re.match(r"\w+(?=\()", one)))})

# Each defines N, and then has an expression that uses it and gives 7. `INT` stands for a type that N does not hide.
DEFINITIONS = {
    "struct": ("struct N { n: INT } impl N { fn new() -> N { N { n: 7 } } } fn of(x: N) -> N { x }", "of(N::new()).n"),
    "generic struct": (
        "struct N<X> { n: X } impl N<X> { fn get(self) -> X { self.n } }",
        "let x: N<INT> = N(7); x.get()",
    ),
    "enum": ("enum N { A(INT), B } fn of(x: N) -> INT { match x { N::A(n) => n, N::B => 0 } }", "of(N::A(7))"),
    "trait": ("trait N { fn get(self) -> INT { 7 } } struct Own; impl N for Own {}", "let x: N = Own; x.get()"),
    "type parameter": ("fn of<N>(x: N) -> N { let y: N = x; y }", "of((1, 7)).1"),
    "function": ("fn N(x: INT) -> INT { x + 1 }", "let v: Vec<Option<INT>> = [Option::Some(6)]; N(v[0].unwrap())"),
    "closure": ("fn of<Own: Fn(INT) -> INT>(N: Own) -> INT { N(6) }", "of(|x| x + 1)"),
}


def run(source):
    Path("names.tl").write_text(source)
    return tlflow("run", "names.tl")


@pytest.mark.parametrize("form", DEFINITIONS)
def test_a_definition_wins_over_the_builtin_of_its_name(form):
    names = FUNCTION_NAMES if form in ("function", "closure") else TYPE_NAMES
    if form == "generic struct":  # only after a capital does `<` open type arguments
        names = [name for name in names if name[0].isupper()]
    definitions, use = DEFINITIONS[form]
    for at, name in enumerate(names):
        source = f"{definitions} fn seven() -> INT {{ {use} }}".replace("INT", "i32" if name == "i64" else "i64")
        Path(f"m{at}.tl").write_text(re.sub(r"\bN\b", name, source))
    calls = "".join(f"mod m{at}; println(m{at}::seven());" for at in range(len(names)))
    code, out, err = run(calls)
    assert (code, out) == (0, "7\n" * len(names)), err


def test_methods_win_on_a_programs_own_types_and_on_the_languages():
    methods = "".join(f"fn {name}(self) -> i64 {{ 7 }}" for name in NAMES)
    receivers = {"Own": "Own", "Vec<T>": "v", "f32": "1.5", "Tensor": "t", "Option<T>": "Some(1)"}
    source = "struct Own; let v: Vec<i64> = [1]; let t = [1.5];"
    for owner, value in receivers.items():
        source += f"impl {owner} {{ {methods} }}" + "".join(f"print(({value}).{name}());" for name in NAMES)
    assert run(source) == (0, "7" * len(NAMES) * len(receivers), "")


def test_the_prelude_does_not_see_a_programs_methods():
    source = """
        impl Vec<T> { fn zip(self) -> i64 { 7 } fn push(self) {} }
        impl HashSet<T> { fn contains(self) -> i64 { 7 } }
        let (map, set) = (HashMap::new(), HashSet::new());
        map.insert(1, 2);
        println((map.entries(), set.insert(1), set.contains()));
    """
    assert run(source) == (0, "([(1, 2)], true, 7)\n", "")


def test_variables_fields_and_variants_may_have_any_name():
    names = [name for name in NAMES if name != "None"]  # which is a pattern, as in Rust
    source = f"struct Own {{ {': i64, '.join(names)}: i64 }} enum Choice {{ {', '.join(names)} }}"
    source += "".join(f"let {name} = 7;" for name in names) + f"let own = Own {{ {', '.join(names)} }};"
    source += "".join(f"print(own.{name} + {name}); Choice::{name};" for name in names)
    assert run(source) == (0, "14" * len(names), "")
