"""Each asset's facts and events, for the page's tables and its own view."""

from typing import Any

import polars as pl

from jaxprob.fleet import Review, curves

# Past these, the longest logs are cut.
_MOST_EVENTS, _MOST_EVENTS_EACH = 120_000, 200
_DIGITS = 6
_SHOWN = (
    *("asset", "station", "model", "action", "component", "health", "down", "p_fail"),
    *("expected_saving", "life_mean", "life_low", "life_high", "due", "reason", "alert"),
    *("installed", "last_service", "last_failure", "events"),
)


def table(review: Review) -> pl.DataFrame:
    """The plan, with each asset's `place` in it, its `row` in the data, and its log in brief.

    Times are floats, as the fleet's clock defines them.
    """
    register = review.data.assets.select("asset", "installed", row=pl.int_range(pl.len()))
    time, event = pl.col("time"), pl.col("event")
    logged = (
        _events(review)
        .group_by("row")
        .agg(
            events=pl.len(),
            last_service=time.filter(event == "service").max(),
            last_failure=time.filter(event == "failure").max(),
        )
    )
    plan, due = review.plan.with_row_index("place"), pl.col("due")
    return (
        plan.join(register, "asset", maintain_order="left")
        .join(logged, "row", "left", maintain_order="left")
        .with_columns(
            due=due.dt.epoch("ms") / 1000 if plan["due"].dtype.is_temporal() else due,
            events=pl.col("events").fill_null(0),
        )
    )


def for_scripts(review: Review, assets: pl.DataFrame) -> dict[str, Any]:
    """`assets` by columns, with the risks of their parts, their attributes and their events."""
    rounded = assets.with_columns(
        pl.col("^p_fail.*$", "expected_saving").round_sig_figs(_DIGITS),
        pl.col("^life_.*$").round(2),
    )
    parts = [name for name in assets.columns if name.startswith("p_fail_")]
    attributes = review.data.attributes.with_columns(pl.col(pl.Float64).round_sig_figs(_DIGITS))
    return {
        "assets": {name: _packed(rounded[name]) for name in _SHOWN},
        "parts": [(name.removeprefix("p_fail_"), _packed(rounded[name])) for name in parts],
        "attributes": [(own.name, _packed(own.gather(assets["row"]))) for own in attributes],
        "wearing": _packed(pl.Series(_wearing_parts(review, assets), dtype=pl.String)),
        **_latest_events(review, assets),
    }


def _packed(column: pl.Series) -> dict[str, list[Any]]:
    """Its `values` or, where they repeat, the distinct ones and each row's `codes` among them."""
    if column.dtype.is_float():  # JSON has no NaN or infinity.
        column = column.set(~column.is_finite().fill_null(False), None)
    if 2 * column.n_unique() > len(column):
        return {"values": column.to_list()}
    distinct: dict[Any, int] = {}
    codes = [distinct.setdefault(value, len(distinct)) for value in column]
    return {"values": list(distinct), "codes": codes}


def _wearing_parts(review: Review, assets: pl.DataFrame) -> list[str]:
    """The part whose wear each asset's chart shows. Empty where assets are one piece."""
    monitor = review.model.monitor
    names = [monitor.tracker.layout.components[mode.component] for mode in monitor.modes]
    if not any(names):
        return []
    return [names[mode] for mode in curves.furthest_wear(review)[assets["row"].to_numpy()]]


def _events(review: Review) -> pl.DataFrame:
    events = review.data.events.filter(pl.col("time") < review.recent.ends[-1])
    return events.with_columns(row=pl.col("asset").cast(pl.Int64))


def _latest_events(review: Review, assets: pl.DataFrame) -> dict[str, Any]:
    """The `kinds` of event and, for each asset, a `log` of times and positions among those kinds.

    Where there are too many, failures and services are kept before the rest.
    """
    major = pl.col("event").is_in(["failure", "service"])
    kept = (
        _events(review)
        .join(assets.select("row", "place"), "row")
        .sort(major, "time", descending=True)
        .with_columns(rank=pl.int_range(pl.len()).over("place"))
        .filter(pl.col("rank") < _MOST_EVENTS_EACH)
        .sort("rank", "place")
        .head(_MOST_EVENTS)
        .select("place", "time", "event", detail=pl.coalesce("code", "component"))
        .sort("time", "event", "detail", descending=True)
    )
    kinds: dict[tuple[str, str | None], int] = {}
    log: list[list[tuple[float, int]]] = [[] for _ in range(assets.height)]
    for place, time, event, detail in kept.iter_rows():
        log[place].append((time, kinds.setdefault((event, detail), len(kinds))))
    return {"kinds": list(kinds), "log": log}
