"""Checks on a chain and its evidence, and the move from series first to series last."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, require
from jaxprob._record import Record, static
from jaxprob.statespace._series import as_resets
from jaxprob.statespace.hmm.chains import IMPOSSIBLE, Structure

_MIXES = 1e-15
"""With no probability below this, what underflows in plain arithmetic cannot matter."""


class Evidence(Record):
    """A checked chain, with `(..., time, states)` log likelihoods and `(..., time)` resets."""

    initial: AnyArray
    transition: AnyArray
    log_likelihoods: AnyArray
    resets: AnyArray
    structure: Structure = static()

    @classmethod
    def of(
        cls,
        initial: ArrayLike,
        transition: ArrayLike,
        log_likelihoods: ArrayLike,
        resets: ArrayLike | None,
    ) -> tuple[Self, Array | bool]:
        """Convert and check. Also return a flag for `nan_unless`."""
        start, moves, ok = as_chain(initial, transition)
        evidence = as_floats(log_likelihoods, "log_likelihoods")
        if evidence.ndim < 2 or evidence.shape[-1] != len(start) or evidence.size == 0:
            wanted = f"(..., time, {len(start)}) and not empty"
            raise ValueError(f"log_likelihoods must be {wanted}; got {evidence.shape}")
        flags = as_resets(resets, evidence.shape[:-1])
        return cls(start, moves, evidence, flags, _structure(start, moves)), ok

    def arrange(self) -> tuple[Array, Array, Array, Array]:
        """Inside `jit`: the chain, `(time, states, series)` evidence, and resets."""
        *_, steps, states = self.log_likelihoods.shape
        evidence = jnp.reshape(self.log_likelihoods, (-1, steps, states)).transpose(1, 2, 0)
        resets = jnp.reshape(self.resets, (-1, steps)).T.at[0].set(True)
        start, moves = (jnp.asarray(p, evidence.dtype) for p in (self.initial, self.transition))
        return start, moves, without_gaps(evidence), resets


def without_gaps(evidence: Array) -> Array:
    """Make `(..., states, series)` log likelihoods finite: a gap favours no state."""
    gap = jnp.isnan(evidence).any(-2, keepdims=True)
    return jnp.maximum(jnp.where(gap, 0, evidence), IMPOSSIBLE)


def as_chain(initial: ArrayLike, transition: ArrayLike) -> tuple[AnyArray, AnyArray, Array | bool]:
    """Check that these are `(k,)` and `(k, k)` probabilities."""
    start, moves = as_floats(initial, "initial", ndim=1), as_floats(transition, "transition")
    if moves.shape != 2 * start.shape:
        raise ValueError(f"transition must have shape {2 * start.shape}; got {moves.shape}")
    ok = require_distribution(start, "initial") & require_distribution(moves, "transition's rows")
    return start, moves, ok


def require_distribution(probs: AnyArray, name: str) -> Array | bool:
    """`require` probabilities that sum to 1 along the last axis."""
    probs = probs if is_traced(probs) else np.asarray(probs)
    ok = (probs >= 0).all(axis=-1) & (abs(probs.sum(-1) - 1) < 1e-3)
    return require(ok, f"{name} must be probabilities that sum to 1")


def _structure(initial: AnyArray, transition: AnyArray) -> Structure:
    if is_traced(transition):
        return None
    moves = np.asarray(transition)
    if not is_traced(initial) and min(moves.min(), np.asarray(initial).min()) > _MIXES:
        return "dense"
    source, target = np.nonzero(moves)
    return tuple(np.unique((target - source) % len(moves)).tolist())
