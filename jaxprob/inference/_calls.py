"""A NumPyro model with its arguments, run as NumPyro would run it, at the precision they need."""

import copy
import gc
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from jaxprob._arrays import as_array, is_literal
from jaxprob._columns import is_constant
from jaxprob._precision import full_precision
from jaxprob._record import Record

type Model = Callable[..., Any]

_HANDLERS = threading.RLock()
_MOST_ROUNDING = 1e-3
"""The share of an array's spread by which float32 may round it."""
_FLOAT32_RANGE = 1e-18, 1e18
"""The sizes whose squares float32 can hold."""


@dataclass(frozen=True)
class Call:
    """`model(*args, **kwargs)`. The model gets the arguments themselves, and not tracers."""

    model: Model
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def __call__(self) -> Any:
        """Run the model. A plate that subsamples takes all its rows, which is what it estimates."""
        return handlers.substitute(self.model, substitute_fn=_whole_plate)(
            *self.args, **self.kwargs
        )

    def changed(self, change: Callable[[Any], Any]) -> "Call":
        """The call with `change` applied to each array, number or other leaf of its arguments."""
        return Call(self.model, *_mapped(change, (self.args, dict(self.kwargs))))

    def leaves(self) -> list[Any]:
        """Those leaves."""
        found: list[Any] = []
        self.changed(lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
        return found

    def columns(self) -> list[list[str]]:
        """The names in each argument that is a frame or a dict."""
        return [names for x in (*self.args, *self.kwargs.values()) if (names := _names(x))]

    def with_columns(self, orders: list[list[str]]) -> "Call":
        """The call with those names in an earlier call's order, for a model that goes by place."""
        args = tuple(_reordered(x, orders) for x in self.args)
        return Call(self.model, args, {n: _reordered(x, orders) for n, x in self.kwargs.items()})

    def carried(self, attribute: str) -> dict[str, Any]:
        """A dict that arguments such as a `models.Design` carry, joined over all of them."""
        records = (x for x in (*self.args, *self.kwargs.values()) if isinstance(x, Record))
        return {key: x for record in records for key, x in getattr(record, attribute, {}).items()}


def _whole_plate(site: dict[str, Any]) -> Any:
    if site["type"] != "plate" or site["value"] is not None:
        return None
    size, _ = site["args"]
    site["args"] = size, None
    return jnp.arange(size)


def _mapped(change: Callable[[Any], Any], node: Any) -> Any:
    """Like `jax.tree.map`, which would sort a dict's keys. A list of numbers is one leaf."""
    if isinstance(node, dict):
        changed = copy.copy(node)
        changed.update({key: _mapped(change, value) for key, value in node.items()})
        return changed
    if _is_number_list(node):
        return change(node)

    def is_whole(part: Any) -> bool:
        return isinstance(part, dict) or _is_number_list(part)

    return jax.tree.map(
        lambda part: _mapped(change, part) if is_whole(part) else change(part),
        node,
        is_leaf=is_whole,
    )


def _is_number_list(node: Any) -> bool:
    return isinstance(node, list) and is_literal(node)


def _names(argument: Any) -> list[str]:
    is_table = isinstance(argument, dict) or hasattr(argument, "columns")
    return [str(name) for name in getattr(argument, "columns", argument)] if is_table else []


def _reordered(argument: Any, orders: list[list[str]]) -> Any:
    """A frame or dict, with the names that it shares with the likest of `orders` in that order."""
    names = _names(argument)
    order = max(orders, key=lambda order: len(set(order) & set(names)), default=[])
    shared = [name for name in order if name in names]
    if names in orders or len(set(names)) < len(names) or len(set(shared)) < len(shared):
        return argument
    remaining = iter(shared)
    places = [names.index(next(remaining) if name in shared else name) for name in names]
    if places == sorted(places):
        return argument
    keys = list(getattr(argument, "columns", argument))
    keys = [keys[place] for place in places]
    return {key: argument[key] for key in keys} if isinstance(argument, dict) else argument[keys]


def with_fixed_keys(model: Model) -> Model:
    """Answer `numpyro.prng_key()` alike in every run, as for a network's initial weights."""
    seeded: Model = handlers.seed(model, 0, hide_types=["sample", "plate", "control_flow"])
    return seeded


@contextmanager
def tracing() -> Iterator[None]:
    """The context for tracing a model. NumPyro has one stack of handlers for all threads."""
    with _HANDLERS, jax.default_matmul_precision(full_precision()), warnings.catch_warnings():
        # Such data are refused later, by name and row, unless the model masks them.
        warnings.filterwarnings("ignore", "Out-of-support values")
        yield


def with_arrays_if_needed[T](action: Callable[[Call], T], call: Call) -> T:
    """`action(call)`, with lists and columns turned into arrays if the model needs that.

    They go first as they are, since a model may index a frame by name, or join two lists.
    """
    try:
        return action(call)
    except (TypeError, AttributeError, IndexError) as error:
        try:
            return action(call.changed(_as_jax_array))
        except (TypeError, AttributeError, IndexError, KeyError):
            raise error from None


def _as_jax_array(leaf: Any) -> Any:
    return jnp.asarray(as_array(leaf, "an argument")) if _holds_numbers(leaf) else leaf


def _holds_numbers(leaf: Any) -> bool:
    is_array = hasattr(leaf, "__array__") and not isinstance(leaf, np.generic | jax.Array)
    return (is_array or isinstance(leaf, list)) and np.asarray(leaf).dtype.kind in "biuf"


class TooCoarseError(Exception):
    """Float32 has turned out to blur the data. `at_needed_precision` starts again in float64."""


def require_fine_enough(values: Any) -> None:
    """Raise `TooCoarseError` if float32 and int32 would wrap or blur these host data."""
    if not jax.enable_x64.value and any(map(_is_blurred, _columns(values))):
        raise TooCoarseError


def _columns(values: Any) -> list[Any]:
    if hasattr(values, "columns"):
        return [
            np.asarray(column) for name in values.columns if _holds_numbers(column := values[name])
        ]
    if isinstance(values, np.ma.MaskedArray):
        return [values.compressed()]
    return [np.asarray(values)] if isinstance(values, int) or _holds_numbers(values) else []


def _is_blurred(values: Any) -> bool:
    if values.itemsize < 8 or values.size == 0:
        return False
    if values.dtype.kind in "iu":
        return bool(values.min() < -(2**31) or values.max() >= 2**31)
    if values.dtype != np.float64 or not (finite := np.isfinite(values)).any():
        return False
    if values.ndim == 0 or not finite.all():
        values = values[finite]
    largest = np.abs(values).max(axis=0)
    if largest.max() > _FLOAT32_RANGE[1] or 0 < largest.max() < _FLOAT32_RANGE[0]:
        return True
    # The first row is taken off, since a sum of values with a large offset loses their spread.
    blurred = np.finfo(np.float32).eps * largest > _MOST_ROUNDING * (values - values[0]).std(axis=0)
    return bool(blurred.any() and (blurred & ~is_constant(values)).any())


def at_needed_precision[T](action: Callable[[Call], T], call: Call, *, float64: bool = False) -> T:
    """`action(call)`, in float64 if that is asked for, or if float32 turns out to blur the data."""
    call = call.changed(_new_view)
    if not float64:
        try:
            for leaf in call.leaves():
                require_fine_enough(leaf)
            return action(call)
        except TooCoarseError:
            pass
        gc.collect()  # While a trace holds an array's float32 form, JAX uses that again.
    # A TPU has no float64.
    device = "cpu" if jax.default_backend() == "tpu" else jax.default_device.value
    with jax.enable_x64(True), jax.default_device(device):
        return action(call)


def _new_view(leaf: Any) -> Any:
    """JAX remembers an array's float32 form by its identity, even if it has changed since."""
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf
