"""A comparison in words and tables, for the terminal, the notebook and the report."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jaxprob.evaluation._checks import Check
from jaxprob.evaluation._intervals import Estimate

if TYPE_CHECKING:
    from jaxprob.evaluation.comparison import Assessment, Comparison, Ranking

MIN_ROWS_TO_REPAIR = 100
_MIN_P_VALUE = 0.002
_FEW_CLUSTERS = 20
_HOPELESS = 100
"""A tie that would take this many times the rows to settle is as good as exact."""


class Table(NamedTuple):
    """Rows of text under a header, whose first `num_names` columns hold no figures."""

    title: str
    header: Sequence[str]
    rows: list[list[str]]
    num_names: int = 1


def summary(comparison: "Comparison") -> str:
    """Everything below, as plain text."""
    blocks = ["\n".join([scope(comparison), *verdict(comparison)])]
    blocks += ["\n".join(comparison.origin)] if comparison.origin else []
    for title, header, rows, _ in tables(comparison).values():
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in [header, *rows])
        blocks.append("\n".join([title, *lines]))
    return "\n\n".join(blocks + cautions(comparison))


def scope(comparison: "Comparison") -> str:
    """What was compared."""
    rows = f"{comparison.num_rows:,} {'weighted ' * comparison.weighted}{comparison.unit}s"
    classes = f" of {comparison.num_classes} classes" if comparison.num_classes else ""
    clusters = f", in {comparison.num_clusters:,} clusters" if comparison.num_clusters else ""
    return f"{rows}{classes}{clusters}. Brackets hold {comparison.level * 100:g}% intervals."


def verdict(comparison: "Comparison") -> list[str]:
    """The answer and what to do about it, in a few short paragraphs."""
    if not comparison.differences:
        return [_verdict_on_one(comparison.models[0], comparison)]
    ranking, paragraphs = comparison.ranking, [_standing(comparison.ranking, comparison)]
    # A repair of the confidence in a label cannot change the accuracy, which ranks such models.
    if comparison.repaired and comparison.criterion != "accuracy":
        ranking = comparison.repaired
        best, second = (by[comparison.criterion].value for by in list(ranking.scores.values())[:2])
        paragraphs = [
            f"Before repair, {paragraphs[0]}",
            f"After repair ({best:#.3g} against {second:#.3g}), {_standing(ranking, comparison)}",
        ]
    return [*paragraphs, _advice(ranking, comparison)]


def _verdict_on_one(model: "Assessment", comparison: "Comparison") -> str:
    if model.p_value is not None:
        if _miscalibrated(model, comparison):
            return f"The probabilities of {model.name} are off by more than chance."
        return f"These rows show no fault in the calibration of {model.name}."
    score = f"The {comparison.criterion} of {model.name} is {model.scores[comparison.criterion]}."
    promised = any(check.promised is not None for check in model.checks)
    if promised and not any(check.failed for check in model.checks):
        return f"{score} These rows show no fault in its calibration."
    return score


def _standing(ranking: "Ranking", comparison: "Comparison") -> str:
    close = ", ".join(ranking.more_needed)
    doubt = f"but these {comparison.unit}s cannot tell it from {close}"
    ending = doubt if close else "by more than chance"
    return f"{ranking.leader} has the best {comparison.criterion}, {ending}."


def _advice(ranking: "Ranking", comparison: "Comparison") -> str:
    trial = next(model.repair for model in comparison.models if model.name == ranking.leader)
    repair = f" with its {trial.method} repair" if trial and trial.method != "none" else ""
    if not ranking.more_needed:
        return f"Keep {ranking.leader}{repair}."
    sentences = [f"Keep {ranking.leader}{repair}, unless one that ties is cheaper or simpler."]
    units = "clusters" if comparison.num_clusters else f"{comparison.unit}s"
    for name, more in ranking.more_needed.items():
        gap = ranking.differences[name][comparison.criterion]
        worst = -gap.low if comparison.higher_is_better else gap.high
        settle = f"about {_rounded_up(more)} more {units} would settle it, if the gap seen is real"
        if more > _HOPELESS * (comparison.num_clusters or comparison.num_rows):
            settle = f"the gap seen is too small for even {_HOPELESS} times the {units} to settle"
        sentences.append(f"{name} is worse by at most {worst:.2g}, and {settle}.")
    return " ".join(sentences)


def _rounded_up(count: float) -> str:
    """To two digits."""
    if not math.isfinite(count):
        return ""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return f"{math.ceil(count / step) * step:,}"


def _miscalibrated(model: "Assessment", comparison: "Comparison") -> bool:
    threshold = max(1 - comparison.level, _MIN_P_VALUE) + 1e-6
    return model.p_value is not None and model.p_value <= threshold


def cautions(comparison: "Comparison") -> list[str]:
    """What could mislead."""
    best, notes = comparison.models[0], []
    for model in comparison.models:
        if model.num_floored:
            notes.append(
                f"{model.name} gave what happened a probability under 1e-12 in "
                f"{model.num_floored:,} row(s). Its log loss counts those as 1e-12; a true zero "
                "would make it infinite."
            )
        if failed := [check for check in model.checks if check.failed]:
            found = "; ".join(
                f"{check.name} ({check.found.value:.3g}, and not {check.promised:g})"
                for check in failed[:3]
            )
            notes.append(f"{model.name} is off by more than chance: {found}.")
    sign = 1 if comparison.higher_is_better else -1
    for name, ranking in comparison.slices.items():
        for rival, gaps in ranking.differences.items():
            if (gap := gaps[comparison.criterion]).excludes(0) and sign * gap.value > 0:
                notes.append(f"In the slice {name}, {rival} beats {best.name} by more than chance.")
    if best.curve is not None and comparison.criterion == "accuracy":
        notes.append(
            "Only each top label's confidence is known, so log loss and Brier score judge that "
            "confidence, not the classifier."
        )
    if best.curve is not None and best.repair is None:
        notes.append(f"No repair was tried: that takes {MIN_ROWS_TO_REPAIR} rows.")
    if (comparison.num_clusters or _FEW_CLUSTERS) < _FEW_CLUSTERS:
        notes.append(f"With only {comparison.num_clusters} clusters, every interval is rough.")
    return notes


def tables(comparison: "Comparison") -> dict[str, Table]:
    """The figures, as cells of text."""
    ranking, models = comparison.ranking, comparison.models
    names = list(dict.fromkeys(name for model in models for name in model.scores))
    found = {
        "scores": Table("Scores", ["model", *names], _by_model(ranking.scores, names)),
        "differences": Table(
            f"Paired differences: each minus {ranking.leader}",
            ["model", *names],
            _by_model(ranking.differences, names),
        ),
        "calibration": _calibration(comparison),
        "checks": _checks(models),
        "repairs": _repairs(models),
    }
    if comparison.repaired:
        found["repaired"] = Table(
            "Scores after repair", *_standings(comparison.repaired, comparison)
        )
    if comparison.slices:
        header = _standings(ranking, comparison)[0]
        rows = [
            [name, f"{own.num_rows:,}", *row]
            for name, own in comparison.slices.items()
            for row in _standings(own, comparison)[1]
        ]
        found["slices"] = Table("By slice", ["slice", f"{comparison.unit}s", *header], rows, 3)
    return {name: table for name, table in found.items() if table.rows}


def _by_model(figures: dict[str, dict[str, Estimate]], names: Iterable[str]) -> list[list[str]]:
    return [[model, *(str(by.get(name, "")) for name in names)] for model, by in figures.items()]


def _standings(ranking: "Ranking", comparison: "Comparison") -> tuple[list[str], list[list[str]]]:
    """A header, and each model's main scores and its difference from the leader."""
    own = ranking.scores[ranking.leader]
    names = [name for name in own if name in (comparison.criterion, "coverage", "accuracy")]
    header, rows = ["model", *names], _by_model(ranking.scores, names)
    if ranking.differences:
        header.append(f"{comparison.criterion} minus {ranking.leader}")
        for row in rows:
            row.append(str(ranking.differences.get(row[0], {}).get(comparison.criterion, "")))
    return header, rows


def _calibration(comparison: "Comparison") -> Table:
    rows = [
        [
            model.name,
            str(model.ece),
            f"{model.curve.noise_floor:.2g}",
            f"{model.p_value:.3f}",
            "miscalibrated" if _miscalibrated(model, comparison) else "no fault found",
        ]
        for model in comparison.models
        if model.curve is not None
    ]
    top_label = comparison.num_classes or comparison.criterion == "accuracy"
    title = f"Calibration of {'the top label' if top_label else 'the event'}"
    return Table(title, ["model", "ECE", "by chance", "p-value", "verdict"], rows)


def _checks(models: list["Assessment"]) -> Table:
    checks = [(model.name, check) for model in models for check in model.checks]
    if any(check.promised is not None for _, check in checks):
        rows = [[name, *_cells(check)] for name, check in checks]
        return Table("Calibration", ["model", "check", "promised", "found", "verdict"], rows, 2)
    found = [{check.name: str(check.found) for check in model.checks} for model in models]
    measures = dict.fromkeys(check.name for _, check in checks)
    rows = [[measure, *(own.get(measure, "") for own in found)] for measure in measures]
    return Table("By class", ["measure", *(model.name for model in models)], rows)


def _cells(check: Check) -> list[str]:
    word = "miscalibrated" if check.failed else "no fault found"
    return [check.name, f"{check.promised:g}", str(check.found), word]


def _repairs(models: list["Assessment"]) -> Table:
    rows = [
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
    header = ["model", "repair", "change in log loss", "ECE before", "ECE after"]
    return Table("Best repair, judged on rows that it was not fitted to", header, rows, 2)
