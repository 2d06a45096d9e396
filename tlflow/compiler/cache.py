"""The compile cache. An entry is a descriptor, named by its key, and a library, named by its contents.

The key is the spec from which the function is built, so no caller lists what its function depends on.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tlflow.backends.cpu.targets import find_cpu
from tlflow.base.dependencies import Dependencies
from tlflow.base.errors import Place, TlflowError
from tlflow.base.files import replacing
from tlflow.compiler import eviction
from tlflow.compiler.options import Options
from tlflow.compiler.program import Program

if TYPE_CHECKING:
    from tlflow.compiler.pipeline import Plan
    from tlflow.graph import Function

_SOURCE_SUFFIXES = (".py", ".tl", ".lark", ".ll")


@dataclass
class Build:
    function: Function
    sizes: Mapping[str, int] = field(default_factory=dict)  # the others stay run-time sizes
    metadata: Any = None  # JSON
    dependencies: Dependencies = field(default_factory=Dependencies)
    announced: tuple[str, ...] = ()  # the updates that a run's listener wants to hear of

    @cached_property
    def fingerprint(self) -> str:
        """Equal for builds that give the same program."""
        return _digest(json.dumps([self.function.fingerprint(), self.sizes, self.metadata, self.announced]).encode())


class Spec(Protocol):
    """A frozen dataclass of JSON values, sets of them, and further frozen dataclasses."""

    def build(self) -> Build:
        """Reads nothing but the spec's own fields, and the files that it lists in the result."""


class Gate:
    """Is told of the slow parts of a compilation as each is about to begin, and may raise an error to spare them."""

    def before_staging(self) -> None: ...

    def before_code(self, plan: Plan) -> None: ...


@dataclass(frozen=True)
class _Built:
    """The spec of a function that exists already."""

    fingerprint: str
    built: Build = field(compare=False)

    def build(self) -> Build:
        return self.built


def cache_folder() -> Path:
    if chosen := os.environ.get("TLFLOW_CACHE"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("tlflow")


def plan_function(
    function: Function,
    options: Options | None = None,
    sizes: Mapping[str, int] | None = None,
    metadata: Any = None,
    announced: tuple[str, ...] = (),
) -> Plan:
    """Everything short of code generation."""
    from tlflow.compiler.pipeline import Plan

    return Plan(function, options or Options(), sizes or {}, metadata, announced)


def compile_function(
    function: Function, options: Options | None = None, sizes: Mapping[str, int] | None = None
) -> Program:
    """Cached by the function's structure."""
    build = Build(function, dict(sizes or {}))
    return cached_program(_Built(build.fingerprint, build), options or Options())


def cached_program(spec: Spec, options: Options, gate: Gate | None = None) -> Program:
    return _find(spec, options) or _compile(spec, options, gate or Gate())


def _descriptor_path(spec: Spec, options: Options) -> Path:
    target = find_cpu(options.target).target
    key = json.dumps(
        [spec, replace(options, target=target.name), target, sys.platform, _compiler_digest()], default=_as_json
    )
    return cache_folder() / "programs" / f"{_digest(key.encode())}.json"


def _as_json(part: Any) -> Any:
    """A part of a key. Anything that could hide state from the key is refused."""
    if isinstance(part, frozenset):
        return sorted(part)
    kind = type(part)
    if not (is_dataclass(part) and kind.__dataclass_params__.frozen):
        raise TypeError(f"a spec cannot hold a {kind.__name__}")
    return [kind.__module__, kind.__qualname__, *(getattr(part, each.name) for each in fields(part) if each.compare)]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _compiler_digest() -> str:
    """Every start pays for this, and `pathlib` would double its time."""
    digest = hashlib.sha256()
    for root in (str(Path(__file__).parents[1]), *import_module("tlflow.runtime").__path__):
        for folder, _, names in sorted(os.walk(root)):
            for name in sorted(names):
                if name.endswith(_SOURCE_SUFFIXES):
                    with open(f"{folder}/{name}", "rb", buffering=0) as file:
                        digest.update(file.read() + b"\0")
    return digest.hexdigest()


def _find(spec: Spec, options: Options) -> Program | None:
    """None unless the entry is whole and the files that it rests on are unchanged."""
    path = _descriptor_path(spec, options)
    try:
        digest, _, text = path.read_bytes().partition(b"\n")
        if digest.decode() != _digest(text):
            return None
        descriptor = json.loads(text)
        if not Dependencies(descriptor["dependencies"]).are_unchanged:
            return None
        program = _pinned(descriptor, path.with_name(descriptor["library"]))
        if _digest(program.path.read_bytes()) != program.path.stem:
            return None
    except (OSError, ValueError):
        return None
    eviction.record_use(path)
    eviction.record_use(program.path)
    return program


def _compile(spec: Spec, options: Options, gate: Gate) -> Program:
    gate.before_staging()
    path, build = _descriptor_path(spec, options), spec.build()
    plan = plan_function(build.function, options, build.sizes, build.metadata, build.announced)
    gate.before_code(plan)
    code, suffix, entry = plan.code()
    library = path.with_name(_digest(code) + suffix)
    origin = {"fingerprint": build.fingerprint, "dependencies": build.dependencies}
    text = json.dumps({**plan.fields, **origin, "entry": entry, "library": library.name}).encode()
    program = _pinned(json.loads(text), library)
    try:
        store(library, code)
        if build.dependencies.are_unchanged:  # otherwise nobody knows which version staging has read
            store(path, _digest(text).encode() + b"\n" + text)
    except OSError as error:
        message = f"cannot write to the compile cache: {error.strerror}"
        raise TlflowError(message, Place(str(path.parent)), ["set TLFLOW_CACHE to a folder with room"]) from error
    return program


def _pinned(descriptor: Mapping[str, Any], library: Path) -> Program:
    """A program loads its library only when it is first called, so that must stay for as long as the program does."""
    program = Program(descriptor, library)
    eviction.pin(library, program)
    return program


def store(entry: Path, data: bytes) -> None:
    """Write a file of the cache, and make room for it. Atomically, so that two processes may fill one cache."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with eviction.using(entry):
        with replacing(entry, f".{os.urandom(8).hex()}") as file:
            file.write(data)
        eviction.record_write(entry)
