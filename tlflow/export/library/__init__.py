"""A trained model as a shared library, with a C header and an example. docs/deployment.md describes the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tlflow import graph as g
from tlflow.backends.cpu.emitting.linking import Assembler
from tlflow.backends.cpu.targets import Target
from tlflow.base.errors import TlflowError
from tlflow.base.files import explained, write_atomically
from tlflow.data.text import Text
from tlflow.export.cells import has_cells
from tlflow.export.library import c_text
from tlflow.export.library.decoding import decoding_routine, generating_example
from tlflow.export.library.example import example
from tlflow.export.library.header import Header, class_names
from tlflow.export.library.image import Image
from tlflow.export.library.interface import Interface, runtime_text
from tlflow.export.library.kernels import Kernels
from tlflow.export.library.layouts import relaid
from tlflow.export.library.platforms import PlatformLinker, find_platform
from tlflow.export.library.routines import Routine, method_routine
from tlflow.export.library.training import TrainingFunction
from tlflow.export.library.winograd import with_fast_convolutions
from tlflow.infer.prompts import Conventions
from tlflow.infer.staging.decoding import has_cache
from tlflow.infer.trained import TrainedModel
from tlflow.model.method import ModelMethod

_THREADS_HEADER = "tlflow_threads.h"
_OWN_NAMES = ("train", "state", "tensors", "columns", "categories", "classes", "targets")


@dataclass(frozen=True)
class LibrarySettings:
    name: str | None = None  # that the symbols and files start with; by default the struct's
    methods: Sequence[str] = ("forward",)
    trains: bool = False
    platform: str | None = None
    cpu: str | None = None


class Library(NamedTuple):
    files: dict[str, bytes]  # the shared library first
    target: str
    routines: list[Routine]

    def write(self, folder: Path) -> None:
        """Each file is replaced whole, so a program that has the old library loaded goes on running."""
        with explained(f"cannot make the folder {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
        for name, contents in self.files.items():
            write_atomically(folder / name, [contents])


def build_library(trained: TrainedModel, settings: LibrarySettings) -> Library:
    platform = find_platform(settings.platform)
    cpu, linker = platform.cpu(settings.cpu), PlatformLinker(platform)
    name = _checked_name(settings.name, trained.run.manifest.struct)
    factory, preprocessing = trained.factory, trained.run.preprocessing
    model, wanted = factory.model.configured, _checked_methods(settings.methods)
    generates = "decode" in wanted and isinstance(preprocessing, Text) and has_cache(model)
    methods = [ModelMethod(model, preprocessing, name) for name in wanted if not (generates and name == "decode")]
    if settings.trains:
        if generates:
            raise TlflowError("a library cannot both train and `decode` with a cache; export one for each")
        training = TrainingFunction(factory, preprocessing)
        tensors = training.evaluated() if trained.is_averaged else None  # as `tlflow predict` does
        routines = [*(method_routine(method, tensors) for method in methods), training.routine]
        arrays = training.arrays(trained)
    else:
        routines = [method_routine(method) for method in methods]
        if generates:
            conventions = Conventions(trained)
            routines.insert(0, decoding_routine(model, conventions.context))
        routines, arrays = _constant(trained, routines, cpu.target)

    image, kernels = Image(arrays), Kernels(replace(factory.options, target=cpu.target.name, device="cpu"))
    interface = Interface(name, cpu, image, model.manifest.sources)
    header = Header(name, preprocessing)
    if settings.trains:
        names = _public_names(trained, arrays)
        interface.add_state(names)
        header.add_state({public: image.tensors[own] for public, own in names.items()}, training.learning_rate)
    for compiled in map(kernels.add, routines):
        interface.add_routine(compiled, settings.trains)
        header.add_routine(compiled.routine, settings.trains)

    # A method keeps its name, even if a helper of the header would have the same.
    if has_cells(preprocessing) and not {"encode_row", "cells"} & {*wanted}:
        header.add_row_encoder(preprocessing)
    scores = [x for routine in routines for x in routine.arguments if x.meaning in ("classes", "binary")]
    decides = bool(scores) and trained.decision.threshold is not None and "decide" not in wanted
    if decides:
        header.add_decision(trained.decision, scores[0], len(preprocessing.class_names))

    objects: list[bytes | bytearray] = [
        image.filled_in(Assembler(str(interface), platform.baseline, platform.triple).object()),
        Assembler(str(kernels.module), cpu, platform.triple).object(),
    ]
    file = platform.library_file(name)
    texts = {
        f"{name}.h": header.text(library=file, platform=platform, cpu=cpu.target.name),
        "example.c": generating_example(name, conventions.vocab, conventions.end_tokens, platform)
        if generates
        else example(name, routines[0], len(class_names(preprocessing)), platform, decides),
        _THREADS_HEADER: runtime_text(_THREADS_HEADER),
    }
    files = {file: linker.shared_library(objects, file)} | {key: text.encode() for key, text in texts.items()}
    return Library(files, f"{platform}, {cpu.target.name}", routines)


def _constant(
    trained: TrainedModel, routines: Sequence[Routine], target: Target
) -> tuple[list[Routine], dict[str, g.Array]]:
    weights = dict(trained.arrays)
    functions = [with_fast_convolutions(routine.passes[0], weights) for routine in routines]
    functions, arrays = relaid(functions, weights, target)
    return [replace(routine, passes=[function]) for routine, function in zip(routines, functions)], arrays


def _public_names(trained: TrainedModel, arrays: Mapping[str, g.Array]) -> dict[str, str]:
    """A model's tensors go by their paths, as in a safetensors export. All other names have a slash."""
    manifest = trained.run.manifest
    names = {name: manifest.state_name(path) for path in manifest.tensors for name in manifest.names(path)}
    return names | {name if "/" in name else f"train/{name}": name for name in arrays if name not in trained.arrays}


def _checked_name(chosen: str | None, struct: str) -> str:
    name = c_text.snake_case(struct) if chosen is None else chosen
    if not c_text.IDENTIFIER.fullmatch(name) or len(name) > 64 or name.lower().partition("_")[0] == "tlflow":
        notes = ["give --name up to 64 ASCII letters, digits and underscores, with a letter first, and not `tlflow`"]
        raise TlflowError(f"`{name}` cannot begin the names of a C library", notes=notes)
    return name


def _checked_methods(methods: Sequence[str]) -> list[str]:
    methods = list(dict.fromkeys(methods))
    taken = {f"{other}_{suffix}" for other in (*methods, "train") for suffix in ("bytes", "with")}
    taken |= {*_OWN_NAMES, *(f"state_{action}" for action in ("bytes", "init", "read", "write"))}
    for method in methods:
        if method in taken or not c_text.IDENTIFIER.fullmatch(method):
            raise TlflowError(f"a C library cannot have a method called `{method}`; wrap it in one of another name")
    return methods
