"""Find predicted labels or numbers in a table, with any spread, quantiles or interval."""

import re
from typing import Any

import numpy as np
import polars as pl

from jaxprob.evaluation._cells import (
    GUESSES,
    Columns,
    canonical,
    finite_numbers,
    has_fractions,
    missing,
    numbers_if_any,
    present,
    refuse_rivals,
)
from jaxprob.evaluation._probabilities import usual_columns
from jaxprob.evaluation.kinds import Labels, Regression
from jaxprob.tables import InputError, Table

POINTS = (*GUESSES, "y_hat", "forecast")
_MEANS = ("mean", "mu", "y_mean", "pred_mean", "y_pred_mean")
_ANY_MODEL = r"(?:(?:y|y ?pred|pred|prediction|y ?hat|forecast|pi|ci) ?)?"
_STD, _VARIANCE = r"std|sd|sigma|std ?dev", r"var|variance"
_LOWER, _UPPER = r"(?:lower|low|lo)(?: ?bound)?", r"(?:upper|high|hi)(?: ?bound)?"
_NUMBER = r"(\d*[.,]?\d+) ?%?"
_QUANTILE = rf"(?:q|quantile|p|percentile) ?{_NUMBER}|(0[.,]\d+)|([\d.,]+) ?%"
_FEW_CLASSES, _OFTEN_RIGHT = 20, 0.25


def _named(table: Table, pattern: str, start: str = _ANY_MODEL) -> dict[str, str]:
    """The columns whose names fit, each with the number in its name, if there is one."""
    spaced = {name: _spaced(name) for name in table.frame.columns}
    matches = {name: re.fullmatch(f"{start}(?:{pattern})", own) for name, own in spaced.items()}
    return {name: "".join(match.groups("")) for name, match in matches.items() if match}


def _spaced(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


def _probability(number: str) -> float:
    """0.05, 05 and 5 are all 5%, and 025 and 975 are thousandths."""
    value = float(number.replace(",", "."))
    if number.isdigit() and len(number) == 3 and value != 100:
        return value / 1000
    return value if value < 1 else value / 100


def _quantile_columns(table: Table, start: str = _ANY_MODEL) -> dict[float, str]:
    named = _named(table, _QUANTILE, start)
    # Numbered columns, such as q1, q2 and q3, are questions, quartiles or classes.
    if all(re.fullmatch(r"\d", number) for number in named.values()):
        return {}
    levels = {_probability(number): name for name, number in named.items()}
    return levels if len(levels) == len(named) and 0 < min(levels) <= max(levels) < 1 else {}


def _ends(table: Table, side: str, start: str = _ANY_MODEL) -> dict[str, str]:
    return _named(table, rf"{side}(?: ?{_NUMBER})?", start)


def predicts_numbers(table: Table, label: str, columns: Columns) -> bool:
    """Whether the outcomes, or the columns beside them, are such as no classifier has."""
    if columns.kind or columns.std or columns.lower or columns.upper:
        return columns.kind != "labels"
    outcomes = numbers_if_any(table, label, columns)
    if outcomes is None:  # A stray word among amounts must be refused, and not become a class.
        cells = table.text(label)
        return 2 * cells.str.contains(r"^\W*\d[\d\s]*[.,]\d*[1-9]\d*\W*$").sum() > len(cells)
    if has_fractions(outcomes):
        return True
    quantiles = _quantile_columns(table)
    if usual_columns(table) - set(quantiles.values()):
        return False
    # Columns p1, p2 and p10 are of classes, if those are the outcomes.
    of_classes = set(outcomes.unique()) <= {round(100 * level) for level in quantiles}
    spread = _named(table, _STD) or _ends(table, _LOWER) or (quantiles and not of_classes)
    return bool(spread) and not outcomes.is_in([0.0, 1.0]).all()


def point_columns(table: Table, columns: Columns, names: tuple[str, ...] = POINTS) -> list[str]:
    """The columns that were named, or else the one under a usual name, if any."""
    if columns.preds:
        return [table.raw(name).name for name in columns.preds]
    found = present(table, names)
    if any(not canonical(table.text(n)).equals(canonical(table.text(found[0]))) for n in found[1:]):
        refuse_rivals(table, found, "the predictions", "--pred")
    return found[:1]


def are_labels(table: Table, label: str, points: list[str], columns: Columns) -> bool:
    """Text is labels. So are whole numbers, if they are few or are often predicted exactly."""
    outcomes, *guesses = (numbers_if_any(table, name, columns) for name in (label, *points))
    if columns.kind or all(column is None for column in (outcomes, *guesses)):
        return True
    if any(map(has_fractions, guesses)):
        return False
    truth = canonical(table.text(label))
    right = max((canonical(table.text(name)) == truth).sum() for name in points) / len(truth)
    return truth.n_unique() <= min(_FEW_CLASSES, max(len(truth) // 2, 2)) or right >= _OFTEN_RIGHT


def read_labels(table: Table, label: str, point: str, columns: Columns) -> Labels:
    """One model's predicted labels."""
    predicted, truth = (canonical(table.text(name)) for name in (point, label))
    if not predicted.is_in(truth.implode()).any() and not columns.kind:
        raise InputError(
            f"{table.source}: no {point}, such as {predicted[0]!r}, is among the outcomes, such as "
            f"{truth[0]!r}; spell them alike, or use --prob {point} if it is a probability"
        )
    said = f"outcomes from {label}, labels from {point}"
    if not columns.kind and not truth.str.contains(r"\D").any() and truth.n_unique() > 2:
        said += " (if they are amounts, use --kind numbers)"
    guesses, labels = (cells.to_numpy().astype(str) for cells in (predicted, truth))
    return Labels(point, guesses, labels, origin=(said,))


def read_regressions(table: Table, label: str, columns: Columns) -> list[Regression]:
    """Each model's predicted numbers. Of several, `a` has its spread in `a_std`, `a_lower`, ..."""
    points = point_columns(table, columns) or point_columns(table, columns, _MEANS)
    if len(points) > 1 and (columns.std or columns.lower or columns.upper):
        raise InputError(
            "--std, --lower and --upper describe one model; for several, name their columns as in "
            f"{points[0]}_std, {points[0]}_lower and {points[0]}_upper"
        )
    starts = {point: f"{re.escape(_spaced(point))} ?" for point in points}
    if len(points) == 1:
        starts[points[0]] = f"(?:{starts[points[0]]}|{_ANY_MODEL})"
    found = [_regression(table, label, point, start, columns) for point, start in starts.items()]
    return found or [_regression(table, label, None, _ANY_MODEL, columns)]


def _regression(
    table: Table, label: str, point: str | None, start: str, columns: Columns
) -> Regression:
    def read(name: str | None) -> Any:
        return None if name is None else finite_numbers(table, name, columns)

    said = [f"outcomes from {label}", *([f"predicted numbers from {point}"] if point else [])]
    variances = {} if columns.std else _named(table, _VARIANCE, start)
    spreads = [columns.std] if columns.std else [*_named(table, _STD, start)] or [*variances]
    if len(spreads) > 1:
        refuse_rivals(table, spreads, "the standard deviation", "--std")
    std = read(next(iter(spreads), None))
    if std is not None:
        table.reject(pl.Series(std <= 0), table.column(spreads[0]), "must be positive")
        is_variance = spreads[0] in variances
        std = np.sqrt(std) if is_variance else std
        said.append(f"{'variances' if is_variance else 'standard deviations'} from {spreads[0]}")

    quantiles = dict(zip([0.5], _named(table, "median", start), strict=False))
    quantiles |= _quantile_columns(table, start)
    said += [f"the {100 * p:g}% quantile from {name}" for p, name in sorted(quantiles.items())]
    interval = None
    for coverage, low, high in _intervals(table, start, columns):
        table.reject(pl.Series(read(low) > read(high)), table.column(low), f"is above {high}")
        if coverage is None:
            interval = read(low), read(high)
            said.append(f"an interval from {low} and {high} (to judge it, give its --coverage)")
        else:
            quantiles |= {(1 - coverage) / 2: low, (1 + coverage) / 2: high}
            said.append(f"the {100 * coverage:g}% interval from {low} and {high}")
    if point is None and (std is not None or not (quantiles or interval)):
        missing(table, "predictions", "--pred")
    return Regression(
        point or "",
        read(label),
        read(point),
        std,
        {level: read(name) for level, name in quantiles.items()},
        interval,
        origin=(", ".join(said),),
    )


def _intervals(table: Table, start: str, columns: Columns) -> list[tuple[float | None, str, str]]:
    """The share that each interval should hold, if that is known, and the columns of its ends."""
    if columns.lower or columns.upper:
        if not (columns.lower and columns.upper):
            raise InputError("give --lower and --upper together")
        return [(columns.coverage, columns.lower, columns.upper)]
    lows, highs = (_ends(table, side, start) for side in (_LOWER, _UPPER))
    high_of = {number: name for name, number in highs.items()}
    if sorted(lows.values()) != sorted(high_of) or len(high_of) < len(highs):
        missing(
            table, f"interval, since {', '.join(lows | highs)} do not pair,", "--lower, --upper"
        )
    found = [
        (_probability(number) if number else columns.coverage, low, high_of[number])
        for low, number in lows.items()
    ]
    if not all(coverage is None or 0 < coverage < 1 for coverage, _, _ in found):
        missing(table, "interval", "--lower, --upper and --coverage")
    return found
