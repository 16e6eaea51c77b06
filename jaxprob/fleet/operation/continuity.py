"""Whether a fleet is the one that a log has followed, with its history still there."""

import polars as pl

from jaxprob.fleet.data import FleetData

ASSETS = {"asset": pl.String, "installed": pl.Float64, "readings": pl.Int64}
ASSETS |= {"first": pl.Float64, "last": pl.Float64}
# People correct rows, and exports are rolling windows, so a little may go from one run to the next.
_SHARE_LOST = 0.2
_LEAST_EVENTS_LOST, _LEAST_READINGS_LOST = 3, 10


def census(data: FleetData) -> pl.DataFrame:
    """The `ASSETS` columns: each one's installation, and the number and span of its readings."""
    heard = data.named(data.sensors.census).rename({"rows": "readings"})
    return data.assets.join(heard, "asset", "left").select(list(ASSETS))


def other_fleet(known: pl.DataFrame, data: FleetData) -> str | None:
    """Why these do not seem to be the `known` assets."""
    both = known.join(data.assets, "asset")
    if 2 * both.height < known.height:
        return f"only {both.height:,} of the {known.height:,} assets in its last plan are listed"
    moved = (both["installed"] != both["installed_right"]).sum()
    if both.height > 2 and 2 * moved > both.height:
        return f"{moved:,} of its {both.height:,} assets have other installation dates"
    return None


def lost_events(logged: pl.DataFrame, data: FleetData) -> str | None:
    """Why too many of the failures and services that were `logged` seem to have gone."""
    logged = logged.join(data.assets, "asset", "semi")
    lost = logged.join(data.named(data.events), ["asset", "time", "event"], "anti").height
    if lost >= _LEAST_EVENTS_LOST and lost > _SHARE_LOST * logged.height:
        return f"{lost:,} of the {logged.height:,} failures and services that it knew have gone"
    return None


def lost_readings(known: pl.DataFrame, data: FleetData) -> str | None:
    """Why too many of the readings of some `known` asset seem to have gone."""
    then, now = pl.col("readings"), pl.col("readings_now").fill_null(0)
    first, last, first_now = pl.col("first"), pl.col("last"), pl.col("first_now")
    fewer = then - now >= pl.max_horizontal(_SHARE_LOST * then, _LEAST_READINGS_LOST)
    cut = first_now - first > _SHARE_LOST * (last - first)
    rows = known.drop_nulls("readings").join(census(data), "asset", suffix="_now").sort("asset")
    if (lost := rows.filter(fewer | cut)).is_empty():
        return None
    asset, say = lost.row(0, named=True), data.config.clock.say
    left = (
        f"{asset['readings_now']:,} from {say(asset['first_now'])}"
        if asset["readings_now"]
        else "none"
    )
    return (
        f"{lost.height:,} assets have lost readings; {asset['asset']} had {asset['readings']:,} "
        f"from {say(asset['first'])}, and now has {left}"
    )
