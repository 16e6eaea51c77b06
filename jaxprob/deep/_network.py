"""A caller's function and pytree, seen as a function of one flat vector of weights."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Floats, is_traced, require_finite
from jaxprob._datasets import as_tree, require_precision
from jaxprob._record import Record, static
from jaxprob._traced import Keyed, keyed
from jaxprob._weights import on_host
from jaxprob.deep._modules import Module, Split

_PROBE_ROWS = 16

type ApplyFn = Callable[..., Array]


class _Slot(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Network(Record):
    """All of a model but its weights, which are the float arrays of its pytree.

    Attributes:
        apply_fn: The caller's function.
        structure: The pytree's.
        layout: For each leaf, a weight's shape and dtype, None for a buffer, or the leaf itself.
        buffers: The arrays that are not weights, such as counts, keys and a module's state.
    """

    apply_fn: ApplyFn = static()
    structure: Any = static()
    layout: tuple[Any, ...] = static()
    buffers: list[Array]

    @property
    def sizes(self) -> list[int]:
        """The size of each weight array."""
        return [math.prod(s.shape) for s in self.layout if isinstance(s, _Slot)]

    def params(self, weights: Array) -> Any:
        """The caller's pytree, holding these weights."""
        pieces, buffers = iter(jax.lax.split(weights, self.sizes)), iter(self.buffers)

        def leaf(slot: Any) -> Any:
            if isinstance(slot, _Slot):
                return next(pieces).reshape(slot.shape).astype(slot.dtype)
            return next(buffers) if slot is None else slot

        return jax.tree.unflatten(self.structure, map(leaf, self.layout))

    def __call__(self, weights: Array, x: Any, key: Array | None = None) -> Array:
        """The output for a batch, in at least single precision."""
        return _widened(self._apply(weights, x, key))

    def train(self, weights: Array, x: Any, key: Array) -> tuple[Array, list[Array]]:
        """A module's output in training, and its buffers afterwards, which end with its state."""
        outputs, state = self._apply(weights, x, key)
        changed = jax.tree.leaves(state)
        buffers = [*self.buffers[: len(self.buffers) - len(changed)], *changed]
        pairs = zip(buffers, self.buffers, strict=True)
        return _widened(outputs), [
            x if x.dtype == old.dtype else x.astype(old.dtype) for x, old in pairs
        ]

    def _apply(self, weights: Array, x: Any, key: Array | None) -> Any:
        params = self.params(weights)
        return self.apply_fn(params, x) if key is None else self.apply_fn(params, x, key)

    @property
    def function(self) -> ApplyFn:
        """`apply_fn`, as it was before `current`."""
        return self.apply_fn.function if isinstance(self.apply_fn, Keyed) else self.apply_fn

    @property
    def has_state(self) -> bool:
        """Whether this is a Flax NNX or Equinox module whose state is kept."""
        return isinstance(self.function, Module)

    def model(self, weights: Array) -> Any:
        """`params`, or a module in inference mode."""
        if isinstance(self.function, Module):
            return self.function.model(self.params(weights), inference=True)
        return self.params(weights)

    def current(self, weights: Array, x: Any, key: Array | None = None) -> "Network":
        """This network, known to compiled code by what its function computes now.

        By its identity alone, a function would keep the globals that it read on its first call.
        """
        plain = self.replace(apply_fn=self.function)
        traced = keyed(Network._apply, plain, weights, x, key, differentiated=True)
        return self.replace(apply_fn=Keyed(traced.key, self.function))

    def __repr__(self) -> str:
        return f"<network of {sum(self.sizes)} weights>"


def _widened(outputs: Array) -> Array:
    return outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))


def flatten(apply_fn: ApplyFn, params: Any) -> tuple[Network, Array]:
    """Split a model into its weights and the rest."""
    leaves, structure = jax.tree.flatten_with_path(params)
    layout: list[Any] = []
    weights, buffers = [], []
    trained = len(jax.tree.leaves(params.trained)) if isinstance(params, Split) else len(leaves)
    for path, leaf in leaves[:trained]:
        is_array = isinstance(leaf, Array | np.ndarray | np.generic)
        # A plain float is a weight in a dict or list, but a setting, like a rate, on a module.
        on_module = bool(path) and isinstance(path[-1], jax.tree_util.GetAttrKey)
        if (
            jnp.issubdtype(leaf.dtype, jnp.floating)
            if is_array
            else isinstance(leaf, float) and not on_module
        ):
            weights.append(jnp.asarray(leaf))
            layout.append(_Slot(weights[-1].shape, weights[-1].dtype))
        elif is_array:
            buffers.append(leaf)
            layout.append(None)
        else:
            layout.append(leaf)
    buffers += [jnp.asarray(leaf) for _, leaf in leaves[trained:]]
    layout += [None] * (len(leaves) - trained)
    if callable(params) and not weights:
        raise TypeError("params must be a pytree of arrays; got a function")
    return Network(apply_fn, structure, tuple(layout), buffers), _joined(weights)


@jax.jit
def _joined(weights: list[Array]) -> Array:
    return jnp.concatenate([jnp.zeros(0, jnp.float32), *map(jnp.ravel, weights)])


def check_inputs(x: Any) -> tuple[Any, int]:
    """Convert an array, or a pytree of arrays, with rows on the first axis. Count the rows."""
    inputs = as_tree(x, "x", widen=False)
    leaves = jax.tree.leaves(inputs)
    counts = {len(leaf) if leaf.ndim else 0 for leaf in leaves}
    if len(counts) != 1 or 0 in counts:
        shapes = [leaf.shape for leaf in leaves]
        raise ValueError(f"x must have one number of rows, above zero; got shapes {shapes}")
    for leaf in leaves:
        require_finite(on_host(leaf), "x")
        if leaf.dtype.kind in "iu":
            require_precision(leaf, "x")
    return inputs, counts.pop()


def probe(network: Network, weights: Array, x: Any, key: Array | None = None) -> Floats | None:
    """Refuse a network that mixes the rows of a batch. Return some outputs, for a few keys."""
    if is_traced(network, weights, x, key):
        return None
    rows = np.linspace(0, len(jax.tree.leaves(x)[0]) - 1, _PROBE_ROWS).astype(int)
    mixed, repeated = jax.device_get(_probe(network, weights, take(x, rows), key))
    slack = 1e-4 * np.abs(mixed).max()
    if not np.allclose(mixed[:, 0], repeated[:, 0], atol=slack, equal_nan=True):
        raise ValueError(
            "a row's output depends on the other rows of its batch; keep batch normalisation in "
            "inference mode, normalise by layer or by group, or give fit_ensemble a Flax NNX "
            "module or an Equinox (model, state)"
        )
    return np.asarray(mixed)


@jax.jit
def _probe(network: Network, weights: Array, x: Any, key: Array | None) -> Array:
    """Outputs for a batch of varied rows, and for copies of its first row."""
    # Fresh networks often start with a layer of zeros, which would hide everything before it.
    weights += 0.01 * (weights == 0) * jnp.cos(jnp.arange(weights.size, dtype=weights.dtype))

    def outputs(rows: Array) -> Array:
        if key is None:
            return network(weights, take(x, rows))[None]
        return jax.vmap(network, (None, None, 0))(weights, take(x, rows), jax.random.split(key, 4))

    batches: Array = jax.lax.map(outputs, jnp.outer(jnp.array([1, 0]), jnp.arange(_PROBE_ROWS)))
    return batches


def take(x: Any, rows: Any) -> Any:
    """Index every array of a pytree by row."""
    return jax.tree.map(lambda column: column[rows], x)
