"""The extended and unscented filters, for normal noise on smooth dynamics and sensors.

Each finds a normal distribution for a state and its image together. The linear filter's own
factored updates do the rest, so these too keep their variances positive in float32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, require_finite
from jaxprob._entry import entry
from jaxprob._traced import Traced, trace
from jaxprob.statespace.kalman import _passes
from jaxprob.statespace.kalman._factors import Factors, triangularise, widen
from jaxprob.statespace.kalman._inputs import Inputs
from jaxprob.statespace.kalman._passes import Belief, Data
from jaxprob.statespace.kalman.model import LinearGaussian, with_needed_precision
from jaxprob.statespace.kalman.states import KalmanPosterior, as_posterior

type _Transform = Callable[[Callable[[Array], Array], Belief], Belief]

_BETA = 2.0
"""The centre point's extra weight in a covariance, which is best for a normal state."""


class NonlinearGaussian(NamedTuple):
    """`x[t] = transition(x[t - 1]) + shock` and `y[t] = emission(x[t]) + noise`.

    The fields are those of `LinearGaussian`, with JAX functions of one `(states,)` vector in place
    of its matrices. If the filter is given `controls`, both take that step's as a second argument.
    """

    initial_mean: ArrayLike
    initial_cov: ArrayLike
    transition: Callable[..., Array]
    transition_cov: ArrayLike
    emission: Callable[..., Array]
    emission_cov: ArrayLike


@entry
def extended_filter(
    model: NonlinearGaussian,
    observations: ArrayLike,
    *,
    controls: ArrayLike | None = None,
    resets: ArrayLike | None = None,
) -> KalmanPosterior:
    """Filter with each function replaced by its tangent at the current mean (Särkkä, 2013).

    Args:
        model: Shared by all series. JAX finds the derivatives.
        observations: As for `filter`. To forecast the state, append NaN.
        controls: `(time, ...)` known inputs, such as a throttle or the step's length.
        resets: As for `filter`.

    Returns:
        As for `filter`. The log likelihood is approximate, and can be differentiated.

    Examples:
        >>> model = NonlinearGaussian([1.0], [1.0], lambda x: x, [0.0], lambda x: x**2, [4.0])
        >>> extended_filter(model, [5.0]).means.tolist()
        [[2.0]]
    """
    return _filter(_by_tangent, model, observations, controls, resets)


@entry
def unscented_filter(
    model: NonlinearGaussian,
    observations: ArrayLike,
    *,
    controls: ArrayLike | None = None,
    resets: ArrayLike | None = None,
) -> KalmanPosterior:
    """Like `extended_filter`, by sigma points, which see how a function bends (Särkkä, 2013).

    The points have alpha 1, beta 2 and kappa `max(3 - states, 0)`, so that no weight is negative.
    """
    return _filter(_by_sigma_points, model, observations, controls, resets)


def _filter(
    transform: _Transform,
    model: NonlinearGaussian,
    observations: ArrayLike,
    controls: ArrayLike | None,
    resets: ArrayLike | None,
) -> KalmanPosterior:
    states = len(as_floats(model.initial_mean, "initial_mean", ndim=1))
    features = len(as_floats(model.emission_cov, "emission_cov", ndim=(1, 2)))
    matrices = model._replace(transition=np.eye(states), emission=np.zeros((features, states)))  # type: ignore[arg-type]
    inputs = Inputs.of(LinearGaussian(*matrices), observations, resets)  # type: ignore[arg-type]
    known = () if controls is None else (as_floats(controls, "controls"),)
    for given in known:
        require_finite(given, "controls")
        if given.shape[:1] != inputs.readings.shape[-2:-1]:
            raise ValueError(f"controls must have a row for each step; got {given.shape}")

    def run(inputs: Inputs, known: tuple[Array, ...]) -> KalmanPosterior:
        shapes = (states,), *(x.shape[1:] for x in known)
        example = [np.zeros(shape, inputs.readings.dtype) for shape in shapes]
        move, sense = (
            trace(
                partial(_as_vector, name, getattr(model, name), size), *example, differentiated=True
            )
            for name, size in [("transition", states), ("emission", features)]
        )
        posterior: KalmanPosterior = _filtered(transform, move, sense, inputs, known)
        return posterior

    return with_needed_precision(run, inputs.model, inputs.readings, inputs, known)


def _as_vector(name: str, function: Callable[..., Array], size: int, x: Array, *now: Any) -> Array:
    result = jnp.atleast_1d(jnp.asarray(function(x, *now), x.dtype))
    if result.shape != (size,):
        raise ValueError(f"{name} must return shape ({size},); got {result.shape}")
    return result


@partial(jax.jit, static_argnums=0)
def _filtered(
    transform: _Transform, move: Traced, sense: Traced, inputs: Inputs, known: tuple[Array, ...]
) -> KalmanPosterior:
    system, data = inputs.arrange()
    (_, features, series), size = data.readings.shape, len(system.transition)
    prior = jax.tree.map(lambda x: widen(x, series), system.prior)
    picks = jnp.eye(features, size + features, size, dtype=data.readings.dtype)
    joint_system = system._replace(emission=picks[..., None])

    def step(belief: Belief, now: tuple[Data, tuple[Array, ...]]) -> tuple[Belief, Any]:
        def on_series(function: Traced) -> Callable[[Array], Array]:
            return jax.vmap(lambda x: function(x, *(c.astype(x.dtype) for c in now[1])), -1, -1)

        mean, spread = _rows(transform(on_series(move), belief), slice(size, None))
        moved = Belief(mean, triangularise(spread.plus(system.shocks))[0])
        joint = transform(on_series(sense), _passes.select(now[0].resets, prior, moved))
        joint, term = _passes.weigh(joint_system, joint, now[0])
        mean, spread = _rows(joint, slice(size))
        belief = Belief(mean, spread if len(spread.weights) == size else triangularise(spread)[0])
        return belief, (belief, term)

    beliefs, terms = jax.lax.scan(step, prior, (data, known))[1]
    return as_posterior(inputs, beliefs, jax.tree.map(lambda x: x[-1], beliefs), terms)


def _rows(belief: Belief, wanted: slice) -> Belief:
    vectors, weights = belief.factors
    return Belief(belief.mean[wanted], Factors(vectors[:, wanted], weights))


def _by_tangent(function: Callable[[Array], Array], belief: Belief) -> Belief:
    """The joint distribution of the state and the function's value, stacked in that order."""
    value, tangent = jax.linearize(function, belief.mean)
    vectors, weights = belief.factors
    vectors = jnp.concatenate([vectors, jax.vmap(tangent)(vectors)], axis=1)
    return Belief(jnp.concatenate([belief.mean, value]), Factors(vectors, weights))


def _by_sigma_points(function: Callable[[Array], Array], belief: Belief) -> Belief:
    """Likewise."""
    (vectors, variances), size = belief.factors, len(belief.mean)
    spread = max(size, 3)
    # The root has no derivative at 0, where a direction is known exactly.
    reach = jnp.where(variances > 0, jnp.sqrt(spread * jnp.where(variances > 0, variances, 1)), 0)
    steps = reach[:, None] * vectors
    steps = jnp.concatenate([0 * steps[:1], steps, -steps])
    values = jax.vmap(function)(belief.mean + steps)
    changes = values - values[0]
    shift = changes.sum(axis=0) / (2 * spread)
    weights = np.append(1 - size / spread + _BETA, np.full(2 * size, 1 / (2 * spread)))
    factors = Factors(
        jnp.concatenate([steps, changes - shift], axis=1),
        widen(jnp.asarray(weights, steps.dtype)[:, None], steps.shape[-1]),
    )
    return Belief(jnp.concatenate([belief.mean, values[0] + shift]), factors)
