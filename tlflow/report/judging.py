"""A checkpoint on the validation split, with what fits its task. The test split is left for `tlflow eval`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tlflow.base.errors import TlflowError
from tlflow.config.schema import CLASS_METRICS, VALUE_METRICS
from tlflow.data import Split
from tlflow.data.tables.series import Series
from tlflow.data.tables.table import Table
from tlflow.infer.forecasts import History
from tlflow.infer.importance import importances
from tlflow.infer.trained import TrainedModel
from tlflow.model.metrics import Evaluation
from tlflow.model.tallies import MOST_CLASSES_IN_A_MATRIX
from tlflow.report.answers import Answers
from tlflow.report.classes import class_tables, score_charts
from tlflow.report.markup import Markup, tag
from tlflow.report.parts import figures, note, number, row, table
from tlflow.report.values import forecast_section, scatter_charts
from tlflow.report.worst import worst_section
from tlflow.runs.folder import RunFolder

_MOST_SHUFFLED, _MOST_RANKED = 100, 20  # columns


def judging_sections(run: RunFolder, checkpoint: str | None, warn: Callable[[str], None]) -> list[Markup]:
    """The data may be out of reach."""
    sections = [tag("h2", "Evaluation")]
    try:
        sections += _judged(TrainedModel(run, checkpoint))
    except TlflowError as error:
        warn(f"the report has no evaluation: {error.message}")
        sections.append(note(f"Not available: {error.message}"))
    return sections


def _judged(model: TrainedModel) -> Iterator[Markup]:
    config = model.run.config
    split = model.split("val" if config.data.has_validation else "train")
    rows = f"{split.rows:,} {'validation' if config.data.has_validation else 'training'} rows"
    if split.has_folds:
        rows = f"{split.rows:,} training rows, out of fold"
    result, answers = _evaluated(model, split)
    assert model.checkpoint is not None
    yield note(f"The checkpoint of step {model.checkpoint.progress.step:,}, on {rows}")
    yield figures(result.figures)
    if result.classes:
        yield class_tables(result)
    if answers is None:
        return
    kept, fitted = answers.kept(), split.preprocessing
    names = [each.name for each in result.classes] or fitted.class_names
    if isinstance(fitted, Series) and result.forecast:
        yield from forecast_section(result.forecast, History(fitted, split), kept, config.loss.predicted_quantiles)
    elif "target" in kept:
        yield row(*scatter_charts(kept, fitted.output_names()))
    elif charts := [*score_charts(kept, names, model.decision)]:
        yield row(*charts)
    if not answers.is_whole and kept.keys() & {"target", "scores", "logits"}:
        yield note(f"The charts show the first {len(next(iter(kept.values()))):,} rows.")
    yield from worst_section(split.by_length(), answers.worst, names)
    yield from _importance(model, split)


def _evaluated(model: TrainedModel, split: Split) -> tuple[Evaluation, Answers | None]:
    """The tokens of a language model are no rows to look at."""
    config, fitted = model.run.config, split.preprocessing
    if fitted.kind in ("text", "chat"):
        return model.evaluate(split), None
    answers = Answers(split.rows, min(config.train.batch_size, split.rows))
    further = []
    if config.loss.task == "numbers" or any(name in VALUE_METRICS for name in config.metric_names):
        further = ["mae"]
    elif config.loss.classifies or any(name in CLASS_METRICS for name in config.metric_names):
        is_scored = model.factory.compile(model.factory.evaluation(split)).metadata["is_scored"]
        fits = fitted.kind != "masks" and len(fitted.class_names) <= MOST_CLASSES_IN_A_MATRIX
        further = ["auc" if is_scored and fits else "accuracy"]
    return model.evaluate(split, None, further, answers.add), answers


def _importance(model: TrainedModel, split: Split) -> Iterator[Markup]:
    fitted = split.preprocessing
    columns = {*fitted.input_names()} - {x.name for x in fitted.targets} if isinstance(fitted, Table) else ()
    if len(columns) < 2:
        return
    yield tag("h2", "Column importance")
    if len(columns) > _MOST_SHUFFLED or "image" in fitted.cell_kinds().values():
        yield note("To shuffle these columns takes a while; `tlflow eval --importance` does it.")
        return
    ranked = importances([(model, split)])[:_MOST_RANKED]
    longest = max(ranked[0].importance, 1e-30)
    bars = [tag("div", class_="bar", style=f"width: {max(0, x.importance) / longest * 20:.2f}rem") for x in ranked]
    rows = [[x.column, number(x.importance), number(x.spread), bar] for x, bar in zip(ranked, bars)]
    yield note("How much the loss rises when one column's values are shuffled among the rows.")
    yield table(["column", "rise in loss", "±", ""], rows)
