"""BlackJAX's NUTS, with chains in threads and one metric learned from all of them.

The compiled program is one chain's next few transitions, in whitened coordinates. Warm-up and
sampling share it, whatever their lengths and the number of chains.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc import nuts
from jax import Array
from numpy.typing import NDArray

from jaxprob._progress import progress
from jaxprob.inference._metric import Metric, learn_metric, unit_metric
from jaxprob.inference._problem import Layout, Problem

MAX_DEPTH = 10
_CHUNK = 50


class _Plan(NamedTuple):
    length: int
    adapt: bool
    max_depth: int


@jax.jit
def _advance(
    problem: Problem,
    layout: Layout,
    metric: Metric,
    plan: _Plan,
    target: float,
    seed: Array,
    position: Array,
    step_size: Array,
) -> tuple[Array, dict[str, Array]]:
    """Up to `_CHUNK` transitions from `position`. Returns the tuned step size and their records."""
    kernel = nuts.build_kernel()
    begin, tune, finish = dual_averaging_adaptation(target)
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")

    def log_density(white: Array) -> Array:
        return problem.log_density(layout, position + metric.colour(white))

    def transition(index: Array, state: Any, tuning: Any) -> tuple[Any, Any, dict[str, Array]]:
        size = jnp.where(plan.adapt, jnp.exp(tuning.log_step_size), step_size)
        state, info = kernel(
            jax.random.fold_in(key, index), state, log_density, size, ones, MAX_DEPTH
        )
        record = {
            "white": state.position,
            "gradient": state.logdensity_grad,
            "lp": state.logdensity,
            "energy": info.energy,
            "diverging": info.is_divergent,
            "n_steps": info.num_integration_steps,
            "tree_depth": info.num_trajectory_expansions,
            "acceptance_rate": info.acceptance_rate,
            "step_size": size,
        }
        return state, tune(tuning, info.acceptance_rate), record

    def step(index: Array, carry: Any) -> Any:
        state, tuning, record = transition(index, *carry[:2])
        return state, tuning, jax.tree.map(lambda x, r: x.at[index].set(r), carry[2], record)

    ones = jnp.ones_like(position)
    state, tuning = nuts.init(jnp.zeros_like(position), log_density), begin(step_size)
    empty = {
        name: jnp.zeros(_CHUNK, position.dtype)
        for name in ("lp", "energy", "acceptance_rate", "step_size")
    }
    empty |= {
        name: jnp.zeros((_CHUNK, len(position)), position.dtype) for name in ("white", "gradient")
    }
    empty |= {
        "diverging": jnp.zeros(_CHUNK, bool),
        "n_steps": jnp.zeros(_CHUNK, int),
        "tree_depth": jnp.zeros(_CHUNK, int),
    }
    _, tuning, records = jax.lax.fori_loop(0, plan.length, step, (state, tuning, empty))
    return jnp.where(plan.adapt, finish(tuning), step_size), records


def _lengths(total: int, first: int = _CHUNK) -> Iterator[int]:
    while total > 0:
        length = min(first, total, _CHUNK)
        yield length
        total, first = total - length, first + 5


def sample(
    problem: Problem,
    layout: Layout,
    starts: NDArray[Any],
    rng: np.random.Generator,
    pool: Executor,
    num_warmup: int,
    num_samples: int,
    target: float,
) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """Return positions `(chains, draws, size)` and the sampler's statistics `(chains, draws)`."""
    chains, size = starts.shape
    positions, steps = starts, np.full(chains, 0.1, starts.dtype)
    metric = unit_metric(size, starts.dtype)
    plans = [_Plan(n, True, MAX_DEPTH) for n in _lengths(num_warmup, 10)]
    tuned = len(plans)
    plans += [_Plan(n, False, MAX_DEPTH) for n in _lengths(num_samples)]
    seeds = rng.integers(2**32, size=(len(plans), chains, 2), dtype=np.uint32)
    first = (metric, plans[0], target, seeds[0, 0], positions[0], steps[0])
    advance = _advance.lower(problem, layout, *first).compile()
    history = []
    for index, plan in enumerate(progress(plans, "NUTS")):
        run = partial(advance, problem, layout, metric, plan, target)
        results = list(
            pool.map(lambda *a, run=run: jax.device_get(run(*a)), seeds[index], positions, steps)
        )
        steps, records = jax.tree.map(lambda *x: np.stack(x), *results)
        records = {name: values[:, : plan.length] for name, values in records.items()}
        records["position"] = positions[:, None] + metric.colour(records.pop("white"))
        records["gradient"] = metric.whiten_gradient_inverse(records["gradient"])
        positions = records["position"][:, -1]
        history.append(records)
        if index < tuned - 2:
            recent = history[len(history) // 2 :]
            draws, gradients = (
                np.concatenate([r[n] for r in recent], 1) for n in ("position", "gradient")
            )
            metric = learn_metric(draws, gradients, metric)
    kept = {n: np.concatenate([r[n] for r in history[tuned:]], 1) for n in history[-1]}
    del kept["gradient"]
    return kept.pop("position"), kept
