"""What the readings say about the hidden state of an HMM whose parameters are known."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, nan_unless
from jaxprob._record import Record
from jaxprob.statespace._series import padding
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.hmm._inputs import Evidence
from jaxprob.statespace.hmm.chains import IMPOSSIBLE, LogChain, Structure, build_chain, safe_log
from jaxprob.statespace.hmm.online import HMMState


class Posterior(Record):
    """The state at each step.

    Attributes:
        probs: `(..., time, states)`; NaN for a series that the model makes impossible.
        log_likelihood: `(...)` of each series.
        last: The filter at the end of the array, for `step`.
    """

    probs: Array
    log_likelihood: Array
    last: HMMState


class Path(Record):
    """The most probable sequence of states.

    Attributes:
        states: `(..., time)`; -1 after a series' last reading, and throughout an impossible one.
        log_probability: `(...)` of those states and the readings together.
    """

    states: Array
    log_probability: Array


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
        >>> seen = filter([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0, -1e9], [jnp.nan] * 2])
        >>> [round(float(p), 2) for p in seen.probs[1]]
        [0.9, 0.1]
    """
    return _infer(initial, transition, log_likelihoods, resets, smoothed=False)


def smooth(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
) -> Posterior:
    """Like `filter`, given the whole series. This uses later readings: never backtest with it."""
    return _infer(initial, transition, log_likelihoods, resets, smoothed=True)


def viterbi(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
) -> Path:
    """The most probable path through each series. Arguments are as for `filter`."""
    evidence, ok = Evidence.of(initial, transition, log_likelihoods, resets)
    path: Path = _viterbi(evidence)
    return nan_unless(ok, path)


def log_likelihood(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
    structure: Structure = None,
) -> Array:
    """`filter(...).log_likelihood`, with a fast reverse-mode gradient.

    Args:
        initial: As for `filter`.
        transition: As for `filter`. A probability of 0 gets a gradient of 0.
        log_likelihoods: As for `filter`.
        resets: As for `filter`.
        structure: Static. A promise that speeds up a traced chain: `"dense"` if no probability
            is 0, or the offsets of all possible moves, such as `(0, 1)` for left to right.
    """
    evidence, ok = Evidence.of(initial, transition, log_likelihoods, resets)
    if isinstance(structure, tuple):
        structure = tuple(sorted({offset % len(evidence.initial) for offset in structure}))
    elif structure not in (None, "dense"):
        raise ValueError(f"structure must be 'dense' or a tuple of offsets; got {structure!r}")
    total: Array = _log_likelihood(evidence.replace(structure=evidence.structure or structure))
    return nan_unless(ok, total)


def _infer(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    resets: ArrayLike | None,
    *,
    smoothed: bool,
) -> Posterior:
    evidence, ok = Evidence.of(initial, transition, log_likelihoods, resets)
    posterior: Posterior = _posterior(evidence, smoothed)
    return nan_unless(ok, posterior)


@partial(jax.jit, static_argnames="smoothed")
def _posterior(inputs: Evidence, smoothed: bool) -> Posterior:
    initial, transition, evidence, resets = inputs.arrange()
    chain = build_chain(initial, transition, inputs.structure)
    uniform = jnp.full_like(evidence[0], 1 / len(initial))
    beliefs, total = passes.forward(chain, lambda now: now, evidence, resets, uniform)
    if smoothed:
        probs = passes.backward(chain, beliefs, resets)
    else:
        probs = jax.vmap(chain.normalise)(beliefs)[0]
    final, log_mass = chain.normalise(beliefs[-1])
    last = beliefs[-1] - log_mass if isinstance(chain, LogChain) else safe_log(final)
    probs, last = (jnp.where(total == -jnp.inf, jnp.nan, x) for x in (probs, last))
    *batch, steps, states = inputs.log_likelihoods.shape
    return Posterior(
        probs.transpose(2, 0, 1).reshape(*batch, steps, states),
        total.reshape(batch),
        HMMState(last.T.reshape(*batch, states), jnp.zeros(batch, bool)),
    )


@jax.jit
def _log_likelihood(inputs: Evidence) -> Array:
    return passes.score(*inputs.arrange(), inputs.structure).reshape(inputs.resets.shape[:-1])


@jax.jit
def _viterbi(inputs: Evidence) -> Path:
    initial, transition, evidence, resets = inputs.arrange()
    chain = LogChain.of(
        initial, transition, None if inputs.structure == "dense" else inputs.structure
    )
    beyond = padding(~jnp.isnan(inputs.log_likelihoods).any(-1).reshape(-1, len(resets)).T)
    states, gains = passes.best_path(chain, evidence, resets | beyond)
    total, shape = jnp.where(beyond, 0, gains).sum(0), inputs.resets.shape
    impossible = total < IMPOSSIBLE / 2
    return Path(
        jnp.where(beyond | impossible, -1, states).T.reshape(shape),
        jnp.where(impossible, -jnp.inf, total).reshape(shape[:-1]),
    )
