"""Checks on what the GP functions receive."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_floats,
    library,
    require,
    require_finite,
)
from jaxprob.gp._kernel import Kernel, version

MAX_ROWS = 20_000
BLOCK_ROWS = 2048
"""Longer data are worked on in blocks of about this many rows."""


class Data(NamedTuple):
    """`(n, d)` inputs, `(n,)` outputs and the `(n,)` rows that count."""

    x: Any
    y: Any
    mask: Any

    def cleaned(self) -> "Data":
        """Overwrite masked rows, whose NaN would otherwise reach the gradients."""
        y = jnp.where(self.mask, self.y, 0)
        x = jnp.where(self.mask[:, None], self.x, self.x[jnp.argmax(self.mask)])
        dtype = jnp.result_type(x, y)
        return Data(jnp.nan_to_num(x).astype(dtype), y.astype(dtype), self.mask)


class Problem(NamedTuple):
    """What `fit` was given, checked. `noise` and `prior_mean` are None unless they are known."""

    data: Data
    kernel: Kernel
    noise: AnyArray | None
    prior_mean: AnyArray | None
    held: tuple[str, ...]
    num_restarts: int
    max_iters: int

    @property
    def version(self) -> Hashable:
        """The kernel's, for compiled code."""
        return version(self.kernel, self.data.x.shape[1])


def in_blocks(rows: Array) -> Array:
    """Add a leading axis of equal blocks, the last of which is filled with the final row."""
    count = max(-(-len(rows) // BLOCK_ROWS), 1)
    size = -(-len(rows) // count)
    filling = jnp.repeat(rows[-1:], count * size - len(rows), axis=0)
    return jnp.concatenate([rows, filling]).reshape(count, size, *rows.shape[1:])


def require_few_rows(data: Data) -> None:
    """Refuse more rows than an exact GP can hold."""
    if len(data.y) > MAX_ROWS:
        raise ValueError(
            f"an exact GP takes at most {MAX_ROWS} rows; got {len(data.y)}. gp.fit takes more, "
            "unless sparse=False"
        )


def as_points(x: ArrayLike, columns: int | None = None) -> AnyArray:
    """Return `(n, d)` points; a vector is `n` points in one dimension."""
    points = as_floats(x, "x", ndim=(1, 2))
    points = points[:, None] if points.ndim == 1 else points
    if columns is not None:
        if points.shape[1] != columns:
            raise ValueError(f"x must have shape (n, {columns}); got {np.shape(x)}")
        require_finite(points, "x")
    return points


def as_data(x: ArrayLike, y: ArrayLike, mask: ArrayLike | None) -> tuple[Data, Array | bool]:
    """Return the data, and a flag for `nan_unless`."""
    points, values = as_points(x), as_floats(y, "y", ndim=1)
    used = np.ones(len(values), bool) if mask is None else as_array(mask, "mask", ndim=1)
    if not len(points) == len(values) == len(used) > 0:
        sizes = f"{len(points)}, {len(values)} and {len(used)}"
        raise ValueError(
            f"x, y and mask must have the same number of rows, at least 1; got {sizes}"
        )
    if used.dtype != bool:
        raise ValueError(f"mask must be boolean; got {used.dtype}")
    xp = library(points, values, used)
    finite = xp.isfinite(points).all(axis=1) & xp.isfinite(values)
    ok = require(finite | ~xp.asarray(used), "x and y must be finite, or left out by mask")
    return Data(points, values, used), ok


def as_kernel(kernel: Kernel) -> tuple[Kernel, Array | bool]:
    """Return the kernel with one array for each hyperparameter, and a flag for `nan_unless`."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a gp.Kernel such as gp.RBF(); got {kernel!r}")
    ok: Array | bool = True

    def convert(path: Any, leaf: Any) -> AnyArray:
        nonlocal ok
        name = f"kernel{jax.tree_util.keystr(path)}"
        value = as_floats(leaf, name)
        if is_place(path):
            ok &= require_finite(value, name)
        else:
            ok &= require((value > 0) & (value < np.inf), f"{name} must be positive and finite")
        return value

    listed = jax.tree.map_with_path(convert, kernel, is_leaf=lambda v: isinstance(v, list | tuple))
    return listed, ok


def is_place(path: Any) -> bool:
    """Whether this leaf of a kernel is a place, which may have any sign and is not learned."""
    return jax.tree_util.keystr(path[-1:], simple=True) == "origin"


def as_noise(noise_variance: ArrayLike, rows: int) -> tuple[AnyArray, Array | bool]:
    """Return a scalar or one variance for each row, and a flag for `nan_unless`."""
    noise = as_floats(noise_variance, "noise_variance")
    if noise.shape not in ((), (rows,)):
        raise ValueError(f"noise_variance must be a scalar or ({rows},); got {noise.shape}")
    return noise, require((noise >= 0) & (noise < np.inf), "noise_variance must be finite and >= 0")
