"""Whether miscalibration is more than chance, and how large it may be."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxprob._arrays import ArrayLike, check_level, nan_unless
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record
from jaxprob._weights import ratio
from jaxprob.bootstrap._draws import random_bits
from jaxprob.calibration._bins import Bins, bin_edges, binned
from jaxprob.calibration._forecasts import check_forecasts

_BLOCK_ROWS = 1024


class CalibrationTest(Record):
    """The verdict on the hypothesis that each outcome happens with its forecast probability.

    Attributes:
        p_value: At most `alpha` with probability at most `alpha` for calibrated forecasts, at any
            sample size. A large value is no proof of calibration.
        ece: As observed.
        noise_floor: The mean ECE over outcomes simulated from the forecasts.
        noise_limit: The ECE that 95% of those simulations stay within.
    """

    p_value: Array
    ece: Array
    noise_floor: Array
    noise_limit: Array


@entry
def calibration_test(
    key: Array,
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
    num_draws: int = 999,
) -> CalibrationTest:
    """Rank the outcomes among others simulated from the forecasts: an exact Monte Carlo test.

    Two statistics are ranked, and the more extreme counts. A chi-square over the bins finds local
    faults; a score test of Platt's slope and intercept finds broad ones sooner. Outcomes must be
    independent, and weights must not depend on them. The smallest p-value is about
    `2 / num_draws`, which is static. Other arguments are as for `ece`.
    """
    if num_draws < 19:
        raise ValueError(f"num_draws must be at least 19; got {num_draws}")
    forecasts = check_forecasts(probs, labels, weights)
    edges, ok = bin_edges(forecasts.events, num_bins, bins)
    result = _simulate(*forecasts.events, key=key, edges=edges, num_draws=num_draws)
    return nan_unless(forecasts.ok & ok, result)


@entry
def ece_interval(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
    level: float = 0.95,
) -> tuple[Array, Array]:
    """A conservative interval for the ECE that unlimited data would give in these bins.

    A bootstrap of the ECE adds noise to noise, and never covers a true zero. But the estimate is no
    further from the truth than the bins' total noise, so this reaches that far each way, taking
    each bin's noise to be normal. `level` is static. Other arguments are as for `ece`.
    """
    check_level(level)
    forecasts = check_forecasts(probs, labels, weights)
    edges, ok = bin_edges(forecasts.events, num_bins, bins)
    return nan_unless(forecasts.ok & ok, _ece_ends(*forecasts.events, edges=edges, level=level))


@kernel(counts="weights")
def _ece_ends(
    probs: Array, outcomes: Array, weights: Array | None, *, edges: Array, level: float
) -> tuple[Array, Array]:
    rows, z = binned(probs, outcomes, weights, edges), ndtri((1 + level) / 2)
    # A bin that has seen no event yet shows too little variance: then trust the forecast's.
    seen = rows.total(rows.weights * (rows.outcomes - rows.probs) ** 2)
    variances = jnp.maximum(seen, rows.total(rows.weights * rows.probs * (1 - rows.probs)))
    spread = jnp.sqrt(variances.sum())
    of_many = jnp.sqrt(2 / jnp.pi * variances).sum() + z * (1 - 2 / jnp.pi) ** 0.5 * spread
    noise = jnp.maximum(of_many, z * spread) / rows.weights.sum()
    return (rows.ece() - noise).clip(min=0), (rows.ece() + noise).clip(max=1)


@kernel("num_draws", counts="weights")
def _simulate(
    probs: Array,
    outcomes: Array,
    weights: Array | None,
    *,
    key: Array,
    edges: Array,
    num_draws: int,
) -> CalibrationTest:
    rows = binned(probs, outcomes, weights, edges)
    weights, count = rows.weights, len(probs)
    variances = weights**2 * probs * (1 - probs)
    odds = jnp.clip(jnp.log(probs) - jnp.log1p(-probs), -16, 16)
    odds -= ratio((variances * odds).sum(), variances.sum())
    seeds = jax.random.bits(key, (num_draws + 1, 1, 2), jnp.uint32)
    is_observed = jnp.arange(num_draws + 1)[:, None] == 0

    def add_block(sums: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
        row, p, outcome, weight, own_bin, own_odds = block
        # Drawing the rarer outcome keeps probabilities near 1 as exact as those near 0.
        rarer = random_bits(seeds, row) < (jnp.minimum(p, 1 - p) * 2.0**32).astype(jnp.uint32)
        residuals = jnp.where(is_observed, outcome, rarer != (p > 0.5)) - p
        features = jax.nn.one_hot(own_bin, rows.num_bins + 1, dtype=p.dtype).at[:, -1].set(own_odds)
        return sums + jnp.matmul(residuals, weight[:, None] * features, precision="highest"), None

    size = min(count, _BLOCK_ROWS)
    columns = jnp.arange(count), probs, rows.outcomes, weights, rows.bins, odds
    blocks = tuple(jnp.pad(column, (0, -count % size)).reshape(-1, size) for column in columns)
    nothing = jnp.zeros((num_draws + 1, rows.num_bins + 1), probs.dtype)
    sums, _ = jax.lax.scan(add_block, nothing, blocks)

    in_bins, tiny = sums[:, :-1], 1e-20
    local = (in_bins**2 / (rows.total(weights * probs * (1 - probs)) + tiny)).sum(axis=1)
    broad = in_bins.sum(axis=1) ** 2 / (variances.sum() + tiny)
    broad += ratio(sums[:, -1] ** 2, (variances * odds**2).sum())
    extremity = jnp.minimum(_as_extreme(local), _as_extreme(broad))
    errors = jnp.abs(in_bins[1:]).sum(axis=1) / weights.sum()
    p_value = (extremity <= extremity[0]).mean(dtype=probs.dtype)
    return CalibrationTest(p_value, rows.ece(), errors.mean(), jnp.quantile(errors, 0.95))


def _as_extreme(statistics: Array) -> Array:
    """How many are at least as large as each."""
    return len(statistics) - jnp.searchsorted(jnp.sort(statistics), statistics)
