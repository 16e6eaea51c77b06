"""First guesses for EM, from a sample of `(time, features, series)` readings."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.statespace.hmm import emissions

_ROWS = 2048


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


def seed_means(
    key: Array, standard: Array, resets: Array, num_states: int, by_age: bool, tame: bool
) -> Array:
    """Means spread over standardised readings by k-means++.

    With `by_age` they are in order of the time since a reset. With `tame`, outliers attract none.
    """
    sample_key, seed_key = jax.random.split(key)
    times, series = _rows(sample_key, standard)
    points = jnp.nan_to_num(standard[times, :, series])
    points = jnp.clip(points, -3, 3) if tame else points

    def add_seed(distance: Array, key: Array) -> tuple[Array, Array]:
        seed = points[jax.random.categorical(key, jnp.log(distance + 1e-12))]
        return jnp.minimum(distance, ((points - seed) ** 2).sum(1)), seed

    far = jnp.full_like(points[:, 0], 1e6)
    means = jax.lax.scan(add_seed, far, jax.random.split(seed_key, num_states))[1]
    nearest = ((points[:, None] - means) ** 2).sum(-1).argmin(1)
    members = nearest == jnp.arange(num_states)[:, None]
    sizes = jnp.maximum(members.sum(1), 1)
    means = (members[..., None] * points).sum(1) / sizes[:, None]
    if not by_age:
        return means
    clock = jnp.arange(len(standard))[:, None]
    age = (clock - jax.lax.cummax(jnp.where(resets, clock, 0)))[times, series]
    return means[jnp.argsort((members * age).sum(1, dtype=means.dtype) / sizes)]


def seed_emission(key: Array, family: str, means: Array, num_categories: int) -> emissions.Emission:
    """A wide emission around each of `means`."""
    variances = jnp.full_like(means, 1 / len(means))
    match family:
        case "gaussian":
            return emissions.Gaussian(means, variances)
        case "full_gaussian":
            return emissions.FullGaussian(means, jax.vmap(jnp.diag)(variances))
        case "student_t":
            return emissions.StudentT(means, jnp.sqrt(variances), jnp.full_like(means, 5))
        case "poisson":
            return emissions.Poisson(jnp.maximum(means, 0.05 * means.mean(0) + 1e-6))
    # Codes need not be ordered, so the mean only tilts a random start.
    distance = jnp.abs(jnp.arange(num_categories) - means[..., None]) / num_categories
    noise = jax.random.normal(key, distance.shape, means.dtype)
    return emissions.Categorical(jax.nn.softmax(0.5 * noise - 2 * distance))
