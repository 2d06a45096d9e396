"""The compile cache. An entry is a manifest, named by its key, and a library, named by its contents."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tlflow.backends.cpu.targets import find_cpu
from tlflow.compiler.options import Options
from tlflow.compiler.program import Program
from tlflow.errors import Place, TlflowError

if TYPE_CHECKING:
    from tlflow.compiler.pipeline import Plan
    from tlflow.graph import Function

_SOURCE_SUFFIXES = (".py", ".tl", ".lark", ".ll")


@dataclass
class Build:
    function: Function
    sizes: Mapping[str, int] = field(default_factory=dict)  # the others stay run-time sizes
    metadata: Any = None  # JSON
    files: Sequence[Path | str] = ()  # whose contents the function rests on


def cache_folder() -> Path:
    if chosen := os.environ.get("TLFLOW_CACHE"):
        return Path(chosen).absolute()
    from platformdirs import user_cache_path

    return user_cache_path("tlflow")


def plan_function(function: Function, options: Options | None = None, sizes: Mapping[str, int] | None = None) -> Plan:
    """Everything short of code generation."""
    from tlflow.compiler.gpu_plan import GpuPlan
    from tlflow.compiler.pipeline import Plan

    return (GpuPlan if options and options.gpu is not None else Plan)(function, options or Options(), sizes or {})


def compile_function(
    function: Function, options: Options | None = None, sizes: Mapping[str, int] | None = None
) -> Program:
    """Cached by the function's structure."""
    return cached_program([function.fingerprint(), sizes], options or Options(), lambda: Build(function, sizes or {}))


def cached_program(key: Any, options: Options, build: Callable[[], Build]) -> Program:
    """The key, which is JSON, and the build's files must together decide the function."""
    settings = {**vars(options), "target": find_cpu(options.target).target.name, "disabled": sorted(options.disabled)}
    whole_key = json.dumps([key, settings, sys.platform, _compiler_digest()], sort_keys=True, default=str)
    path = cache_folder() / "programs" / f"{_digest(whole_key.encode())}.json"
    return _read(path) or _write(path, build(), options)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@cache
def _compiler_digest() -> str:
    trees = (os.walk(folder) for folder in (str(Path(__file__).parents[1]), *import_module("tlflow.runtime").__path__))
    paths = {
        Path(folder, name)
        for tree in trees
        for folder, _, names in tree
        for name in names
        if name.endswith(_SOURCE_SUFFIXES)
    }
    return _digest(b"\0".join(path.read_bytes() for path in sorted(paths, key=str)))


def _read(path: Path) -> Program | None:
    """None unless the entry is whole and its files are unchanged."""
    try:
        digest, _, text = path.read_bytes().partition(b"\n")
        if digest.decode() != _digest(text):
            return None
        manifest = json.loads(text)
        library = path.with_name(manifest["library"])
        expected = {**manifest["files"], library: library.stem}
        return (
            Program(manifest, library) if all(_digest(Path(x).read_bytes()) == d for x, d in expected.items()) else None
        )
    except (OSError, ValueError):
        return None


def _write(path: Path, build: Build, options: Options) -> Program:
    files = {str(Path(file).absolute()): _digest(Path(file).read_bytes()) for file in build.files}
    manifest, code, suffix = plan_function(build.function, options, build.sizes).compiled()
    library = path.with_name(_digest(code) + suffix)
    text = json.dumps({**manifest, "metadata": build.metadata, "files": files, "library": library.name}).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace(library, code)
        _replace(path, _digest(text).encode() + b"\n" + text)
    except OSError as error:
        message = f"cannot write to the compile cache: {error.strerror}"
        raise TlflowError(message, Place(str(path.parent)), ["set TLFLOW_CACHE to a folder with room"]) from error
    return Program(json.loads(text), library)


def _replace(path: Path, data: bytes) -> None:
    """Atomically, so that two processes may fill one cache."""
    partial = path.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
