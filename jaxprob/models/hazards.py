"""Hierarchical survival in Poisson form: a flexible hazard in age, plus known extra causes."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxprob._record import Record
from jaxprob.models._parts import effects, weighted


class Exposure(Record):
    """Time at risk, in rows within which groups and covariates are constant.

    Censoring and late entry need nothing special: a row holds only the time that was watched.
    An event has a row of its own, with the moment of exposure in which it happened. The rest of
    a unit's time can be summed into a few rows, with no loss.

    Attributes:
        ages: `(rows, knots)` time at risk, weighted by `age_basis`.
        causes: `(rows, causes)` the cumulative hazard that each other cause predicts, such as wear
            seen by a filter. The model learns a multiplier near 1 for each.
        covariates: `(rows, covariates)`, standardised.
        groups: For each grouping factor, `(rows,)` codes.
    """

    ages: Array
    causes: Array
    covariates: Array
    groups: dict[str, Array]


@jax.jit
def age_basis(ages: Array, knots: Array) -> Array:
    """Weights `(..., knots)` that join the hazards at the knots by lines, flat beyond the ends."""
    unit = jnp.eye(len(knots), dtype=jnp.result_type(knots))
    return jnp.stack([jnp.interp(ages, knots, row) for row in unit], axis=-1)


def flexible_baseline(knots: Array, typical_rate: Array) -> Array:
    """The hazard at each knot. Its log is a power of age, as a Weibull's is, plus a random walk."""
    log_age = jnp.log(jnp.maximum(knots, knots[1] / 3))
    level = numpyro.sample("log_rate", dist.Normal(jnp.log(typical_rate), 2.0))
    power = numpyro.sample("age_power", dist.Normal(0.0, 0.7))
    with numpyro.plate("knot", len(knots)):
        walk = 0.4 * jnp.cumsum(numpyro.sample("bend", dist.Normal()))
        shape = power * (log_age - log_age.mean()) + walk - walk.mean()
        baseline: Array = numpyro.deterministic("baseline", jnp.exp(level + shape))
    return baseline


def flexible_hazard(
    exposure: Exposure,
    knots: Array,
    typical_rate: Array,
    events: Array | None = None,
    *,
    levels: Mapping[str, int],
    group_scale: float = 0.3,
    covariate_scale: float = 0.2,
) -> None:
    """Events at the rate `exp(groups + covariates) * (baseline(age) + other causes)`.

    Args:
        exposure: The rows.
        knots: `(knots,)` increasing ages, from 0.
        typical_rate: The prior's guess at the baseline, good to a factor of about 50 either way.
        events: `(rows,)` counts; omit to simulate.
        levels: Static. How many levels each grouping factor has. Only these factors are used.
        group_scale: The scale of the half-normal prior on each factor's spread.
        covariate_scale: The prior standard deviation of each coefficient.
    """
    rate = weighted(exposure.ages, flexible_baseline(knots, typical_rate))
    if causes := exposure.causes.shape[1]:
        with numpyro.plate("cause", causes):
            rate += weighted(exposure.causes, numpyro.sample("weight", dist.LogNormal(0.0, 0.25)))
    scales = covariate_scale, group_scale
    stress, _ = effects(exposure.covariates, exposure.groups, levels, scales, events)
    with numpyro.plate("row", len(rate)):
        # The floor keeps the log finite in rows of padding.
        numpyro.sample("events", dist.Poisson(jnp.exp(stress) * rate + 1e-20), obs=events)
