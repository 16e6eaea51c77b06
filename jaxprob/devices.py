"""Spread work over several devices or machines, on JAX's own sharding.

Large filters and fits use all of this process's devices unasked. `use` chooses others.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxprob._arrays import is_traced
from jaxprob._traced import Traced, trace

__all__ = ["spread", "use"]

_AXIS = "devices"
_spec: Any = PartitionSpec  # JAX leaves these two untyped.
_constrain: Any = jax.lax.with_sharding_constraint
_chosen: ContextVar[Sequence[Any] | None] = ContextVar("devices", default=None)


@contextmanager
def use(devices: Sequence[Any]) -> Iterator[None]:
    """Spread work of any size over exactly these devices.

    Pass one device to spread nothing. After `jax.distributed.initialize`, pass `jax.devices()` to
    include other machines: each process must then make the same calls, and gets the whole result.
    """
    own = [device for device in devices if device.process_index == jax.process_index()]
    if not own:
        raise ValueError("devices must include at least one of this process's own")
    token = _chosen.set(tuple(devices))
    try:
        with jax.default_device(own[0]):
            yield
    finally:
        _chosen.reset(token)


def spread[T](function: Callable[..., T]) -> Callable[..., T]:
    """Like `jax.jit(jax.vmap(function))`, with each device taking a share of the first axis.

    The number of replicates need not be a multiple of the number of devices. The function is
    traced on each call, so it sees its globals as they then are. It compiles only if it changed.

    Examples:
        >>> spread(lambda x, y: x * y)(jnp.arange(3), jnp.array([2, 2, 5])).tolist()
        [0, 2, 10]
    """

    @wraps(function)
    def call(*args: Any) -> T:
        row = jax.eval_shape(lambda rows: jax.tree.map(lambda x: x[0], rows), args)
        traced = trace(function, *row, differentiated=is_traced(args))
        result: T = _mapped(mesh_for(args), traced, args)
        return result

    return call


@partial(jax.jit, static_argnums=0)
def _mapped(mesh: Mesh | None, function: Traced, args: Any) -> Any:
    return share(lambda function, rows: jax.vmap(function)(*rows), mesh, function, args)


def mesh_for(inputs: Any, *, large: bool = True) -> Mesh | None:
    """The devices to spread over, as a static argument for `split` or `share`. None means don't.

    The caller decides where traced inputs go, and those that it has placed on other devices.
    """
    devices = _chosen.get()
    if devices is None:
        devices = jax.local_devices() if large and jax.default_device.value is None else ()
    if len(devices) < 2 or is_traced(inputs) or jax.sharding.get_abstract_mesh().axis_names:
        return None
    placed = (x for x in jax.tree.leaves(inputs) if isinstance(x, jax.Array) and x.committed)
    if any(x.sharding.device_set != set(devices) for x in placed):
        return None
    return Mesh(devices, (_AXIS,))


def split[T](tree: T, mesh: Mesh | None, axis: int | None = 0) -> T:
    """Inside `jit`: ask XLA to divide one axis of each array, or with None to copy it to all."""
    if mesh is None:
        return tree
    layout = _spec(*(() if axis is None else (*[None] * axis, _AXIS)))
    divided: T = _constrain(tree, NamedSharding(mesh, layout))
    return divided


def side_by_side[T](function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """A kernel for `share`, from a loop for one row. A CPU is faster taking the rows in turn."""

    def kernel(common: Any, rows: Any) -> T:
        one = partial(function, common)
        results: T = (
            jax.lax.map(one, rows) if jax.default_backend() == "cpu" else jax.vmap(one)(rows)
        )
        return results

    return kernel


def share[T](kernel: Callable[[Any, Any], T], mesh: Mesh | None, common: Any, rows: Any) -> T:
    """Inside `jit`: `kernel(common, rows)`, where each device maps its own rows to results.

    Unlike with `split`, a loop on one device never waits for another's.
    """
    if mesh is None:
        return kernel(common, rows)
    count = len(jax.tree.leaves(rows)[0])
    spare = -count % mesh.size
    padded = jax.tree.map(lambda x: jnp.concatenate([x, x[-1:].repeat(spare, axis=0)]), rows)
    whole, each = _spec(), _spec(_AXIS)
    run = jax.shard_map(kernel, mesh=mesh, in_specs=(whole, each), out_specs=each, check_vma=False)
    results: T = jax.tree.map(lambda x: x[:count], run(common, padded))
    return split(results, mesh, None) if mesh.is_multi_process else results
