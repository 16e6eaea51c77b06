"""From a statistic's replicates to the ends of its interval. Nothing here depends on `n`."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxprob._weights import ratio
from jaxprob.bootstrap._designs import Worth
from jaxprob.bootstrap.binomial import exact_bounds

type Method = Literal["bca", "percentile", "basic"]

MAX_UNDEFINED = 0.01


class Summary(NamedTuple):
    """The array fields of `Interval`, for one output of the statistic."""

    estimate: Array
    low: Array
    high: Array
    std_error: Array
    fallback: Array
    widened: Array
    replicates: Array


def contrast(by_model: Array) -> Array:
    """The statistic, from a first axis of one model, or the difference, from two."""
    if len(by_model) == 1:
        return by_model[0]
    # A fused multiply-add can leave a rounding between two equal means.
    return jnp.where(by_model[0] == by_model[1], 0 * by_model[0], by_model[0] - by_model[1])


def summarise(
    estimates: Array,
    resampled: Array,
    acceleration: Array,
    worth: Worth,
    level: float,
    method: Method,
) -> Summary:
    """Summarise one output, given as `(models,)` estimates and `(models, resamples)` replicates."""
    estimate, replicates = contrast(estimates), contrast(resampled)
    defined = jnp.isfinite(replicates)
    replicates = jnp.where(defined, replicates, jnp.nan)
    spread = jnp.nanstd(replicates)
    tails = jnp.array([1 - level, 1 + level], estimate.dtype) / 2
    fallback = share = jnp.array(False)
    if method == "bca":
        tails, fallback = _corrected(tails, estimate, replicates, spread, acceleration)
        share = jax.vmap(_is_share, (0, 0, None))(estimates, resampled, worth).all()
    ends = jnp.nanquantile(replicates, tails)
    if method == "basic":
        ends = 2 * estimate - ends[::-1]
    ends += (worth.stretch - 1) * (ends - estimate)
    low, high = jnp.where(
        jnp.isfinite(estimate) & (1 - defined.mean() <= MAX_UNDEFINED), ends, jnp.nan
    )
    return Summary(estimate, low, high, spread, fallback, share, replicates)


def _corrected(
    tails: Array, estimate: Array, replicates: Array, spread: Array, acceleration: Array
) -> tuple[Array, Array]:
    """BCa's tail probabilities, and whether it had to fall back to the percentile ones."""
    gaps, usable = replicates - estimate, jnp.isfinite(replicates).sum()
    rounding = 2 * np.finfo(gaps.dtype).eps * jnp.abs(estimate) + 1e-4 * spread
    tied = (jnp.abs(gaps) <= rounding).sum() / usable
    quantiles = ndtri(jnp.append(tails, (gaps < -rounding).sum() / usable + tied / 2))
    bias, shifted = quantiles[2], quantiles[2] + quantiles[:2]
    corrected = ndtr(bias + shifted / jnp.maximum(1 - acceleration * shifted, 1e-3))
    fallback = (tied > 0.5) | ~jnp.isfinite(bias)
    return jnp.where(fallback, tails, corrected).astype(tails.dtype), fallback


def _is_share(estimate: Array, replicates: Array, worth: Worth) -> Array:
    """Whether a statistic behaves as the share of rows that pass, however it was computed."""
    values = jnp.append(replicates, estimate)
    counts, slack = values * worth.rows, 1e-4 + 4 * np.finfo(values.dtype).eps * worth.rows
    whole = (jnp.abs(counts - jnp.round(counts)) <= slack) & (values >= 0) & (values <= 1 + 2e-7)
    found, binomial = replicates.var(), estimate * (1 - estimate) / worth.rows
    as_binomial = jnp.abs(jnp.log(found / binomial)) <= 0.05 + 8 / len(replicates) ** 0.5
    plausible = jnp.where(worth.plain, as_binomial, (found > 1e-4 * binomial) & (binomial > 0))
    return jnp.all(whole) & (plausible | _is_extreme(estimate, found))


def _is_extreme(share: Array, variance: Array) -> Array:
    # A mean of ones can come out a rounding away from 1.
    return (jnp.abs(share - jnp.round(share)) < 2e-7) & (variance < 1e-13)


@partial(jax.jit, static_argnames=("level", "paired"))
def widen_shares(summary: Summary, worth: Worth, level: float, paired: bool) -> Summary:
    """Where an output is a share, grow its interval to hold one that is sound with few events."""
    safe_bounds = _paired_share_bounds if paired else _share_bounds
    low, high = safe_bounds(summary.estimate, summary.std_error**2, worth, level)
    low = jnp.minimum(low, summary.low).clip(min=-1 if paired else 0)
    high = jnp.maximum(high, summary.high).clip(max=1)
    return summary._replace(
        low=jnp.where(summary.widened, low, summary.low),
        high=jnp.where(summary.widened, high, summary.high),
    )


def _share_bounds(share: Array, variance: Array, worth: Worth, level: float) -> tuple[Array, Array]:
    """The exact interval, on as many independent trials as would give this variance."""
    share = share.clip(0, 1)
    matched = ratio(share * (1 - share), variance * worth.stretch**2)
    trials = jnp.where(worth.plain | _is_extreme(share, variance), worth.pieces, matched)
    return exact_bounds(share * trials, (1 - share) * trials, level=level)


def _paired_share_bounds(
    gap: Array, variance: Array, worth: Worth, level: float
) -> tuple[Array, Array]:
    """Bonett and Price's interval for a difference of shares: one more disagreement each way."""
    pairs = worth.pieces
    disagreements, centre = pairs * (pairs * variance + gap**2), gap * pairs / (pairs + 2)
    adjusted = ((disagreements + 2) / (pairs + 2) - centre**2) / (pairs + 2)
    reach = ndtri((1 + level) / 2) * jnp.sqrt(adjusted)
    return centre - reach, centre + reach
