"""The reliability curve, with what is needed to tell miscalibration from chance."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, check_level, nan_unless
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record, static
from jaxprob._weights import ratio
from jaxprob.bootstrap.binomial import exact_bounds
from jaxprob.calibration._bins import Binned, Bins, bin_edges, binned
from jaxprob.calibration._forecasts import check_forecasts

_NORMAL_FROM = 40


class ReliabilityCurve(Record):
    """Forecast against frequency in each bin. An empty bin has count 0 and NaN for its figures.

    Attributes:
        edges: `(bins + 1,)`.
        counts: Rows in each bin, leaving out those of weight zero.
        mean_probs: The weighted mean forecast.
        frequencies: The weighted share of rows where the event happened.
        low: The lower end of an exact interval for each bin's true frequency, at `level`.
        high: Its upper end.
        ece: The expected calibration error in these bins.
        noise_floor: The mean ECE of these same forecasts if they were perfectly calibrated.
        level: The confidence level of each band on its own.
        top_label: Whether the event is that the likeliest class is right.
    """

    edges: Array
    counts: Array
    mean_probs: Array
    frequencies: Array
    low: Array
    high: Array
    ece: Array
    noise_floor: Array
    level: float = static()
    top_label: bool = static()


@entry
def reliability_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    bins: Bins = "width",
    weights: ArrayLike | None = None,
    level: float = 0.95,
) -> ReliabilityCurve:
    """Bin forecasts and compare each bin with what happened. Arguments are as for `ece`.

    Bands and the noise floor take outcomes to be independent, and weights not to depend on them.

    Examples:
        >>> curve = reliability_curve([0.01, 0.02, 0.3, 0.5], [0, 0, 0, 1], bins=[0, 0.1, 1])
        >>> curve.counts.tolist(), curve.frequencies.tolist()
        ([2, 2], [0.0, 0.5])
    """
    check_level(level)
    forecasts = check_forecasts(probs, labels, weights)
    edges, ok = bin_edges(forecasts.events, num_bins, bins)
    curve = _curve(*forecasts.events, edges=edges, level=level, top_label=forecasts.probs.ndim == 2)
    return nan_unless(forecasts.ok & ok, curve)


@kernel("level", "top_label", counts="weights")
def _curve(
    probs: Array,
    outcomes: Array,
    weights: Array | None,
    *,
    edges: Array,
    level: float,
    top_label: bool,
) -> ReliabilityCurve:
    rows = binned(probs, outcomes, weights, edges)
    counts = jax.ops.segment_sum((rows.weights > 0).astype(int), rows.bins, rows.num_bins)
    frequencies, trials = rows.mean(rows.outcomes), rows.effective_counts()
    low, high = exact_bounds(
        frequencies * trials, rows.mean(1 - rows.outcomes) * trials, level=level
    )
    mean_probs, frequencies, low, high = (
        jnp.where(counts > 0, figure, jnp.nan).astype(rows.probs.dtype)
        for figure in (rows.mean(rows.probs), frequencies, low, high)
    )
    errors = rows.ece(), _noise_floor(rows)
    return ReliabilityCurve(
        edges, counts, mean_probs, frequencies, low, high, *errors, level, top_label
    )


def _noise_floor(rows: Binned) -> Array:
    """Treat each bin's count of events as a binomial, rescaled to the count's true variance."""
    spread = jnp.sqrt(rows.total(rows.weights * rows.probs * (1 - rows.probs)))
    rare = jnp.minimum(rows.mean(rows.probs), rows.mean(1 - rows.probs))
    trials = jnp.maximum(jnp.round(rows.effective_counts()), 1)
    expected = trials * rare
    # De Moivre's mean absolute deviation, its binomial coefficient written as a product.
    above, terms = jnp.floor(expected) + 1, jnp.arange(1, _NORMAL_FROM + 1)[:, None]
    log_terms = jnp.where(terms <= above, jnp.log((trials - terms + 1) * rare / terms), 0)
    deviation = 2 * above * jnp.exp(log_terms.sum(0) + (trials - above + 1) * jnp.log1p(-rare))
    in_spreads = ratio(deviation, jnp.sqrt(expected * (1 - rare)))
    in_spreads = jnp.where(expected < _NORMAL_FROM, in_spreads, (2 / jnp.pi) ** 0.5)
    return (in_spreads * spread).sum() / rows.weights.sum()
