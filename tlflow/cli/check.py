"""`tlflow check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tlflow.base.wording import size_text
from tlflow.cli.arguments import JsonOption, Overrides, read_config
from tlflow.cli.progress import PlainView
from tlflow.cli.text import console, note, print_json, table

if TYPE_CHECKING:
    from tlflow.training.inspection import Inspection, LayerSummary

Listing = Literal["graph", "kernels", "llvm", "asm"]


def check(
    file: Annotated[
        str | None,
        typer.Argument(metavar="CONFIG|FILE.tl", help="By default, the only config here or in ./configs."),
    ] = None,
    overrides: Overrides = None,
    emit: Annotated[Listing | None, typer.Option(help="Print this stage of the training step instead.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Find errors, and show shapes, parameters, FLOPs and memory, without training."""
    if emit and as_json:
        raise typer.BadParameter("give it or --json, not both", param_hint="--emit")
    if file is not None and file.endswith(".tl") and "=" not in Path(file).parts[0]:
        if emit or overrides:
            raise typer.BadParameter("--emit and overrides need a config, which gives the model its sizes")
        return _check_source(Path(file), as_json)
    config = read_config(file, overrides)

    from tlflow.training.inspection import Inspection

    found = Inspection.of(config)
    if emit:
        return print(found.emit(emit))
    found.describe_inputs(PlainView())
    if as_json:
        print_json(_as_json(found))
    else:
        _show(found)
    found.require_room()


def _check_source(path: Path, as_json: bool) -> None:
    from tlflow.lang.verify import check_file

    checked = check_file(path)
    if as_json:
        functions = [{"name": each.name, "signature": each.signature, "skipped": each.skipped} for each in checked]
        return print_json({"functions": functions})
    rows = [
        [each.name, each.signature, f"shapes not checked: {each.skipped}" if each.skipped else "ok"] for each in checked
    ]
    console().print(table(["function", "signature", "result"], rows, text_columns=3))
    note("checked", f"{path}: no errors")


def _as_json(found: "Inspection") -> dict[str, Any]:
    def layer(summary: "LayerSummary") -> dict[str, Any]:
        return summary._asdict() | {"children": [layer(child) for child in summary.children]}

    manifest, memory = found.programs.manifest, found.memory
    return {
        "parameters": manifest.count(manifest.weights),
        "trainable_parameters": manifest.count(manifest.trained),
        "flops_per_step": found.flops_per_step,
        "kernels": found.kernels,
        "steps": found.timeline.steps,
        "memory_bytes": memory.total,
        "memory_formula": found.memory_formula,
        "memory": memory._asdict(),
        "layers": layer(found.layers),
    }


def _show(found: "Inspection") -> None:
    out, manifest, memory = console(), found.programs.manifest, found.memory
    out.print()
    out.print(table(["layer", "struct", "output", "parameters", "forward FLOPs"], _tree(found.layers), text_columns=3))
    out.print()
    parts = [[name.replace("_", " "), size_text(size)] for name, size in memory._asdict().items() if size]
    out.print(table(["memory", "size"], [*parts, ["total", size_text(memory.total)]]))
    out.print()
    total, trained = manifest.count(manifest.weights), manifest.count(manifest.trained)
    facts = {
        "parameters": f"{total:,}" + (f", of which {trained:,} are trained" if trained != total else ""),
        "step": f"{found.flops_per_step:,} FLOPs in {found.kernels} kernels, with B = {found.programs.batch_rows}",
        "run": f"{found.timeline.steps:,} steps, {found.timeline.epoch_steps:,} to an epoch",
        "bytes": found.memory_formula,
    }
    for subject, text in facts.items():
        out.print(f"{subject:<10} {text}", soft_wrap=True)


def _tree(layer: "LayerSummary", parent: str = "", branch: str = "", indent: str = "") -> Iterator[list[str]]:
    name = layer.path.removeprefix(f"{parent}.") if branch else "model"
    counts = [f"{count:,}" if count else "" for count in (layer.parameters, layer.flops)]
    yield [branch + name, layer.struct, ", ".join(layer.outputs), *counts]
    for child in layer.children:
        is_last = child is layer.children[-1]
        yield from _tree(child, layer.path, indent + ("└ " if is_last else "├ "), indent + ("  " if is_last else "│ "))
