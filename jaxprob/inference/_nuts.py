"""BlackJAX's NUTS, with chains side by side and one metric learned from all of them.

The compiled program is one chain's next few transitions, in whitened coordinates. Warm-up and
sampling share it, whatever their lengths and the number of chains.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import NDArray

from jaxprob._precision import full_precision
from jaxprob._progress import progress
from jaxprob._threads import in_threads
from jaxprob.devices import mesh_for, share, side_by_side
from jaxprob.inference._metric import Metric, learn_metric, unit_metric
from jaxprob.inference._problem import Problem

MAX_DEPTH = 10
_LONGEST_LEG = 100
_METRIC_SHARE = 0.75
"""The share of warm-up in which the metric changes. The rest settles the step size."""

_STATISTICS = {
    "lp": float,
    "energy": float,
    "acceptance_rate": float,
    "step_size": float,
    "diverging": bool,
    "n_steps": int,
    "tree_depth": int,
}

type Records = dict[str, NDArray[Any]]
type Advance = Callable[..., Records]


class _Leg(NamedTuple):
    """Some transitions. Each moves the log step size by `gain` times its excess acceptance."""

    length: int
    gain: float
    target: float


@jax.jit
def _advance(
    problem: Problem,
    metric: Metric,
    leg: _Leg,
    seed: Array,
    position: Array,
    step_size: Array,
) -> dict[str, Array]:
    from blackjax.mcmc import nuts  # Importing it starts JAX's backend.

    kernel, key = nuts.build_kernel(), jax.random.wrap_key_data(seed, impl="threefry2x32")
    zeros = jnp.zeros_like(position)

    def log_density(white: Array) -> Any:
        return problem.log_density(position + metric.colour(white))

    def transition(index: Array, carry: Any) -> Any:
        state, size, records = carry
        state, info = kernel(
            jax.random.fold_in(key, index), state, log_density, size, zeros + 1, MAX_DEPTH
        )
        record = {
            "position": state.position,
            "gradient": state.logdensity_grad,
            "lp": state.logdensity,
            "energy": info.energy,
            "acceptance_rate": info.acceptance_rate,
            "step_size": size,
            "diverging": info.is_divergent,
            "n_steps": info.num_integration_steps,
            "tree_depth": info.num_trajectory_expansions,
        }
        size *= jnp.exp(leg.gain * (info.acceptance_rate - leg.target))
        return state, size, {name: records[name].at[index].set(x) for name, x in record.items()}

    empty = {name: jnp.zeros(_LONGEST_LEG, dtype) for name, dtype in _STATISTICS.items()}
    empty |= dict.fromkeys(("position", "gradient"), jnp.zeros((_LONGEST_LEG, len(position))))
    with jax.default_matmul_precision(full_precision()):
        start = nuts.init(zeros, log_density), step_size, empty
        records: dict[str, Array] = jax.lax.fori_loop(0, leg.length, transition, start)[2]
    return records


@partial(jax.jit, static_argnums=0)
def _advance_together(mesh: Mesh | None, common: tuple[Any, ...], chains: Any) -> Any:
    each = side_by_side(lambda common, chain: _advance(*common, *chain))
    return share(each, mesh, common, chains)


def prepare(problem: Problem, position: NDArray[Any], chains: int) -> Advance:
    """Compile the sampler, or find it in the cache. One CPU runs the chains in threads."""
    mesh = mesh_for(problem) if chains > 1 else None
    if mesh or jax.default_backend() != "cpu":
        return lambda metric, leg, *starts: jax.device_get(
            _advance_together(mesh, (problem, metric, leg), starts)
        )
    metric, seed = unit_metric(len(position), position.dtype), np.zeros(2, np.uint32)
    example = metric, _Leg(0, 0.0, 0.0), seed, position, position[0]
    one = partial(_advance.lower(problem, *example).compile(), problem)

    def advance(metric: Metric, leg: _Leg, *starts: NDArray[Any]) -> Records:
        legs = in_threads(partial(one, metric, leg), *starts)
        return {name: np.stack([x[name] for x in legs]) for name in legs[0]}

    return advance


def _legs(total: int, first: int, growth: int) -> list[int]:
    lengths: list[int] = []
    while (left := total - sum(lengths)) > 0:
        length = min(first + growth * len(lengths), _LONGEST_LEG)
        lengths.append(left if left <= min(1.5 * length, _LONGEST_LEG) else length)
    return lengths


def sample(
    advance: Advance,
    starts: NDArray[Any],
    rng: np.random.Generator,
    num_warmup: int,
    num_samples: int,
    target: float,
) -> tuple[NDArray[Any], Records]:
    """Return positions `(chains, draws, size)` and the sampler's statistics `(chains, draws)`."""
    (chains, size), dtype = starts.shape, starts.dtype
    shaping = _legs(int(_METRIC_SHARE * num_warmup), 10, 4)
    warming = shaping + _legs(num_warmup - sum(shaping), 40, 0)
    metric, positions, steps = unit_metric(size, dtype), starts, np.full(chains, 0.05, dtype)
    history: list[Records] = []
    for index, length in enumerate(progress(warming + _legs(num_samples, _LONGEST_LEG, 0), "NUTS")):
        gain = max(2 * 0.7**index, 0.3) if index < len(shaping) else 0.15 * (index < len(warming))
        seeds = rng.integers(2**32, size=(chains, 2), dtype=np.uint32)
        records = advance(metric, _Leg(length, gain, target), seeds, positions, steps)
        leg = {name: x[:, :length] for name, x in records.items()}
        leg["position"] = positions[:, None] + metric.colour(leg["position"])
        leg["gradient"] = metric.unwhiten_gradient(leg["gradient"])
        history.append(leg)
        positions, steps = leg["position"][:, -1], leg["step_size"][:, -1]
        if index < len(shaping):
            recent = _join(history[len(history) // 2 :])
            metric = learn_metric(recent["position"], recent["gradient"], metric)
            if index < 3:  # The first metrics change the scale by orders of magnitude.
                steps = np.maximum(steps, 0.25 * size**-0.25).astype(dtype)
        elif index == len(warming) - 1:
            tried = _join(history[len(shaping) :])["step_size"]
            steps = np.exp(np.log(tried[:, tried.shape[1] // 3 :]).mean(1))
    kept = _join(history[len(warming) :])
    return kept["position"], {name: kept[name] for name in _STATISTICS}


def _join(legs: list[Records]) -> Records:
    return {name: np.concatenate([leg[name] for leg in legs], axis=1) for name in legs[0]}
