"""One EM step for a linear Gaussian model (Shumway and Stoffer), with gaps and resets."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.statespace._series import padding
from jaxprob.statespace.kalman import _passes
from jaxprob.statespace.kalman._factors import factorise, times, widen
from jaxprob.statespace.kalman._passes import Belief, Data, Smoothed, System
from jaxprob.statespace.kalman.model import LinearGaussian


def refit(model: LinearGaussian, data: Data, learn: tuple[str, ...]) -> LinearGaussian:
    """Update the fields in `learn`.

    Each of the model's three parts is a regression. Its error under the current model is stacked
    on its input, and the second moment of that pair holds all that the M step needs.
    """
    system = System.for_data(model, data)
    smoothed = _passes.smoothing(system, data)[0]
    beliefs, present = smoothed.belief, data.seen.any(1)
    real = ~padding(present)
    later = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), smoothed)
    parts = {
        ("initial_mean", "initial_cov"): (_start, (beliefs,), real & data.resets),
        ("transition", "transition_cov"): (
            _shock,
            (smoothed, later),
            jnp.roll(real & ~data.resets, -1, axis=0),
        ),
        ("emission", "emission_cov"): (_noise, (beliefs, data), present),
    }
    changes = {}
    for (slope, spread), (pair, args, counted) in parts.items():
        if slope not in learn and spread not in learn:
            continue
        moments = jax.vmap(lambda *now, pair=pair: _moment(pair(system, *now)))(*args)
        count = jnp.broadcast_to(counted, data.readings[:, 0].shape).sum()
        mean = jnp.where(counted[:, None, None], moments, 0).sum((0, -1)) / jnp.maximum(count, 1)
        old_slope, old_spread = getattr(model, slope), getattr(model, spread)
        size = len(old_spread)
        errors, cross, inputs = mean[:size, :size], mean[:size, size:], mean[size:, size:]
        noisy = (old_spread if old_spread.ndim == 1 else old_spread.diagonal()) > 0
        if slope in learn:
            scale = jax.lax.rsqrt(jnp.where(inputs.diagonal() > 0, inputs.diagonal(), 1))
            shift = cross * scale @ jnp.linalg.pinv(scale[:, None] * inputs * scale) * scale
            changes[slope] = old_slope + shift.reshape(old_slope.shape)
            errors -= shift @ cross.T
        if spread in learn:
            errors = jnp.where(noisy[:, None] & noisy, (errors + errors.T) / 2, 0)
            errors = errors.diagonal() if old_spread.ndim == 1 else errors
            changes[spread] = jnp.where(count > 0, errors, old_spread)
    return model.replace(**changes)


def _moment(belief: Belief) -> Array:
    return belief.factors.covariance() + belief.mean[:, None] * belief.mean


def _stack(*blocks: Array) -> Array:
    series = max(block.shape[-1] for block in blocks)
    return jnp.concatenate([widen(block, series) for block in blocks])


def _unit(size: int, like: Array) -> Array:
    return jnp.eye(size, dtype=like.dtype)[..., None]


def _start(system: System, belief: Belief) -> Belief:
    unit = _unit(len(belief.mean), belief.mean)
    mean = _stack(belief.mean - system.prior.mean, unit[0, :1])
    return Belief(mean, belief.factors.through(_stack(unit, 0 * unit[:1])))


def _shock(system: System, now: Smoothed, later: Smoothed) -> Belief:
    state = now.belief.mean
    unit = _unit(len(state), state)
    product = jax.vmap(times, (None, 1), 1)
    gain, residual = product(now.basis, later.link.gain), later.link.residual.through(now.basis)
    explained = product(system.transition, gain)
    factors = later.coordinates.through(_stack(later.basis - explained, gain))
    factors = factors.plus(residual.through(_stack(-system.transition, unit)))
    return Belief(_stack(later.belief.mean - times(system.transition, state), state), factors)


def _noise(system: System, belief: Belief, now: Data) -> Belief:
    """The noise in a missing reading is what the noises in those present predict, plus its own."""
    unit, states = _unit(len(now.seen), belief.mean), _unit(len(belief.mean), belief.mean)
    fill = unit * now.seen
    if system.noise.ndim == 3:
        among = jnp.where(now.seen[:, None] & now.seen, system.noise, unit)
        fill = jnp.linalg.solve(among.T, (system.noise * now.seen[:, None]).transpose(2, 0, 1)).T
    error = jnp.where(now.seen, now.readings - times(system.emission, belief.mean), 0)
    loading = jax.vmap(times, (None, 1), 1)(fill, system.emission)
    unseen = factorise(system.noise).through(
        _stack(unit - fill, jnp.zeros_like(system.emission.swapaxes(0, 1)))
    )
    factors = belief.factors.through(_stack(-loading, states)).plus(unseen)
    return Belief(_stack(times(fill, error), belief.mean), factors)
