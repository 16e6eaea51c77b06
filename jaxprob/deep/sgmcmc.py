"""Stochastic-gradient Hamiltonian Monte Carlo, stepped by BlackJAX."""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob.deep._likelihoods import Likelihood
from jaxprob.deep._network import ApplyFn, take
from jaxprob.deep._problem import Point, Problem, check_count, find_modes, prepare
from jaxprob.deep.ensembles import Ensemble
from jaxprob.deep.posterior import shared_fields
from jaxprob.deep.training import Batches, Training, bind, rounds, shuffled

_FRICTION = 0.05  # The share of momentum lost in a step.
_EXCESS_HEAT = 0.25  # What batch noise may add to the temperature, in the stiffest direction.
_CURVATURE_ROWS = 1024


class _Chain(NamedTuple):
    position: Point
    momentum: Point
    step_size: Array


@entry
def fit_sgmcmc(
    key: Array,
    apply_fn: ApplyFn,
    init_fn: Callable[[Array], Any],
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    num_chains: int = 4,
    num_draws: int = 16,
    thinning: int = 100,
    step_size: float | None = None,
    temperature: float = 1.0,
    prior_precision: float = 1.0,
    training: Training | None = None,
) -> Ensemble:
    """Train a network for each chain, then sample from there.

    Args:
        key: As for `fit_ensemble`, like the arguments that are not described here.
        apply_fn: The network.
        init_fn: Gives each chain its own start.
        x: Inputs.
        y: Targets.
        likelihood: What the outputs mean.
        num_chains: They run together.
        num_draws: Kept from each chain, after a quarter as many are dropped.
        thinning: Steps between draws.
        step_size: By default it is set from each chain's largest curvature, so that the noise of
            batches widens no direction's variance by more than about a quarter.
        temperature: Below 1, the posterior is sharpened.
        prior_precision: Of the weights. The log of a Gaussian likelihood's noise has a flat prior.
        training: For the first stage. Sampling uses its batch size.
    """
    if min(num_chains, num_draws, thinning) < 1 or not min(temperature, step_size or 1) > 0:
        raise ValueError("num_chains, num_draws, thinning, step_size, temperature must be positive")
    check_count(num_chains * num_draws, "num_chains * num_draws")
    training = training or Training()
    train_key, key, *chain_keys = jax.random.split(key, num_chains + 2)
    starts = [init_fn(chain_key) for chain_key in chain_keys]
    problem, points, data = prepare(apply_fn, starts, x, y, likelihood, prior_precision)
    descent = find_modes(train_key, problem, points, data, training)

    order = shuffled(key, num_chains, problem.num_rows)
    modes = descent.weights
    if step_size is None:
        curvatures = _top_curvatures(problem, modes, take(data, order[0, :_CURVATURE_ROWS]), key)
        share = min(1, training.batch_size / problem.num_rows)
        steps = np.sqrt(2 * _FRICTION * _EXCESS_HEAT * share / np.asarray(curvatures))
    else:
        steps = np.full(num_chains, step_size)
    chains = _Chain(modes, optax.tree.zeros_like(modes), jnp.asarray(steps, modes.weights.dtype))
    step, burn_in = bind(_sghmc_step, problem, temperature), -(-num_draws // 4)
    batches = Batches(data, order, training.batch_size)
    path = rounds(key, step, chains, batches, burn_in + num_draws, thinning)
    draws = [state.position for state, _ in islice(path, burn_in, None)]
    stacked = jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)), *draws)
    return Ensemble(
        *shared_fields(problem, descent, num_chains * num_draws), *stacked, columns=problem.columns
    )


def _sghmc_step(
    problem: Problem, temperature: float, key: Array, chain: _Chain, batch: Any, count: Array
) -> tuple[_Chain, Array]:
    from blackjax.sgmcmc import diffusions

    position, momentum, size = chain
    # BlackJAX moves first. Taking the gradient where it will land makes the step symplectic.
    ahead = optax.tree.add_scale(position, size, momentum)
    loss, grads = jax.value_and_grad(problem.loss)(ahead, batch, key)
    force = optax.tree.scale(-problem.num_rows, grads)
    integrate = diffusions.sghmc(alpha=_FRICTION / size)
    position, momentum = integrate(key, position, momentum, force, size, temperature)
    return _Chain(position, momentum, size), loss


@jax.jit
def _top_curvatures(problem: Problem, modes: Point, batch: Any, key: Array) -> Array:
    """The largest eigenvalue of each mode's Hessian, by power iteration."""

    def top(mode: Point) -> Array:
        _, hessian = jax.linearize(jax.grad(lambda point: problem.loss(point, batch, key)), mode)

        def multiply(_: Array, vector: Point) -> Any:
            return hessian(optax.tree.scale(1 / optax.tree.norm(vector), vector))

        vector = jax.lax.fori_loop(0, 20, multiply, optax.tree.random_like(key, mode))
        return jnp.asarray(problem.num_rows * optax.tree.norm(vector))

    curvatures: Array = jax.lax.map(top, modes)
    return curvatures
