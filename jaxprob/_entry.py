"""The door of every public function: what must be settled for a call as a whole.

`_arrays` converts one argument at a time, and `_columns` remembers and measures columns.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import combinations
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType

from jaxprob._arrays import is_literal, is_traced
from jaxprob._record import Record

_OTHER_ROWS = ("test_", "validation", "unfamiliar")
"""Arguments whose names start so describe other rows than the rest do."""


def entry[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function or method that takes arrays.

    - pandas arguments are paired by position, so they are refused if their labels disagree.
    - The result does not depend on the caller's NumPy memory once it is returned. That covers
      arrays in records, tuples, lists and dicts: copy whatever goes into any other object.
    - JAX's strict modes and NaN checks, which are for the caller's own code, are off meanwhile.
    - Arrays on a mesh from `jax.make_mesh` are taken, and a `key` from `jax.random.PRNGKey`.

    The wrapper adds a frame, so warn through `warn`, and not with a `stacklevel`.
    """
    signature = inspect.signature(function)
    takes_key = "key" in signature.parameters

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        given = list(_leaves((args, kwargs)))
        if sum(map(_is_labelled, given)) > 1:
            _require_same_labels(signature.bind(*args, **kwargs).arguments)
        if takes_key and any(map(_is_raw_key, given)):
            bound = signature.bind(*args, **kwargs)
            if _is_raw_key(key := bound.arguments.get("key")):
                bound.arguments["key"] = jax.random.wrap_key_data(jnp.array(key))
            args, kwargs = bound.args, bound.kwargs
        if any(map(_is_explicitly_sharded, given)):
            args, kwargs = _mapped(_without_explicit_sharding, (args, kwargs))
        with usual_settings():
            result = function(*args, **kwargs)
        borrowed = [leaf for leaf in given if isinstance(leaf, np.ndarray)]
        return _detached(result, borrowed)

    return call


@contextmanager
def usual_settings() -> Iterator[None]:
    """Allow broadcasting, promotion, NaN for a gap and infinity for a bound, as JAX does unasked.

    As a decorator it serves derivative rules, which JAX runs after the public call has returned.
    """
    usual = (
        (jax.numpy_rank_promotion, "allow"),
        (jax.numpy_dtype_promotion, "standard"),
        (jax.debug_nans, False),
        (jax.debug_infs, False),
    )
    with ExitStack() as stack:
        for setting, value in usual:
            if setting.value != value:
                stack.enter_context(setting(value))
        yield


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into this package."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


def _children(node: Any) -> Any:
    """What a container holds, or None. Unlike `jax.tree`, this keeps a dict's order."""
    if isinstance(node, Record):
        return vars(node).values()
    if isinstance(node, dict):
        return node.values()
    return node if isinstance(node, list | tuple) and not _is_long_literal(node) else None


def _is_long_literal(node: Any) -> bool:
    """Walking a list of numbers would take longer than converting it."""
    return len(node) > 32 and is_literal(node)


def _leaves(node: Any) -> Iterator[Any]:
    children = _children(node)
    if children is None:
        yield node
    else:
        for child in children:
            yield from _leaves(child)


def _mapped(function: Callable[[Any], Any], node: Any) -> Any:
    children = _children(node)
    if children is None:
        return function(node)
    changed = [_mapped(function, child) for child in children]
    if all(new is old for new, old in zip(changed, children, strict=True)):
        return node
    if isinstance(node, Record):
        return type(node)(**dict(zip(vars(node), changed, strict=True)))
    if hasattr(node, "_fields"):
        return type(node)(*changed)
    return dict(zip(node, changed, strict=True)) if isinstance(node, dict) else type(node)(changed)


def _detached[T](result: T, borrowed: list[Any]) -> T:
    """Wait for the work that reads borrowed memory, and copy what is still a view of it."""

    def detach(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return leaf.copy() if shares(leaf) else leaf
        if not isinstance(leaf, Array) or is_traced(leaf):
            return leaf
        leaf.block_until_ready()
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        device, *others = leaf.devices()
        adopted = device.platform == "cpu" and not others and shares(np.asarray(leaf))
        return leaf.copy().block_until_ready() if adopted else leaf

    def shares(array: Any) -> bool:
        return any(np.may_share_memory(array, lent) for lent in borrowed)

    detached: T = _mapped(detach, result) if borrowed else result
    return detached


def _is_labelled(value: Any) -> bool:
    return hasattr(type(value), "iloc") or hasattr(type(value), "columns")


def _require_same_labels(arguments: dict[str, Any]) -> None:
    labelled = [(name, x) for name, y in arguments.items() for x in _leaves(y) if _is_labelled(x)]
    for (name, one), (other_name, other) in combinations(labelled, 2):
        pair = f"the parts of {name}" if name == other_name else f"{name} and {other_name}"
        columns = [list(getattr(table, "columns", ())) for table in (one, other)]
        if columns[0] != columns[1] and set(columns[0]) == set(columns[1]):
            raise ValueError(
                f"{pair} have the same columns in different orders, {columns[0]} and "
                f"{columns[1]}; put them in one order"
            )
        paired = name.startswith(_OTHER_ROWS) == other_name.startswith(_OTHER_ROWS)
        indexed = hasattr(one, "iloc") and hasattr(other, "iloc")
        if paired and indexed and _disagree(one.index, other.index):
            raise ValueError(
                f"{pair} have indexes that put different rows side by side; align them with "
                ".loc or .reindex, or pass .to_numpy() to pair the rows by position"
            )


def _disagree(one: Any, other: Any) -> bool:
    """Whether pairing two pandas indexes by label and by position would differ."""
    if len(one) != len(other) or one.equals(other):
        return False
    labels, other_labels = set(one), set(other)
    # A fresh 0, 1, 2, ... beside a sample of a table's rows says nothing about those rows.
    if any(list(index) == list(range(len(index))) for index in (one, other)):
        return labels == other_labels
    return not labels.isdisjoint(other_labels)


def _is_raw_key(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray) and value.ndim == 1 and value.dtype == np.uint32


def _is_explicitly_sharded(value: Any) -> bool:
    return isinstance(value, Array) and bool(jax.typeof(value).sharding.mesh.explicit_axes)


def _without_explicit_sharding(value: Any) -> Any:
    """Leave the layout to XLA: an explicit one must be spelt out for each gather and reshape."""
    if not _is_explicitly_sharded(value):
        return value
    if is_traced(value) or jax.sharding.get_abstract_mesh().explicit_axes:
        sharding = jax.typeof(value).sharding
        return jax.sharding.reshard(value, sharding.update(spec=()))
    mesh = value.sharding.mesh
    automatic = mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))
    return jax.device_put(value, value.sharding.update(mesh=automatic))
