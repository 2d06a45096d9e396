"""The one table of builtins, which serves the checker, the evaluator and the reference page.

A tensor builtin is a pure function from graph nodes and plain values to nodes:

    network = BuiltinGroup("Network")

    @network("Tensor.max_pool2d(kernel: i64, stride: i64, padding: i64 = 0) -> Tensor", "The largest of each window.")
    def _max_pool2d(x: Node, kernel: Dim, stride: Dim, padding: Dim) -> Node: ...

`Tensor.f(...)` is a method, whose receiver is passed first; `Tensor::f(...)` and `f(...)` are functions. Arguments
arrive by position, with names resolved and defaults filled in. Declaring a name again adds an overload.

| In a signature | The implementation gets |
|---|---|
| `Tensor` | a `Node` |
| `i64` | an `int`, or a `Size` where the value is symbolic |
| `f32`, `bool`, `String` | a `float`, `bool` or `str` |
| `Number` | a `bool`, `int`, `float` or `Size`, or a rank-0 `Node`: a scalar that may be known only at run time |
| `Operand` | a `Number` or a `Node` |
| `Shape` | a tuple of `int` or `Size`, from `[B, -1]`, a Vec or an array |
| `Ints` | what an `i64` or a `Shape` gives, as the caller chooses |
| `Vec<Tensor>`, `...name: T` | a list |
| `Stacked` | one `Node`: the tensors of a Vec along a new first axis, whose length may be symbolic |
| `Option<T>` | a `T` or `None`; the caller may pass a bare `T` |
| `Semiring` | the variant's name |

It returns a `Node`, or a tuple of them for a tuple or a Vec. It reports a mistake by raising `TlflowError`, and the
evaluator adds the place.
A parameter named `tracked` is the evaluator's, and is not passed on. An implementation with a keyword-only parameter
`draw` gets a `Draw`. A rank-0 node that stands for a `Number` is weak: it should take the other operand's float type.

Builtins that work on TL's own values (strings, Vecs, tensor handles) are declared in a `BuiltinGroup` with `raw=True`.
One whose first parameter is named `evaluator` gets that too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from tlflow.graph import BatchRows, Node
from tlflow.lang.builtins.signatures import read_signature
from tlflow.lang.definitions import FunctionSignature

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class Draw(NamedTuple):
    """The source of one random tensor."""

    key: Node  # a rank-0 i64 that differs by seed, step, draw and iteration of each enclosing loop
    rows: BatchRows | None = None  # in a model


@dataclass(eq=False)
class Builtin:
    name: str  # `Tensor.relu`, `Tensor::zeros` or `println`
    declaration: str
    doc: str
    group: BuiltinGroup
    implementation: Callable[..., Any]

    @cached_property
    def signature(self) -> FunctionSignature:
        return read_signature(self.declaration)

    @cached_property
    def is_random(self) -> bool:
        return "draw" in self._python_parameters

    @cached_property
    def needs_evaluator(self) -> bool:
        return self._python_parameters[:1] == ("evaluator",)

    @property
    def _python_parameters(self) -> tuple[str, ...]:
        code = getattr(self.implementation, "__code__", None)
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


BUILTINS: dict[str, list[Builtin]] = {}  # each name's overloads, in the order in which they are tried


@dataclass(frozen=True)
class BuiltinGroup:
    """A section of the reference page, and the decorator that declares a builtin in it."""

    title: str
    raw: bool = False  # implementations get TL's values as they are

    def __call__(self, declaration: str, doc: str) -> Callable[[Implementation], Implementation]:
        def declare(implementation: Implementation) -> Implementation:
            name = declaration.partition("(")[0]
            BUILTINS.setdefault(name, []).append(Builtin(name, declaration, doc, self, implementation))
            return implementation

        return declare
