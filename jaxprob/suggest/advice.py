"""The next batch, and what the results so far show."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from jaxprob import bayesopt, tables
from jaxprob.bayesopt._parameters import Parameter
from jaxprob.suggest.settings import Settings, read_settings
from jaxprob.suggest.sheets import Catalogue, Run, read_runs
from jaxprob.tables import InputError

MAX_RUNS = 5000
DIGITS, DIGITS_IN_A_SUM = 4, 12
"""A number with no step is written to so many digits of its range."""


@dataclass(frozen=True)
class Advice:
    """What `advise` found.

    Attributes:
        batch: The next experiments, with the parameters that a sheet has columns for.
        expected: For each objective, the model's estimates for them. Empty while there is no model.
        sheet: The batch under the columns of the first sheet of results, ready to paste into it.
        parameters: The names of the columns that say what was run.
        result: The study so far, without the batch.
        notes: How rows were read that did not simply count as results.
        inputs: The files that were read.
    """

    batch: list[dict[str, Any]]
    expected: dict[str, bayesopt.Estimate]
    sheet: pl.DataFrame
    parameters: list[str]
    result: bayesopt.Result
    notes: list[str]
    inputs: list[Path]


def advise(
    space: Path, results: Sequence[Path], *, batch: int | None = None, seed: int = 0
) -> Advice:
    """Choose the next experiments. Nothing is written.

    Args:
        space: The TOML file.
        results: Sheets of the runs so far; none before the first.
        batch: How many to suggest, in place of the file's `batch`.
        seed: The same seed and files give the same advice.

    Raises:
        InputError: If a file is wrong. The message names the row or the setting.
    """
    settings, inputs = read_settings(space), [space, *results]
    parameters = {name: setting.parameter() for name, setting in settings.parameters.items()}
    catalogue = settings.pool and Catalogue(space.parent, settings.pool, settings)
    if settings.pool and catalogue:
        parameters, inputs = catalogue.keys, [*inputs, space.parent / settings.pool.file]
    sheets = _read_sheets(results, [*parameters, *settings.outcomes])
    runs = [run for sheet in sheets for run in read_runs(sheet, parameters, settings)]
    runs = list(map(catalogue.completed, runs)) if catalogue else runs
    try:
        optimizer = bayesopt.Optimizer(
            catalogue.pool if catalogue else parameters,
            seed,
            objectives=settings.objectives,
            subject_to=settings.subject_to,
            noisy=settings.noisy or _repeats_differ(runs),
        )
    except ValueError as error:
        raise InputError(f"{space}: {error}") from None
    for run in runs:
        _record(optimizer, run, settings)
    result, wanted = optimizer.result(), batch or settings.batch
    try:
        points = optimizer.ask_batch(wanted)
    except bayesopt.SpaceExhaustedError:
        raise InputError("every candidate has been run, or is under way") from None
    guided = any(math.isfinite(t.expected_improvement) for t in optimizer.trials[len(runs) :])
    expected = {name: optimizer.predict(points, name) for name in settings.objectives if guided}
    shown = [_rounded(point, parameters, settings) for point in points]
    notes = _notes(runs, result, sheets)
    if len(points) < wanted:
        notes.append(f"Only {len(points)} of the {wanted} asked for are left to try.")
    sheet = _as_sheet(shown, [*parameters, *settings.outcomes], sheets)
    return Advice(shown, expected, sheet, list(parameters), result, notes, inputs)


def _read_sheets(files: Sequence[Path], columns: list[str]) -> list[tables.Table]:
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a sheet of results is named twice, so its runs would count twice")
    sheets = [sheet for file in files for sheet in tables.read_sheets(file, expect=columns)]
    if (count := sum(sheet.frame.height for sheet in sheets)) > MAX_RUNS:
        raise InputError(f"the results have {count:,} rows; the most is {MAX_RUNS:,}")
    return sheets


def _repeats_differ(runs: list[Run]) -> bool:
    seen = defaultdict(set)
    for run in runs:
        if run.state == "complete":
            seen[tuple(run.params.values())].add(tuple(run.outcomes.values()))
    return any(len(outcomes) > 1 for outcomes in seen.values())


def _record(optimizer: bayesopt.Optimizer, run: Run, settings: Settings) -> None:
    values: dict[str, Any] = dict(run.outcomes)
    try:
        if run.state == "complete":
            limits = [
                x for name, ends in settings.limits.items() for x in ends.excesses(values[name])
            ]
            for name, std in run.stds.items():
                values[name] = (
                    values[name] if std is None else bayesopt.Measurement(values[name], std)
                )
            optimizer.add(run.params, values, limits)
        elif run.state == "failed":
            optimizer.add(run.params, None)
        else:
            optimizer.reserve(run.params)
    except ValueError as error:
        raise InputError(
            f"{run.place}: {str(error).replace('got None', 'the cell is empty')}"
        ) from None


def _rounded(
    point: dict[str, Any], parameters: dict[str, Parameter], settings: Settings
) -> dict[str, Any]:
    shown = {name: point[name] for name in parameters if name in point}
    for name, value in shown.items():
        p = parameters[name]
        if isinstance(p, bayesopt.Real) and p.step is None and p.high > p.low:
            in_a_sum = any(name in constraint.sum for constraint in settings.constraints)
            size = math.floor(math.log10(min(value, p.high - p.low) if p.log else p.high - p.low))
            digits = DIGITS_IN_A_SUM if in_a_sum else DIGITS
            shown[name] = min(max(round(value, digits - 1 - size), p.low), p.high)
    return shown


def _as_sheet(
    batch: list[dict[str, Any]], names: list[str], sheets: list[tables.Table]
) -> pl.DataFrame:
    headings = {sheets[0].raw(name).name if sheets else name: name for name in names}
    columns = {}
    for heading in sheets[0].frame.columns if sheets else names:
        cells = [point.get(headings[heading]) if heading in headings else None for point in batch]
        numbers = [cell for cell in cells if isinstance(cell, float)]
        if all(number.is_integer() and abs(number) < 2**53 for number in numbers):
            cells = [int(cell) if isinstance(cell, float) else cell for cell in cells]
        columns[heading] = pl.Series(cells, strict=False)
    return pl.DataFrame(columns)


def _notes(runs: list[Run], result: bayesopt.Result, sheets: list[tables.Table]) -> list[str]:
    kinds = {
        "Under way, since an outcome is blank; the batch keeps clear of them": lambda t: (
            t.state == "pending"
        ),
        "Failed; the batch avoids their neighbourhood": lambda t: t.state == "failed",
        "Outside the ranges or constraints; learned from, but never named best": lambda t: (
            t.outside
        ),
        "Past a limit": lambda t: any(excess > 0 for excess in t.constraints),
    }
    notes = []
    for meaning, applies in kinds.items():
        if places := [run.place for run, t in zip(runs, result.trials, strict=True) if applies(t)]:  # type: ignore[no-untyped-call]
            more = f"; and {len(places) - 5} more" if len(places) > 5 else ""
            notes.append(f"{meaning}: {'; '.join(places[:5])}{more}.")
    if unused := list(dict.fromkeys(name for sheet in sheets for name in sheet.unused())):
        notes.append(f"Columns that were not used: {', '.join(unused)}.")
    if unread := list(dict.fromkeys(name for sheet in sheets for name in sheet.unread)):
        notes.append(f"Sheets that lack the columns, and were not read: {', '.join(unread)}.")
    return notes
