"""A run, several runs or a sweep as one HTML page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from tlflow.config import as_plain, dump_config
from tlflow.model.metrics import BASELINES
from tlflow.report.charts import Curve, by_step
from tlflow.report.comparison import comparison_sections
from tlflow.report.judging import judging_sections
from tlflow.report.markup import Markup, tag
from tlflow.report.parts import document, figures, note, number, row, table
from tlflow.runs.comparison import RunSummary, summarise
from tlflow.runs.folder import RunFolder
from tlflow.runs.log import Record, curves_of, read_log

_WATCHED = ("activation_mean", "activation_std", "grad_norm", "update_ratio")


def report_page(run: RunFolder, checkpoint: str | None, warn: Callable[[str], None]) -> str:
    name = run.folder.absolute().name
    return document(name, [tag("h1", name), *_run_sections(run, checkpoint, warn)])


def comparison_page(runs: Sequence[RunFolder]) -> str:
    return document("Runs", [tag("h1", "Runs"), *comparison_sections(runs)])


def sweep_page(sweep: Path, best: RunFolder, checkpoint: str | None, warn: Callable[[str], None]) -> str:
    name, trials = sweep.absolute().name, [run for run in RunFolder.all_under(sweep) if run.folder.parent == sweep]
    about_best = tag("h1", f"The best trial: {best.folder.name}"), *_run_sections(best, checkpoint, warn)
    return document(name, [tag("h1", name), *comparison_sections(trials), *about_best])


def _run_sections(run: RunFolder, checkpoint: str | None, warn: Callable[[str], None]) -> list[Markup]:
    log = read_log(run.log_path)
    summary = summarise(run, log)
    best = f", best at step {summary.best_step:,} by {run.config.checkpoint.monitor}" if summary.best_step else ""
    return [
        note(f"{run.manifest.struct}: {summary.status} at step {summary.steps:,}{best}"),
        figures(summary.figures),
        *_folds(run, summary),
        *judging_sections(run, checkpoint, warn),
        tag("h2", "Curves"),
        row(*_charts(run, log, summary.best_step)),
        *_layers(log),
        *_model(run),
        tag("h2", "Data"),
        table([], run.preprocessing.summary(), kind="text"),
        tag("h2", "Config"),
        tag("pre", dump_config(as_plain(run.config))),
    ]


def _folds(run: RunFolder, summary: RunSummary) -> Iterator[Markup]:
    if not summary.spread:
        return
    yield note(f"These are means over {len(run.folds)} folds, each at its best step.")
    rows = {fold.folder.name: summarise(fold, read_log(fold.log_path)).figures for fold in run.folds}
    rows["deviation"] = {**summary.spread}
    cells = [[name, *(number(own.get(key)) for key in summary.figures)] for name, own in rows.items()]
    yield table(["fold", *summary.figures], cells)


def _charts(run: RunFolder, log: Sequence[Record], best_step: int | None) -> Iterator[Markup]:
    validation = "out of fold" if run.config.data.validates_out_of_fold else "validation"
    curves: dict[str, dict[str, list[tuple[int, float]]]] = {"loss": {}}
    for key, curve in curves_of(log).items():
        if key in BASELINES:
            curves["loss"][BASELINES[key]] = curve
        elif f"val_{key}" not in BASELINES and (key.partition("/")[0] not in _WATCHED or "/" not in key):
            split = validation if key.startswith("val_") else "train"
            curves.setdefault(key.removeprefix("val_").removeprefix("train_"), {})[split] = curve
    if rates := curves.pop("lr", None):
        curves["learning rate"] = rates
    for name, each in curves.items():
        if not _is_constant(each):
            yield by_step(name, each, None if each is rates else best_step, name in ("loss", "perplexity"))


def _layers(log: Sequence[Record]) -> Iterator[Markup]:
    """What `train.watch` has logged: a chart for each kind of figure, with a curve for each layer."""
    by_key, charts = curves_of(log), []
    for kind in _WATCHED:
        curves = {key.partition("/")[2]: curve for key, curve in by_key.items() if key.startswith(f"{kind}/")}
        if curves:
            charts.append(by_step(f"{kind.replace('_', ' ')} by layer", curves, None, may_be_logarithmic=True))
    if charts:
        yield tag("h2", "Layers")
        yield row(*charts)


def _is_constant(curves: Mapping[str, Curve]) -> bool:
    """A lone point is not known to be."""
    return all(len(curve) > 1 and len({value for _, value in curve}) == 1 for curve in curves.values())


def _model(run: RunFolder) -> Iterator[Markup]:
    manifest = run.manifest
    yield tag("h2", "Model")
    counts = (
        f"{manifest.count(manifest.weights):,} parameters, of which {manifest.count(manifest.trained):,} are trained"
    )
    yield note(f"{manifest.struct} in {manifest.sources[0]}: {counts}")
    rows = []
    for path, x in manifest.tensors.items():
        kind = f"frozen {x.role}" if x.frozen else x.role
        rows.append([" = ".join(manifest.names(path)), list(x.shape), f"{manifest.count([path]):,}", kind])
    yield table(["tensor", "shape", "elements", "kind"], rows)
