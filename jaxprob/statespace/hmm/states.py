"""What the readings say about the hidden state of an HMM whose parameters are known."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_array, as_floats, is_traced, nan_unless, require
from jaxprob._record import Record
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.hmm.chains import LogChain


class Posterior(Record):
    """State probabilities `(..., time, states)`, and each series' log likelihood `(...)`."""

    probs: Array
    log_likelihood: Array


def filter(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
) -> Posterior:
    """The state at each step, given the readings up to and including that step.

    Exact for chains with impossible moves, however surprising a reading is.

    Args:
        initial: `(states,)` the state's distribution at the first observation.
        transition: `(states, states)` with rows that sum to 1.
        log_likelihoods: `(..., time, states)` of each reading under each state. A step with NaN
            is a gap, and shorter series are padded with NaN.
        resets: `(..., time)` true where the state is drawn afresh from `initial`.

    Examples:
        >>> seen = filter([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0, -1e9], [np.nan, np.nan]])
        >>> [round(float(p), 2) for p in seen.probs[1]]
        [0.9, 0.1]
    """
    return _checked(initial, transition, log_likelihoods, resets, smoothed=False)


def smooth(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
) -> Posterior:
    """Like `filter`, given the whole series. This uses later readings: never backtest with it."""
    return _checked(initial, transition, log_likelihoods, resets, smoothed=True)


def as_resets(resets: ArrayLike | None, shape: tuple[int, ...]) -> AnyArray:
    """Check that there is one flag for each time step."""
    flags = np.zeros(shape, bool) if resets is None else as_array(resets, "resets")
    if flags.shape != shape:
        raise ValueError(f"resets must have shape {shape}; got {flags.shape}")
    return flags.astype(bool)


def _checked(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    resets: ArrayLike | None,
    *,
    smoothed: bool,
) -> Posterior:
    start, moves = (
        as_floats(initial, "initial", ndim=1),
        as_floats(transition, "transition", ndim=2),
    )
    evidence, states = as_floats(log_likelihoods, "log_likelihoods"), len(start)
    if moves.shape != (states, states) or evidence.ndim < 2 or evidence.shape[-1] != states:
        raise ValueError(
            "initial, transition and log_likelihoods must be (k,), (k, k) and (..., time, k); "
            f"got {start.shape}, {moves.shape} and {evidence.shape}"
        )
    if evidence.size == 0:
        raise ValueError(f"log_likelihoods is empty, with shape {evidence.shape}")
    ok = _require_distribution(start, "initial") & _require_distribution(moves, "transition's rows")
    offsets = None
    if not is_traced(moves):
        source, target = np.nonzero(np.asarray(moves))
        offsets = tuple(np.unique((target - source) % states).tolist())
    flags = as_resets(resets, evidence.shape[:-1])
    posterior: Posterior = _posterior(start, moves, evidence, flags, offsets, smoothed)
    return nan_unless(ok, posterior)


def _require_distribution(probs: AnyArray, name: str) -> Array | bool:
    probs = probs if is_traced(probs) else np.asarray(probs)
    ok = (probs >= 0).all(axis=-1) & (abs(probs.sum(-1) - 1) < 1e-3)
    return require(ok, f"{name} must be probabilities that sum to 1")


@partial(jax.jit, static_argnames=("offsets", "smoothed"))
def _posterior(
    initial: Array,
    transition: Array,
    log_likelihoods: Array,
    resets: Array,
    offsets: tuple[int, ...] | None,
    smoothed: bool,
) -> Posterior:
    *batch, steps, states = log_likelihoods.shape
    dtype = log_likelihoods.dtype
    chain = LogChain.of(initial.astype(dtype), transition.astype(dtype), offsets)
    evidence = jnp.where(jnp.isnan(log_likelihoods).any(-1, keepdims=True), 0, log_likelihoods)
    evidence = evidence.reshape(-1, steps, states).transpose(1, 2, 0)
    resets = resets.reshape(-1, steps).T.at[0].set(True)
    uniform = jnp.full(evidence.shape[1:], 1 / states, dtype)
    beliefs, log_likelihood = passes.forward(chain, lambda now: now, evidence, resets, uniform)
    if smoothed:
        probs = passes.backward(chain, beliefs, resets)
    else:
        probs = jax.vmap(chain.normalise)(beliefs)[0]
    probs = jnp.where(log_likelihood == -jnp.inf, jnp.nan, probs).transpose(2, 0, 1)
    return Posterior(probs.reshape(log_likelihoods.shape), log_likelihood.reshape(batch))
