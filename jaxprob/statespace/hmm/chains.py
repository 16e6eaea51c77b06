"""The arithmetic of one step along a Markov chain, for many series at once.

Beliefs are `(states, series)`: with series last and a few states unrolled, each step is a handful
of vector operations. A belief need not be normalised; `advance` does that on the way.
"""

from functools import reduce
from typing import Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._record import Record, static
from jaxprob.statespace._unrolled import MOST_UNROLLED, largest, pick, position_of_largest, total

# Stands for log 0. Being finite, it keeps differences and gradients free of NaN.
IMPOSSIBLE = -1e30


def _log_total(x: Array) -> Array:
    top = largest(x)
    return top + jnp.log(total(jnp.exp(x - top)))


# From this many states on, a few series are twice as quick one at a time.
_LARGE_CHAIN = 128


def _product(matrix: Array, x: Array) -> Array:
    if len(x) <= MOST_UNROLLED:
        return reduce(jnp.add, (matrix[:, i, None] * x[i] for i in range(len(x))))
    if len(x) >= _LARGE_CHAIN and x.shape[1] <= MOST_UNROLLED:
        return jnp.stack([jnp.matmul(matrix, column, precision="highest") for column in x.T], 1)
    return jnp.matmul(matrix, x, precision="highest")


def safe_log(p: Array) -> Array:
    """The logarithm, with `IMPOSSIBLE` and a zero gradient at 0."""
    return jnp.where(p == 0, IMPOSSIBLE, jnp.log(jnp.where(p == 0, 1, p)))


class MixingChain(Record):
    """A chain with no zero probability, run on plain probabilities.

    Every state is entered afresh at each step, so a belief that underflows is never missed.
    """

    initial: Array
    transition: Array

    def encode(self, probs: Array) -> Array:
        """The belief that stands for `probs`."""
        return probs

    def normalise(self, belief: Array) -> tuple[Array, Array]:
        """The probabilities that a belief stands for, and the log of its mass."""
        mass = total(belief)
        return belief / mass, jnp.log(mass)

    def advance(self, belief: Array, reset: Array, log_likelihood: Array) -> tuple[Array, Array]:
        """Move, or start afresh, then weigh by the evidence. Also return the log scale removed."""
        mass, top = total(belief), largest(log_likelihood)
        prior = jnp.where(reset, self.initial[:, None], _product(self.transition.T, belief) / mass)
        return prior * jnp.exp(log_likelihood - top), top + jnp.log(mass)

    def retreat(self, belief: Array, later: Array, reset: Array) -> tuple[Array, Array]:
        """Smoothed probabilities, from those one step `later`, and a tally of the moves between."""
        ratio = jnp.where(reset, 0, later / _product(self.transition.T, belief))
        smoothed = belief * jnp.where(reset, 1 / total(belief), _product(self.transition, ratio))
        if len(belief) <= MOST_UNROLLED:
            return smoothed, belief[:, None] * ratio
        return smoothed, jnp.matmul(belief, ratio.T, precision="highest")[..., None]

    def counts(self, tally: Array) -> Array:
        """Expected moves from each state to each, from summed tallies."""
        return self.transition * tally.sum(-1)


class LogChain(Record):
    """Any chain, run on logs: exact where a state cannot be entered again once it is left.

    Only moves from `i` to `(i + offset) % states` are visited, so a banded chain costs little.
    """

    log_initial: Array
    log_moves: Array
    offsets: tuple[int, ...] = static()

    @classmethod
    def of(cls, initial: Array, transition: Array, offsets: tuple[int, ...] | None = None) -> Self:
        """Build from probabilities. `offsets` must cover every possible move; None means all."""
        states = len(initial)
        offsets = tuple(range(states)) if offsets is None else offsets
        moves = transition[_shifted(offsets, states, -1), np.arange(states)]
        return cls(safe_log(initial), safe_log(moves), offsets)

    def encode(self, probs: Array) -> Array:
        """The belief that stands for `probs`."""
        return safe_log(probs)

    def normalise(self, belief: Array) -> tuple[Array, Array]:
        """The probabilities that a belief stands for, and the log of its mass."""
        log_mass = _log_total(belief)
        return jnp.exp(belief - log_mass), log_mass

    def arrivals(self, belief: Array) -> Array:
        """Log weights `(offsets, states, series)` of each way into each state."""
        return belief[_shifted(self.offsets, len(belief), -1)] + self.log_moves[..., None]

    def advance(self, belief: Array, reset: Array, log_likelihood: Array) -> tuple[Array, Array]:
        """Move, or start afresh, then weigh by the evidence. Also return the log scale removed."""
        log_likelihood = jnp.maximum(log_likelihood, IMPOSSIBLE)
        log_mass, top = _log_total(belief), largest(log_likelihood)
        moved = _log_total(self.arrivals(belief)) - log_mass
        prior = jnp.where(reset, self.log_initial[:, None], moved)
        return prior + (log_likelihood - top), top + log_mass

    def retreat(self, belief: Array, later: Array, reset: Array) -> tuple[Array, Array]:
        """Smoothed probabilities, from those one step `later`, and a tally of the moves between."""
        arrivals = self.arrivals(belief)
        weights = jnp.exp(arrivals - largest(arrivals))
        moves = weights * jnp.where(reset, 0, later / total(weights))
        ways = np.arange(len(self.offsets))[:, None]
        departures = moves[ways, _shifted(self.offsets, len(belief), 1)]
        return jnp.where(reset, self.normalise(belief)[0], total(departures)), moves

    def extend(self, best: Array, reset: Array, log_likelihood: Array) -> tuple[Array, Array]:
        """Like `advance`, for the best path into each state rather than the sum over all."""
        prior = jnp.where(reset, self.log_initial[:, None], largest(self.arrivals(best)))
        top = largest(prior + log_likelihood)
        return prior + log_likelihood - top, top

    def origin(self, best: Array, later: Array, reset: Array) -> Array:
        """The state on the best path, given the state on it one step `later`."""
        states = len(best)
        index = _shifted(self.offsets, states, -1), np.arange(states)
        moves = jnp.full((states, states), IMPOSSIBLE, best.dtype).at[index].set(self.log_moves)
        return position_of_largest(best + jnp.where(reset, 0, pick(moves.T, later)))

    def counts(self, tally: Array) -> Array:
        """Expected moves from each state to each, from summed tallies."""
        states = len(self.log_initial)
        index = _shifted(self.offsets, states, -1), np.arange(states)
        return jnp.zeros((states, states), tally.dtype).at[index].set(tally.sum(-1))


type Chain = MixingChain | LogChain

type Structure = Literal["dense"] | tuple[int, ...] | None
"""Which moves can happen: all, with no zero probability; those at some offsets; or any."""


def build_chain(initial: Array, transition: Array, structure: Structure) -> Chain:
    """The fastest chain that is exact for `structure`."""
    if structure == "dense":
        return MixingChain(initial, transition)
    return LogChain.of(initial, transition, structure)


def _shifted(offsets: tuple[int, ...], states: int, sign: int) -> NDArray[np.intp]:
    return np.array([np.roll(np.arange(states), -sign * offset) for offset in offsets])
