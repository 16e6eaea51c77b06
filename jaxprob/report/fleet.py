"""The page that a maintenance planner works from."""

from functools import partial

import polars as pl

from jaxprob import calibration
from jaxprob.fleet import Review
from jaxprob.fleet.evaluation.scoring import RISK_BINS
from jaxprob.plots import fleet as plots
from jaxprob.plots.calibration import reliability_diagram
from jaxprob.report.page import picture, render

_MOST_HISTORIES, _MOST_WATCHED, _MOST_OTHERS, _MOST_ALERTS = 24, 8, 500, 30


def fleet_page(review: Review) -> str:
    """One self-contained HTML page: the list, each listed asset's history, then the evidence."""
    plan, config, backtest = review.plan, review.data.config, review.backtest
    listed, waiting = plan.filter(pl.col("action") != "wait"), plan.filter(action="wait")
    concern = pl.col("health").is_in(["worn", "failing"]) | (pl.col("expected_saving") > 0)
    watched = waiting.filter(concern, down=False).head(_MOST_WATCHED)
    alerted = plan.drop_nulls("alert").sort("p_fail", descending=True)
    charted = listed.head(_MOST_HISTORIES if review.model.monitor.modes else 0)
    pictures = {"cost": picture(partial(plots.cost_curve, review))}
    if review.replays is not None:
        for name, plot in (("counts", plots.failure_counts), ("gaps", plots.failure_gaps)):
            pictures[name] = picture(partial(plot, review, review.replays))
    if backtest and backtest.outcomes.height:
        p_fail, failed, weight = backtest.outcomes["p_fail", "failed", "weight"]
        curve = calibration.reliability_curve(p_fail, failed, bins=RISK_BINS, weights=weight)
        pictures["reliability"] = picture(partial(reliability_diagram, curve, log=True), (5.2, 4.4))
    return render(
        "fleet.html",
        as_of=config.clock.say(review.recent.ends[-1]),
        horizon=config.clock.say_length(config.horizon),
        unit="days" if config.calendar else "time units",
        config=config,
        plan=plan,
        services=listed.filter(action="service"),
        listed=listed.head(_MOST_OTHERS).to_dicts(),
        unlisted=max(listed.height - _MOST_OTHERS, 0),
        watched=watched.to_dicts(),
        down=plan.filter("down")["asset"].to_list(),
        others=waiting.head(_MOST_OTHERS).to_dicts(),
        waiting=waiting.height,
        histories=[
            (row, picture(partial(plots.history, review, row["asset"]), (5.2, 2.6)))
            for row in charted.iter_rows(named=True)
        ],
        pictures=pictures,
        scores=backtest.scores.to_dicts() if backtest else [],
        held_out_from=backtest
        and config.clock.say(config.clock.read(backtest.forecasts["as_of"][0])),
        checks=review.checks,
        troubles=review.troubles,
        alerted=alerted.head(_MOST_ALERTS).to_dicts(),
        alerts=alerted.height,
        verdict=backtest.verdict if backtest else "",
        repaired=review.model.repair is not None,
        notes=[*review.data.notes, *review.masking],
    )
