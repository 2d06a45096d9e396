"""`tlflow train`."""

import shlex
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from tlflow.cli.arguments import ConfigArgument, JsonOption, Overrides, read_config
from tlflow.cli.text import duration, figures, note, print_json, printable

if TYPE_CHECKING:
    from tlflow.training.trainer import Outcome


def train(
    config: ConfigArgument = None,
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with this config's newest run.")] = False,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Resume although the config, model or data has changed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a model. Ctrl-C saves a checkpoint, and --resume goes on from it to the same bits."""
    if accept_changes and not resume:
        raise typer.BadParameter("it needs --resume", param_hint="--accept-changes")
    settings = read_config(config, overrides)

    from tlflow.cli.progress import PlainView
    from tlflow.training import trainer

    view = PlainView()
    if sys.stderr.isatty():
        from tlflow.cli.live import LiveView

        view = LiveView()
    with closing(view):
        outcome = trainer.train(settings, resume=resume, accept_changes=accept_changes, observer=view)
    _summarise(outcome, can_evaluate=settings.data.val is not None or settings.data.test is not None)
    if as_json:
        print_json(outcome.to_json())
    if outcome.stop_signal:
        raise typer.Exit(128 + outcome.stop_signal)


def _summarise(outcome: "Outcome", can_evaluate: bool) -> None:
    progress, folder = outcome.progress, shlex.quote(printable(str(outcome.run.folder)))
    length = f"{progress.step:,} steps in {duration(progress.seconds)}"
    if outcome.status == "stopped early":
        note("stopped", f"early, after {length} and {progress.stale_evaluations} evaluations without a new best")
    else:
        note("finished" if outcome.status == "finished" else "saved", length)
    note("last", figures({"train_loss": progress.train_loss, **progress.latest}))
    if progress.best_step is not None:
        note("best", f"{figures(progress.best)}  at step {progress.best_step:,}")
    if outcome.stop_signal:
        note("next", f"tlflow train {folder} --resume")
        return
    note("next", f"tlflow eval {folder}" + ("" if can_evaluate else " --data FILE"))
    note("", f"tlflow report {folder}")
    note("", f"tlflow export {folder} --format safetensors")
