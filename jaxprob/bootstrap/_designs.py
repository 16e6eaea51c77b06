"""Ways to resample. Each picks units, which stand for rows, and always yields `n` rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, as_groups, check_level, is_traced, require
from jaxprob._record import Record, static
from jaxprob.bootstrap._draws import random_below


class Worth(NamedTuple):
    """What the ends of an interval need to know of a design. None of it is static.

    Attributes:
        rows: How many there are.
        pieces: About how many independent pieces they make.
        stretch: The factor by which intervals grow because those pieces are few.
        plain: Whether rows are independent and alike.
    """

    rows: int
    pieces: float
    stretch: Array | float = 1.0
    plain: bool = False


class Design(Record):
    """Independent rows, and the base of the other designs, which pick from `num_units`."""

    count: int = static()
    num_units: int = static()
    worth: Worth

    def picks(self, seed: Array) -> Array:
        """The units of one resample. `num_units` marks a pick that went unused."""
        return random_below(seed, jnp.arange(self.count), self.count)

    def rows(self, seed: Array) -> Array:
        """The rows of that resample."""
        return self.picks(seed)

    def units_per_pick(self) -> float:
        """How many units there are for each pick."""
        return 1.0


class Strata(Design):
    """Each row is replaced by one from its own stratum."""

    order: AnyArray
    starts: AnyArray
    sizes: AnyArray

    def picks(self, seed: Array) -> Array:
        """Rows, in the strata of the rows that they replace."""
        places = self.starts + random_below(seed, jnp.arange(self.count), self.sizes)
        return jnp.asarray(self.order)[places]


class Clusters(Design):
    """Whole clusters are drawn until the rows are filled, the last one cut short if need be."""

    order: AnyArray
    starts: AnyArray
    sizes: AnyArray
    num_picks: int = static()

    def picks(self, seed: Array) -> Array:
        """Clusters."""
        picks, _, offsets = self._layout(seed)
        return jnp.where(offsets < self.count, picks, self.num_units)

    def rows(self, seed: Array) -> Array:
        """The clusters' rows, end to end."""
        picks, sizes, offsets = self._layout(seed)
        starts = jnp.asarray(self.starts)[picks]
        # The place in `order` rises by one a row, and jumps where a new cluster begins.
        jumps = starts - jnp.append(0, (starts + sizes)[:-1])
        steps = jnp.ones(self.count, jumps.dtype).at[offsets].add(jumps, mode="drop")
        return jnp.asarray(self.order)[(jnp.cumsum(steps) - 1) % self.count]

    def _layout(self, seed: Array) -> tuple[Array, Array, Array]:
        picks = random_below(seed, jnp.arange(self.num_picks), self.num_units)
        sizes = jnp.asarray(self.sizes)[picks]
        return picks, sizes, jnp.cumsum(sizes) - sizes


class Blocks(Design):
    """Runs of consecutive rows, wrapping round the end so that every row is as likely."""

    length: int = static()

    def picks(self, seed: Array) -> Array:
        """The first row of each block."""
        return random_below(seed, jnp.arange(-(-self.count // self.length)), self.count)

    def rows(self, seed: Array) -> Array:
        """The blocks' rows, end to end."""
        rows = (self.picks(seed)[:, None] + jnp.arange(self.length)).ravel()[: self.count]
        return jnp.where(rows < self.count, rows, rows - self.count)

    def units_per_pick(self) -> float:
        """The block length."""
        return self.length


def choose_design(
    count: int, level: float, strata: Any, clusters: Any, block_length: int | None
) -> Design:
    """Check the options of `interval`, and lay out the design that they ask for."""
    check_level(level)
    if sum(option is not None for option in (strata, clusters, block_length)) > 1:
        raise ValueError("give at most one of strata, clusters and block_length")
    if strata is not None:
        return _strata(as_groups(strata, "strata", count))
    if clusters is not None:
        return _clusters(as_groups(clusters, "clusters", count), level)
    if block_length is None:
        return Design(count, count, Worth(count, float(count), plain=True))
    if not isinstance(block_length, int | np.integer) or not 1 <= block_length <= count / 2:
        raise ValueError(f"block_length must be a whole number from 1 to {count // 2}")
    pieces = count / block_length
    return Blocks(count, count, _few_pieces(count, pieces, level), int(block_length))


def _strata(labels: AnyArray) -> Strata:
    xp, count = labels.__array_namespace__(), len(labels)
    order = xp.argsort(labels, stable=True)
    starts = xp.searchsorted(labels[order], labels)
    sizes = xp.searchsorted(labels[order], labels, side="right") - starts
    free = count - (starts[order] == xp.arange(count)).sum()
    require(free > 0, "every row is in a stratum of its own, so no resample can differ")
    # A stratum of m rows shows only (m - 1) / m of its variance.
    return Strata(
        count, count, Worth(count, float(count), (count / free) ** 0.5), order, starts, sizes
    )


def _clusters(labels: AnyArray, level: float) -> Clusters:
    if is_traced(labels):
        raise ValueError("clusters set array shapes, so they can't be traced: close over them")
    order, count = np.argsort(labels, kind="stable"), len(labels)
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    if len(sizes) < 2:
        raise ValueError("clusters must name at least two groups")
    # Enough to fill the rows always, or else all but once in about 20,000 resamples.
    num_picks = min(-(-count // int(sizes.min())), 10 * len(sizes))
    worth = _few_pieces(count, max(count**2 / float(sizes @ sizes), 2.0), level)
    return Clusters(count, len(sizes), worth, order, starts, sizes, num_picks)


def _few_pieces(count: int, pieces: float, level: float) -> Worth:
    """Stretch so that the bootstrap's interval for a mean of so many pieces becomes Student's."""
    from scipy.special import ndtri, stdtrit

    upper = (1 + level) / 2
    stretch = (pieces / (pieces - 1)) ** 0.5 * stdtrit(pieces - 1, upper) / ndtri(upper)
    return Worth(count, pieces, float(stretch))
