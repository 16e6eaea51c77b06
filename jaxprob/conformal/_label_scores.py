"""Scores of candidate labels, for one row of class probabilities.

Each is the published score less 1. Summing the small probabilities after a label, rather than the
large ones before it, keeps confident rows apart in float32.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from jaxprob._arrays import epsilon
from jaxprob._record import Record, static
from jaxprob._select import least_float

type ScoreName = Literal["lac", "aps", "raps"]


class LabelScore(Record):
    """A score function. Labels of equal probability always score alike.

    Attributes:
        penalty: What RAPS adds for each place in the ranking after `free_labels`; else None.
        free_labels: How many places are not penalised.
        name: "lac", "aps" or "raps".
        tight: Whether calibration leaves out the true label's own mass.
    """

    penalty: Array | None
    free_labels: Array | None
    name: ScoreName = static()
    tight: bool = static()

    def of_candidate(self, probs: Array, own: Array, share: Array | None) -> Array:
        """The score of a label of probability `own`, counting `share` of its mass, or none."""
        if self.name == "lac":
            return -own
        if share is None:
            score = -jnp.where(probs <= own, probs, 0).sum()
        else:
            tied = jnp.where(probs == own, (1 - share) * probs, 0)
            score = -jnp.where(probs < own, probs, tied).sum()
        if self.penalty is None or self.free_labels is None:
            return score
        place = 1 + jnp.sum(probs > own, dtype=probs.dtype)
        return score + (self.penalty * jnp.maximum(place - self.free_labels, 0)).astype(score.dtype)

    def of_truth(self, probs: Array, own: Array, share: Array) -> Array:
        """The calibration score of the true label, never below its score as a candidate."""
        before = self.of_candidate(probs, own, None)
        if self.name == "lac":
            return before
        # A sum moves this much when the compiler adds its terms in another order.
        before += 4 * epsilon(before) * abs(before)
        return before if self.tight else jnp.maximum(before, self.of_candidate(probs, own, share))

    def members(self, probs: Array, share: Array | None, threshold: Array) -> Array:
        """Which labels score within a threshold, or within one each if it is `(k,)`."""
        if self.name == "lac":
            return -probs <= threshold
        if threshold.ndim or len(probs) <= 32:
            scores = lax.map(lambda own: self.of_candidate(probs, own, share), probs)
            return jnp.asarray(scores <= threshold)
        # Scores fall as probability rises, so a set is a cut-off, found without sorting.
        return probs >= least_float(
            lambda own: self.of_candidate(probs, own, share) <= threshold, probs.dtype
        )
