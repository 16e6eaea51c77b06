"""Hierarchical proportional hazards, with one likelihood term for each spell.

Both models observe `stop`, and simulate ages at failure that are not yet censored. To use them
with NumPyro's own `Predictive`, pass `spells.replace(stop=None)`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxprob._entry import entry
from jaxprob.models._parts import (
    COVARIATE_SCALE,
    GROUP_SCALE,
    Priors,
    Replacing,
    by_covariate,
    design_effects,
    pooled,
    weighted,
)
from jaxprob.models.hazards import Exposure, age_basis, flexible_baseline
from jaxprob.models.lifetimes import Spells


def weibull_survival(
    spells: Spells, *, shape_by: Sequence[str] = (), priors: Priors = None
) -> None:
    """A cumulative hazard of `exp(level + covariates + groups) * (age / time_scale) ** shape`.

    `slope` holds the log hazard ratios for one unit of each covariate. `log_time_ratio` and
    `log_scale` are the same fit in accelerated-time form, as R's `survreg` reports it.

    Args:
        spells: From `models.spells`.
        shape_by: The factors whose groups also have their own, partially pooled, shapes.
        priors: Replacements, by site.
    """
    rows = spells.design
    if isinstance(shape_by, str) or set(shape_by) - rows.levels.keys():
        raise ValueError(f"shape_by must list some of {list(rows.levels)}; got {shape_by!r}")
    with Replacing(priors):
        typical = jnp.log(spells.typical_rate * spells.time_scale)
        level = numpyro.sample("level", dist.Normal(typical, 3.0))
        shape = shapes = numpyro.sample("shape", dist.LogNormal(0.0, 1.0))
        stress, slope = design_effects(rows, spells.failed)
        for factor in shape_by:
            codes, count = rows.groups[factor], rows.levels[factor]
            own = pooled(f"{factor}_shape", factor, codes, count, 0.5, spells.failed, rows)
            shapes *= jnp.exp(own)
    by_covariate("log_time_ratio", -slope / shape)
    at_zero = level - jnp.sum(slope * rows.centres)
    numpyro.deterministic("log_scale", jnp.log(spells.time_scale) - at_zero / shape)
    with numpyro.plate("spell", len(spells.failed)):
        numpyro.sample("stop", _Weibull(spells, level + stress, shapes), obs=spells.stop)


def flexible_survival(spells: Spells, *, priors: Priors = None) -> None:
    """`flexible_hazard` for spells: a baseline linear between the knots and level after the last.

    `slope` holds the log hazard ratios for one unit of each covariate.
    """
    with Replacing(priors):
        baseline = flexible_baseline(spells.knots, spells.typical_rate)
        stress, _ = design_effects(spells.design, spells.failed)
    with numpyro.plate("spell", len(spells.failed)):
        numpyro.sample("stop", _Piecewise(spells, stress, baseline), obs=spells.stop)


@entry
def merged_exposure(spells: Spells) -> dict[str, Any]:
    """Keyword arguments under which `flexible_hazard` has `flexible_survival`'s posterior.

    Time at risk is summed over spells with the same groups and covariates, so where those take
    few values, a fit costs only as much as its failures.
    """
    if spells.window is not None:
        raise ValueError("exposure cannot be merged where failures are known only to an interval")
    rows, knots = spells.design, jnp.asarray(spells.knots)
    keys = np.column_stack([np.zeros(len(spells.stop)), rows.covariates, *rows.groups.values()])
    _, first, cell = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    watched = np.zeros((len(first), len(knots)))
    np.add.at(watched, cell, np.asarray(time_at_knots(spells.start, spells.length, knots)))
    moment = 1e-7 / spells.typical_rate  # Too short to add exposure of its own.
    failures = moment * np.asarray(age_basis(spells.stop[spells.failed], knots))
    source = np.append(first, np.flatnonzero(spells.failed))
    exposure = Exposure(
        jnp.asarray(np.vstack([watched, failures])),
        jnp.zeros((len(source), 0)),
        rows.covariates[source],
        {factor: codes[source] for factor, codes in rows.groups.items()},
    )
    return {
        "exposure": exposure,
        "knots": knots,
        "typical_rate": spells.typical_rate,
        "events": np.repeat([0, 1], [len(first), len(failures)]),
        "levels": rows.levels,
        "group_scale": GROUP_SCALE,
        "covariate_scale": COVARIATE_SCALE,
    }


class _Lifetime(dist.Distribution):  # type: ignore[misc]
    """An age at failure given survival to `start`; scored by survival where it was censored."""

    support = dist.constraints.positive
    pytree_data_fields = ("spells", "stress", "curve")

    def __init__(self, spells: Spells, stress: Array, curve: Array) -> None:
        self.spells, self.stress, self.curve = spells, stress, curve
        super().__init__(jnp.shape(stress))

    def length(self, stop: Array) -> Array:
        """The time watched. The recorded one survives float32 where a spell is short and late."""
        if self.spells.stop is None:
            return stop - self.spells.start  # type: ignore[no-any-return]
        return jnp.where(stop == self.spells.stop, self.spells.length, stop - self.spells.start)

    def log_hazard(self, age: Array) -> Array:
        raise NotImplementedError

    def accrued(self, start: Array, stop: Array, length: Array) -> Array:
        """The cumulative hazard between two ages, which are a positive `length` apart."""
        raise NotImplementedError

    def log_prob(self, value: Array) -> Array:
        start, window, length = self.spells.start, self.spells.window, self.length(value)
        exact = jnp.where(self.spells.failed, self.log_hazard(value), 0)
        if window is None:
            return exact - self.accrued(start, value, length)

        def within(start: Array, length: Array) -> Array:
            some = jnp.where(length > 0, length, value)  # Keeps the unused gradient finite.
            return self.accrued(start, start + some, some)

        survived = jnp.where(length > window, within(start, length - window), 0)
        failing = jnp.log(-jnp.expm1(-within(jnp.maximum(value - window, 0), window)))
        return jnp.where(window > 0, failing, exact) - survived


class _Weibull(_Lifetime):
    def _log_reached(self, age: Array) -> Array:
        return self.stress + self.curve * jnp.log(age / self.spells.time_scale)

    def log_hazard(self, age: Array) -> Array:
        return self._log_reached(age) + jnp.log(self.curve) - jnp.log(age)

    def accrued(self, start: Array, stop: Array, length: Array) -> Array:
        # The share of the cumulative hazard that falls after entry, exact for a short spell.
        span = jnp.log1p(length / jnp.where(start > 0, start, 1))
        share = jnp.where(start > 0, -jnp.expm1(-self.curve * span), 1)
        return share * jnp.exp(self._log_reached(stop))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        scale = self.spells.time_scale
        needed = jnp.log(jax.random.exponential(key, self.shape(sample_shape))) - self.stress
        entered = self.curve * jnp.log(self.spells.start / scale)
        age: Array = scale * jnp.exp(jnp.logaddexp(entered, needed) / self.curve)
        return age


class _Piecewise(_Lifetime):
    def log_hazard(self, age: Array) -> Array:
        return self.stress + jnp.log(weighted(age_basis(age, self.spells.knots), self.curve))

    def accrued(self, start: Array, stop: Array, length: Array) -> Array:
        watched = time_at_knots(start, length, self.spells.knots)
        return jnp.exp(self.stress) * weighted(watched, self.curve)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        knots, start, hazards = jnp.asarray(self.spells.knots), self.spells.start, self.curve
        needed = jax.random.exponential(key, self.shape(sample_shape)) * jnp.exp(-self.stress)
        needed += weighted(time_at_knots(0 * start, start, knots), hazards)
        at_knots = weighted(time_at_knots(0 * knots, knots, knots), hazards)
        piece = jnp.searchsorted(at_knots, needed, side="right") - 1
        slope = jnp.append(jnp.diff(hazards) / jnp.diff(knots), 0)[piece] / hazards[piece]
        flat = (needed - at_knots[piece]) / hazards[piece]
        age = knots[piece] + 2 * flat / (1 + jnp.sqrt(jnp.maximum(1 + 2 * slope * flat, 0)))
        return jnp.maximum(age, start)


@jax.jit
def time_at_knots(start: Array, length: Array, knots: Array) -> Array:
    """`(..., knots)` the integral of `age_basis` over a spell."""
    edges = jnp.clip(knots - start[..., None], 0, length[..., None])
    inside, beyond = jnp.diff(edges), length[..., None] - edges[..., -1:]
    middle = (start[..., None] - knots[:-1] + edges[..., :-1] + inside / 2) / jnp.diff(knots)
    earlier = jnp.concatenate([inside * (1 - middle), beyond], axis=-1)
    return earlier + jnp.concatenate([jnp.zeros_like(beyond), inside * middle], axis=-1)
