"""From the hazards of some causes to each unit's survival, incidence and remaining life."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtrit

from jaxprob._arrays import Floats, padded_size
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob._threads import in_threads
from jaxprob.survival._hazards import Hazard

_BLOCK_ROWS = 64
_GRID_STEPS = 64
_LONGEST_LIFE, _HALVINGS = 1e6, 18
"""Remaining life is sought within this factor of the typical age, either way."""


class Band(Record):
    """An estimate and the ends of its interval, in one shape."""

    estimate: Floats
    low: Floats
    high: Floats


class Forecast(Record):
    """What lies ahead of each of some units that are working now.

    Attributes:
        times: `(times,)` how far ahead.
        survival: `(units, times)` the chance of no failure by then. Its band is the doubt about
            that chance, at each time on its own.
        incidence: Likewise for each cause, the chance of having failed from it. With `survival`
            these sum to 1.
        life: `(units,)` the median remaining life, in an interval that holds the unit's own.
        level: Of the intervals.
    """

    times: Floats
    survival: Band
    incidence: dict[str, Band]
    life: Band
    level: float = static()


def forecast(
    hazards: dict[str, Hazard], rows: Any, ages: Floats, times: Floats, scale: float, level: float
) -> Forecast:
    """`rows` is what the hazards take, along a first axis, and `scale` a typical age."""
    grid = times
    if (
        len(hazards) > 1
    ):  # Causes share each step's failures, so steps must be short, at first most.
        grid = np.append(times, times.max() * np.linspace(0, 1, _GRID_STEPS + 1)[1:] ** 2)
    grid = np.sort(grid)
    causes = [hazard.replace(problems=()) for hazard in hazards.values()]
    tails = np.array([0.5, (1 + level) / 2, (1 - level) / 2])
    shared = jax.device_put((causes, grid, np.searchsorted(grid, times), tails, scale))
    size = min(padded_size(len(ages), 1), _BLOCK_ROWS)
    places = np.arange(len(ages) + -len(ages) % size).clip(max=len(ages) - 1).reshape(-1, size)

    def block(own: Any) -> Any:
        return jax.device_get(_each(*shared, jax.tree.map(lambda x: x[own], (rows, ages))))

    parts = [block(places[0]), *in_threads(block, places[1:])]
    joined = jax.tree.map(lambda *x: np.concatenate(x)[: len(ages)].astype(float), *parts)
    (mean, centre, spread), life, count = joined

    reach = stdtrit(count[0] - 1, (1 + level) / 2) * spread
    with np.errstate(over="ignore"):
        low, high = (-np.expm1(-np.exp(centre + side * reach)) for side in (-1, 1))
    low, high = np.minimum(low, mean), np.maximum(high, mean)
    incidence = {name: Band(mean[:, i], low[:, i], high[:, i]) for i, name in enumerate(hazards)}
    survival = Band(1 - mean[:, -1], 1 - high[:, -1], 1 - low[:, -1])
    return Forecast(times, survival, incidence, Band(*life.T), level)


@jax.jit
@exact_products
def _each(
    causes: list[Hazard], grid: Array, wanted: Array, tails: Array, scale: Array, units: Any
) -> Any:
    return jax.lax.map(partial(_one, causes, grid, wanted, tails, scale), units)


def _one(
    causes: list[Hazard], grid: Array, wanted: Array, tails: Array, scale: Array, unit: Any
) -> Any:
    """For each cause and then for any, the chance of failure and its log cumulative hazard."""
    row, age = unit

    def accrued(ahead: Array) -> Array:
        return jnp.stack([cause.accrued(row, age, ahead) for cause in causes]).clip(max=1e30)

    by_cause = accrued(grid)
    total = by_cause.sum(axis=0)
    failed, hazards = -jnp.expm1(-total)[None, :, wanted], total[None, :, wanted]
    if len(causes) > 1:
        steps = jnp.diff(by_cause, prepend=0).clip(min=0)
        shares = steps / jnp.maximum(steps.sum(axis=0), 1e-30)
        failures = jnp.diff(-jnp.expm1(-total), prepend=0) * shares
        incidence = failures @ (jnp.arange(len(grid))[:, None] <= wanted)
        failed = jnp.concatenate([incidence, failed])
        hazards = jnp.concatenate([-jnp.log1p(-incidence.clip(max=1 - 1e-7)), hazards])
    logs = jnp.log(jnp.maximum(hazards, 1e-30))

    def halve(step: Array, log_life: Array) -> Array:
        survival = jnp.exp(-accrued(scale * jnp.exp(log_life)).sum(axis=0)).mean(axis=0)
        return log_life + jnp.where(survival > tails, 1, -1) * jnp.ldexp(limit, -step - 1)

    limit = jnp.log(jnp.asarray(_LONGEST_LIFE, tails.dtype))
    log_life = jax.lax.fori_loop(0, _HALVINGS, halve, 0 * tails)
    life = jnp.where(log_life < 0.999 * limit, scale * jnp.exp(log_life), jnp.inf)
    return (failed.mean(axis=1), logs.mean(axis=1), logs.std(axis=1)), life, len(total)
