"""The compiled programs that a host-driven study calls. Use them with float64 turned on."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxprob._arrays import padded_size
from jaxprob._threads import spawn
from jaxprob.bayesopt import _search, _surrogate, _tradeoffs
from jaxprob.bayesopt._cube import Cube
from jaxprob.gp._inputs import Data

MIN_ROWS = 96
"""Each padded size costs a compile, which takes longer than hundreds of suggestions."""

# XLA's defaults compile slower, and spread these small matrices over threads at a loss.
_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


@cache
def _options() -> dict[str, Any]:
    """XLA may rename an option in any release. Without them a study is slower, and no worse."""
    try:
        jax.jit(lambda: 0, compiler_options=_OPTIONS).lower().compile()
    except (jax.errors.JaxRuntimeError, ValueError):
        return {}
    return _OPTIONS


@cache
def _compiled(function: Callable[..., Any]) -> Any:
    return jax.jit(function, compiler_options=_options())


def _program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on first use, since trying the options starts JAX's backend."""
    return lambda *args: _compiled(function)(*args)


fit, believe = _program(_surrogate.fit), _program(_surrogate.believe)
search, rank = _program(_search.search), _program(_search.rank)
search_front = _program(_tradeoffs.search)
standings = _program(_search.Beliefs.standings)


@cache
def compile_together(rows: int, width: int, objectives: int) -> None:
    """Compile `fit` in another thread, while this one does `search` for objectives alone."""
    column, flags = np.zeros(rows), np.zeros(rows, bool)
    cube = jax.device_put(
        Cube._make([*np.zeros((2, width)), *np.zeros((3, width), bool), np.ones(width)])
    )
    data, start = (
        Data(np.zeros((rows, width)), column, flags),
        _surrogate.prior_hyperparameters(width),
    )
    example = data, cube, np.array(start), np.zeros(2, int), False, _surrogate.NOISE, None
    lowered = _compiled(_surrogate.fit).lower(*example)
    compiling = spawn(lowered.compile)
    model = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), lowered.out_info)
    draws = np.zeros(_search.draws_shape(width))
    if objectives == 1:
        beliefs = _search.Beliefs(model, (), flags, column)
        _compiled(_search.search).lower(beliefs, cube, draws, False, False).compile()
    else:
        boxes, leaders = _tradeoffs.Boxes.empty(objectives), np.zeros((_search.GROUP_SIZE, width))
        front = _tradeoffs.Tradeoffs((model,) * objectives, (), column, None, boxes, leaders, True)
        _compiled(_tradeoffs.search).lower(front, cube, draws, False, False).compile()
    compiling.result()


def padded_rows(count: int) -> int:
    """The size of the arrays that hold `count` trials."""
    return padded_size(count, MIN_ROWS)
