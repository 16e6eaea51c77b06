"""The charts of the whole fleet, as data that `templates/fleet/charts.js` draws."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from jaxprob import calibration
from jaxprob.fleet import Review, curves
from jaxprob.fleet.evaluation.scoring import RISK_BINS
from jaxprob.report.fleet_words import Words

type Chart = dict[str, Any]


def charts(review: Review, words: Words) -> dict[str, Chart]:
    """Those for which the review has the data, by name."""
    config, found = review.data.config, {"cost": _cost(review, words)}
    if review.prospects:
        for total, scale in (("failures", "number"), ("cost", "money")):
            found[f"outlook_{total}"] = _outlook(review, total, scale)
    if review.replays is not None:
        counts, span = curves.failure_counts(review.replays, config)
        found["counts"] = _replayed(counts, f"Failures in each {span}", x_scale="time")
        found["gaps"] = _replayed(
            curves.failure_gaps(review.replays, config),
            "Share of gaps between failures that are longer",
            x_label=f"Gap, in {words.unit}",
            y_scale="share",
        )
    if review.backtest and review.backtest.outcomes.height:
        found["reliability"] = _reliability(review.backtest.outcomes)
    return found


def _cost(review: Review, words: Words) -> Chart:
    cost, chosen = curves.cost_by_services(review.plan)
    count = np.arange(len(cost))
    return _chart(
        "Change in expected cost",
        count,
        _line("change", cost),
        _line("this plan", np.where(count == chosen, cost, np.nan), colour="red", style="marks"),
        x_label=f"{words.work.capitalize()}s ordered now, most worthwhile first",
        x_scale="count",
        y_scale="money",
    )


def _outlook(review: Review, total: str, scale: str) -> Chart:
    assert review.prospects
    planned, now = review.prospects.planned, review.recent.ends[-1]

    def line(label: str, frame: pl.DataFrame, colour: str) -> Chart:
        mean, low, high = ([0, *frame[f"{total}_{end}"]] for end in ("mean", "low", "high"))
        return _line(label, mean, colour=colour, band=(low, high))

    return _chart(
        f"{total.capitalize()}, running total",
        now + review.data.config.horizon * np.array([0, *planned["horizon"]]),
        line("under the plan", planned, "blue"),
        line("with no work done", review.prospects.unserviced, "red"),
        x_scale="time",
        y_scale=scale,
    )


def _replayed(replayed: curves.Replayed, title: str, **axes: str) -> Chart:
    x, observed, low, high = replayed
    model = _line("model, 90% range", None, band=(low, high))
    return _chart(title, x, model, _line("observed", observed, colour="black"), **axes)


def _reliability(outcomes: pl.DataFrame) -> Chart:
    p_fail, failed, weight = outcomes["p_fail", "failed", "weight"]
    curve = calibration.reliability_curve(p_fail, failed, bins=RISK_BINS, weights=weight)
    points = np.array([curve.mean_probs, curve.frequencies, curve.low, curve.high], float)
    risk, share, low, high = points[:, np.asarray(curve.counts) > 0]
    # A logarithmic axis has no place for zero.
    band = np.maximum(low, min(risk.min(), high.min()) / 4), high
    return _chart(
        "Share that failed, by the risk forecast",
        risk,
        _line("observed", np.where(share > 0, share, np.nan), style="marks", band=band),
        _line("forecast", risk, colour="grey", style="dashed"),
        x_label="Risk forecast",
        x_scale="risk",
        y_scale="risk",
    )


def _chart(
    title: str,
    x: ArrayLike,
    *lines: Chart,
    x_label: str = "",
    x_scale: str = "number",
    y_scale: str = "number",
) -> Chart:
    axes = {"xLabel": x_label, "xScale": x_scale, "yScale": y_scale}
    return {"title": title, "x": _numbers(x), "lines": lines} | axes


def _line(
    label: str,
    y: ArrayLike | None,
    *,
    colour: str = "blue",
    style: str = "line",
    band: tuple[ArrayLike, ArrayLike] | None = None,
) -> Chart:
    values = {"y": None if y is None else _numbers(y), "band": band and [*map(_numbers, band)]}
    return {"label": label, "colour": colour, "style": style} | values


def _numbers(values: ArrayLike) -> list[float | None]:
    return [x if np.isfinite(x) else None for x in np.asarray(values, float).tolist()]
