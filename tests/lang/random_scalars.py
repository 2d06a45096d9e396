"""Random programs of scalars, Vecs, structs and tensor elements. Each ends, though perhaps in an error."""

import random

INTEGERS, FLOATS = ["i64", "i32", "u32", "u8"], ["f32", "f64"]
NUMBERS = INTEGERS + FLOATS

OPENING = """
struct Point { x: f32, n: i64 }
struct Holder { point: Point, pair: (i32, f64), items: Vec<i64> }
struct Fixed { a: u8, b: f64 }
enum Choice { Empty, Count(i64), Both { fixed: Fixed, held: Holder } }
let mut total = 0;
fn bump(by: i64 = 3) -> i64 { total += by; total }
fn pick<T>(first: bool, a: T, b: T) -> T { if first { a } else { b } }
fn depth(n: i64) -> i64 { if n <= 0 { 0 } else { 1 + depth(n / 2) } }
fn second(items: Vec<i64>) -> Option<i64> { Some(items.get(1)? + 1) }
"""
VARIABLES = """
    let (mut v_i64, mut v_i32, mut v_u32, mut v_u8, mut v_f32, mut v_f64) = (5, -3i32, 7u32, 200u8, 1.5, -0.25f64);
    let mut holder = Holder(Point(0.5, 2), (1, 2.0), [1, 2, 3]);
    let (mut point, mut items, mut fixed) = (holder.point, holder.items, Fixed(3, 0.75));
    let mut rows: Vec<Vec<f32>> = [[0.5; 3]; 3];
    let mut choice = Choice::Count(4);
    let (mut grid, mut ids) = (GRID.clone(), IDS.clone());
    let before = grid.clone();
"""
STATE = "(v_i64, v_i32, v_u32, v_u8, v_f32, v_f64, holder, point, items, fixed, rows, choice, total)"
PLACES = {
    "i64": ["v_i64", "point.n", "holder.point.n", "total", "items[AT]", "holder.items[AT]"],
    "i32": ["v_i32", "holder.pair.0", "ids[AT]"],
    "u32": ["v_u32"],
    "u8": ["v_u8"],
    "f32": ["v_f32", "point.x", "rows[AT][AT]", "grid[AT, AT]"],
    "f64": ["v_f64", "holder.pair.1"],
}


class Program:
    def __init__(self, seed):
        self.random, self.counters = random.Random(seed), []

    def text(self):
        loop = self.loop(3)
        tensors = "let GRID = Tensor::ones([3, 3]); let IDS: Tensor<i32, 1> = [4, -5, 6];"
        return (
            f"{OPENING}{tensors}\nfn main() {{{VARIABLES}{loop}\nprintln({STATE});\nprintln((grid, ids, before));\n}}"
        )

    def one_of(self, *options):
        return self.random.choice(options)

    def place(self, kind):
        text = self.random.choice(PLACES[kind])
        while "AT" in text:
            may_be_outside = self.random.random() < 0.01
            text = text.replace("AT", "v_i64" if may_be_outside else f"v_i64.rem_euclid({self.one_of(2, 3)})", 1)
        return text

    def number(self, kind, depth):
        if depth == 0:
            literal = f"{self.random.randrange(100)}{'.25' if kind in FLOATS else ''}{kind}"
            counter = f"({self.random.choice(self.counters)} as {kind})" if self.counters else literal
            return self.one_of(literal, counter, f"({self.place(kind)} as {kind})", f"({self.place(kind)} as {kind})")
        a, b = (self.number(kind, depth - 1) for _ in range(2))
        other = self.number(self.random.choice(NUMBERS), depth - 1)
        forms = [
            f"({a} {self.one_of('+', '-', '*')} {b})",
            f"(({a} {self.one_of('+', '-', '*')} {other}) as {kind})",
            f"(if {self.condition(depth - 1)} {{ {a} }} else {{ {b} }})",
            f"pick({self.condition(depth - 1)}, {a}, {b})",
            f"{a}.{self.one_of('min', 'max')}({b})",
            f"(({self.one_of('bump()', 'bump(by = 2)', 'depth(v_i64)', 'second(items).unwrap_or(0)')}) as {kind})",
            f"(match choice {{ Choice::Count(n) if n > 3 => n as {kind},"
            f" Choice::Both {{ fixed, .. }} => fixed.b as {kind}, Choice::Count(0 | 1) => {b}, _ => {a} }})",
        ]
        if kind in FLOATS:
            forms += [f"({a} {self.one_of('/', '%')} {b})", f"{a}.{self.one_of('sin', 'sqrt', 'round', 'abs')}()"]
        else:
            divisor = b if self.random.random() < 0.1 else f"({b} | 1{kind})"
            forms += [f"({a} {self.one_of('/', '%')} {divisor})", f"({a} {self.one_of('^', '&')} {b})", f"({a} >> 3)"]
        return self.random.choice(forms)

    def condition(self, depth):
        a, b = (self.number(self.random.choice(NUMBERS), depth) for _ in range(2))
        comparison = f"({a} {self.one_of('<', '<=', '==', '!=', '>')} {b})"
        return f"({comparison} {self.one_of('&&', '||')} !{self.condition(depth - 1)})" if depth else comparison

    def loop(self, depth):
        name = f"k{len(self.counters)}"
        head = self.one_of(
            f"for {name} in 0..=3 {{",
            f"for {name} in items.slice(0, 3) {{",
            f"let mut {name} = 0; while {name} < 3 {{ {name} += 1;",
        )
        self.counters.append(name)
        body = self.statements(depth - 1, 5 if depth == 3 else 2)
        self.counters.pop()
        return f"{head}\n{body}\n}}"

    def statements(self, depth, count):
        return "\n".join(self.statement(depth) for _ in range(count))

    def statement(self, depth):
        kind = self.random.choice(NUMBERS)
        assignment = f"{self.place(kind)} {self.one_of('=', '+=', '*=', '-=')} {self.number(kind, 2)};"
        forms = [
            *[assignment] * 5,
            f"items.push({self.number('i64', 1)});",
            "if items.len() > 3 { items.remove(1); items.reverse(); }",
            f"holder = Holder(point{self.one_of('', '.clone()')}, holder.pair, items{self.one_of('', '.clone()')});",
            f"point = Point({self.number('f32', 1)}, {self.number('i32', 1)});",
            f"fixed = Fixed {{ b: {self.number('f32', 1)}, a: {self.number('u8', 1)} }};",
            f"choice = Choice::{self.one_of('Empty', 'Count(v_u8 % 6)', 'Both { fixed, held: holder }')};",
            "rows[0] = rows[1];",
            f"if {self.condition(1)} {{ {self.one_of('break', 'continue', 'continue')}; }}",
            f'println("{{}} {{}}", {self.number(kind, 2)}, holder);',
        ]
        if depth and self.random.random() < 0.4:
            branch = f"if {self.condition(1)} {{\n{self.statements(depth - 1, 2)}\n}} else {{ {assignment} }}"
            return self.one_of(branch, self.loop(depth))
        return self.random.choice(forms)
