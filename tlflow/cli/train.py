"""`tlflow train`."""

import shlex
import sys
from contextlib import closing
from typing import Annotated, Any

import typer

import tlflow
from tlflow.base.wording import counted
from tlflow.cli.arguments import (
    ConfigArgument,
    JsonOption,
    Overrides,
    TargetOption,
    config_and_overrides,
    read_config,
    with_target,
)
from tlflow.cli.progress import PlainView
from tlflow.cli.text import duration, figure, figures, note, print_json, printable


def train(
    config: ConfigArgument = None,
    overrides: Overrides = None,
    target: TargetOption = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with this config's newest run.")] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Resume although the config, model or data has changed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a model. Ctrl-C saves a checkpoint, and --resume goes on from it to the same bits."""
    if accept_changes and not resume:
        raise typer.BadParameter("it needs --resume", param_hint="--accept-changes")
    path, overrides = config_and_overrides(config, with_target(overrides, target))
    interrupted = tlflow.Interrupted  # imported now, or `except` would restart an import that Ctrl-C has cut short
    with closing(_view()) as view:
        try:
            run, status = tlflow.train(path, overrides, resume=resume, accept_changes=accept_changes, observer=view), 0
        except interrupted as stop:
            run, status = stop.run, 128 + stop.signal
    if run.rank:
        return  # a launcher that sees a rank fail may kill the leader before it has reported
    _summarise(run)
    if as_json:
        print_json(_as_json(run))
    raise typer.Exit(status)


def _view() -> PlainView:
    if not sys.stderr.isatty():
        return PlainView()
    from tlflow.cli.live import LiveView

    return LiveView()


def _as_json(run: "tlflow.Run") -> dict[str, Any]:
    best = {f"best_{name}": value for name, value in {"step": run.best_step, **run.best}.items()} if run.best else {}
    facts = {"run": str(run.folder), "status": run.status, "steps": run.steps, "seconds": run.seconds}
    spread = run.last_spread | {f"best_{name}": value for name, value in run.best_spread.items()}
    folds = {"folds": [*map(_as_json, run.folds)], "spread": spread} if run.folds else {}
    return facts | run.last | best | {"library": str(run.library)} | folds


def _summarise(run: "tlflow.Run") -> None:
    from tlflow.model.metrics import BASELINES

    folder = shlex.quote(printable(str(run.folder)))
    length = f"{counted(run.steps, 'step')} in {duration(run.seconds)}"
    if run.status == "stopped early":
        note("stopped", f"early, after {length}: `train.patience` has run out")
    else:
        note("finished" if run.status == "finished" else "saved", length)
    data = read_config(str(run.folder), None).data
    how = "  (out of fold)" if data.validates_out_of_fold and run.best else ""
    how = f"  (over {len(run.folds)} folds)" if run.folds else how
    note("last", figures(run.last, run.last_spread) + how)
    if run.folds:
        note("best", figures(run.best, run.best_spread) + how)
    elif run.best_step is not None:
        note("best", f"{figures(run.best)}  at step {run.best_step:,}{how}")
    if BASELINES.keys() <= run.best.keys():
        note("score", _beside_baselines(run, BASELINES) + how)
    if run.status == "interrupted":
        return note("next", f"tlflow train {folder} --resume")
    has_split = "val_loss" in run.last or data.test is not None
    note("next", f"tlflow eval {folder}" + ("" if has_split else " --data FILE"))
    note("", f"tlflow report {folder}")
    note("", f"tlflow export {folder} --format safetensors")


def _beside_baselines(run: "tlflow.Run", baselines: dict[str, str]) -> str:
    """A squared error of standardised targets is shown as its root, in their own units."""
    best = run.best
    in_units = "val_rmse" in best and best["val_loss"] > 0

    def shown(loss: float) -> str:
        return figure(best["val_rmse"] * (loss / best["val_loss"]) ** 0.5 if in_units else loss)

    # A baseline may go on improving after the model's best step.
    others = [f"{shown(min(best[name], run.last[name]))} for {title}" for name, title in baselines.items()]
    return f"{'RMSE' if in_units else 'loss'} {shown(best['val_loss'])}, beside {' and '.join(others)}"
