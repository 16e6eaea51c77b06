"""Predictions under a Poisson likelihood, or a caller's own: a mixture of NumPyro distributions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, nan_unless, require, require_finite
from jaxprob._entry import entry
from jaxprob._prediction import RealPrediction, check_prob, invert_cdf, one_a_row
from jaxprob._record import Record


class MixturePrediction(Record, RealPrediction):
    """For each of `n` rows, an equal mixture of what each plausible network predicts.

    Attributes:
        mean: `(n,)`.
        aleatoric: `(n,)` variance of the noise.
        epistemic: `(n,)` variance of the mean.
        parts: A NumPyro distribution of `networks * n` values, one network after another.
    """

    mean: Array
    aleatoric: Array
    epistemic: Array
    parts: Any

    @property
    def is_discrete(self) -> bool:
        """Whether observations are whole numbers."""
        return bool(self.parts.support.is_discrete)

    @entry
    def log_prob(self, y: ArrayLike) -> AnyArray:
        """`(n,)` log probabilities, or densities, of the targets."""
        targets, ok = self._targets(y)
        if self.is_discrete:
            ok &= require(targets == targets.round(), "y must be whole numbers")
        result: Array = _log_prob(self.parts, targets)
        return nan_unless(ok, result)

    @entry
    def cdf(self, y: ArrayLike) -> AnyArray:
        """`(n,)` probabilities of at most the targets. The distribution must have a `cdf`."""
        targets, ok = self._targets(y)
        result: Array = _cdf(self.parts, targets)
        return nan_unless(ok, result)

    @entry
    def quantile(self, prob: float) -> AnyArray:
        """`(n,)` the least values whose `cdf` reaches `prob`."""
        check_prob(prob)
        result: Array = _quantile(self.parts, prob, self.mean, self.std)
        return result

    def _targets(self, y: ArrayLike) -> tuple[AnyArray, Array | bool]:
        targets = one_a_row(as_floats(y, "y"), len(self.mean))
        return targets, require_finite(targets, "y")


def mix(distribution: Callable[[Array], Any], outputs: Array) -> MixturePrediction:
    """Mix the distributions for `(networks, n, ...)` outputs."""
    parts = distribution(outputs.reshape(-1, *outputs.shape[2:]))
    means, variances = (x.reshape(outputs.shape[:2]) for x in (parts.mean, parts.variance))
    return MixturePrediction(means.mean(axis=0), variances.mean(axis=0), means.var(axis=0), parts)


def _for_each_network(parts: Any, y: Array) -> Array:
    return jnp.tile(y, parts.batch_shape[0] // len(y))


@jax.jit
def _log_prob(parts: Any, y: Array) -> Array:
    logs = parts.log_prob(_for_each_network(parts, y)).reshape(-1, len(y))
    return jax.nn.logsumexp(logs, axis=0) - float(np.log(len(logs)))


@jax.jit
def _cdf(parts: Any, y: Array) -> Array:
    values = _for_each_network(parts, jnp.floor(y) if parts.support.is_discrete else y)
    try:
        below = jnp.where(parts.support(values), parts.cdf(values), values > parts.mean)
    except NotImplementedError:
        raise ValueError(f"{type(parts).__name__} has no cdf, which intervals need") from None
    return below.reshape(-1, len(y)).mean(axis=0)


@jax.jit
def _quantile(parts: Any, prob: float, mean: Array, std: Array) -> Array:
    found = invert_cdf(lambda y: _cdf(parts, y), prob, mean, jnp.where(jnp.isfinite(std), std, 1))
    return found.round() + 0 if parts.support.is_discrete else found
