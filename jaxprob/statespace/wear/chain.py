"""A hidden Markov model of wear, in which failure is one more thing that a state emits."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._record import Record
from jaxprob.statespace._unrolled import total
from jaxprob.statespace.hmm.chains import MixingChain


class WearChain(Record):
    """States are every combination of a pace, a harmless episode or none, and a level of wear.

    Level 0 is sound. Once wear sets in, a unit climbs the levels at its pace, and never descends.

    Attributes:
        initial: `(states,)` for a new life.
        transition: `(states, states)`.
        means: `(2, 1 or 2, levels)` of the index and its contrast, without and with an episode.
        variances: Likewise.
        wear_risk: `(levels,)` the chance of failing by wear in one step.
        sudden_risk: The chance of failing in one step at any level.
        credence: The power on each reading's likelihood; below 1 as noise is autocorrelated.
    """

    initial: Array
    transition: Array
    means: Array
    variances: Array
    wear_risk: Array
    sudden_risk: Array
    credence: Array

    @property
    def heights(self) -> Array:
        """`(levels,)` the index that each level reads."""
        return self.means[0, 0]

    @property
    def markov(self) -> MixingChain:
        """The chain that the filter runs."""
        return MixingChain(self.initial, self.transition)

    def by_state(self, by_level: Array) -> Array:
        """Repeat `(levels, ...)` or `(2 * levels, ...)` values to `(states, ...)`."""
        return jnp.concatenate([by_level] * (len(self.initial) // len(by_level)))

    def log_likelihood(self, index: Array, failed: Array) -> Array:
        """`(states, units)` for one step's `(units, 2)` index, NaN if missing, and failures."""
        means, variances = self.means[..., None], self.variances[..., None]
        errors = self.tamed(index).T[:, None, None] - means
        reading = -0.5 * self.credence * (errors**2 / variances + jnp.log(variances))
        log_survival = (jnp.log1p(-self.wear_risk) + jnp.log1p(-self.sudden_risk))[:, None]
        outcome = jnp.where(failed, jnp.log(-jnp.expm1(log_survival)), log_survival)
        both = total(jnp.where(jnp.isnan(index).T[:, None, None], 0, reading)) + outcome
        return self.by_state(both.reshape(-1, len(index)))

    def tamed(self, index: Array) -> Array:
        """The index held to the levels' range, so that a wild value is merely an extreme one."""
        return jnp.clip(jnp.nan_to_num(index), jnp.array([-3, -6]), 1.1 * self.heights[-1])

    def update(self, expected: Array, index: Array) -> Array:
        """State probabilities `(states, units)`, given the index and that each unit survived."""
        evidence = self.log_likelihood(index, jnp.array(False))
        weighed = expected * jnp.exp(evidence - evidence.max(0))
        return weighed / weighed.sum(0)

    def predict(self, probs: Array, renewed: Array) -> Array:
        """State probabilities a step later."""
        moved = jnp.matmul(self.transition.T, probs, precision="highest")
        return jnp.where(renewed, self.initial[:, None], moved)

    def surviving(self) -> NDArray[np.floating]:
        """`(states, states)` the chance of surviving wear for a step, and then of each move.

        In float64 on the host, and rescaled, so that rounding is no risk of its own in high powers.
        """
        transition = np.asarray(self.transition, float)
        risk = np.resize(np.asarray(self.wear_risk, float), len(transition))
        return np.array((1 - risk)[:, None] * transition / transition.sum(1, keepdims=True))
