"""A comparison in words and tables, for the terminal, the notebook and the report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jaxprob.evaluation.comparison import Assessment, Comparison

MIN_ROWS_TO_REPAIR = 100
_MIN_P_VALUE = 0.002


class Table(NamedTuple):
    """Rows of text under a header."""

    title: str
    header: Sequence[str]
    rows: list[list[str]]


def summary(comparison: "Comparison") -> str:
    """Everything below, as plain text."""
    blocks = [f"{scope(comparison)}\n{verdict(comparison)}"]
    blocks += ["\n".join(comparison.origin)] if comparison.origin else []
    for title, header, rows in tables(comparison).values():
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in [header, *rows])
        blocks.append("\n".join([title, *lines]))
    return "\n\n".join(blocks + cautions(comparison))


def scope(comparison: "Comparison") -> str:
    """What was compared."""
    rows = f"{comparison.num_rows:,} {'weighted ' * comparison.weighted}rows"
    classes = f" of {comparison.num_classes} classes" if comparison.num_classes else ""
    return f"{rows}{classes}. Brackets hold {comparison.level * 100:g}% intervals."


def verdict(comparison: "Comparison") -> str:
    """The answer, in a sentence."""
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


def _miscalibrated(model: "Assessment", comparison: "Comparison") -> bool:
    return model.p_value <= max(1 - comparison.level, _MIN_P_VALUE) + 1e-6


def cautions(comparison: "Comparison") -> list[str]:
    """What could mislead."""
    notes = [
        f"{model.name} gave what happened a probability under 1e-12 in {model.num_floored:,} "
        "row(s). Its log loss counts those as 1e-12; a true zero would make it infinite."
        for model in comparison.models
        if model.num_floored
    ]
    if comparison.criterion == "accuracy":
        notes.append(
            "Only each top label's confidence is known, so log loss and Brier score judge that "
            "confidence, not the classifier."
        )
    if comparison.models[0].repair is None:
        notes.append(f"No repair was tried: that takes {MIN_ROWS_TO_REPAIR} rows.")
    return notes


def tables(comparison: "Comparison") -> dict[str, Table]:
    """The figures, as cells of text."""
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
            "" if trial.method == "none" else f"{trial.after.ece:.2g}",
        ]
        for model in models
        if (trial := model.repair)
    ]
    of_what = (
        "the top label"
        if comparison.num_classes or comparison.criterion == "accuracy"
        else "the event"
    )
    found = {
        "scores": Table("Scores", ["model", *models[0].scores], scores),
        "differences": Table(
            f"Paired differences: each minus {models[0].name}",
            ["model", *models[0].scores],
            differences,
        ),
        "calibration": Table(
            f"Calibration of {of_what}", ["model", "ECE", "by chance", "p-value", "verdict"], checks
        ),
        "repairs": Table(
            "Best repair: fitted on half the rows, judged on the rest",
            ["model", "repair", "change in log loss", "ECE before", "ECE after"],
            repairs,
        ),
    }
    return {name: table for name, table in found.items() if table.rows}
