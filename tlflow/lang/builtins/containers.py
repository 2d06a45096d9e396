"""Vec, HashMap, Option and Result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tlflow.base.errors import TlflowError
from tlflow.lang import scalars
from tlflow.lang.builtins.table import BuiltinGroup
from tlflow.lang.definitions import NONE, Err, Ok, Some, Variant
from tlflow.lang.diagnostics import Panic
from tlflow.lang.semantics.evaluator import ValueEvaluator, inside
from tlflow.lang.values import hashable, map_tensors

vec = BuiltinGroup("Vec", raw=True)


vec("Vec::new() -> Vec<T>", "An empty Vec.")(list)
vec("Vec.len() -> i64", "The number of elements. Arrays have this and every method that keeps the length.")(len)
vec("len(v: Vec<T>) -> i64", "As the method.")(len)
vec("Vec.is_empty() -> bool", "Whether it has no elements.")(lambda items: not items)
vec("Vec.push(value: T)", "Adds an element at the end.")(list.append)
vec("Vec.pop() -> Option<T>", "Takes the last element off.")(lambda items: Some((items.pop(),)) if items else NONE)
vec("Vec.get(i: i64) -> Option<T>", "An element, or `None` outside the range.")(
    lambda items, at: Some((items[at],)) if 0 <= at < len(items) else NONE
)
vec("Vec.set(i: i64, value: T)", "`v[i] = value`.")(
    lambda items, at, value: items.__setitem__(inside(at, len(items)), value)
)
vec("Vec.insert(i: i64, value: T)", "Adds an element before position `i`.")(
    lambda items, at, value: items.insert(inside(at, len(items) + 1), value)
)
vec("Vec.remove(i: i64) -> T", "Takes an element out.")(lambda items, at: items.pop(inside(at, len(items))))
vec("Vec.extend(other: Vec<T>)", "Adds another Vec's elements at the end.")(list.extend)
vec("Vec.clear()", "Takes every element out.")(list.clear)
vec("Vec.reverse()", "Reverses the order, in place.")(list.reverse)
vec("Vec.contains(value: T) -> bool", "Whether an element equals the value.")(
    lambda items, value: any(scalars.equal(item, value) for item in items)
)
vec("Vec.map(f: Fn(T) -> U) -> Vec<U>", "The function's result for each element.")(lambda items, f: [*map(f, items)])


@vec("Vec.filter(f: Fn(T) -> bool) -> Vec<T>", "The elements for which the function is true.")
def _filter(evaluator: ValueEvaluator, items: list[Any], keeps: Callable[[Any], Any]) -> list[Any]:
    return [item for item in items if evaluator.truth(keeps(item))]


@vec("Vec.reduce(f: Fn(T, T) -> T) -> Option<T>", "The elements combined from the left, or `None` if there are none.")
def _reduce(items: list[Any], combine: Callable[[Any, Any], Any]) -> Any:
    return Some((functools.reduce(combine, items[:]),)) if items else NONE


vec("Vec.reduce(start: U, f: Fn(U, T) -> U) -> U", "The same, from a starting value.")(
    lambda items, start, combine: functools.reduce(combine, items[:], start)
)
vec('Vec.join(separator: String = "") -> String', "The text of the elements, with the separator between them.")(
    lambda evaluator, items, separator: separator.join(map(evaluator.show, items))
)


@vec("Vec::with_capacity(n: i64) -> Vec<T>", "An empty Vec that is meant to hold `n` elements.")
def _with_capacity(evaluator: ValueEvaluator, count: Any) -> list[Any]:
    if type(count) is int and count < 0:
        raise TlflowError(f"a capacity cannot be negative, but is {count}")
    return evaluator.capacities.new_vec(count if type(count) is int else 0)


vec("Vec.capacity() -> i64", "The length that it was made for, doubled until its elements fit.")(
    lambda evaluator, items: evaluator.capacities.of(items)
)


@vec("Vec.sort()", "Sorts numbers or strings in place, in rising order.")
def _sort(items: list[Any]) -> None:
    for item in items:
        scalars.operate("<", item, items[0])  # refuses what has no order
    items.sort()


@vec("range(start: i64, end: i64) -> Range", "`start..end`.")
def _range(evaluator: ValueEvaluator, start: Any, end: Any) -> Any:
    return evaluator.span(start, end)


@vec("Any.clone() -> Self", "A copy, with copies of the structs, Vecs and tensors in it. Gradients flow through it.")
def _clone(evaluator: ValueEvaluator, value: Any) -> Any:
    return map_tensors(value, evaluator.copy)


vec("Box::new(value: T) -> T", "The value itself: `Box<T>` is `T`, since no value needs a box.")(lambda value: value)

table = BuiltinGroup("HashMap", raw=True)

table("HashMap::new() -> HashMap<K, V>", "An empty map. It keeps its keys in the order of their insertion.")(dict)
table("HashMap.len() -> i64", "The number of keys.")(len)
table("HashMap.is_empty() -> bool", "Whether it has no keys.")(lambda entries: not entries)
table("HashMap.insert(key: K, value: V)", "Sets a key's value.")(
    lambda entries, key, value: entries.__setitem__(hashable(key), value)
)
table("HashMap.get(key: K) -> Option<V>", "A key's value.")(
    lambda entries, key: Some((entries[key],)) if hashable(key) in entries else NONE
)
table("HashMap.remove(key: K) -> Option<V>", "Takes a key out, and gives its value.")(
    lambda entries, key: Some((entries.pop(key),)) if hashable(key) in entries else NONE
)
table("HashMap.contains_key(key: K) -> bool", "Whether the key is there.")(
    lambda entries, key: hashable(key) in entries
)
table("HashMap.keys() -> Vec<K>", "The keys.")(list)
table("HashMap.values() -> Vec<V>", "The values.")(lambda entries: [*entries.values()])
table("HashMap.clear()", "Takes every key out.")(dict.clear)

outcome = BuiltinGroup("Option and Result", raw=True)


def _succeeded(value: Variant) -> bool:
    return type(value) in (Some, Ok)


def _unwrap(evaluator: ValueEvaluator, value: Variant) -> Any:
    if not _succeeded(value):
        raise Panic(f"`unwrap` was called on {evaluator.show(value)}")
    return value[0]


def _expect(evaluator: ValueEvaluator, value: Variant, message: str) -> Any:
    if not _succeeded(value):
        raise Panic(": ".join([message, *map(evaluator.show, value)]))
    return value[0]


for kind, good, bad, mapped in (("Option", "some", "none", "Option<U>"), ("Result", "ok", "err", "Result<U, E>")):
    outcome(f"{kind}.is_{good}() -> bool", f"Whether it is `{good.title()}`.")(_succeeded)
    outcome(f"{kind}.is_{bad}() -> bool", f"Whether it is `{bad.title()}`.")(lambda value: not _succeeded(value))
    outcome(f"{kind}.unwrap() -> T", f"The value inside; `{bad.title()}` is an error.")(_unwrap)
    outcome(f"{kind}.expect(message: String) -> T", "The same, with a message of one's own.")(_expect)
    outcome(f"{kind}.unwrap_or(default: T) -> T", "The value inside, or else the default.")(
        lambda value, default: value[0] if _succeeded(value) else default
    )
    outcome(f"{kind}.map(f: Fn(T) -> U) -> {mapped}", "With the function applied to the value inside.")(
        lambda value, f: type(value)((f(value[0]),)) if _succeeded(value) else value
    )


@outcome("Result.unwrap_err() -> E", "The error inside; `Ok` is an error.")
def _unwrap_error(value: Variant) -> Any:
    if type(value) is not Err:
        raise TlflowError("`unwrap_err` was called on an `Ok`")
    return value[0]
