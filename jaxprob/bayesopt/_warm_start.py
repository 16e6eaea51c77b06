"""Earlier results, in any of the forms that a study takes them in."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxprob._arrays import is_missing
from jaxprob.bayesopt._objectives import UNNAMED, Measurement, Objectives
from jaxprob.bayesopt._parameters import plain
from jaxprob.bayesopt._trials import Result, Trial

type WarmStart = Result | Iterable[Trial | tuple[Any, ...]] | Any
"""A result, its trials, a list of the arguments of `tell`, or a pandas or polars frame."""


def earlier_trials(
    warm_start: WarmStart, parameters: list[str], objectives: Objectives
) -> Iterator[Trial | tuple[Any, ...]]:
    """Each as a finished trial, or as the arguments of `tell`."""
    if hasattr(warm_start, "columns"):
        yield from _from_frame(warm_start, parameters, objectives)
        return
    for earlier in warm_start.trials if isinstance(warm_start, Result) else warm_start:
        if not isinstance(earlier, Trial):
            yield earlier
        elif earlier.state == "complete" and (objectives.named or earlier.values):
            # It may have been one of several objectives then, or have had no name.
            values = earlier.values or {objectives.names[0]: earlier.value}
            outcome = {name: _measured(x, earlier.stds.get(name)) for name, x in values.items()}
            is_plain = not objectives.named and len(outcome) == 1
            fields = objectives.fields(next(iter(outcome.values())) if is_plain else outcome)
            yield earlier.replace(**fields)
        elif earlier.state != "pending":
            yield earlier


def _from_frame(
    frame: Any, parameters: list[str], objectives: Objectives
) -> Iterator[tuple[Any, ...]]:
    columns = {name: list(map(plain, frame[name])) for name in frame.columns}
    # `Result.table` renames a parameter that is called like one of its own columns.
    own = {name: f"{name}_param" if f"{name}_param" in columns else name for name in parameters}
    limits = [name for name in columns if re.fullmatch(r"constraint_\d+", str(name))]
    spare = [
        n for n in columns if n not in (*own.values(), *limits) and not str(n).endswith("_std")
    ]
    outcomes = spare if not objectives.named and len(spare) == 1 else objectives.names
    if absent := [name for name in (*own.values(), *outcomes) if name not in columns]:
        advice = ". Name the outcome's column with objectives=" * (absent == [UNNAMED])
        raise ValueError(f"warm_start lacks the columns {absent}; it has {list(columns)}{advice}")
    for cells in zip(*columns.values(), strict=True):
        row = {n: None if is_missing(x) else x for n, x in zip(columns, cells, strict=True)}
        if "state" in spare and row["state"] in ("pending", "stopped"):
            continue
        values = {name: _measured(row[name], row.get(f"{name}_std")) for name in outcomes}
        params = {name: row[column] for name, column in own.items()}
        yield params, values if objectives.named else values[outcomes[0]], [row[n] for n in limits]


def _measured(value: Any, std: Any) -> Any:
    return value if std is None else Measurement(value, std)
