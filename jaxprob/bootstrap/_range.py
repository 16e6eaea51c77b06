"""Keep an interval that was stretched for few clusters or blocks within its statistic's range.

The range of a user's statistic is unknown, so it is probed. Data whose columns are shifted and
scaled take a mean anywhere, but never take a correlation past 1, or a variance below 0.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.bootstrap._bounds import Summary, contrast
from jaxprob.bootstrap._designs import Design
from jaxprob.bootstrap._resampling import Flattened

_PROBES = 256
_LOG_SCALE, _SHIFT = 2.0, 3.0
"""The spread of a probe's log scale, and of its shift in the column's standard deviations."""


@jax.jit
def within_range(
    summary: Summary, statistic: Flattened, models: tuple[Any, ...], seeds: Array, design: Design
) -> Summary:
    """Cut each end back to the furthest value that the statistic has been seen to take."""
    leaves, structure = jax.tree.flatten(models)

    def probe(seed: Array) -> Array:
        rows = design.rows(seed)
        keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), len(leaves))
        moved = [_moved(key, leaf)[rows] for key, leaf in zip(keys, leaves, strict=True)]
        return contrast(statistic(jax.tree.unflatten(structure, moved)).T)

    probed = jax.lax.stop_gradient(jax.lax.map(probe, jnp.resize(seeds, (_PROBES, 2))))
    seen = jnp.hstack([probed.T, summary.replicates, summary.estimate[:, None]])
    seen = jnp.where(jnp.isfinite(seen), seen, jnp.nan)
    return summary._replace(
        low=jnp.maximum(summary.low, jnp.nanmin(seen, axis=1)),
        high=jnp.minimum(summary.high, jnp.nanmax(seen, axis=1)),
    )


def _moved(key: Array, leaf: Array) -> Array:
    """Each column, shifted and scaled at random. Whole numbers stay whole, and shares shares."""
    values = leaf.astype(float)
    scale, shift = jax.random.normal(key, (2, *leaf.shape[1:]), values.dtype)
    centre, spread = jnp.nanmean(values, axis=0), jnp.nanstd(values, axis=0)
    moved = centre + jnp.exp(_LOG_SCALE * scale) * (values - centre + _SHIFT * shift * spread)
    is_share = ~((values < 0) | (values > 1)).any(axis=0)
    is_whole = (values == values.round()).all(axis=0)
    moved = jnp.where(is_share, moved.clip(0, 1), moved)
    return jnp.where(is_whole, moved.round(), moved).astype(leaf.dtype)
