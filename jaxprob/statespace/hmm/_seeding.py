"""First guesses for EM, from a sample of `(time, features, series)` readings."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from jaxprob.statespace.hmm import emissions

_ROWS, _CUTS = 2048, 64

_FINEST_SHARE = 0.005
"""The quantile of the steps between readings that is taken for a feature's resolution."""

_HIGHEST_FLOOR = 1e-4


def _rows(key: Array, readings: Array) -> tuple[Array, Array]:
    """The times and series of a sample of the steps that hold a reading."""
    passed = jnp.cumsum(~jnp.isnan(readings).all(1).ravel())
    ranks = (jax.random.uniform(key, (_ROWS,)) * passed[-1]).astype(passed.dtype)
    return jnp.divmod(jnp.searchsorted(passed, ranks, side="right"), readings.shape[-1])


def robust_scale(key: Array, readings: Array, mean: Array, std: Array) -> tuple[Array, Array]:
    """A centre and a scale that wild readings do not move; `mean` and `std` where there is none."""
    times, series = _rows(key, readings)
    shares = jnp.array([0.05, 0.5, 0.95], readings.dtype)
    low, middle, high = jnp.nanquantile(readings[times, :, series], shares, axis=0)
    return jnp.where(high > low, middle, mean), jnp.where(high > low, (high - low) / 3.3, std)


def variance_floor(key: Array, standard: Array) -> Array:
    """For each feature, a variance far below any that its readings can show.

    It follows the finest steps between readings, and not their overall spread, which says nothing
    of a quiet state beside a loud one.
    """
    times, series = _rows(key, standard)
    steps = jnp.abs(standard[times, :, series] - standard[times - 1, :, series])
    steps = jnp.where(steps > 0, steps, jnp.nan)
    finest = jnp.nanquantile(steps, _FINEST_SHARE, axis=0, method="lower") / 4
    rounding = 4 * float(np.finfo(standard.dtype).eps)
    return jnp.fmin(jnp.maximum(finest, rounding) ** 2, _HIGHEST_FLOOR)


class Seeding(NamedTuple):
    """How one start groups a sample of the readings into states.

    Attributes:
        by_splitting: Split by likelihood, which sees close states beside a far one. Otherwise use
            k-means++, which varies more from start to start.
        by_age: Static. Order the states by the time since a reset.
        clip: Static. Let outliers attract no k-means++ centre.
    """

    by_splitting: Array
    by_age: bool
    clip: bool


def seed_states(
    key: Array, standard: Array, resets: Array, num_states: int, floor: Array, how: Seeding
) -> tuple[Array, Array]:
    """`(states, features)` means and variances of groups of standardised readings."""
    sample_key, seed_key = jax.random.split(key)
    times, series = _rows(sample_key, standard)
    sample = standard[times, :, series]
    labels, means, variances = jax.lax.cond(
        how.by_splitting,
        lambda: _split_by_likelihood(seed_key, sample, num_states, floor),
        lambda: _k_means(seed_key, jnp.clip(sample, -3, 3) if how.clip else sample, num_states),
    )
    if not how.by_age:
        return means, variances
    clock = jnp.arange(len(standard))[:, None]
    age = (clock - jax.lax.cummax(jnp.where(resets, clock, 0)))[times, series]
    ages = _moments(labels == jnp.arange(num_states)[:, None], age[:, None].astype(means.dtype))[1]
    order = jnp.argsort(ages[:, 0])
    return means[order], variances[order]


def _moments(members: Array, sample: Array) -> tuple[Array, Array, Array]:
    """`(groups, features)` counts, means and variances, given `(groups, rows)` membership."""
    counted = members[..., None] & ~jnp.isnan(sample)
    counts = counted.sum(1, dtype=sample.dtype)
    means = jnp.where(counted, sample, 0).sum(1) / jnp.maximum(counts, 1)
    squares = jnp.where(counted, (sample - means[:, None]) ** 2, 0).sum(1)
    return counts, means, squares / jnp.maximum(counts, 1)


def _k_means(key: Array, sample: Array, count: int) -> tuple[Array, Array, Array]:
    points = jnp.nan_to_num(sample)

    def add_seed(distance: Array, key: Array) -> tuple[Array, Array]:
        seed = points[jax.random.categorical(key, jnp.log(distance + 1e-12))]
        return jnp.minimum(distance, ((points - seed) ** 2).sum(1)), seed

    far = jnp.full_like(points[:, 0], 1e6)
    seeds = jax.lax.scan(add_seed, far, jax.random.split(key, count))[1]
    labels = ((points[:, None] - seeds) ** 2).sum(-1).argmin(1)
    means = _moments(labels == jnp.arange(count)[:, None], points)[1]
    return labels, means, jnp.full_like(means, 1 / count)


def _split_by_likelihood(
    key: Array, sample: Array, count: int, floor: Array
) -> tuple[Array, Array, Array]:
    """Keep making whichever of some random cuts best fits a normal to each side."""

    def cut(labels: Array, newest: Array, draws: Array) -> tuple[Array, Array]:
        members = labels == (draws[0] * newest).astype(int)
        values = sample[:, (draws[1] * sample.shape[1]).astype(int)]
        usable = members & ~jnp.isnan(values)
        # As in k-means++, the second point is likely to be far from the first.
        one = values[_drawn(usable, draws[2])]
        other = values[_drawn(jnp.where(usable, (values - one) ** 2, 0), draws[3])]
        above = members & (values > (one + other) / 2)
        groups = jnp.stack([members, above, members & ~above])
        counts, _, variances = _moments(groups, sample)
        sizes = groups.sum(1, dtype=sample.dtype)
        # Few rows may agree by chance, so each side is granted a little of the whole's spread.
        spreads = variances + variances[0] / jnp.maximum(counts, 1) ** 4 + floor
        fits = xlogy(sizes, sizes) - (counts * jnp.log(spreads)).sum(1) / 2
        return jnp.where(sizes.min() > 0, fits[1] + fits[2] - fits[0], -jnp.inf), above

    def split(labels: Array, now: tuple[Array, Array]) -> tuple[Array, None]:
        newest, draws = now
        gains, sides = jax.lax.map(partial(cut, labels, newest), draws)
        return jnp.where(sides[gains.argmax()], newest, labels), None

    draws = jax.random.uniform(key, (count - 1, _CUTS, 4), sample.dtype)
    labels = jax.lax.scan(split, jnp.zeros(len(sample), int), (jnp.arange(1, count), draws))[0]
    counts, means, variances = _moments(labels == jnp.arange(count)[:, None], sample)
    return labels, means, jnp.where(counts > 1, variances + floor, 1)


def _drawn(weights: Array, uniform: Array) -> Array:
    """A row, with chances in proportion to `weights`."""
    passed = jnp.cumsum(weights, dtype=uniform.dtype)
    return jnp.argmax(passed > uniform * passed[-1])


def seed_emission(
    key: Array, family: str, means: Array, variances: Array, num_categories: int
) -> emissions.Emission:
    """An emission with about these moments."""
    match family:
        case "gaussian":
            return emissions.Gaussian(means, variances)
        case "full_gaussian":
            return emissions.FullGaussian(means, jax.vmap(jnp.diag)(variances))
        case "student_t":
            return emissions.StudentT(means, jnp.sqrt(variances), jnp.full_like(means, 5))
        case "poisson":
            return emissions.Poisson(jnp.maximum(means, 0.05 * means.mean(0).clip(max=1) + 1e-6))
    # Codes need not be ordered, so the mean only tilts a random start.
    distance = jnp.abs(jnp.arange(num_categories) - means[..., None]) / num_categories
    noise = jax.random.normal(key, distance.shape, means.dtype)
    return emissions.Categorical(jax.nn.softmax(0.5 * noise - 2 * distance))
