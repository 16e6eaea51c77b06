"""A Markov chain one step at a time: the online filter, forecasts and simulation."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, nan_unless
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob.statespace._series import as_resets
from jaxprob.statespace.hmm._inputs import as_chain, require_distribution, without_gaps
from jaxprob.statespace.hmm.chains import IMPOSSIBLE, LogChain, safe_log


class HMMState(Record):
    """All that the filter carries from one step to the next.

    Attributes:
        log_probs: `(..., states)`. As logs, so that a very unlikely state is not lost.
        fresh: `(...)` true until the first step.
    """

    log_probs: Array
    fresh: Array

    @property
    def probs(self) -> Array:
        """`(..., states)` given the readings so far."""
        return jnp.exp(self.log_probs)


@entry
def init(initial: ArrayLike, shape: tuple[int, ...] = ()) -> HMMState:
    """The filter before any reading, for series of the given `shape`."""
    start = as_floats(initial, "initial", ndim=1)
    ok = require_distribution(start, "initial")
    log_probs = jnp.broadcast_to(safe_log(jnp.asarray(start)), (*shape, len(start)))
    return nan_unless(ok, HMMState(log_probs, jnp.ones(shape, bool)))


@entry
def step(
    initial: ArrayLike,
    transition: ArrayLike,
    state: HMMState,
    log_likelihoods: ArrayLike,
    *,
    reset: ArrayLike | None = None,
) -> tuple[HMMState, Array]:
    """Take in one reading of each series, exactly as `filter` does.

    Args:
        initial: As for `filter`.
        transition: As for `filter`. It may differ from step to step.
        state: From `init`, an earlier step or `Posterior.last`.
        log_likelihoods: `(..., states)`, NaN for a gap.
        reset: `(...)` true where the state is drawn afresh before this reading.

    Returns:
        The new state, and each reading's log likelihood `(...)`.
    """
    start, moves, ok = as_chain(initial, transition)
    evidence, wanted = (
        as_floats(log_likelihoods, "log_likelihoods", gaps=True),
        state.log_probs.shape,
    )
    if evidence.shape != wanted or start.shape != wanted[-1:]:
        got = f"{evidence.shape} and {start.shape}"
        raise ValueError(f"log_likelihoods and initial must fit the state's {wanted}; got {got}")
    result: tuple[HMMState, Array] = _step(
        start, moves, state, evidence, as_resets(reset, wanted[:-1])
    )
    return nan_unless(ok, result)


@jax.jit
def _step(
    initial: Array, transition: Array, state: HMMState, evidence: Array, reset: Array
) -> tuple[HMMState, Array]:
    shape, dtype = state.log_probs.shape, state.log_probs.dtype
    chain = LogChain.of(initial.astype(dtype), transition.astype(dtype))
    belief, evidence = (
        x.astype(dtype).reshape(-1, shape[-1]).T for x in (state.log_probs, evidence)
    )
    belief, scale = chain.advance(belief, (reset | state.fresh).ravel(), without_gaps(evidence))
    log_mass = chain.normalise(belief)[1]
    impossible = scale + log_mass < IMPOSSIBLE / 2
    log_probs = jnp.where(impossible, jnp.nan, belief - log_mass).T.reshape(shape)
    log_likelihood = jnp.where(impossible, -jnp.inf, scale + log_mass).reshape(shape[:-1])
    return HMMState(log_probs, jnp.zeros_like(state.fresh)), log_likelihood


@entry
def forecast(transition: ArrayLike, probs: ArrayLike, steps: int) -> Array:
    """State probabilities `(..., steps, states)` after those of today, `probs` `(..., states)`."""
    now, moves = as_floats(probs, "probs"), as_floats(transition, "transition", ndim=2)
    if moves.shape != 2 * now.shape[-1:] or steps < 1:
        got = f"{moves.shape}, {now.shape} and {steps}"
        raise ValueError(f"expected (k, k), (..., k) and at least 1 step; got {got}")
    ok = require_distribution(now, "probs") & require_distribution(moves, "transition's rows")
    ahead: Array = _forecast(moves, now, steps)
    return nan_unless(ok, ahead)


@partial(jax.jit, static_argnames="steps")
def _forecast(transition: Array, probs: Array, steps: int) -> Array:
    def move(probs: Array, _: None) -> tuple[Array, Array]:
        probs = jnp.matmul(probs, transition.astype(probs.dtype), precision="highest")
        return (probs / probs.sum(-1, keepdims=True),) * 2

    return jnp.moveaxis(jax.lax.scan(move, probs, length=steps)[1], 0, -2)


@entry
def sample(
    key: Array,
    initial: ArrayLike,
    transition: ArrayLike,
    shape: tuple[int, ...],
    *,
    resets: ArrayLike | None = None,
) -> Array:
    """Simulate states for `shape`, which is `(time,)` or `(..., series, time)`."""
    start, moves, _ = as_chain(initial, transition)
    states: Array = _sample(key, start, moves, as_resets(resets, shape))
    return states


@jax.jit
def _sample(key: Array, initial: Array, transition: Array, resets: Array) -> Array:
    resets = jnp.moveaxis(resets, -1, 0).at[0].set(True)
    table = jnp.vstack([transition, initial]).cumsum(1)

    def move(state: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        reset, uniform = now
        row = table[jnp.where(reset, len(initial), state)]
        state = (row[..., :-1] <= uniform[..., None] * row[..., -1:]).sum(-1)
        return state, state

    uniforms = jax.random.uniform(key, resets.shape, table.dtype)
    states = jax.lax.scan(move, jnp.zeros(resets.shape[1:], int), (resets, uniforms))[1]
    return jnp.moveaxis(states, 0, -1)
