"""Weights that carry a guarantee from the calibration distribution to a shifted one."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library, nan_unless, require_finite
from jaxprob._columns import Names, by_name, centre_and_scale, column_names
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._optimize import minimize
from jaxprob._record import Record, static
from jaxprob._weights import as_counts, check_weights, on_host, or_ones
from jaxprob.conformal._inputs import Rows, class_names


class CovariateShift(Record):
    """An estimate of the ratio of test to calibration density.

    Attributes:
        effective_sample_size: What the weighted calibration points are worth in unweighted ones.
        converged: Whether the logistic regression converged.
        weights: `(n,)` the ratio at each calibration point, with mean 1.
        centre: `(d,)` what is subtracted from the features.
        spread: `(d,)` what they are then divided by; infinite for a constant one.
        coefficients: `(degree, d)` of the log ratio, on powers of those features.
        intercept: Of the log ratio.
        columns: The features' names, if they came as a frame.
    """

    effective_sample_size: Array
    converged: Array
    weights: Array
    centre: AnyArray
    spread: AnyArray
    coefficients: Array
    intercept: Array
    columns: Names = static(default=None)

    @entry
    def predict(self, features: ArrayLike) -> Array:
        """`(m,)` weights for test points with `(m, d)` features."""
        x, ok = _features(by_name(features, self.columns, "features"), "features")
        if x.shape[1] != len(self.centre):
            raise ValueError(f"features must have {len(self.centre)} columns; got {x.shape}")
        standard = (x - self.centre) / self.spread
        weights = _weights(standard, coefficients=self.coefficients, intercept=self.intercept)
        return nan_unless(ok, weights)


class LabelShift(Record):
    """An estimate of how class frequencies have changed.

    Attributes:
        class_weights: `(k,)` ratios of test to calibration frequency.
        test_frequencies: `(k,)` the estimated class frequencies among test points.
        effective_sample_size: What the weighted calibration points are worth in unweighted ones.
        converged: Whether the iteration converged.
    """

    class_weights: Array
    test_frequencies: Array
    effective_sample_size: Array
    converged: Array


@entry
def effective_sample_size(weights: ArrayLike) -> Array:
    """(sum w)^2 / sum w^2: how many unweighted points `(n,)` weighted ones are worth.

    Examples:
        >>> float(effective_sample_size([2, 2, 0, 0]))
        2.0
    """
    values = as_floats(weights, "weights", ndim=1)
    relative, ok = check_weights(values, len(values))
    return nan_unless(ok, _effective_rows(relative))


@entry
def fit_covariate_shift(
    features: ArrayLike, test_features: ArrayLike, *, degree: int = 2, ridge: float = 1.0
) -> CovariateShift:
    """Estimate density ratios by a logistic regression that tells test from calibration points.

    Coverage under these weights is as good as the estimate. The model has no interactions; for
    another classifier's probability p of being a test point, use `p / (1 - p)` as the weight.

    Args:
        features: `(n, d)` or `(n,)` features of the calibration points.
        test_features: `(m, d)` or `(m,)` features of unlabelled test points.
        degree: Static. The highest power of each feature: 1 follows shifts in the mean, and 2
            also those in spread.
        ridge: The precision of a normal prior on each standardised coefficient.
    """
    names = column_names(features) or column_names(test_features)
    x, ok = _features(features, "features")
    z, test_ok = _features(by_name(test_features, names, "test_features"), "test_features")
    if x.shape[1] != z.shape[1] or not (len(x) and len(z)):
        raise ValueError(f"both sets need rows, and the same columns; got {x.shape}, {z.shape}")
    if degree < 1 or not ridge > 0:
        raise ValueError(f"degree must be at least 1 and ridge positive; got {degree}, {ridge}")
    # Host data are standardised before JAX can round away their spread.
    xp = library(x, z)
    both = xp.concatenate([x, z])
    centre, spread = centre_and_scale(both)
    standard, tested = (both - centre) / spread, np.arange(len(both)) >= len(x)
    coefficients, intercept, converged = _discriminate(
        standard, tested, None, ridge=ridge, degree=degree
    )
    weights = _weights(standard[: len(x)], coefficients=coefficients, intercept=intercept)
    size = effective_sample_size(weights)
    fitted = CovariateShift(
        size, converged, weights, centre, spread, coefficients, intercept, names
    )
    return nan_unless(ok & test_ok, fitted)


@entry
def fit_label_shift(
    probs: ArrayLike,
    labels: ArrayLike,
    test_probs: ArrayLike,
    *,
    classes: Sequence[Hashable] | ArrayLike | None = None,
) -> LabelShift:
    """Estimate class weights from how often the model predicts each class on test points.

    It finds the mix of the confusion matrix's columns most likely to give those predictions, so
    the model need not be calibrated, only better than chance at telling each class apart.

    Args:
        probs: `(n, k)` probabilities at the calibration points, or `(n,)` for two classes.
        labels: `(n,)` their labels, among which every class must occur.
        test_probs: Probabilities at unlabelled test points, laid out like `probs`.
        classes: The label of each column, if not 0, 1, ...
    """
    rows, test = Rows(), Rows()
    given = as_floats(probs, "probs", ndim=(1, 2))
    table = rows.probabilities(given, "probs", binary=given.ndim == 1)
    test_table = test.probabilities(test_probs, "test_probs", binary=given.ndim == 1)
    if table.shape[1] != test_table.shape[1] or not len(test_table):
        raise ValueError(f"test_probs must be (m, {table.shape[1]}); got {test_table.shape}")
    truth = rows.codes(labels, "labels", class_names(classes, table.shape[1]))
    confusion = _confusion(table, truth, None)
    seen = on_host(confusion).sum(axis=0) > 0
    rows.require(seen, "every class must occur in labels; counting by class")
    predicted = _confusion(test_table, np.zeros(len(test_table), np.int32), None)[:, 0]
    fitted: LabelShift = _unmix(confusion, predicted)
    return nan_unless(rows.ok & test.ok, fitted)


def _features(values: ArrayLike, name: str) -> tuple[AnyArray, Array | bool]:
    x = on_host(as_floats(values, name, ndim=(1, 2)))
    return x[:, None] if x.ndim == 1 else x, require_finite(x, name)


def _log_ratio(standard: Array, coefficients: Array) -> Array:
    powers = (standard ** (i + 1) * row for i, row in enumerate(coefficients))
    return jnp.stack([term.sum(axis=1) for term in powers]).sum(axis=0)


@kernel(counts="weights")
def _effective_rows(weights: Array) -> Array:
    return as_counts(weights).sum()


@kernel(counts="mask")
def _confusion(probs: Array, labels: Array, mask: Array | None) -> Array:
    counts = jnp.zeros((probs.shape[1],) * 2, probs.dtype)
    return counts.at[probs.argmax(axis=1), labels].add(or_ones(mask, probs))


@kernel(row_axis=0)
def _weights(standard: Array, *, coefficients: Array, intercept: Array) -> Array:
    # Past e^80 float32 overflows, and the bound is infinite long before.
    return jnp.exp(jnp.minimum(_log_ratio(standard, coefficients) + intercept, 80))


@kernel("degree", counts="mask")
def _discriminate(
    standard: Array, tested: Array, mask: Array | None, *, ridge: float, degree: int
) -> tuple[Array, Array, Array]:
    sign, counts = jnp.where(tested, 1, -1), or_ones(mask, standard)
    # Powers of rare binary features are huge; in their own units the search is well scaled.
    units = jnp.stack([jnp.average(standard ** (2 * i + 2), 0, counts) for i in range(degree)])
    units = jnp.sqrt(jnp.maximum(units, 1))

    def loss(params: tuple[Array, Array]) -> Array:
        logits = _log_ratio(standard, params[0] / units) + params[1]
        prior = ridge * jnp.square(params[0]).sum() / 2
        return ((counts * jax.nn.softplus(-sign * logits)).sum() + prior) / counts.sum()

    start = jnp.zeros_like(units), jnp.zeros((), units.dtype)
    found = minimize(loss, start, max_iters=500, tol=1e-7)
    coefficients = found.params[0] / units
    held = counts * ~tested
    log_mean = jax.nn.logsumexp(_log_ratio(standard, coefficients), b=held / held.sum())
    return coefficients, -log_mean, found.converged


@jax.jit
def _unmix(confusion: Array, predicted: Array) -> LabelShift:
    """Expectation-maximisation on counts, with `confusion[prediction, label]`."""
    counts = confusion.sum(axis=0)
    rates, before = confusion / counts, counts / counts.sum()

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mix, _, steps = state
        joint = rates * mix
        expected = joint.sum(axis=1, keepdims=True)
        shares = (predicted[:, None] * joint / jnp.where(expected > 0, expected, 1)).sum(axis=0)
        updated = shares / shares.sum()
        return updated, abs(updated - mix).max() < 1e-6, steps + 1

    start = before, jnp.array(False), jnp.array(0)
    mix, converged, _ = lax.while_loop(lambda state: ~state[1] & (state[2] < 10_000), step, start)
    weights = mix / before
    return LabelShift(weights, mix, counts.sum() / (mix * weights).sum(), converged)
