"""One multiplier on every hazard in the fleet, which follows the failures as they come.

Its log is an autoregression, with a step each horizon. How much it moves, and how long a move
lasts, differ from fleet to fleet, so the filter weighs a few kinds as well as the level itself.
"""

from typing import Self

import numpy as np

from jaxprob._arrays import Floats
from jaxprob._record import Record

_LOGS = np.linspace(-3, 3, 61)
# For each kind: the long-run spread of the log, its correlation over a horizon, and its prior.
_SPREADS, _CORRELATIONS, _PRIOR = np.array(
    [(0.03, 0.5, 0.5), (0.3, 0.0, 0.1), (0.3, 0.95, 0.2), (0.7, 0.97, 0.15), (1.0, 0.85, 0.05)]
).T
# A fleet that has always been steady can still begin to drift.
_CHANGE_OF_KIND = 0.01


def _normal(means: Floats, spreads: Floats) -> Floats:
    density = np.exp(-0.5 * ((_LOGS - means[..., None]) / spreads[..., None]) ** 2) + 1e-300
    return np.array(density / density.sum(-1, keepdims=True))


class Level(Record):
    """What is believed about the multiplier for the coming horizon.

    Attributes:
        probs: `(kinds, levels)`.
    """

    probs: Floats

    @classmethod
    def prior(cls) -> Self:
        """Before any evidence."""
        return cls(_PRIOR[:, None] * _normal(0 * _SPREADS, _SPREADS))

    @classmethod
    def steady(cls) -> Self:
        """A multiplier that has so far been 1."""
        return cls(_PRIOR[:, None] * np.isclose(_LOGS, 0))

    def unsure_of_its_kind(self) -> Self:
        """Half way back to the prior on kinds.

        A model absorbs part of the drift in the history that it was fitted on, so that history
        makes a fleet look steadier than its future will be.
        """
        return self.replace(probs=(self.probs + self.prior().probs) / 2)

    @property
    def mean(self) -> float:
        """The multiplier to forecast with."""
        return float(self.probs.sum(0) @ np.exp(_LOGS))

    def update(self, survived: float, failed: Floats) -> Self:
        """Take one horizon's outcomes, and move on to the next.

        Args:
            survived: The sum of the forecast hazards over the time that units survived.
            failed: `(failures,)` the forecast hazard of each unit that failed.
        """
        levels = np.exp(_LOGS)
        fit = np.log(-np.expm1(-np.outer(levels, failed) - 1e-12)).sum(1) - levels * survived
        probs = self.probs * np.exp(fit - fit.max()) + 1e-300
        probs /= probs.sum()
        probs += _CHANGE_OF_KIND * (_PRIOR[:, None] * probs.sum(0) - probs)
        return self.replace(probs=np.einsum("kl,klm->km", probs, _moves()))

    def paths(self, rng: np.random.Generator, count: int, horizons: int) -> Floats:
        """`(horizons, count)` draws of the multiplier in each of the coming horizons."""
        drawn = rng.choice(self.probs.size, count, p=self.probs.ravel() / self.probs.sum())
        kind, level = np.unravel_index(drawn, self.probs.shape)
        logs, correlation = [_LOGS[level]], _CORRELATIONS[kind]
        for _ in range(horizons - 1):
            shock = _SPREADS[kind] * np.sqrt(1 - correlation**2) * rng.standard_normal(count)
            logs.append(correlation * logs[-1] + shock)
        return np.array(np.exp(logs))


def _moves() -> Floats:
    """`(kinds, levels, levels)` the chance of each move in a horizon."""
    shocks = _SPREADS * np.sqrt(1 - _CORRELATIONS**2)
    return _normal(_CORRELATIONS[:, None] * _LOGS, shocks[:, None])
