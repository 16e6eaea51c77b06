"""The page that a maintenance planner works from."""

import re

import polars as pl

from jaxprob.fleet import Review
from jaxprob.report import fleet_assets, fleet_charts
from jaxprob.report.fleet_traces import traces
from jaxprob.report.fleet_words import Words, trust
from jaxprob.report.page import as_json, bundle, render, script_hash

# The tables that are written as HTML stop here. The table of all assets has the rest.
_MOST_ROWS = 500
# Listed assets get a chart on the first page, up to the most. Worn ones make up the fewest.
_FEWEST_HISTORIES, _MOST_HISTORIES = 4, 8
# The readings get what the other data leave of this many bytes, and never less than the least.
_ROOM_FOR_DATA, _LEAST_FOR_TRACES = 12_000_000, 4_000_000
_SCRIPTS = ("format", "charts", "traces", "table", "asset", "main")


def fleet_page(review: Review) -> str:
    """One HTML page that works offline: the list, every asset's own view, and the evidence.

    Args:
        review: From `fleet.run` or `fleet.update`.

    Returns:
        The page's text. Write it as UTF-8.
    """
    config, backtest, prospects = review.data.config, review.backtest, review.prospects
    words, assets = Words(config), fleet_assets.table(review)
    working = assets.filter(~pl.col("down"))
    listed = working.filter(pl.col("action") != "wait")
    worn = working.filter(pl.col("health").is_in(["worn", "failing"]), action="wait")
    histories = min(max(listed.height, _FEWEST_HISTORIES), _MOST_HISTORIES)
    charts = fleet_charts.charts(review, words)
    data = as_json(
        {
            "words": words.for_scripts(),
            **fleet_assets.for_scripts(review, assets),
            "charts": charts,
        }
    )
    room = max(_ROOM_FOR_DATA - len(data), _LEAST_FOR_TRACES)
    script = bundle("uplot/uPlot.iife.min.js", *(f"fleet/{name}.js" for name in _SCRIPTS))
    return render(
        "fleet.html",
        config=config,
        words=words,
        as_of=("" if config.calendar else "time ") + words.time(review.recent.ends[-1]),
        troubles=review.troubles,
        trust=trust(review, words),
        assets=assets,
        services=listed.filter(action="service"),
        listed=listed,
        worn=worn,
        down=assets.filter("down"),
        alerted=assets.drop_nulls("alert").sort("p_fail", descending=True),
        histories=pl.concat([listed, worn]).head(histories).to_dicts(),
        most_rows=_MOST_ROWS,
        expected_failures=working["p_fail"].sum(),
        shows_wear=bool(review.model.monitor.modes),
        recalibrated=review.model.repair is not None,
        prospects=prospects,
        spares=_spares(prospects.planned) if prospects else [],
        charts=charts,
        scores=backtest.scores.to_dicts() if backtest else [],
        verdict=backtest.verdict if backtest else "",
        held_out_from=backtest and words.time(config.clock.read(backtest.forecasts["as_of"][0])),
        checks=review.checks,
        notes=[*review.data.notes, *review.masking],
        data=data,
        traces=as_json(traces(review, assets, room)),
        style=bundle("uplot/uPlot.min.css", "fleet/style.css"),
        licence=bundle("uplot/LICENSE"),
        script=script,
        script_hash=script_hash(script),
    )


def _spares(totals: pl.DataFrame) -> list[str]:
    """The components for which an outlook counts spares."""
    return [
        found[1] for name in totals.columns if (found := re.fullmatch("spares_(.*)_mean", name))
    ]
