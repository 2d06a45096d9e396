"""`tlflow sweep`."""

import shlex
from contextlib import closing
from typing import Annotated

import typer

from tlflow.base.errors import TlflowError
from tlflow.cli.arguments import ConfigArgument, JsonOption, config_and_overrides
from tlflow.cli.text import console, note, print_json

_VALUES = "A list `64,128`, a range `uniform(0,1)`, `log(1e-4,1e-2)`, `int(1,4)` or `logint(16,512)`, or one value."


def sweep(
    config: ConfigArgument = None,
    settings: Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUES", help=_VALUES)] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="By default a whole grid, or 20 with a range.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=256, help="Trials to train side by side.")] = 1,
    prune: Annotated[bool, typer.Option(help="Give up the trials that fall behind.")] = True,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with this config's newest sweep.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Search for the best settings. Each trial is an ordinary run."""
    from dataclasses import asdict

    from tlflow.cli.ranking import trial_ranking
    from tlflow.cli.trials import TrialsView
    from tlflow.sweeps.sweep import Sweep

    path, arguments = config_and_overrides(config, settings)
    with closing(TrialsView()) as view:
        search = Sweep(path, arguments, trials, prune, view)
        folder = search.run(jobs, resume)
    best = folder.best
    if as_json:
        listed = [asdict(folder.summary(trial)) | {"error": trial.error} for trial in folder.trials]
        print_json({"sweep": str(folder.path), "best": best and folder.summary(best).run, "trials": listed})
    else:
        console().print(trial_ranking(folder, folder.ranked, console()))
    if best:
        note("best", f"{folder.summary(best).run}: {shlex.join(f'{key}={x}' for key, x in best.point.items())}")
    if search.stop_signal:
        note("next", "the same command, with --resume")
        raise typer.Exit(128 + search.stop_signal)
    if not best:
        raise TlflowError(f"every trial has failed. The first:\n{folder.trials[0].error}")
    note("next", f"tlflow eval {shlex.quote(str(folder.path))}")
