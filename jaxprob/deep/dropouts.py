"""Monte Carlo dropout: one network, run with several random masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob.deep._likelihoods import Likelihood
from jaxprob.deep._network import ApplyFn, Network, probe, take
from jaxprob.deep._problem import (
    NOISE_UNIT,
    Point,
    Problem,
    Validation,
    check_count,
    find_modes,
    prepare,
)
from jaxprob.deep.posterior import Posterior, shared_fields
from jaxprob.deep.predictions import RegressionPrediction
from jaxprob.deep.training import Descent, Training


class Dropout(Posterior):
    """Flat `weights`, the `noise` parameter of a Gaussian likelihood, and the masks' `key`."""

    weights: Array
    noise: Array
    key: Array

    def _draw(self, index: Array) -> Point:
        return Point(self.weights, self.noise)

    def _current(self, x: Any) -> Network:
        return self._network.current(self.weights, take(x, slice(1)), self.key)

    def _outputs(self, index: Array, x: Any) -> tuple[Array, Array]:
        # Each row goes through alone and meets the same masks, so its batch cannot matter.
        key = jax.random.fold_in(self.key, index)

        def alone(row: Any) -> Array:
            return self._network(self.weights, take(row, None), key)[0]

        return jax.vmap(alone)(x), NOISE_UNIT * self.noise


def dropout(key: Array, values: Array, rate: float) -> Array:
    """Zero each value with probability `rate`, a static, and scale the rest to keep the mean."""
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be at least 0 and below 1; got {rate}")
    return jnp.where(jax.random.bernoulli(key, float(rate), values.shape), 0, values / (1 - rate))


@entry
def mc_dropout(
    key: Array,
    apply_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    num_samples: int = 50,
) -> Dropout:
    """Wrap a network that was trained with dropout, leaving its weights alone.

    `apply_fn(params, x, key)` must apply dropout with the key, and keep batch normalisation in
    inference mode. Both are checked on `x`. With `y`, best held out, it also sets the noise of a
    Gaussian likelihood. Other arguments are as for `fit_ensemble`.
    """
    problem, points, data = _prepare(key, apply_fn, params, x, y, likelihood, 0, num_samples)
    return _wrap(key, problem, Descent(points, np.zeros(0), True), data, num_samples)


@entry
def fit_dropout(
    key: Array,
    apply_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    num_samples: int = 50,
    prior_precision: float = 0.1,
    training: Training | None = None,
    validation: Validation = None,
) -> Dropout:
    """Train a network from `params`, then wrap it as `mc_dropout` does."""
    train_key, key = jax.random.split(key)
    problem, points, data = _prepare(
        key, apply_fn, params, x, y, likelihood, prior_precision, num_samples
    )
    descent = find_modes(train_key, problem, points, data, training, validation)
    if validation is not None:
        data = problem.check(points.weights[0], *validation)
    return _wrap(key, problem, descent, data, num_samples)


def _prepare(
    key: Array,
    apply_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    likelihood: Likelihood,
    prior_precision: float,
    num_samples: int,
) -> tuple[Problem, Point, Any]:
    check_count(num_samples, "num_samples")
    problem, points, data = prepare(
        apply_fn, [params], x, y, likelihood, prior_precision, stochastic=True
    )
    outputs = probe(problem.network, points.weights[0], data[0], key)
    if outputs is not None and (outputs == outputs[0]).all():
        raise ValueError("apply_fn(params, x, key) ignores its key; switch dropout on")
    return problem, points, data


def _wrap(key: Array, problem: Problem, descent: Descent, data: Any, num_samples: int) -> Dropout:
    weights, noise = take(descent.weights, 0)
    fitted = Dropout(
        *shared_fields(problem, descent, num_samples), weights, noise, key, columns=problem.columns
    )
    if problem.likelihood != "gaussian":
        return fitted
    # The noise learned in training includes the masks' own, which would then count twice.
    x, y = data
    prediction = fitted.predict(x)
    assert isinstance(prediction, RegressionPrediction)
    spread = np.sqrt(np.mean((y - np.asarray(prediction.mean)) ** 2)).clip(1e-12)
    return fitted.replace(noise=jnp.asarray(np.log(spread) / NOISE_UNIT, weights.dtype))
