"""The forward and backward passes of an HMM. Time is the first axis and series the last."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._entry import usual_settings
from jaxprob.statespace._scans import run_length, scan
from jaxprob.statespace._unrolled import MOST_UNROLLED, barrier, total
from jaxprob.statespace.hmm.chains import (
    IMPOSSIBLE,
    Chain,
    LogChain,
    MixingChain,
    Structure,
    build_chain,
)

# Sums run within runs of steps and then across them, so that float32 holds on long series.
_LONGEST_SUM = 1024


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

    beliefs, log_scales = scan(step, chain.encode(probs), (data, resets), forgets=_mixes(chain))
    log_likelihood = log_scales.sum(0) + chain.normalise(beliefs[-1])[1]
    return beliefs, jnp.where(log_likelihood < IMPOSSIBLE / 2, -jnp.inf, log_likelihood)


def backward(chain: Chain, beliefs: Array, resets: Array) -> Array:
    """Smoothed probabilities, shaped like `beliefs`."""

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        smoothed, _ = chain.retreat(now[0], later, now[1])
        smoothed /= total(smoothed)
        return smoothed, smoothed

    guess = jnp.full_like(beliefs[0], 1 / beliefs.shape[1])
    probs: Array = scan(step, guess, (beliefs, _ends(resets)), reverse=True, forgets=_mixes(chain))
    return probs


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
    dtype = jax.tree.leaves(chain)[0].dtype
    uniform = jnp.full((num_states, resets.shape[1]), 1 / num_states, dtype)
    beliefs, log_likelihood = forward(chain, emit, data, resets, uniform)
    xs = beliefs, _ends(resets), starts, data
    steps, length = len(resets), min(run_length(xs), _LONGEST_SUM)

    def step(later: Array, now: tuple[Any, ...]) -> tuple[Array, Any]:
        belief, end, start, reading = barrier(now)
        smoothed, tally = barrier(chain.retreat(belief, later, end))
        return smoothed, (jnp.where(start, smoothed, 0), tally, collect(reading, smoothed))

    def add(a: Any, b: Any) -> Any:
        return jax.tree.map(jnp.add, a, b)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, uniform, _at(xs, 0))[1])

    def run(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        stop = steps - index * length
        count = jnp.minimum(stop, length)
        part = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, stop - count, length), xs)

        def accumulate(back: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            smoothed, sums = step(carry[0], _at(part, count - 1 - back))
            return smoothed, add(carry[1], sums)

        later, sums = jax.lax.fori_loop(0, count, accumulate, (carry[0], zeros))
        return later, add(carry[1], sums)

    first, tally, statistics = jax.lax.fori_loop(0, -(-steps // length), run, (uniform, zeros))[1]
    return Expectations(log_likelihood.sum(), first.sum(-1), chain.counts(tally), statistics)


def _at(xs: Any, time: Array | int) -> Any:
    index = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda x: index(x, time), xs)


@partial(jax.custom_jvp, nondiff_argnums=(4,))
def score(
    initial: Array, transition: Array, evidence: Array, resets: Array, structure: Structure
) -> Array:
    """Each series' log likelihood. Its gradient is one smoothing pass, not a taped filter."""
    return _filter(build_chain(initial, transition, structure), evidence, resets)[1]


def _filter(chain: Chain, evidence: Array, resets: Array) -> tuple[Array, Array]:
    uniform = jnp.full_like(evidence[0], 1 / evidence.shape[1])
    return forward(chain, lambda now: now, evidence, resets, uniform)


@score.defjvp
@usual_settings()
def _score_slope(
    structure: Structure, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Fisher's identity: the slope is that of the log joint, averaged over the smoothed states."""
    initial, transition, evidence, resets = primals
    d_initial, d_transition, d_evidence, _ = tangents
    chain = build_chain(initial, transition, structure)
    beliefs, log_likelihood = _filter(chain, evidence, resets)
    probs, moves = _smoothed_moves(chain, beliefs, resets)
    starts = jnp.where(resets[:, None], probs, 0).sum(0)
    slope = (probs * d_evidence).sum((0, 1))
    slope += (starts * _relative(d_initial, initial)[:, None]).sum(0)
    return log_likelihood, slope + moves(_relative(d_transition, transition))


def _relative(change: Array, probs: Array) -> Array:
    return change / jnp.where(probs > 0, probs, 1)


def _smoothed_moves(
    chain: Chain, beliefs: Array, resets: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """Smoothed probabilities, and each series' expected sum of any `(k, k)` values of moves."""
    ends = _ends(resets)
    if isinstance(chain, MixingChain) and beliefs.shape[1] > MOST_UNROLLED:
        # This chain's tallies are summed over series, and products of matrices are faster.
        probs = backward(chain, beliefs, resets)
        product = partial(jnp.einsum, precision="highest")
        predicted = product("ij,tis->tjs", chain.transition, beliefs)
        ratios = jnp.where(ends[:, None], 0, jnp.roll(probs, -1, axis=0) / predicted)
        return probs, lambda values: (
            product("ij,tis->tjs", values * chain.transition, beliefs) * ratios
        ).sum((0, 1))

    def step(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Any, Array]:
        (later, tally), (belief, end) = carry, now
        smoothed, moves = chain.retreat(belief, later, end)
        return (smoothed, tally + moves), smoothed

    unused = jnp.zeros_like(beliefs[0])
    tally = jnp.zeros_like(jax.eval_shape(chain.retreat, unused, unused, resets[0])[1])
    (_, tally), probs = jax.lax.scan(step, (unused, tally), (beliefs, ends), reverse=True)
    counts = jax.vmap(chain.counts, -2)(tally[..., None])
    return probs, lambda values: (counts * values).sum((1, 2))


def best_path(
    chain: LogChain, emit: Callable[[Any], Array], data: Any, resets: Array, mixes: bool
) -> tuple[Array, Array]:
    """Viterbi's most probable states `(time, series)`, and each step's share of its log joint."""

    def climb(best: Array, now: tuple[Any, Array]) -> tuple[Array, tuple[Array, Array]]:
        best, top = chain.extend(best, now[1], barrier(emit(now[0])))
        return best, (best, top)

    def trace(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        state = chain.origin(now[0], later, now[1])
        return state, state

    level = jnp.zeros((len(chain.log_initial), resets.shape[1]), chain.log_initial.dtype)
    bests, gains = scan(climb, level, (data, resets), forgets=mixes)
    unused = jnp.zeros(resets.shape[1], int)
    return scan(trace, unused, (bests, _ends(resets)), reverse=True, forgets=mixes), gains


def _mixes(chain: Chain) -> bool:
    return isinstance(chain, MixingChain)


def _ends(resets: Array) -> Array:
    return jnp.concatenate([resets[1:], jnp.ones_like(resets[:1])])
