"""The next experiments and the best so far, as one self-contained page and as plain text."""

from functools import partial
from typing import Any

from jaxprob.plots import bayesopt as plots
from jaxprob.report.page import picture, render
from jaxprob.suggest import Advice

type Cells = list[list[str]]
"""A header, and then the rows."""


def suggestions_page(advice: Advice) -> str:
    """The HTML page for a result of `suggest.advise`."""
    result, figures = advice.result, []
    if len(result.objectives or ()) > 1 and result.pareto_front:
        figures.append(("The trade-offs so far", picture(partial(plots.pareto_front, result))))
    if result.pareto_front:
        figures.append(("Progress, run by run", picture(partial(plots.convergence, result))))
    return render(
        "suggestions.html",
        advice=advice,
        standing=_standing(advice),
        batch=_batch(advice),
        best=_best(advice),
        figures=figures,
    )


def summary(advice: Advice) -> str:
    """The gist of the page, for a terminal."""
    rows = _batch(advice)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([_standing(advice), *advice.notes, "", *lines])


def _standing(advice: Advice) -> str:
    result = advice.result
    count = sum(trial.state == "complete" for trial in result.trials)
    done = f"{count} result{'s' * (count != 1)} so far."
    if not result.pareto_front:
        return f"{done} None is within the ranges and limits." if count else done
    if result.best_params is None:
        return f"{done} Runs that no other beats on every count: {len(result.pareto_front)}."
    name, best = next(iter(result.objectives or ())), result.best_params
    where = ", ".join(f"{n} {_cell(best[n])}" for n in advice.parameters if n in best)
    by = " by the model's estimate" * result.noisy
    return f"{done} The best {name}{by} is {result.best_value:.4g}, at {where}."


def _batch(advice: Advice) -> Cells:
    rows = [[*advice.parameters, *(f"expected {name}" for name in advice.expected)]]
    for i, point in enumerate(advice.batch):
        estimates = advice.expected.values()
        ranges = [f"{e.median[i]:.4g} ({e.low[i]:.4g} to {e.high[i]:.4g})" for e in estimates]
        rows.append([*(_cell(point.get(name)) for name in advice.parameters), *ranges])
    return rows


def _best(advice: Advice) -> Cells:
    front = advice.result.pareto_front
    outcomes = list(front[0].values) if front else []
    rows = [
        [_cell(t.params.get(n)) for n in advice.parameters]
        + [f"{t.values[n]:.4g}" for n in outcomes]
        for t in front
    ]
    return [[*advice.parameters, *outcomes], *rows]


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)
