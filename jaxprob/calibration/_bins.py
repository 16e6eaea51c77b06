"""Bins of probability: (lo, hi], with the first one closed."""

from functools import reduce
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library, require
from jaxprob._select import sort_order
from jaxprob._weights import bin_sums, on_host, or_ones, ratio
from jaxprob.calibration._forecasts import Events

type Bins = Literal["width", "mass"] | ArrayLike
"""Equal-width bins, bins of equal weight, or increasing edges."""

_FEW_BINS = 32
"""Up to so many, comparing with every edge is many times as fast as a binary search."""


def bin_edges(events: Events, num_bins: int, bins: Bins) -> tuple[AnyArray, Array | bool]:
    """Return the edges, and whether they hold every probability.

    Equal-mass edges of `(n, k)` probabilities have a column for each class.
    """
    if not isinstance(bins, str):
        return _check_edges(bins, on_host(events.probs))
    if not isinstance(num_bins, int | np.integer) or num_bins < 1:
        raise ValueError(f"num_bins must be a whole number, at least 1; got {num_bins!r}")
    even = np.arange(num_bins + 1) / num_bins
    if bins == "width":
        return even, True
    if bins == "mass":
        return _quantile_edges(on_host(events.probs), events.weights, even[1:-1]), True
    raise ValueError(f"bins must be 'width', 'mass' or an array of edges; got {bins!r}")


def _check_edges(bins: ArrayLike, probs: AnyArray) -> tuple[AnyArray, Array | bool]:
    edges = on_host(as_floats(bins, "bins"))
    if edges.ndim != 1 or len(edges) < 2:
        raise ValueError(f"bins must list two or more edges (or pass num_bins); got {edges.shape}")
    ok = require((edges[1:] > edges[:-1]).all(), "the edges in bins must increase")
    p, ends = probs.clip(0, 1).astype(np.float32), edges.astype(np.float32)
    inside = (p >= ends[0]) & (p <= ends[-1])
    return edges, ok & require(inside, "probs must lie between the first and last edge of bins")


def _quantile_edges(probs: AnyArray, weights: AnyArray | None, shares: AnyArray) -> AnyArray:
    # Known values are sorted by NumPy, which on CPU is some 25 times as fast as XLA.
    xp = library(probs, weights)
    columns = xp.asarray(probs).T
    if weights is None:
        ranks = np.ceil(np.round(shares * len(probs), 6)).astype(int) - 1
        inner = xp.sort(columns)[..., ranks]
    else:
        order = sort_order(columns)
        below = xp.cumsum(xp.asarray(weights, dtype=float)[order], axis=-1)
        search = xp.vectorize(xp.searchsorted, signature="(n),(m)->(m)")
        ranks = search(below, shares * below[..., -1:] * (1 - 2e-7))
        inner = xp.take_along_axis(columns, xp.take_along_axis(order, ranks, -1), -1)
    ends = xp.zeros((1, *probs.shape[1:]), probs.dtype)
    edges: AnyArray = xp.concatenate([ends, inner.T.clip(0, 1), ends + 1])
    return edges


def bin_of(probs: Array, edges: Array) -> Array:
    """The bin of each probability. Edges are rounded as the values were, so 0.4 is on one."""
    inner = edges[1:-1].astype(probs.dtype)
    if not 0 < len(inner) <= _FEW_BINS:
        return jnp.searchsorted(inner, probs, method="scan_unrolled")
    return reduce(jnp.add, ((probs > edge).astype(jnp.int32) for edge in jnp.unstack(inner)))


class Binned(NamedTuple):
    """Events with their bins. Build and use it inside a compiled function."""

    probs: Array
    outcomes: Array
    weights: Array
    bins: Array
    num_bins: int

    def total(self, values: Array | float = 1.0) -> Array:
        """The weighted sum of `values` in each bin."""
        return bin_sums(self.weights * values, self.bins, self.num_bins)

    def mean(self, values: Array) -> Array:
        """The weighted mean of `values` in each bin, or zero in an empty one."""
        return ratio(self.total(values), self.total())

    def effective_counts(self) -> Array:
        """Kish's effective number of rows in each bin."""
        return ratio(self.total() ** 2, self.total(self.weights))

    def shares(self) -> Array:
        """Each bin's share of the weight."""
        return self.total() / self.weights.sum()

    def ece(self) -> Array:
        """The mean absolute gap between a bin's frequency and its probability."""
        return jnp.abs(self.total(self.outcomes - self.probs)).sum() / self.weights.sum()


def binned(probs: Array, outcomes: Array, weights: Array | None, edges: Array) -> Binned:
    """Place each event in its bin."""
    outcomes, weights = outcomes.astype(probs.dtype), or_ones(weights, probs)
    # With one bin and no weights both are constant, and XLA would sum them, slowly, as it compiles.
    bins = bin_of(probs, edges)
    weights, bins = jax.lax.optimization_barrier((weights, bins))  # type: ignore[no-untyped-call]
    return Binned(probs, outcomes, weights, bins, len(edges) - 1)
