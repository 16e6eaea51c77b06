"""The forward and backward passes of an HMM. Time is the first axis and series the last."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.statespace._unrolled import barrier
from jaxprob.statespace.hmm.chains import IMPOSSIBLE, Chain, LogChain, Structure, build_chain

# Sums run within blocks of steps and then across them, so that float32 holds on long series.
_BLOCK = 1024


class Expectations[T](NamedTuple):
    """The result of an E step."""

    log_likelihood: Array
    starts: Array
    moves: Array
    statistics: T


def forward(
    chain: Chain, emit: Callable[[Any], Array], data: Any, resets: Array, probs: Array
) -> tuple[Array, Array]:
    """Filter onward from `probs`. Return every belief, and each series' log likelihood.

    `emit` maps one time step of `data` to `(states, series)` log likelihoods.
    """

    def step(belief: Array, now: tuple[Any, Array]) -> tuple[Array, Any]:
        belief, log_scale = chain.advance(belief, now[1], barrier(emit(now[0])))
        return belief, (belief, log_scale)

    last, (beliefs, log_scales) = jax.lax.scan(step, chain.encode(probs), (data, resets))
    log_likelihood = log_scales.sum(0) + chain.normalise(last)[1]
    return beliefs, jnp.where(log_likelihood < IMPOSSIBLE / 2, -jnp.inf, log_likelihood)


def backward(chain: Chain, beliefs: Array, resets: Array) -> Array:
    """Smoothed probabilities, shaped like `beliefs`."""

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        smoothed, _ = chain.retreat(now[0], later, now[1])
        return smoothed, smoothed

    unused = jnp.zeros_like(beliefs[0])
    return jax.lax.scan(step, unused, (beliefs, _ends(resets)), reverse=True)[1]


def expect[T](
    chain: Chain,
    emit: Callable[[Any], Array],
    collect: Callable[[Any, Array], T],
    data: Any,
    resets: Array,
    starts: Array,
    num_states: int,
) -> Expectations[T]:
    """Both passes, summing `collect(step of data, smoothed probabilities)` over time.

    `starts` marks the resets that begin a real sequence. Padding is all resets and no starts.
    """
    (steps, series), dtype = resets.shape, jax.tree.leaves(chain)[0].dtype
    uniform = jnp.full((num_states, series), 1 / num_states, dtype)
    beliefs, log_likelihood = forward(chain, emit, data, resets, uniform)
    ends = _ends(resets)

    def step(t: Array, later: Array) -> tuple[Array, Any]:
        belief, end, start, now = jax.tree.map(
            lambda x: jax.lax.dynamic_index_in_dim(
                x, t, keepdims=False, allow_negative_indices=False
            ),
            (beliefs, ends, starts, data),
        )
        belief, end, start, now = barrier((belief, end, start, now))
        smoothed, tally = barrier(chain.retreat(belief, later, end))
        return smoothed, (jnp.where(start, smoothed, 0), tally, collect(now, smoothed))

    def add(a: Any, b: Any) -> Any:
        return jax.tree.map(jnp.add, a, b)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, 0, uniform)[1])

    def block(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        def accumulate(back: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            smoothed, sums = step(steps - 1 - back, carry[0])
            return smoothed, add(carry[1], sums)

        stop = jnp.minimum((index + 1) * _BLOCK, steps)
        later, sums = jax.lax.fori_loop(index * _BLOCK, stop, accumulate, (carry[0], zeros))
        return later, add(carry[1], sums)

    _, (first, tally, statistics) = jax.lax.fori_loop(
        0, -(-steps // _BLOCK), block, (uniform, zeros)
    )
    return Expectations(log_likelihood.sum(), first.sum(-1), chain.counts(tally), statistics)


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def score(
    initial: Array, transition: Array, evidence: Array, resets: Array, structure: Structure
) -> Array:
    """Each series' log likelihood. Its gradient is one smoothing pass, not a taped filter."""
    return _score_forward(initial, transition, evidence, resets, structure)[0]


def _score_forward(
    initial: Array, transition: Array, evidence: Array, resets: Array, structure: Structure
) -> tuple[Array, Any]:
    chain = build_chain(initial, transition, structure)
    uniform = jnp.full_like(evidence[0], 1 / len(initial))
    beliefs, log_likelihood = forward(chain, lambda now: now, evidence, resets, uniform)
    return log_likelihood, (initial, transition, beliefs, resets)


def _score_backward(structure: Structure, saved: Any, weights: Array) -> tuple[Any, ...]:
    initial, transition, beliefs, resets = saved
    chain = build_chain(initial, transition, structure)

    def step(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Any, Array]:
        (later, tally), (belief, end) = carry, now
        smoothed, moves = chain.retreat(belief, later, end)
        smoothed = jnp.where(end, weights, 1) * smoothed  # The weight rides along from each end.
        return (smoothed, tally + moves), smoothed

    unused = jnp.zeros_like(beliefs[0])
    tally = jnp.zeros_like(jax.eval_shape(chain.retreat, unused, unused, resets[0])[1])
    (_, tally), probs = jax.lax.scan(step, (unused, tally), (beliefs, _ends(resets)), reverse=True)
    starts = jnp.where(resets[:, None], probs, 0).sum((0, 2))
    pairs = (starts, initial), (chain.counts(tally), transition)
    return *(count / jnp.where(p > 0, p, 1) for count, p in pairs), probs, None


score.defvjp(_score_forward, _score_backward)


def best_path(chain: LogChain, evidence: Array, resets: Array) -> tuple[Array, Array]:
    """Viterbi's most probable states `(time, series)`, and each step's share of its log joint."""

    def climb(best: Array, now: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        best, top = chain.extend(best, now[1], now[0])
        return best, (best, top)

    def trace(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        state = chain.origin(now[0], later, now[1])
        return state, state

    bests, gains = jax.lax.scan(climb, jnp.zeros_like(evidence[0]), (evidence, resets))[1]
    unused = jnp.zeros(evidence.shape[-1], int)
    return jax.lax.scan(trace, unused, (bests, _ends(resets)), reverse=True)[1], gains


def _ends(resets: Array) -> Array:
    return jnp.concatenate([resets[1:], jnp.ones_like(resets[:1])])
