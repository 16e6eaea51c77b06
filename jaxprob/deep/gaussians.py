"""Normal distributions over all of a network's weights: SWAG and mean-field variational."""

from collections import deque
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob.deep._likelihoods import Likelihood
from jaxprob.deep._network import ApplyFn, take
from jaxprob.deep._problem import Point, Problem, Validation, check_count, find_modes, prepare
from jaxprob.deep.posterior import Posterior, shared_fields
from jaxprob.deep.training import (
    Batches,
    Training,
    bind,
    descend,
    descent_step,
    rounds,
    shuffled,
    start_descent,
)

_SWAG_BATCH = 32
_FIRST_STD = 1e-3
_STD_UNIT = 4.0  # As for the noise: a log scale has further to travel than a weight.


class GaussianWeights(Posterior):
    """Flat weights with covariance `diag(std**2) + factor.T @ factor`.

    Attributes:
        mean: `(size,)`.
        std: `(size,)`.
        factor: `(rank, size)`. A mean-field fit has rank zero.
        noise: The noise parameter of a Gaussian likelihood.
        key: Fixes the networks that predictions mix.
    """

    mean: Array
    std: Array
    factor: Array
    noise: Array
    key: Array

    def _draw(self, index: Array) -> Point:
        # Mirrored pairs cancel most of the sampling error in the predictive mean.
        key, sign = jax.random.fold_in(self.key, index // 2), 1 - 2 * (index % 2)
        rank = len(self.factor)
        z = jax.random.normal(key, (rank + self.mean.size,), self.mean.dtype)
        return Point(self.mean + sign * (z[:rank] @ self.factor + self.std * z[rank:]), self.noise)


@entry
def fit_swag(
    key: Array,
    apply_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    num_samples: int = 50,
    rank: int = 20,
    num_snapshots: int = 40,
    snapshot_rate: float | None = None,
    diagonal_share: float = 0.5,
    prior_precision: float = 0.1,
    training: Training | None = None,
    validation: Validation = None,
) -> GaussianWeights:
    """Train from `params`, keep stepping at a constant rate, and fit a normal to the path.

    Args:
        key: As for `fit_ensemble`, like the arguments that are not described here.
        apply_fn: The network.
        params: Its first weights.
        x: Inputs.
        y: Targets.
        likelihood: What the outputs mean.
        num_samples: How many networks a prediction mixes.
        rank: How many of the last snapshots give the covariance its correlations.
        num_snapshots: Taken over a further `training.num_steps` steps, in batches of 32.
        snapshot_rate: Adam's rate for those steps, which sets the spread. By default it falls with
            the number of rows, as a posterior's variance does: `training.learning_rate` up to 128
            rows, and in inverse proportion from there.
        diagonal_share: How much of each weight's variance is independent of the others'.
        prior_precision: Of the weights.
        training: For the first stage.
        validation: For stopping the first stage.
    """
    check_count(num_samples, "num_samples")
    if not 2 <= rank <= num_snapshots or not 0 <= diagonal_share <= 1:
        raise ValueError(
            "need 2 <= rank <= num_snapshots and 0 <= diagonal_share <= 1; "
            f"got {rank}, {num_snapshots} and {diagonal_share}"
        )
    training = training or Training()
    train_key, walk_key, key = jax.random.split(key, 3)
    problem, points, data = prepare(apply_fn, [params], x, y, likelihood, prior_precision)
    if snapshot_rate is None:
        snapshot_rate = training.learning_rate * min(1, 4 * _SWAG_BATCH / problem.num_rows)
    elif not snapshot_rate > 0:
        raise ValueError(f"snapshot_rate must be positive; got {snapshot_rate}")
    descent = find_modes(train_key, problem, points, data, training, validation)

    optimiser = bind(_constant_rate, snapshot_rate)
    step = bind(descent_step, bind(Problem.loss, problem), optimiser)
    size = min(_SWAG_BATCH, -(-problem.num_rows // 2))
    batches = Batches(data, shuffled(walk_key, 1, problem.num_rows), size)
    states, length = (
        start_descent(optimiser, descent.weights),
        -(-training.num_steps // num_snapshots),
    )
    mode, noise = take(descent.weights, 0)
    # Moments about the mode, in float64: the spread is far smaller than the weights.
    total, squares, recent = np.zeros(mode.size), np.zeros(mode.size), deque[Any](maxlen=rank)
    for state, _ in rounds(walk_key, step, states, batches, num_snapshots, length):
        recent.append(np.asarray(state.weights.weights, float)[0] - np.asarray(mode))
        total, squares = total + recent[-1], squares + recent[-1] ** 2
    shift = total / num_snapshots
    std = np.sqrt(diagonal_share * (squares / num_snapshots - shift**2).clip(0))
    factor = (np.array(recent) - shift) * np.sqrt((1 - diagonal_share) / (rank - 1))
    moments = jnp.asarray(np.vstack([np.asarray(mode) + shift, std, factor]), mode.dtype)
    normal = moments[0], moments[1], moments[2:]
    return GaussianWeights(
        *shared_fields(problem, descent, num_samples), *normal, noise, key, columns=problem.columns
    )


def _constant_rate(rate: float) -> tuple[Any, int]:
    return optax.adam(rate), 1


@entry
def fit_variational(
    key: Array,
    apply_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    num_samples: int = 50,
    prior_precision: float = 1.0,
    kl_weight: float | None = None,
    training: Training | None = None,
) -> GaussianWeights:
    """Fit an independent normal to each weight, from `params`, by maximising the ELBO.

    The divergence from the prior is phased in over the first half of training, up to `kl_weight`.
    That is 1, unless weights outnumber rows: the true ELBO then prefers a network that ignores its
    input, so it is the ratio of rows to weights. Other arguments are as for `fit_ensemble`.
    """
    check_count(num_samples, "num_samples")
    if not (prior_precision > 0 and (kl_weight is None or kl_weight > 0)):
        raise ValueError(f"need prior_precision, kl_weight > 0; got {prior_precision}, {kl_weight}")
    training = training or Training()
    train_key, key = jax.random.split(key)
    problem, points, data = prepare(apply_fn, [params], x, y, likelihood, prior_precision)
    batches = Batches(data, shuffled(train_key, 1, problem.num_rows), training.batch_size)
    kl_weight = kl_weight or min(1.0, problem.num_rows / points.weights.size)
    start = points, jnp.zeros_like(points.weights)
    descent = descend(train_key, bind(_free_energy, problem, kl_weight), start, batches, training)
    (mean, noise), raw_std = take(descent.weights, 0)
    normal = mean, _std(raw_std), jnp.zeros((0, mean.size), mean.dtype)
    return GaussianWeights(
        *shared_fields(problem, descent, num_samples), *normal, noise, key, columns=problem.columns
    )


def _std(raw: Array) -> Array:
    return _FIRST_STD * jnp.exp(_STD_UNIT * raw)


def _free_energy(
    problem: Problem,
    kl_weight: float,
    state: tuple[Point, Array],
    batch: Any,
    key: Array,
    progress: Array,
) -> Array:
    (mean, noise), std = state[0], _std(state[1])
    weights = mean + std * jax.random.normal(key, mean.shape, mean.dtype)
    ratio = problem.prior_precision * std**2
    divergence = (problem.prior_precision * mean**2 + ratio - 1 - jnp.log(ratio)).sum() / 2
    share = kl_weight * jnp.minimum(2 * progress, 1) / problem.num_rows
    return problem.nll(Point(weights, noise), batch, key) + share * divergence
