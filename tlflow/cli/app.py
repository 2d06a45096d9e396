"""The commands under their names."""

from typing import Annotated

import typer

from tlflow.cli import (
    check,
    devices,
    evaluate,
    export,
    generate,
    init,
    list_runs,
    predict,
    profile,
    report,
    run,
    schema,
    train,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

app.command("init")(init.init)
app.command("check")(check.check)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("predict")(predict.predict)
app.command("generate")(generate.generate)
app.command("run")(run.run)
app.command("export")(export.export)
app.command("list")(list_runs.list_runs)
app.command("report")(report.report)
app.command("profile")(profile.profile)
app.command("devices")(devices.devices)
app.command("schema")(schema.schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tlflow {version('tlflow')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compile a model's whole training step into one native library, and train with it."""
