"""Checks on a chain and its evidence, and the move from series first to series last."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, require
from jaxprob._record import Record, static
from jaxprob.statespace._series import as_resets
from jaxprob.statespace._unrolled import total
from jaxprob.statespace.hmm.chains import IMPOSSIBLE, Structure
from jaxprob.statespace.hmm.emissions import Emission

_MIXES = 1e-15
"""With no probability below this, what underflows in plain arithmetic cannot matter."""


class Evidence(Record):
    """A checked chain, with `(..., time, width)` values and `(..., time)` resets.

    The values are log likelihoods, or else readings for the `emission` to score.
    """

    initial: AnyArray
    transition: AnyArray
    emission: Emission | None
    values: AnyArray
    resets: AnyArray
    structure: Structure = static()

    @classmethod
    def of(
        cls,
        initial: ArrayLike,
        transition: ArrayLike,
        values: ArrayLike,
        resets: ArrayLike | None,
        emission: Emission | None = None,
    ) -> tuple[Self, Array | bool]:
        """Convert and check. Also return a flag for `nan_unless`."""
        start, moves, ok = as_chain(initial, transition)
        values = as_floats(values, "log_likelihoods", gaps=True)
        width = values.shape[-1:] if emission is None else emission.means.shape[:1]
        if values.ndim < 2 or width != start.shape or values.size == 0:
            wanted, got = f"(..., time, {len(start)}) and not empty", values.shape[:-1] + width
            raise ValueError(f"log_likelihoods must be {wanted}; got {got}")
        flags = as_resets(resets, values.shape[:-1])
        return cls(start, moves, emission, values, flags, _structure(start, moves)), ok

    def arrange(self) -> tuple[Array, Array, Array, Array]:
        """Inside `jit`: the chain, `(time, width, series)` values, and resets."""
        *_, steps, width = self.values.shape
        values = jnp.reshape(self.values, (-1, steps, width)).transpose(1, 2, 0)
        resets = jnp.reshape(self.resets, (-1, steps)).T | (jnp.arange(steps)[:, None] == 0)
        start, moves = (jnp.asarray(p, values.dtype) for p in (self.initial, self.transition))
        return start, moves, values, resets

    def emit(self, now: Array) -> Array:
        """Finite `(states, series)` log likelihoods from one step of the values."""
        if self.emission is not None:
            now = jax.tree.map(lambda leaf: leaf.astype(now.dtype), self.emission).log_prob(now)
        return without_gaps(now)

    def present(self, values: Array) -> Array:
        """`(time, series)` false in a gap."""
        missing = jnp.isnan(values)
        return ~(missing.any(1) if self.emission is None else missing.all(1))


def without_gaps(evidence: Array) -> Array:
    """Make `(..., states, series)` log likelihoods finite: a gap favours no state."""
    gap = jnp.expand_dims(total(jnp.moveaxis(jnp.isnan(evidence), -2, 0)), -2)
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
