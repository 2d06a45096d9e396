"""The arguments and options that several commands share."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tlflow.base.errors import TlflowError
from tlflow.base.formats import Format
from tlflow.cli.text import note

if TYPE_CHECKING:
    from tlflow.config import Config
    from tlflow.infer.trained import TrainedModel

ConfigArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="CONFIG",
        help="A YAML config, by default the only one here or in ./configs. Or a table, a text or a folder of images.",
    ),
]
DeviceOption = Annotated[str, typer.Option(metavar="NAME", help="`cpu`, `cuda` or `cuda:1`, wherever the run trained.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Overrides, such as `optimizer.lr=3e-4`.")
]
RunArgument = Annotated[
    Path | None, typer.Argument(metavar="RUN", help="A run folder. By default, the newest under ./runs.")
]
ModelArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="RUN",
        help="A run folder, hf://owner/name, or a pretrained checkpoint's folder. By default, the newest under ./runs.",
    ),
]
CheckpointOption = Annotated[
    str | None,
    typer.Option("--checkpoint", metavar="best|last|FILE", help="By default `best` where there is one, else `last`."),
]
RawOption = Annotated[bool, typer.Option("--raw", help="Use the weights themselves, not their `train.ema` average.")]
WeightsOption = Annotated[
    Format | None, typer.Option("--weights", help="Hold the large matrices in this format. Narrow ones are faster.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Another `threshold`, or `data.csv.KEY` to read this table in another way."
    ),
]
TargetOption = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="COLUMN", help="What to predict. Short for `data.target=COLUMN`."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def config_and_overrides(path: str | None, overrides: list[str] | None) -> tuple[Path, list[str]]:
    """Where the config is left out, the first override has taken its place."""
    overrides = overrides or []
    if path is not None and "=" in path and not os.path.exists(path):
        overrides = [path, *overrides]
        path = None
    if path is None:
        path = _only_config()
        note("config", path)
    return Path(path), overrides


def with_target(overrides: list[str] | None, target: list[str] | None) -> list[str]:
    from tlflow.config.load import as_override

    stated = [as_override("data.target", target if len(target) > 1 else target[0])] if target else []
    return [*(overrides or []), *stated]


def read_config(path: str | None, overrides: list[str] | None) -> Config:
    from tlflow.config import load_config

    return load_config(*config_and_overrides(path, overrides))


def _only_config() -> str:
    found = [str(path) for pattern in ("*.y*ml", "configs/*.y*ml") for path in sorted(Path().glob(pattern))]
    if len(found) == 1:
        return found[0]
    if found:
        raise typer.BadParameter(f"name one of {', '.join(found)}", param_hint="CONFIG")
    raise TlflowError("there is no config here; name one, or write one with `tlflow init`")


def output_file(output: str | Path, name: str) -> Path:
    """The file to write: `output`, or `name` in it if it is a folder. One that ends in a slash is made."""
    if str(output).endswith("/"):
        os.makedirs(output, exist_ok=True)
    return Path(output, name) if os.path.isdir(output) else Path(output)


@contextmanager
def naming_set_option() -> Iterator[None]:
    """A table's errors name keys of the config, but a trained run no longer reads the user's."""
    try:
        yield
    except TlflowError as error:
        if "`data.csv." in str(error):
            error.notes.append("here, a key is set as `--set data.csv.KEY=VALUE`")
        elif "`data.sheet`" in str(error):
            error.notes.append("here, it is set as `--set data.sheet=NAME`")
        raise


def open_trained(
    location: str | None,
    checkpoint: str | None,
    raw: bool = False,
    device: str = "cpu",
    settings: Sequence[str] = (),
    weights: Format | None = None,
    merge: bool = False,
) -> TrainedModel:
    """Open a run at a checkpoint, and say which were chosen. `settings` are those of `--set`."""
    from tlflow.infer.published import Published, open_run
    from tlflow.infer.trained import TrainedModel

    run = open_run(location, settings, weights)
    # A published model has no training whose windows and columns it must keep to.
    reading = ("data.csv.", "data.sheet=", "threshold=", "data.positive=", "data.season=")
    published = (*reading, "data.context=", "data.columns", "data.target=")
    allowed = published if isinstance(run, Published) else reading
    if not all(setting.startswith(allowed) for setting in settings):
        keys = "`threshold`, `data.positive`, `data.season`, `data.sheet` and the keys under `data.csv`"
        raise typer.BadParameter(f"only {keys} can differ from training", param_hint="--set")
    note("model" if isinstance(run, Published) else "run", run.name)
    model = TrainedModel(run, checkpoint, raw, device, weights, merge)
    if model.checkpoint is None:
        return model
    progress = model.checkpoint.progress
    remarks = [f"step {progress.step:,}"]
    remarks += [f"the best by {run.config.checkpoint.monitor}"] if progress.best_step == progress.step else []
    remarks += ["averaged weights"] if model.is_averaged else []
    note("checkpoint", f"{model.checkpoint.path} ({', '.join(remarks)})")
    if run.config.threshold is not None:
        positive = run.preprocessing.class_names[model.decision.positive_class]
        note("threshold", f"`{positive}` is predicted from a probability of {model.decision.threshold:.4g}")
    return model


def origin(model: TrainedModel) -> dict[str, str | None]:
    """The keys by which a JSON result names its model."""
    return {"run": model.run.name, "checkpoint": str(model.checkpoint.path) if model.checkpoint else None}
