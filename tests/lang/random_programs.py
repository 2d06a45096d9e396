"""Random TL functions, each with a twin in NumPy.

Every piece of a program is its TL text and a Python function that does the same to a `State`. The twin's derivative
comes from a complex step: for an analytic function, the imaginary part of f(x + ih) is h f'(x), with no cancellation.
Conditions look at real parts, and `detach` drops the imaginary one.
"""

import random
from typing import Any, NamedTuple

import numpy as np

SHAPES = {"x": (2, 3), "row": (3,), "column": (2, 1)}
PLACES = ("a", "b", "pair.left", "list[0]", "list[1]")
STEP = 1e-30
MARGIN = 1e-3  # of a condition, within which rounding might decide it

OPENING = """let (mut a, mut b, mut s) = (x * 1.0, Tensor::zeros([2, 3]), 0.5);
    let mut pair = Pair(x * row, 0.25);
    let mut list: Vec<Tensor> = [x.sin(), row + column];"""
RESULT = "Tensor::stack([a, b * 0.5, pair.left * pair.right, list[0] * s, list[1].sin()])"


class TooClose(Exception):
    """A condition is too near its threshold."""


class Piece(NamedTuple):
    text: str
    run: Any


class Handle:
    def __init__(self, value):
        self.value = value


class State(dict):
    """Handles, scalars and loop counters, by the TL text that names them."""

    def __init__(self, x, row, column):
        values = (x, np.zeros((2, 3)), x * row, np.sin(x), row + column)
        super().__init__(zip(PLACES, map(Handle, values)))
        self.update({"s": 0.5, "pair.right": 0.25, "row": row, "column": column})

    def result(self):
        a, b, left, first, second = (self[place].value for place in PLACES)
        return np.stack([a, b * 0.5, left * self["pair.right"], first * self["s"], np.sin(second)])


def is_above(number, threshold):
    if abs(number.real - threshold) < MARGIN:
        raise TooClose
    return number.real > threshold


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.has_aliases = self.random.random() < 0.5
        self.body = self.block([], turns=60, length=3)
        rng = np.random.default_rng(seed)
        self.arguments = {name: np.round(rng.normal(size=shape), 3).astype("f4") for name, shape in SHAPES.items()}

    @property
    def source(self):
        return f"""struct Pair {{ left: Tensor, right: f32 }}
fn f(x: Tensor, row: Tensor, column: Tensor) -> Tensor {{
    {OPENING}
    {self.body.text}
    {RESULT}
}}"""

    def twin(self):
        """The result, and the gradient of its sum for each argument."""

        def result(**changed):
            state = State(**{name: x.astype("c16") for name, x in self.arguments.items()} | changed)
            self.body.run(state)
            return state.result()

        found = {"value": result().real}
        for name, x in self.arguments.items():
            steps = 1j * STEP * np.eye(x.size).reshape(-1, *x.shape)
            found[name] = np.reshape([result(**{name: x + step}).imag.sum() / STEP for step in steps], x.shape)
        return found

    def pick(self, *pieces):
        return Piece(*self.random.choice(pieces))

    def index(self, counters):
        """An integer from 0 to 2."""
        if not counters:
            number = self.random.randrange(3)
            return Piece(str(number), lambda _: number)
        t, shift = self.random.choice(counters), self.random.randrange(3)
        return Piece(f"({t} + {shift}) % 3", lambda at: (at[t] + shift) % 3)

    def scalar(self, counters):
        p, i = self.random.choice(PLACES), self.index(counters)
        name = self.random.choice(["s", "pair.right"])
        return self.pick(
            (name, lambda at: at[name]),
            (f"{p}[1, {i.text}].sin()", lambda at: np.sin(at[p].value[1, i.run(at)])),
            (f"{p}.mean().item().cos()", lambda at: np.cos(at[p].value.mean().real)),
        )

    def values(self, counters):
        """An expression that computes a new tensor. All are bounded and change slowly, so errors do not grow."""
        p, q = self.random.choices(PLACES, k=2)
        i, s = self.index(counters), self.scalar(counters)
        spread = self.random.choice(["row", "column"])

        def roots(at):
            is_root = np.vectorize(is_above)(at[p].value, 0.2)
            return np.tanh(np.where(is_root, np.sqrt(at[p].value) * at["row"] * 0.25, 0))

        return self.pick(
            (f"({p} * 0.5 + {q} * 0.5).tanh()", lambda at: np.tanh(at[p].value * 0.5 + at[q].value * 0.5)),
            (f"({p} * 0.5 - {spread}).sin()", lambda at: np.sin(at[p].value * 0.5 - at[spread])),
            (f"({p} * {s.text} * 0.5).tanh()", lambda at: np.tanh(at[p].value * s.run(at) * 0.5)),
            (f"({p}.detach() * 0.5 + {q} * 0.5).sin()", lambda at: np.sin(at[p].value.real * 0.5 + at[q].value * 0.5)),
            (
                f"({p}.narrow(1, {i.text}, 1) * {q}.mean(0) * 0.5 + row).cos()",
                lambda at: np.cos(at[p].value[:, [i.run(at)]] * at[q].value.mean(0) * 0.5 + at["row"]),
            ),
            (f"[i, j | i <- 0..2, j <- 0..3, {p}[i, j] > 0.2 {{ {p}[i, j].sqrt() * row[j] * 0.25 }}].tanh()", roots),
            (
                f"(if {p}.min().item() > -0.4 {{ ({p} + 1.0).log() * 0.5 }} else {{ {q} }}).tanh()",
                lambda at: np.tanh(
                    np.log(at[p].value + 1) * 0.5 if is_above(at[p].value.real.min(), -0.4) else at[q].value
                ),
            ),
        )

    def handle(self, counters):
        p, values = self.random.choice(PLACES), self.values(counters)
        new = (values.text, lambda at: Handle(values.run(at)))
        copy = (f"{p}.clone()", lambda at: Handle(at[p].value))
        alias = (p, lambda at: at[p])
        return self.pick(new, new, copy, alias if self.has_aliases else copy)

    def condition(self, counters):
        p, i, s = self.random.choice(PLACES), self.index(counters), self.scalar(counters)
        return self.pick(
            (f"{p}.sum().item() > 0.1", lambda at: is_above(at[p].value.sum(), 0.1)),
            (f"{i.text} == 1", lambda at: i.run(at) == 1),
            (f"{i.text} != 0 && {s.text} > 0.3", lambda at: i.run(at) != 0 and is_above(s.run(at), 0.3)),
        )

    def block(self, counters, turns, length, depth=0):
        statements = [self.statement(counters, turns, depth) for _ in range(length)]

        def run(at):
            for statement in statements:
                statement.run(at)

        return Piece(" ".join(statement.text for statement in statements), run)

    def statement(self, counters, turns, depth):
        chance = self.random.random() + 0.15 * depth
        if chance < 0.35 and turns > 2:
            return self.loop(counters, turns, depth + 1)
        return self.branch(counters, turns, depth + 1) if chance < 0.6 else self.assignment(counters)

    def loop(self, counters, turns, depth):
        """Past 16 turns a loop is rolled, and then a bound that uses its counter is symbolic."""
        count = self.random.choice([2, 17] if turns > 17 else [2, 3])
        end = self.index(counters) if counters and self.random.random() < 0.5 else Piece(str(count), lambda _: count)
        t = f"t{depth}"
        body = self.block([*counters, t], turns // count, self.random.randint(1, 2), depth)

        def run(at):
            for turn in range(end.run(at)):
                at[t] = turn
                body.run(at)

        return Piece(f"for {t} in 0..{end.text} {{ {body.text} }}", run)

    def branch(self, counters, turns, depth):
        condition = self.condition(counters)
        then, otherwise = (self.block(counters, turns, self.random.randint(least, 2), depth) for least in (1, 0))
        return Piece(
            f"if {condition.text} {{ {then.text} }} else {{ {otherwise.text} }}",
            lambda at: (then if condition.run(at) else otherwise).run(at),
        )

    def assignment(self, counters):
        p, name = self.random.choice(PLACES), self.random.choice(["s", "pair.right"])
        handle, values, s, i = (make(counters) for make in (self.handle, self.values, self.scalar, self.index))

        def update(at):
            at[p].value = at[p].value * values.run(at)

        def write(at):
            value = at[p].value.astype("c16")
            value[0, i.run(at)] = s.run(at)
            at[p].value = value

        rebind = (f"{p} = {handle.text};", lambda at: at.update({p: handle.run(at)}))
        return self.pick(
            rebind,
            rebind,
            (f"{p} *= {values.text};", update),
            (f"{p}[0, {i.text}] = {s.text};", write),
            (
                f"{name} = {name} * 0.5 + {s.text} * 0.5;",
                lambda at: at.update({name: at[name] * 0.5 + s.run(at) * 0.5}),
            ),
        )
