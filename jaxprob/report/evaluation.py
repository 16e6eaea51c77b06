"""A comparison of models, as a page and as text."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes

from jaxprob.calibration import ReliabilityCurve
from jaxprob.evaluation.comparison import MIN_ROWS_TO_REPAIR, SCORES, Assessment, Comparison
from jaxprob.plots.calibration import reliability_diagram
from jaxprob.report.page import picture, render

_MIN_P_VALUE = 0.002


class _Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: list[list[str]]


def page(comparison: Comparison) -> str:
    """The self-contained HTML report."""
    figures = []
    for model in comparison.models:
        figures.append((model.name, _diagram({"": model.curve}, comparison.rare)))
        if model.repair and model.repair.method != "none":
            both = {"before": model.repair.before, "after": model.repair.after}
            caption = f"{model.name}, repaired by {model.repair.method}, on the held-out half"
            figures.append((caption, _diagram(both, comparison.rare)))
    return render(
        "evaluation.html",
        comparison=comparison,
        scope=_scope(comparison),
        verdict=_verdict(comparison),
        cautions=_cautions(comparison),
        tables=_tables(comparison),
        figures=figures,
    )


def summary(comparison: Comparison) -> str:
    """The same findings, without the diagrams, for a terminal."""
    blocks = [f"{_scope(comparison)}\n{_verdict(comparison)}"]
    for title, header, rows in _tables(comparison).values():
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in [header, *rows])
        blocks.append("\n".join([title, *lines]))
    return "\n\n".join(blocks + _cautions(comparison))


def _scope(comparison: Comparison) -> str:
    rows = f"{comparison.num_rows:,} {'weighted ' * comparison.weighted}rows"
    classes = f" of {comparison.num_classes} classes" if comparison.num_classes else ""
    return f"{rows}{classes}. Brackets hold {comparison.level * 100:g}% intervals."


def _verdict(comparison: Comparison) -> str:
    best, criterion = comparison.models[0], comparison.criterion
    if not comparison.differences:
        if _miscalibrated(best, comparison):
            return f"The probabilities of {best.name} are off by more than chance."
        return f"These rows show no fault in the calibration of {best.name}."
    close = [
        name
        for name, scores in comparison.differences.items()
        if scores[criterion].low <= 0 <= scores[criterion].high
    ]
    doubt = f"but these rows cannot tell it from {', '.join(close)}"
    return f"{best.name} has the best {criterion}, {doubt if close else 'by more than chance'}."


def _miscalibrated(model: Assessment, comparison: Comparison) -> bool:
    return model.p_value <= max(1 - comparison.level, _MIN_P_VALUE) + 1e-6


def _cautions(comparison: Comparison) -> list[str]:
    cautions = [
        f"{model.name} gave what happened a probability under 1e-12 in {model.num_floored:,} "
        "row(s). Its log loss counts those as 1e-12; a true zero would make it infinite."
        for model in comparison.models
        if model.num_floored
    ]
    if comparison.criterion == "accuracy":
        cautions.append(
            "Only each top label's confidence is known, so log loss and Brier score judge that "
            "confidence, not the classifier."
        )
    if comparison.models[0].repair is None:
        cautions.append(f"No repair was tried: that takes {MIN_ROWS_TO_REPAIR} rows.")
    return cautions


def _tables(comparison: Comparison) -> dict[str, _Table]:
    models = comparison.models
    scores = [[model.name, *map(str, model.scores.values())] for model in models]
    differences = [[name, *map(str, by.values())] for name, by in comparison.differences.items()]
    checks = [
        [
            model.name,
            str(model.ece),
            f"{model.curve.noise_floor:.2g}",
            f"{model.p_value:.3f}",
            "miscalibrated" if _miscalibrated(model, comparison) else "no fault found",
        ]
        for model in models
    ]
    repairs = [
        [
            model.name,
            trial.method,
            "" if trial.method == "none" else str(trial.log_loss_change),
            f"{trial.before.ece:.2g}",
            f"{trial.after.ece:.2g}",
        ]
        for model in models
        if (trial := model.repair)
    ]
    of_what = (
        "the top label"
        if comparison.num_classes or comparison.criterion == "accuracy"
        else "the event"
    )
    tables = {
        "scores": _Table("Scores", ["model", *SCORES], scores),
        "differences": _Table(
            f"Paired differences: each minus {models[0].name}", ["model", *SCORES], differences
        ),
        "calibration": _Table(
            f"Calibration of {of_what}", ["model", "ECE", "by chance", "p-value", "verdict"], checks
        ),
        "repairs": _Table(
            "Best repair: fitted on half the rows, judged on the rest",
            ["model", "repair", "change in log loss", "ECE before", "ECE after"],
            repairs,
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _diagram(curves: dict[str, ReliabilityCurve], log: bool) -> str:
    def draw(ax: Axes) -> None:
        one = partial(reliability_diagram, ax=ax, log=log, counts=len(curves) == 1)
        for label, curve in curves.items():
            one(curve, label=label)

    return picture(draw, size=(4.6, 4.4))
