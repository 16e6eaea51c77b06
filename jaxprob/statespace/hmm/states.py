"""What the readings say about the hidden state of an HMM whose parameters are known."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, nan_unless
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob.statespace._scans import scan
from jaxprob.statespace._series import padding
from jaxprob.statespace._spreading import by_series
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.hmm._inputs import Evidence, without_gaps
from jaxprob.statespace.hmm.chains import IMPOSSIBLE, LogChain, Structure, build_chain, safe_log
from jaxprob.statespace.hmm.online import HMMState

type Kernel[T] = Callable[[Evidence], T]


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


@entry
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
    return infer(filtered, *Evidence.of(initial, transition, log_likelihoods, resets))


@entry
def smooth(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
) -> Posterior:
    """Like `filter`, given the whole series. This uses later readings: never backtest with it."""
    return infer(smoothed, *Evidence.of(initial, transition, log_likelihoods, resets))


@entry
def viterbi(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
) -> Path:
    """The most probable path through each series. Arguments are as for `filter`."""
    return infer(likeliest, *Evidence.of(initial, transition, log_likelihoods, resets))


@entry
def log_likelihood(
    initial: ArrayLike,
    transition: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    resets: ArrayLike | None = None,
    structure: Structure = None,
) -> Array:
    """`filter(...).log_likelihood`, with a fast gradient, and derivatives of any order.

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
    return infer(_log_likelihood, evidence.replace(structure=evidence.structure or structure), ok)


def infer[T](kernel: Kernel[T], evidence: Evidence, ok: Array | bool) -> T:
    """Apply one of the kernels below, with many series spread over the devices or cores."""
    if evidence.resets.ndim < 2:
        return nan_unless(ok, kernel(evidence))
    return nan_unless(ok, by_series(kernel, evidence, ("values", "resets"), evidence.resets.size))


def _posterior(inputs: Evidence, smoothed: bool) -> Posterior:
    initial, transition, values, resets = inputs.arrange()
    chain = build_chain(initial, transition, inputs.structure)
    uniform = jnp.full((len(initial), resets.shape[1]), 1 / len(initial), initial.dtype)
    beliefs, total = passes.forward(chain, inputs.emit, values, resets, uniform)
    if smoothed:
        probs = passes.backward(chain, beliefs, resets)
    else:
        probs = scan(lambda _, belief: ((), chain.normalise(belief)[0]), (), beliefs)
    final, log_mass = chain.normalise(beliefs[-1])
    last = beliefs[-1] - log_mass if isinstance(chain, LogChain) else safe_log(final)
    probs, last = (jnp.where(total == -jnp.inf, jnp.nan, x) for x in (probs, last))
    (*batch, steps), states = inputs.resets.shape, len(initial)
    return Posterior(
        probs.transpose(2, 0, 1).reshape(*batch, steps, states),
        total.reshape(batch),
        HMMState(last.T.reshape(*batch, states), jnp.zeros(batch, bool)),
    )


def _total(inputs: Evidence) -> Array:
    initial, transition, values, resets = inputs.arrange()
    totals = passes.score(initial, transition, without_gaps(values), resets, inputs.structure)
    return totals.reshape(inputs.resets.shape[:-1])


def _path(inputs: Evidence) -> Path:
    initial, transition, values, resets = inputs.arrange()
    mixes = inputs.structure == "dense"
    chain = LogChain.of(
        initial, transition, None if inputs.structure == "dense" else inputs.structure
    )
    beyond = padding(inputs.present(values))
    states, gains = passes.best_path(chain, inputs.emit, values, resets | beyond, mixes)
    total, shape = jnp.where(beyond, 0, gains).sum(0), inputs.resets.shape
    impossible = total < IMPOSSIBLE / 2
    return Path(
        jnp.where(beyond | impossible, -1, states).T.reshape(shape),
        jnp.where(impossible, -jnp.inf, total).reshape(shape[:-1]),
    )


filtered: Kernel[Posterior] = jax.jit(partial(_posterior, smoothed=False))
smoothed: Kernel[Posterior] = jax.jit(partial(_posterior, smoothed=True))
likeliest: Kernel[Path] = jax.jit(_path)
_log_likelihood: Kernel[Array] = jax.jit(_total)
