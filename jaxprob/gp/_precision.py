"""Keep NumPy float64 data in float64, which a Cholesky factor needs more than most arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxprob._arrays import is_traced


def run[T](function: Callable[..., T], *args: Any, **static: Any) -> T:
    """Call a compiled function, in float64 if it is given NumPy float64 arrays and no tracers.

    In a float32 process the results are then NumPy arrays, since JAX would round its own.
    """
    call = jax.default_matmul_precision("highest")(partial(function, **static))
    leaves = jax.tree.leaves(args)
    wide = any(isinstance(a, np.ndarray) and a.ndim and a.dtype == np.float64 for a in leaves)
    if not wide or is_traced(args) or jax.enable_x64.value:
        result: T = call(*args)
        return result
    # JAX remembers, by identity, the float32 form of an array that compiled code has closed over.
    args = jax.tree.map(lambda a: a.view() if isinstance(a, np.ndarray) else a, args)
    with jax.core.eval_context(), jax.enable_x64(True):
        result = jax.device_get(call(*args))
    return result
