"""A flexible basis for each feature, whatever its units, skew or gaps."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record

_KNOTS = 24
_MOST_RAMPS, _FEWEST_RAMPS, _COLUMNS_FOR_RAMPS = 6, 3, 420
_MOST_LEVELS = 60
_PADDING = 32


class Role(IntEnum):
    """What a column does for its feature. Each has its own prior variance."""

    TREND = 0
    BEND = 1
    GAP = 2
    LEVEL = 3


class Basis(Record):
    """A feature becomes its rank, from 0 to 1. Its columns are a line and ramps in that rank.

    Attributes:
        knots: `(features, knots)` values, and `rises`, `(features, knots - 1)`, the rank gained
            from each to the next.
        typical: `(features,)` the value that stands in for a missing one.
        feature: `(columns,)` which feature each column reads, and `role`, its `Role`.
        low: `(columns,)` the rank at which a ramp starts, or the code of a level.
        width: `(columns,)` of a ramp.
        centre: `(columns,)` the mean, which is subtracted.
        used: `(columns,)` False in the padding.
    """

    knots: Floats
    rises: Floats
    typical: Floats
    feature: NDArray[np.int32]
    role: NDArray[np.int32]
    low: Floats
    width: Floats
    centre: Floats
    used: NDArray[np.bool_]

    @classmethod
    def of(cls, features: Floats, weights: Floats, categories: Sequence[int]) -> Self:
        """Place the knots at the weighted quantiles of `(rows, features)` values."""
        count = features.shape[1]
        knots, rises = np.zeros((count, _KNOTS)), np.zeros((count, _KNOTS - 1))
        typical, columns = np.zeros(count), list[tuple[int, Role, float, float]]()
        ramps = int(np.clip(_COLUMNS_FOR_RAMPS // max(count, 1), _FEWEST_RAMPS, _MOST_RAMPS))
        for f, values in enumerate(features.T):
            known = ~np.isnan(values)
            if not known.any() or (known.all() and np.ptp(values) == 0):
                continue
            if f in categories:
                codes, sizes = np.unique(values[known], return_counts=True)
                columns += [(f, Role.LEVEL, c, 1) for c in codes[np.argsort(-sizes)[:_MOST_LEVELS]]]
                continue
            cuts, gains, typical[f] = _ranks(values[known], weights[known])
            knots[f] = np.pad(cuts, (0, _KNOTS - len(cuts)), "edge")
            rises[f, : len(gains)] = gains
            if len(cuts) > 1:
                columns.append((f, Role.TREND, 0, 1))
            if len(cuts) > 2:
                columns += [(f, Role.BEND, r / ramps, 1 / ramps) for r in range(ramps)]
            if not known.all():
                columns.append((f, Role.GAP, 0, 1))
        size = (len(columns) // _PADDING + 1) * _PADDING
        feature, role, low, width = np.array(
            columns + [(0, Role.TREND, 0, 1)] * (size - len(columns))
        ).T
        return cls(
            knots=knots.astype(np.float32),
            rises=rises.astype(np.float32),
            typical=typical.astype(np.float32),
            feature=feature.astype(np.int32),
            role=role.astype(np.int32),
            low=low.astype(np.float32),
            width=width.astype(np.float32),
            centre=np.zeros(size, np.float32),
            used=np.arange(size) < len(columns),
        )

    def columns(self, features: Array) -> Array:
        """`(rows, columns)` from `(rows, features)`."""
        missing = jnp.isnan(features)
        values = jnp.where(missing, self.typical, features)
        spans = jnp.maximum(jnp.diff(self.knots), 1e-30)
        rank = jnp.zeros(values.shape)
        for k in range(_KNOTS - 1):
            rank += self.rises[:, k] * jnp.clip((values - self.knots[:, k]) / spans[:, k], 0, 1)
        ramp = jnp.clip((rank[:, self.feature] - self.low) / self.width, 0, 1)
        own = features[:, self.feature]
        cases = [self.role == Role.GAP, self.role == Role.LEVEL]
        raw = jnp.where(cases[0], jnp.isnan(own), jnp.where(cases[1], own == self.low, ramp))
        return (raw - self.centre) * self.used


def _ranks(values: Floats, weights: Floats) -> tuple[Floats, Floats, float]:
    """Distinct quantiles, the rank gained between them, and the median."""
    order = np.argsort(values)
    mass = np.cumsum(weights[order]) / weights.sum()
    shares = (1 - np.cos(np.linspace(0.1, np.pi - 0.1, _KNOTS))) / 2  # Closer in the tails.
    quantiles = values[order][np.searchsorted(mass, shares).clip(max=len(values) - 1)]
    cuts, ties = np.unique(quantiles, return_counts=True)
    # A value that most rows share, such as a count of zero, is set apart, but not by its full mass.
    gains = np.sqrt((ties[1:] + ties[:-1]) / 2)
    return cuts, gains / max(gains.sum(), 1e-30), float(values[order][np.searchsorted(mass, 0.5)])
