"""The one training loop. It steps several networks at once, and hands them back in rounds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxprob._arrays import AnyArray, Floats, is_traced
from jaxprob._progress import progress
from jaxprob._record import Record, static
from jaxprob._threads import cores, in_threads
from jaxprob._traced import keyed
from jaxprob.deep._network import take
from jaxprob.devices import mesh_for, share, side_by_side

_NUM_ROUNDS = 40
_SETTLED = 0.05  # Nats a row.

bind: Callable[..., Partial] = Partial
"""Like `functools.partial`, but a pytree: new arrays bound to one function compile nothing."""


class Training(Record):
    """How to train a network.

    Attributes:
        num_steps: Gradient steps for each network, rounded up to a multiple of 40.
        batch_size: Rows in each step.
        learning_rate: Adam's peak rate. It warms up for a twentieth of the steps, then decays.
        weight_decay: Decoupled decay, as in AdamW, besides the prior.
        optimizer: Any Optax optimiser, in place of the two fields above.
        patience: With validation rows, stop once this share of the steps has brought no gain.
    """

    num_steps: int = 2000
    batch_size: int = static(default=128)
    learning_rate: float = 5e-3
    weight_decay: float = 0.0
    optimizer: Any = static(default=None)
    patience: float = 0.25


class Batches(NamedTuple):
    """Rows, and the `(networks, rows)` order in which each network cycles through them."""

    data: Any
    order: AnyArray
    size: int


class Descent(NamedTuple):
    """Weights with a leading axis of networks, and each round's mean training loss."""

    weights: Any
    losses: Floats
    converged: bool


class OptimiserState(NamedTuple):
    """Weights on their way down."""

    weights: Any
    moments: Any


class WithState(NamedTuple):
    """Weights, and buffers that no gradient moves: the loss returns their next values."""

    trained: Any
    buffers: list[Array]


def _trained(weights: Any) -> Any:
    return weights.trained if isinstance(weights, WithState) else weights


class _Group(NamedTuple):
    """Networks that one program trains."""

    keys: Array
    states: Any
    order: Array


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator seeded by the key. On CPU, XLA shuffles far more slowly."""
    if is_traced(key):
        raise ValueError("training is a host loop around compiled steps: call it outside jit/vmap")
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def shuffled(key: Array, num_networks: int, num_rows: int, *, resample: bool = False) -> Floats:
    """A different order of the rows for each network, or a different bootstrap sample."""
    rng = host_generator(key)
    if resample:
        return rng.integers(num_rows, size=(num_networks, num_rows), dtype=np.int32)
    return rng.permuted(np.tile(np.arange(num_rows, dtype=np.int32), (num_networks, 1)), axis=1)


def rounds(
    key: Array, step: Partial, states: Any, batches: Batches, num_rounds: int, length: int
) -> Iterator[tuple[Any, float]]:
    """Yield the states and their mean loss after each round of `length` steps.

    `step(key, state, batch, count)` returns one network's next state and its loss.
    """
    data, order = jax.device_put((batches.data, batches.order))
    size = min(batches.size, order.shape[1])
    mesh = mesh_for((states, data)) if len(order) > 1 else None
    count = min(cores(), len(order)) if mesh is None and jax.default_backend() == "cpu" else 1
    groups = _grouped(key, states, order, count)
    for index in progress(range(num_rounds), "Training"):
        advance = partial(_round, (step, data, index * length, length), size, mesh)
        # The first round stays in this thread, so that the caller's network is traced here.
        each = in_threads if count > 1 and index > 0 else map
        groups, losses = zip(*each(advance, groups), strict=True)
        states, loss = _joined([group.states for group in groups], losses, len(order))
        if not np.isfinite(mean := float(loss)):
            raise FloatingPointError(
                f"the loss became {mean} by step {(index + 1) * length}; "
                "scale x and y to about unit size, or lower the learning rate or step size"
            )
        yield states, mean


@jax.jit(static_argnums=3)
def _grouped(key: Array, states: Any, order: Array, count: int) -> tuple[_Group, ...]:
    """Groups of one size, filled up with copies of the last network."""
    whole = _Group(jax.random.split(key, len(order)), states, order)
    members = np.arange(len(order) + -len(order) % count).clip(max=len(order) - 1)
    return tuple(take(whole, some) for some in members.reshape(count, -1))


@jax.jit(static_argnums=2)
def _joined(states: list[Any], losses: tuple[Array, ...], count: int) -> tuple[Any, Array]:
    joined = jax.tree.map(lambda *parts: jnp.concatenate(parts)[:count], *states)
    return joined, jnp.concatenate(losses)[:count].mean()


@jax.jit(static_argnums=(1, 2))
def _round(common: Any, size: int, mesh: Mesh | None, group: _Group) -> tuple[_Group, Array]:
    """Each device takes some of the networks through a round, with no word to the others."""

    def train(common: Any, network: _Group) -> tuple[_Group, Array]:
        (step, data, first, length), (key, state, order) = common, network

        def advance(count: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            batch = take(data, order[(count * size + jnp.arange(size)) % len(order)])
            state, loss = step(jax.random.fold_in(key, count), carry[0], batch, count)
            return state, carry[1] + loss / length

        state, loss = jax.lax.fori_loop(first, first + length, advance, (state, 0.0))
        return _Group(key, state, order), loss

    return share(side_by_side(train), mesh, common, group)


def descend(
    key: Array,
    loss: Partial,
    weights: Any,
    batches: Batches,
    training: Training,
    score: Callable[[Any], Any] | None = None,
) -> Descent:
    """Minimise `loss(weights, batch, key, progress)`, in nats a row, for each network.

    With a `score` of all the networks on held-out rows, keep the round where it was lowest.
    """
    if min(training.num_steps, training.batch_size) < 1 or not training.learning_rate > 0:
        raise ValueError(f"num_steps, batch_size and learning_rate must be positive: {training}")
    length = -(-training.num_steps // _NUM_ROUNDS)
    if training.optimizer is not None:
        training = training.replace(
            optimizer=_current(training.optimizer, take(_trained(weights), 0))
        )
    step = bind(descent_step, loss, bind(_annealed, training))
    states = start_descent(bind(_annealed, training), weights)
    best_score, stale, losses = np.inf, 0, []
    for states, value in rounds(key, step, states, batches, _NUM_ROUNDS, length):  # noqa: B020
        losses.append(value)
        latest = -len(losses) if score is None else float(score(states.weights))
        if latest < best_score:
            best_score, stale, weights = latest, 0, states.weights
        elif (stale := stale + 1) >= training.patience * _NUM_ROUNDS:
            return Descent(weights, np.array(losses), True)
    earlier, last = np.reshape(losses, (5, -1)).mean(axis=1)[-2:]
    return Descent(weights, np.array(losses), bool(earlier - last < _SETTLED or stale > 0))


def _current(optimiser: Any, weights: Any) -> Any:
    """A caller's optimiser, known to compiled code by what it and its schedules compute now."""
    state = jax.eval_shape(lambda: optimiser.init(weights))
    update = keyed(optimiser.update, weights, state, weights)
    return optax.GradientTransformation(keyed(optimiser.init, weights), update)


@jax.jit
def start_descent(make_optimiser: Partial, weights: Any) -> OptimiserState:
    """The first state of each network. `make_optimiser()` gives an optimiser and its step count."""
    return OptimiserState(weights, jax.vmap(make_optimiser()[0].init)(_trained(weights)))


def descent_step(
    loss: Partial,
    make_optimiser: Partial,
    key: Array,
    state: OptimiserState,
    batch: Any,
    count: Array,
) -> tuple[OptimiserState, Array]:
    """One step of an Optax optimiser, which is built here so that new rates compile nothing."""
    optimiser, num_steps = make_optimiser()
    trained, now = _trained(state.weights), (batch, key, count / num_steps)
    if has_state := isinstance(state.weights, WithState):
        slope = jax.value_and_grad(loss, has_aux=True)
        (value, buffers), grads = slope(trained, state.weights.buffers, *now)
    else:
        value, grads = jax.value_and_grad(loss)(trained, *now)
    updates, moments = optimiser.update(grads, state.moments, trained)
    moved = optax.apply_updates(trained, updates)
    return OptimiserState(WithState(moved, buffers) if has_state else moved, moments), value


def _annealed(training: Training) -> tuple[Any, int]:
    def rate(count: Array) -> Array:
        done = (count + 1) / training.num_steps
        return training.learning_rate * jnp.clip(jnp.minimum(20 * done, (1 - done) / 0.95), 0)

    adam = optax.adamw(rate, b2=0.95, weight_decay=training.weight_decay)
    return training.optimizer or adam, training.num_steps
