"""The precision that a Cholesky factor needs, which is more than JAX gives by default."""

from collections.abc import Callable
from inspect import getfullargspec
from typing import Any, cast

import jax
import numpy as np

from jaxprob._arrays import is_traced
from jaxprob._precision import exact_products


def precise_jit[F](function: F) -> F:
    """Compile `function`, to run in float64 when given NumPy float64 arrays and no tracers.

    In a float32 process the results are then NumPy arrays, since JAX would round its own.
    Keyword-only arguments are static.
    """
    plain = cast(Callable[..., Any], function)
    compiled = jax.jit(exact_products(plain), static_argnames=getfullargspec(plain).kwonlyargs)

    def call(*args: Any, **options: Any) -> Any:
        leaves = jax.tree.leaves(args)
        wide = any(isinstance(a, np.ndarray) and a.ndim and a.dtype == np.float64 for a in leaves)
        if not wide or is_traced(args) or jax.enable_x64.value:
            return compiled(*args, **options)
        # JAX remembers, by identity, the float32 form of an array that compiled code closed over.
        args = jax.tree.map(lambda a: a.view() if isinstance(a, np.ndarray) else a, args)
        with jax.core.eval_context(), jax.enable_x64(True):
            return jax.device_get(compiled(*args, **options))

    return cast(F, call)
