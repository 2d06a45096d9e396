"""A run as one HTML page, with no script and no request to anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tlflow.base.errors import TlflowError
from tlflow.config import as_plain, dump_config
from tlflow.infer.trained import TrainedModel
from tlflow.model.metrics import Evaluation
from tlflow.report.charts import Curve, chart
from tlflow.report.markup import Markup, tag
from tlflow.runs.comparison import RunSummary, summarise
from tlflow.runs.folder import RunFolder
from tlflow.runs.log import Record, read_log

_WATCHED = ("activation_mean", "activation_std", "grad_norm", "update_ratio")
_HEAD = Markup("""
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid var(--line); }
.note { opacity: 0.7; margin-top: 0.3rem; }
.row { display: flex; flex-wrap: wrap; gap: 1.2rem 2.5rem; align-items: flex-start; }
.scroll, pre { overflow-x: auto; max-width: 100%; }
.figure b { display: block; font-size: 1.5rem; }
figure { margin: 0; flex: 0 1 500px; }
figcaption { font-weight: 600; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; font-size: 0.85rem; max-height: 6rem; overflow-y: auto; }
svg text { font-size: 11px; fill: currentColor; opacity: 0.75; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round; }
circle { fill: currentColor; }
.grid { stroke: var(--line); }
.best { stroke: #888; stroke-dasharray: 4 3; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.6rem; text-align: right; border-bottom: 1px solid var(--line); }
tr > :first-child, .text td, .text th { text-align: left; }
</style>
""")


def report_page(run: RunFolder, checkpoint: str | None, warn: Callable[[str], None]) -> str:
    log = read_log(run.log_path)
    summary = summarise(run, log)
    best = f", best at step {summary.best_step:,} by {run.config.checkpoint.monitor}" if summary.best_step else ""
    body = [
        tag("h1", run.folder.absolute().name),
        tag("p", f"{run.manifest.struct}: {summary.status} at step {summary.steps:,}{best}", class_="note"),
        _figures(summary.figures),
        *_folds(run, summary),
        tag("h2", "Curves"),
        tag("div", *_charts(run, log, summary.best_step), class_="row"),
        *_layers(log),
        *_evaluation(run, checkpoint, warn),
        *_model(run),
        tag("h2", "Data"),
        _table([], run.preprocessing.summary(), kind="text"),
        tag("h2", "Config"),
        tag("pre", dump_config(as_plain(run.config))),
    ]
    head = tag("head", _HEAD, tag("title", f"{run.folder.absolute().name} · tlflow"))
    return "<!doctype html>\n" + tag("html", head, tag("body", *body), lang="en")


def _folds(run: RunFolder, summary: RunSummary) -> Iterator[Markup]:
    if not summary.spread:
        return
    yield tag("p", f"These are means over {len(run.folds)} folds, each at its best step.", class_="note")
    rows = {fold.folder.name: summarise(fold, read_log(fold.log_path)).figures for fold in run.folds}
    rows["deviation"] = {**summary.spread}
    cells = [[name, *(_number(row.get(key)) for key in summary.figures)] for name, row in rows.items()]
    yield _table(["fold", *summary.figures], cells)


def _charts(run: RunFolder, log: Sequence[Record], best_step: int | None) -> Iterator[Markup]:
    validation = "out of fold" if run.config.data.validates_out_of_fold else "validation"
    curves: dict[str, dict[str, list[tuple[int, float]]]] = {"loss": {}}
    for key, curve in _by_key(log).items():
        if key.partition("/")[0] not in _WATCHED or "/" not in key:
            split = validation if key.startswith("val_") else "train"
            curves.setdefault(key.removeprefix("val_").removeprefix("train_"), {})[split] = curve
    rates: dict[str, Curve] = dict(curves.pop("lr", {}))
    yield from (chart(name, each, best_step, name in ("loss", "perplexity")) for name, each in curves.items() if each)
    if rates:
        yield chart("learning rate", rates, None)


def _layers(log: Sequence[Record]) -> Iterator[Markup]:
    """What `train.watch` has logged: a chart for each kind of figure, with a curve for each layer."""
    by_key, charts = _by_key(log), []
    for kind in _WATCHED:
        curves = {key.partition("/")[2]: curve for key, curve in by_key.items() if key.startswith(f"{kind}/")}
        if curves:
            charts.append(chart(f"{kind.replace('_', ' ')} by layer", curves, None, may_be_logarithmic=True))
    if charts:
        yield tag("h2", "Layers")
        yield tag("div", *charts, class_="row")


def _by_key(log: Sequence[Record]) -> dict[str, list[tuple[int, float]]]:
    curves: dict[str, list[tuple[int, float]]] = {}
    for record in log:
        for key, value in record.items():
            if key not in ("step", "epoch") and value is not None:
                curves.setdefault(key, []).append((record["step"], value))
    return curves


def _evaluation(run: RunFolder, checkpoint: str | None, warn: Callable[[str], None]) -> Iterator[Markup]:
    """On the validation split, so that a report does not use up the test split. The data may be out of reach."""
    yield tag("h2", "Evaluation")
    try:
        model = TrainedModel(run, checkpoint)
        split = model.split("val" if run.config.data.has_validation else "train")
        result = model.evaluate(split)
    except TlflowError as error:
        warn(f"the report has no evaluation: {error.message}")
        yield tag("p", f"Not available: {error.message}", class_="note")
        return
    rows = f"{split.rows:,} {'validation' if run.config.data.has_validation else 'training'} rows"
    if split.has_folds:
        rows = f"{split.rows:,} training rows, out of fold"
    assert model.checkpoint is not None
    yield tag("p", f"The checkpoint of step {model.checkpoint.progress.step:,}, on {rows}", class_="note")
    yield _figures(dict(result.figures))
    if result.classes:
        by_class = [
            [c.name, f"{c.count:,}", *(f"{value:.3f}" for value in (c.precision, c.recall, c.f1))]
            for c in result.classes
        ]
        tables = [_confusion(result)] if result.confusion else []
        tables.append(
            _table(["class" if result.confusion else "label", "count", "precision", "recall", "F1"], by_class)
        )
        yield tag("div", *tables, class_="row", style="margin-top: 1.2rem")


def _confusion(result: Evaluation) -> Markup:
    """A cell is shaded by its share of its true class."""
    rows = [tag("tr", tag("th", "true ↓ predicted →"), *(tag("th", each.name) for each in result.classes))]
    for true, (each, counts) in enumerate(zip(result.classes, result.confusion)):
        cells = []
        for predicted, count in enumerate(counts):
            colour = "42 120 214" if predicted == true else "224 102 27"
            shade = 0.1 + 0.5 * count / each.count if count else 0
            cells.append(tag("td", f"{count:,}" if count else "", style=f"background: rgb({colour} / {shade:.2f})"))
        rows.append(tag("tr", tag("th", each.name), *cells))
    return tag("div", tag("table", *rows), class_="scroll")


def _model(run: RunFolder) -> Iterator[Markup]:
    manifest = run.manifest
    yield tag("h2", "Model")
    counts = (
        f"{manifest.count(manifest.weights):,} parameters, of which {manifest.count(manifest.trained):,} are trained"
    )
    yield tag("p", f"{manifest.struct} in {manifest.sources[0]}: {counts}", class_="note")
    rows = []
    for path, x in manifest.tensors.items():
        kind = f"frozen {x.role}" if x.frozen else x.role
        rows.append([" = ".join(manifest.names(path)), list(x.shape), f"{manifest.count([path]):,}", kind])
    yield _table(["tensor", "shape", "elements", "kind"], rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _figures(figures: dict[str, float | None]) -> Markup:
    shown = {name: _number(value) for name, value in figures.items()}
    return tag(
        "div", *(tag("div", tag("b", text), name, class_="figure") for name, text in shown.items()), class_="row"
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "numbers") -> Markup:
    head = tag("tr", *(tag("th", title) for title in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body, class_=kind), class_="scroll")
