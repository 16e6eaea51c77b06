"""Small networks trained in folds, so that every row is also a validation row."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxprob._arrays import Floats
from jaxprob.deep.training import Batches, Descent, Training, bind, descend, host_generator

NUM_FOLDS = 5
_MOST_HELD_OUT = 2000
_SPARSITY = 5.0  # In nats, for each unit of length of an input's first-layer weights.


def forward(params: dict[str, Any], x: Array) -> Array:
    """One network's outputs."""
    hidden = x * params["gain"]
    for weight, bias in params["layers"][:-1]:
        hidden = jax.nn.silu(hidden @ weight + bias)
    weight, bias = params["layers"][-1]
    outputs: Array = hidden @ weight + bias
    return outputs


def default_training(num_rows: int) -> Training:
    """Longer, with larger batches and less decay, as the table grows."""
    growth = float(np.clip(num_rows / 1000, 1, 100) ** 0.5)
    batch_size = 64 if num_rows < 4000 else 128
    return Training(
        round(2000 * growth), batch_size, 0.015 / growth**0.5, 0.05 / growth, patience=0.4
    )


def fit_committee(
    key: Array,
    x: Floats,
    y: Floats,
    num_waves: int,
    widths: tuple[int, ...],
    num_members: int,
    training: Training | None,
    loss: Callable[[Array, Array], Array],
    score: Callable[[Floats, Floats], float],
) -> tuple[Descent, Floats, Floats]:
    """Train the networks, and keep the round with the best `score(held-out outputs, targets)`.

    Returns:
        The fit, `(members a fold, held-out rows, outputs)` outputs, and those rows, which
        are `(folds, rows a fold)`.
    """
    if num_members < 2 * NUM_FOLDS or num_members % NUM_FOLDS:
        raise ValueError(f"num_members must be 10, 15, 20 and so on; got {num_members}")
    if len(y) < 2 * NUM_FOLDS or min(widths) < 1:
        raise ValueError(f"need 10 rows and positive widths; got {len(y)} rows and {widths[:-1]}")
    rng, group = host_generator(key), num_members // NUM_FOLDS
    training = training or default_training(len(y))
    # Dealing the rows in order of their target gives each fold the same mix.
    picked = rng.permutation(len(y))[: NUM_FOLDS * min(len(y) // NUM_FOLDS, _MOST_HELD_OUT)]
    held = picked[np.argsort(y[picked], kind="stable")].reshape(-1, NUM_FOLDS).T
    rest = [np.delete(np.arange(len(y), dtype=np.int32), fold) for fold in held]
    order = rng.permuted(np.tile(rest, (group, 1)), axis=1)
    held_x, held_y = jnp.asarray(x[np.tile(held, (group, 1))]), y[held.ravel()]

    def held_outputs(params: Any) -> Floats:
        return np.asarray(_each_on_its_own(params, held_x), float).reshape(group, held.size, -1)

    start = _init(rng, num_members, (x.shape[1], *widths), num_waves)
    objective = bind(_objective, bind(loss), _SPARSITY / order.shape[1])
    batches = Batches((x, y), order, training.batch_size)
    descent = descend(
        key, objective, start, batches, training, lambda p: score(held_outputs(p), held_y)
    )
    return descent, held_outputs(descent.weights), held


def _init(rng: np.random.Generator, count: int, sizes: tuple[int, ...], num_waves: int) -> Any:
    layers = [
        (rng.normal(0, before**-0.5, (count, before, after)), rng.normal(0, 0.5, (count, after)))
        for before, after in pairwise(sizes)
    ]
    layers[-1] = 0.1 * layers[-1][0], 0 * layers[-1][1]
    # The cosines start quiet, so that a smooth fit is found first.
    gain = np.where(np.arange(sizes[0]) < sizes[0] - num_waves, 1, 0.1)
    return jax.device_put({"gain": np.tile(gain, (count, 1)), "layers": layers})


def _objective(
    loss: Partial, sparsity: float, params: Any, batch: Any, key: Array, progress: Array
) -> Array:
    x, y = batch
    lengths = jnp.sqrt(jnp.square(params["layers"][0][0]).sum(axis=1) + 1e-8)
    return jnp.asarray(loss(forward(params, x), y) + sparsity * lengths.sum())


_each_on_its_own = jax.jit(jax.vmap(forward))
