"""Intervals for scores and their differences, from each row's influence on them.

They are in closed form, so that clusters, slices and any number of models cost no resampling.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri, stdtr, stdtrit

from jaxprob._arrays import Floats

_FEWEST_DOF = 8
POWER = 0.8
"""The chance that as many rows as `more_needed` asks for would show a gap of the size seen."""


class Estimate(NamedTuple):
    """A figure and its interval, whose ends are NaN if there are too few rows for one."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.low):
            return f"{self.value:z.4g} [too few]"
        size = self.high - self.low or abs(self.value) or 1
        decimals = int(np.clip(1 - np.floor(np.log10(size)), 4 if size < 1 else 0, 30))
        value, low, high = (f"{x:z.{decimals + (1 <= size < 100)}f}" for x in self)
        return f"{value} [{low}, {high}]"

    def excludes(self, value: float) -> bool:
        """Whether the interval rules out `value`."""
        return self.low > value or self.high < value


class Sample(NamedTuple):
    """Some rows: their positions, weights that sum to 1, and cluster numbers or None."""

    rows: NDArray[np.intp]
    weights: Floats
    clusters: NDArray[np.intp] | None

    def where(self, wanted: NDArray[Any]) -> Self:
        """Those that are `wanted`, which has a flag for every row of the data."""
        kept = wanted[self.rows]
        weights, clusters = self.weights[kept], self.clusters
        if clusters is not None:
            clusters = np.unique(clusters[kept], return_inverse=True)[1]
        return type(self)(self.rows[kept], weights / weights.sum(), clusters)

    def totals(self, values: Floats) -> Floats:
        """The sum over each independent unit: a cluster, or else a row."""
        return values if self.clusters is None else np.bincount(self.clusters, values)

    @property
    def num_units(self) -> int:
        """How many clusters, or else rows, there are."""
        return len(self.rows) if self.clusters is None else int(self.clusters.max()) + 1


class Statistic(NamedTuple):
    """A figure, and each row's weighted first-order effect on it.

    Attributes:
        is_share: It lies in [0, 1], and may rest on few events.
    """

    value: float
    influence: Floats
    is_share: bool = False

    def minus(self, other: "Statistic") -> "Statistic":
        """The paired difference."""
        both_shares = self.is_share and other.is_share
        return Statistic(self.value - other.value, self.influence - other.influence, both_shares)


class _Spread(NamedTuple):
    std_error: float
    dof: float
    acceleration: float

    def reach(self, level: float) -> float:
        """Student's quantile for a central interval."""
        return float(stdtrit(self.dof, (1 + level) / 2))


def _spread(statistic: Statistic, sample: Sample) -> _Spread:
    """Bell and McCaffrey's standard error, with Kish's count of units for its freedom."""
    shares = sample.totals(sample.weights)
    if shares.max() > 1 - 1e-12:
        return _Spread(np.nan, np.nan, np.nan)
    effects = sample.totals(statistic.influence) / np.sqrt(1 - shares)
    std_error = float(np.linalg.norm(effects))
    scaled = effects / (std_error or 1)
    squares, dof = scaled * scaled, max(_count(shares) - 1, 1)
    # Satterthwaite: where a few rows carry the variance, it is itself poorly known.
    if not statistic.is_share and (unevenness := squares @ squares - 1 / len(squares)) > 0:
        dof = min(dof, max(2 / unevenness, _FEWEST_DOF))
    return _Spread(std_error, dof, float(scaled @ squares) / 6)


def _count(weights: Floats) -> float:
    return float(1 / (weights @ weights))


def estimate(statistic: Statistic, sample: Sample, level: float) -> Estimate:
    """An interval for one model's score."""
    spread = _spread(statistic, sample)
    if not statistic.is_share:
        return _abc(statistic.value, spread, level)
    # Korn and Graubard: the exact interval, on as many independent trials as give this variance.
    share, rows = min(max(statistic.value, 0), 1), max(_count(sample.weights), 2)
    trials = spread.dof + 1
    if spread.std_error > 1e-12:
        few_units = stdtrit(rows - 1, (1 + level) / 2) / spread.reach(level)
        trials = share * (1 - share) * (few_units / spread.std_error) ** 2 * rows / (rows - 1)
    hits, misses, tail = share * trials, (1 - share) * trials, (1 - level) / 2
    low = betaincinv(hits, misses + 1, tail) if hits else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses else 1
    return Estimate(share, float(low), float(high))


def difference(gap: Statistic, sample: Sample, level: float) -> Estimate:
    """An interval for `a.minus(b)`."""
    spread = _spread(gap, sample)
    if not gap.is_share:
        return _abc(gap.value, spread, level)
    # Bonett and Price: one more disagreement each way, for models that seldom disagree.
    pairs = _count(sample.weights)
    disagreements = pairs * ((pairs - 1) * spread.std_error**2 + gap.value**2)
    centre = gap.value * pairs / (pairs + 2)
    variance = ((disagreements + 2) / (pairs + 2) - centre**2) / (pairs + 2)
    reach = spread.reach(level) * np.sqrt(variance)
    return Estimate(gap.value, *np.clip([centre - reach, centre + reach], -1, 1).tolist())


def _abc(value: float, spread: _Spread, level: float) -> Estimate:
    """DiCiccio and Efron's ABC interval for a mean: the BCa bootstrap, without its resamples."""
    shifted = spread.acceleration + spread.reach(level) * np.array([-1, 1])
    # With very few units Student's quantile is so large that the correction would turn back.
    skew = np.clip(spread.acceleration * shifted, -0.5, 0.5)
    return Estimate(value, *(value + spread.std_error * shifted / (1 - skew) ** 2).tolist())


def p_value(statistic: Statistic, sample: Sample) -> float:
    """Student's two-sided test that the statistic is zero."""
    spread = _spread(statistic, sample)
    return float(2 * stdtr(spread.dof, -abs(statistic.value) / (spread.std_error or np.inf)))


def design_effect(statistic: Statistic, sample: Sample) -> float:
    """How many times its variance is that which independent rows would give, and at least 1."""
    alone = _spread(statistic, sample._replace(clusters=None)).std_error
    return max((_spread(statistic, sample).std_error / (alone or np.inf)) ** 2, 1)


def more_needed(gap: Estimate, sample: Sample, level: float) -> float:
    """How many more units would settle a tie, if the true gap is the one seen. Infinite for 0."""
    if not gap.value or np.isnan(gap.low):
        return np.inf
    reach = ndtri((1 + level) / 2)
    std_error = (gap.value - gap.low if gap.value > 0 else gap.high - gap.value) / reach
    growth = ((reach + ndtri(POWER)) * std_error / gap.value) ** 2
    return float(np.ceil(sample.num_units * (growth - 1)))
