"""The compiled programs that a host-driven study calls. Use them with float64 turned on."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jaxprob._arrays import padded_size
from jaxprob.bayesopt import _search, _surrogate

MIN_ROWS = 96
"""Each padded size costs a compile, which takes longer than hundreds of suggestions."""

# XLA's defaults compile slower, and spread these small matrices over threads at a loss.
_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_jit: Callable[..., Any] = partial(jax.jit, compiler_options=_OPTIONS)

fit, believe = _jit(_surrogate.fit), _jit(_surrogate.believe)
search, rank = _jit(_search.search), _jit(_search.rank)


def padded_rows(count: int) -> int:
    """The size of the arrays that hold `count` trials."""
    return padded_size(count, MIN_ROWS)
