"""Scores of candidate labels, for one row of class probabilities.

Each is the published score less 1. Summing the small probabilities after a label, rather than the
large ones before it, keeps confident rows apart in float32.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from jaxprob._record import Record, static
from jaxprob.conformal._select import least_float

type ScoreName = Literal["lac", "aps", "raps"]


class LabelScore(Record):
    """A score function. Labels of equal probability always score alike.

    Attributes:
        penalty: What RAPS adds for each place in the ranking after `free_labels`; else None.
        free_labels: How many places are not penalised.
        name: "lac", "aps" or "raps".
        tight: Whether, without randomising, calibration leaves out the true label's own mass.
    """

    penalty: Array | None
    free_labels: Array | None
    name: ScoreName = static()
    tight: bool = static()

    def of_candidate(self, probs: Array, own: Array, share: Array | float | None) -> Array:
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

    def of_truth(self, probs: Array, own: Array, share: Array | None) -> Array:
        """The calibration score of the true label, never below its score as a candidate."""
        score = self.of_candidate(probs, own, share)
        if self.name == "lac" or share is not None:
            return score
        score += _rounding(score)
        if self.tight:
            return score
        # Just under the mass through the label, so that a set stops on reaching the threshold.
        through = self.of_candidate(probs, own, 1.0)
        return jnp.maximum(score, through - jnp.maximum(_rounding(through), 1e-37))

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


def _rounding(score: Array) -> Array:
    """How far a sum can move when the compiler adds its terms in another order."""
    return 4 * jnp.finfo(score.dtype).eps * abs(score)
