"""A checked program whose functions are staged: what models, optimisers and free functions share."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tlflow import graph as g
from tlflow.base.dependencies import Dependencies
from tlflow.base.errors import Place, TlflowError, did_you_mean
from tlflow.lang.definitions import CheckedProgram, FunctionDef, Record, StructValue
from tlflow.lang.frames import place_of
from tlflow.lang.locations import STANDARD_LIBRARY
from tlflow.lang.staging.session import define_top_level
from tlflow.lang.staging.settings import from_setting
from tlflow.lang.staging.stager import Stager
from tlflow.lang.values import Scalar, by_path, type_name

_NOUNS = {FunctionDef: "function", Record: "struct"}


@dataclass(frozen=True)
class CallContext:
    """The circumstances of a call. Random tensors derive from the seed, the step and each row's number."""

    training: bool = False
    seed: g.Node | int = 0
    step: g.Node | int = 0
    first_row: g.Node | int = 0
    frozen: Collection[str] = ()  # paths; a struct with such a buffer keeps it as it is, and acts as in evaluation
    evaluated: Collection[str] = ()  # the paths of further structs that act so


def find_item(
    program: CheckedProgram, name: str | None, *kinds: type[FunctionDef | Record], having: Sequence[str] = ("forward",)
) -> Any:
    """By default the file's last struct with one of those methods, or else its last function other than `main`.

    A struct that has the earlier methods goes first.
    """
    root = program.root
    items: dict[str, Any] = {key: item for key, item in root.visible().items() if isinstance(item, kinds)}
    if name is not None:
        if name not in items:
            wanted = " or ".join(_NOUNS[kind] for kind in kinds)
            raise TlflowError(f"{root.path} has no {wanted} `{name}`{did_you_mean(name, items)}")
        return items[name]
    own = [item for item in items.values() if item.syntax in root.syntax.items]
    models = [item for item in own if program.methods.get(item, {}).keys() & set(having)]
    models.sort(key=lambda item: [method in program.methods[item] for method in having])
    functions = [item for item in own if isinstance(item, FunctionDef) and item.name != "main"]
    if models or functions:
        return (models or functions)[-1]
    if FunctionDef in kinds:
        raise TlflowError("this file has no function outside an `impl`, other than `main`", Place(str(root.path)))
    raise TlflowError(f"no struct in this file has the `{having[0]}` method", Place(str(root.path)))


class Source:
    def __init__(self, program: CheckedProgram) -> None:
        self._stager = Stager(program)

    @property
    def user_files(self) -> list[Path]:
        """Its own file, and then the others that it imports from beside it."""
        paths = [module.path for module in reversed(self._stager.program.modules)]
        return [path for path in paths if path.parent != STANDARD_LIBRARY]

    @property
    def dependencies(self) -> Dependencies:
        """All that the graphs so far rest on, apart from tlflow itself."""
        return Dependencies(self._stager.program.dependencies)

    @property
    def inputs(self) -> list[str]:
        """The files that it has read so far, by the names that it gave."""
        return list(self._stager.files)

    def _begin(self, context: CallContext, rows: g.BatchRows | None = None) -> None:
        number = Scalar(context.step) if isinstance(context.step, g.Node) else context.step
        self._stager.begin(context.training, number, rows)
        define_top_level(self._stager)
        stage = g.current_stage()
        stage.key, stage.draws = g.fold_key(g.as_node(context.seed), context.step), 0

    def _call(self, function: FunctionDef, values: list[Any], names: list[Any], own: Record | None = None) -> Any:
        g.current_stage().place = function.place
        try:
            result = self._stager.call_function(function, values, names, own)
            lasting = result, values[:1] if function.signature.is_method else []
            self._stager.aliases.require_current(*(part for _, part in by_path(lasting)))
            return result
        except TlflowError as error:
            error.place = error.place or place_of(error) or function.place
            raise
        finally:
            sys.stderr.write("".join(self._stager.printed))

    def _construct(self, record: Record, arguments: Mapping[str, Any], key: str, place: Place | None) -> StructValue:
        """Call a struct's `new` on the values that the config has under a key, at a place."""
        new = self._stager.program.methods.get(record, {}).get("new")
        if new is None or new.signature.is_method:
            raise TlflowError(f"`{record.name}` needs a function `new` that builds it", record.place)
        parameters = {parameter.name: parameter for parameter in new.signature.parameters}
        notes = [f"`{new.name}` is at {new.place}, and takes {', '.join(parameters) or 'nothing'}"]
        for name in arguments.keys() - parameters.keys():
            raise TlflowError(f"`{new.name}` has no argument `{name}`{did_you_mean(name, parameters)}", place, notes)
        if missing := [f"`{name}`" for name, one in parameters.items() if one.required and name not in arguments]:
            raise TlflowError(f"`{key}` lacks {', '.join(missing)}", place or new.place, notes)
        try:
            values = [
                from_setting(self._stager, x, parameters[name].type, f"`{name}`") for name, x in arguments.items()
            ]
        except TlflowError as error:
            raise TlflowError(error.message, place or new.place, [*error.notes, *notes]) from None
        instance = self._call(new, values, list(arguments), record)
        if not isinstance(instance, StructValue) or instance.record is not record:
            raise TlflowError(f"`{new.name}` must return a `{record.name}`, not {type_name(instance)}", new.place)
        return instance
