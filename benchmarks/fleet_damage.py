"""Ways in which a simulated fleet's records go wrong, for the benchmark and the tests to share.

Each takes loaded data, the rows of the assets to harm, and the moment of the plan.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from jaxprob import fleet
from jaxprob.fleet.clock import DAY

SENSORS = ("vibration", "temperature", "load")
VIBRATION, TEMPERATURE, LOAD = map(pl.col, SENSORS)


def with_readings(data, rows):
    return replace(data, sensors=fleet.Readings.of(rows))


def with_events(data, events):
    return replace(data, events=events.sort("asset", "time"))


def lately(assets, now, days):
    return pl.col("asset").is_in(list(assets)) & (pl.col("time") >= now - days * DAY)


def overwrite(data, assets, now, *, days, **values):
    rows, hit = data.sensors.frame(), lately(assets, now, days)
    changed = {name: pl.when(hit).then(value).otherwise(name) for name, value in values.items()}
    return with_readings(data, rows.with_columns(**changed).cast(rows.schema))


def repeat_last(data, assets, now, *, days, sensors=SENSORS):
    earlier = ~lately(assets, now, days)
    held = {name: pl.col(name).filter(earlier).last().over("asset") for name in sensors}
    return overwrite(data, assets, now, days=days, **held)


def silence(data, assets, now, *, days):
    return with_readings(data, data.sensors.frame().filter(~lately(assets, now, days)))


def lose_history(data, assets, now, *, days):
    kept = lately(assets, now, days) | ~pl.col("asset").is_in(list(assets))
    return with_readings(data, data.sensors.frame().filter(kept))


def ramp(data, assets, now, *, days, vibration, degrees):
    share = (pl.col("time") - now) / (days * DAY) + 1
    shaking, heat = VIBRATION * vibration**share, TEMPERATURE + degrees * share * (LOAD > 0)
    return overwrite(data, assets, now, days=days, vibration=shaking, temperature=heat)


def failures_twice(data, *_, days=4):
    again = data.events.filter(event="failure").with_columns(pl.col("time") + days * DAY)
    return with_events(data, pl.concat([data.events, again]))


def failures_late(data, *_, days=7):
    late = pl.col("time") + days * DAY * (pl.col("event") == "failure")
    return with_events(data, data.events.with_columns(time=late))


def without_failures(data, *_, keep=0):
    failure = pl.col("event") == "failure"
    return with_events(data, data.events.filter(~failure | (failure.cum_sum() <= keep)))


HARMS = {
    "load is blank": partial(overwrite, days=30, load=None),
    "load reads 0": partial(overwrite, days=30, load=0),
    "vibration is blank": partial(overwrite, days=30, vibration=None),
    "load is in percent": partial(overwrite, days=30, load=100 * LOAD),
    "every sensor reads -9999": partial(overwrite, days=30, **dict.fromkeys(SENSORS, -9999)),
    "temperature reads 0": partial(overwrite, days=3, temperature=0),
    "a new thermometer reads half": partial(overwrite, days=10, temperature=TEMPERATURE / 2),
    "a new accelerometer reads half": partial(overwrite, days=10, vibration=VIBRATION / 2),
    "the historian repeats itself": partial(repeat_last, days=30),
    "vibration is stuck": partial(repeat_last, days=30, sensors=["vibration"]),
    "vibration is 3 times as high": partial(overwrite, days=5, vibration=3 * VIBRATION),
    "vibration is 30 times as high": partial(overwrite, days=5, vibration=30 * VIBRATION),
    "readings ramp up": partial(ramp, days=30, vibration=2.3, degrees=10),
    "readings begin late": partial(lose_history, days=10),
    "the feed is silent": partial(silence, days=30),
    "failures are entered twice": failures_twice,
    "failures are entered late": failures_late,
}


def damage(data, at_risk, now, rng):
    """Do one to three `HARMS`, each for a random time. Also return what was done, in words.

    Each strikes the assets `at_risk`, and with them none, half or all of the others.
    """
    done = []
    for name in rng.choice(list(HARMS), rng.integers(1, 4), replace=False):
        share, days = rng.choice([0, 0.5, 1]), int(rng.choice([3, 5, 10, 20, 30, 45]))
        others = np.flatnonzero(rng.random(data.assets.height) < share)
        length = {} if name.startswith("failures") else {"days": days}
        harmed = HARMS[name](data, {*at_risk, *others.tolist()}, now, **length)
        if len(harmed.sensors):
            data = harmed
            done.append(f"{name} ({days} days, {share:.0%} of the others)")
    return data, done
