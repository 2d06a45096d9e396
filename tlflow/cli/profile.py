"""`tlflow profile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tlflow.base.wording import counted
from tlflow.cli.arguments import ConfigArgument, JsonOption, Overrides, read_config
from tlflow.cli.progress import PlainView
from tlflow.cli.text import console, print_json, table

if TYPE_CHECKING:
    from tlflow.training.profiling import KernelTime, Profile


def profile(
    config: ConfigArgument = None,
    overrides: Overrides = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to train for.")] = 2.0,
    top: Annotated[int, typer.Option(min=1, help="How many kernels the table shows.")] = 25,
    as_json: JsonOption = False,
) -> None:
    """Time each kernel of the training step, beside this machine's peaks. No run is kept."""
    settings = read_config(config, overrides)

    from tlflow.training.profiling import profile

    found = profile(settings, seconds, PlainView())
    if as_json:
        peaks = {"peak_gflops": found.peaks.flops / 1e9, "peak_gbytes": found.peaks.bytes / 1e9}
        step = {"step_ms": 1e3 * found.step_seconds, "threads": found.threads}
        print_json({**step, **peaks, "kernels": [_as_json(kernel) for kernel in found.kernels]})
    else:
        _show(found, top)


def _as_json(kernel: "KernelTime") -> dict[str, Any]:
    return {
        "kernel": kernel.label,
        "place": kernel.place and str(kernel.place),
        "count": kernel.count,
        "ms": 1e3 * kernel.seconds,
        "gflops": _rate(kernel.flops, kernel.seconds),
        "gbytes": _rate(kernel.bytes, kernel.seconds),
    }


def _rate(amount: float, seconds: float) -> float:
    return amount / seconds / 1e9 if seconds else 0


def _show(found: "Profile", top: int) -> None:
    def row(label: str, where: str, count: float, seconds: float, flops: float = 0, moved: float = 0) -> list[str]:
        share = f"{seconds / found.step_seconds:.1%}"
        rates = (f"{_rate(amount, seconds):.0f}" if amount else "" for amount in (flops, moved))
        return [label, where, f"{round(count, 2):g}" if count else "", f"{1e6 * seconds:,.1f}", share, *rates]

    def together(label: str, kernels: "list[KernelTime]", seconds: float) -> list[str]:
        return row(label, "", sum(k.count for k in kernels), seconds, sum(k.flops for k in kernels))

    shown, others = found.kernels[:top], found.kernels[top:]
    rows = [
        row(
            k.label,
            f"{Path(k.place.file).name}:{k.place.line}" if k.place else "",
            k.count,
            k.seconds,
            k.flops,
            k.bytes,
        )
        for k in shown
    ]
    if others:
        rows.append(together("other kernels", others, sum(k.seconds for k in others)))
    rows.append(row("waiting and timing", "", 0, max(0, found.step_seconds - sum(k.seconds for k in found.kernels))))
    rows.append(together("step", found.kernels, found.step_seconds))
    peaks = (f"{peak / 1e9:.0f}" for peak in found.peaks)
    rows.append([f"peak of {counted(found.threads, 'thread')}", "f32; main memory", "", "", "", *peaks])
    console().print(table(["kernel", "source", "count", "µs", "share", "GFLOP/s", "GB/s"], rows, text_columns=2))
