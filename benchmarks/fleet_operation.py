"""Causal estimates and monitors on the built-in simulator: python -m benchmarks.fleet_operation."""

import tempfile
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl

from benchmarks.harness import print_table
from jaxprob import decision, fleet
from jaxprob.fleet.data.readings import Readings
from jaxprob.fleet.features import build_timeline
from jaxprob.fleet.operation import monitor
from jaxprob.fleet.simulation import plant as physics
from jaxprob.fleet.simulation import run_policy
from jaxprob.fleet.simulation.loop import commission

PUMPS, WEEKS, LOGS, FLEETS, CUT = 200, 104, 40, 4, "2025-06-30"


@jax.jit
def randomised_log(key):
    """Loud pumps are serviced with chance 0.3, and the rest with chance 0.01."""
    keys = jax.random.split(key, 6)
    plant = physics.build(keys[0], PUMPS, 40, "shocks")

    def chance(readings):
        excess = jnp.where(readings[..., 2] > 0, jnp.log(readings[..., 0]), jnp.nan)
        return jnp.where(jnp.nanmean(excess, axis=-2) - plant.offset[:, 0] > 0.9, 0.3, 0.01)

    def policy(memory, day):
        luck = jax.random.uniform(jax.random.fold_in(keys[1], day.number), (PUMPS,))
        return memory, (day.number % 7 == 6) & (luck < chance(day.readings))

    world = commission(keys[2], plant)
    _, past = run_policy(keys[3], plant, world, policy, None, num_days=7 * WEEKS + 7)
    sundays = np.arange(6, 7 * WEEKS, 7)

    def true_effect(day):
        # The day's wear is drawn again, since the log keeps only the state after the service.
        key, life = jax.random.fold_in(keys[4], day), jax.tree.map(lambda x: x[day - 1], past.life)
        left, _ = physics.wear(key, plant, life, day)
        new = physics.new_life(keys[5], plant)
        return physics.true_risk(key, plant, new, day) - physics.true_risk(key, plant, left, day)

    readings = past.seen.readings[sundays]
    working = ~past.seen.failed[sundays] & ~jnp.isnan(readings).all((1, 3))
    failed = past.seen.failed[7:].reshape(WEEKS, 7, PUMPS).any(1)
    return (
        working,
        past.serviced[sundays],
        failed,
        chance(readings),
        jax.lax.map(true_effect, sundays),
    )


def causal():
    rows = []
    for seed in range(LOGS):
        working, acted, failed, chance, truth = map(
            np.asarray, randomised_log(jax.random.key(seed))
        )
        # Rows that were not working get no chance of service, which keeps the shapes fixed.
        log = (acted & working).ravel(), failed.ravel(), (chance * working).ravel()
        found = decision.action_effect(*log, clusters=np.tile(np.arange(PUMPS), WEEKS))
        naive = failed[working & acted].mean() - failed[working & ~acted].mean()
        true = truth[working].mean()
        rows.append([true, found.estimate, naive, found.low < true < found.high])
    names = "true effect", "estimate", "naive comparison", "95% interval covers"
    print_table([dict(zip(names, np.array(rows, float).mean(0).tolist(), strict=True))])


def alarms(model, data):
    """Whether each monitor sounded in the 52 weeks after the fit."""
    outcomes = fleet.backtest(data, CUT, model=model).outcomes
    timeline = build_timeline(data, data.moment(None), model.monitor.tracker.layout)
    states = [state.tracks for _, state in model.monitor.follow(timeline)][-364::7]
    sensors = any(monitor.sensor_drift(model, s).verdict != "passed" for s in states)
    return monitor.calibration_drift(outcomes).verdict != "passed", sensors


def monitors():
    counts = {}
    for seed in range(FLEETS):
        with tempfile.TemporaryDirectory() as folder:
            fleet.simulate(seed=seed, weeks=130).write(folder)
            data = fleet.load(folder)
        model, cut, rng = fleet.fit(data, CUT), data.moment(CUT), np.random.default_rng(seed)
        assets, times = rng.integers(PUMPS, size=100), rng.uniform(cut, data.moment(None), 100)
        sudden = pl.DataFrame(
            [assets, times, ["failure"] * 100, *[[None] * 100] * 2], data.events.schema
        )
        louder = pl.col("vibration") * pl.when(pl.col("time") > cut).then(1.5).otherwise(1)
        cases = {
            "none": data,
            "100 more sudden failures": replace(
                data, events=pl.concat([data.events, sudden]).sort("asset", "time")
            ),
            "vibration reads 50% high": replace(
                data, sensors=Readings.of(data.sensors.frame().with_columns(louder))
            ),
        }
        for name, changed in cases.items():
            counts[name] = counts.get(name, 0) + np.array(alarms(model, changed), int)
    columns = f"calibration alarms of {FLEETS}", f"sensor alarms of {FLEETS}"
    print_table([{"drift": k} | dict(zip(columns, n, strict=True)) for k, n in counts.items()])


if __name__ == "__main__":
    causal()
    monitors()
