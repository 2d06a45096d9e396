"""The names of a model's arguments. They decide what a table's columns become, so they are needed before its data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tlflow.base.dependencies import Dependencies
from tlflow.config import Config
from tlflow.data.cache import cached


def arguments_taken(config: Config) -> tuple[str, ...]:
    """Those of `forward`, or else of the loss. They are cached, so that a later start need not load the parser."""
    source, struct = config.model.source, config.model.struct
    assert source is not None, "the config has not been completed"
    own = Dependencies()
    own.add(Path(source))

    def read(_: object = None) -> dict[str, Any]:
        with config.blame("model.struct" if struct else "model.source"):
            return _read(Path(source), struct, config.model_methods)

    facts = cached(["arguments", own, struct, config.model_methods], read).facts
    return tuple((facts if Dependencies(facts["files"]).are_unchanged else read())["names"])


def _read(source: Path, struct: str | None, having: tuple[str, ...]) -> dict[str, Any]:
    from tlflow.graph import DType
    from tlflow.lang.checker import load_program
    from tlflow.lang.definitions import Record
    from tlflow.lang.model import Method
    from tlflow.lang.source import find_item

    program = load_program(source)
    functions = program.methods.get(find_item(program, struct, Record, having=having), {})
    function = functions.get("forward") or functions.get(having[0])
    parameters = Method.of(function).parameters if function else []
    names = [parameter.name for parameter in parameters]
    # A lone argument takes the features whatever it is called, unless its type rules them out.
    if len(parameters) == 1 and parameters[0].dtype is not DType.i64 and names[0] in ("ids", "words"):
        names = ["x"]
    return {"names": names, "files": program.dependencies}
