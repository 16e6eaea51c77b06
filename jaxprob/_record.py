"""The base of every result: an immutable pytree that prints briefly and can be saved."""

import dataclasses
import textwrap
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob._arrays import is_traced

_WIDTH, _MOST_VALUES = 100, 8


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable field that is part of the tree's structure rather than a leaf."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def unsaved(*, default: None) -> Any:
    """Declare a static field that holds code, which `jaxprob.storage` leaves out."""
    return dataclasses.field(default=default, metadata={"static": True, "unsaved": True})


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(static, unsaved, dataclasses.field)
)
class Record:
    """Subclasses become frozen dataclasses, registered with JAX and with `jaxprob.storage`.

    Validate in the function that builds a record, never in `__post_init__`: JAX rebuilds records
    with tracers, batched leaves and placeholders.
    """

    kinds: ClassVar[dict[str, type["Record"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_dataclass(cls)
        # Named by public module, so that moving a class between files keeps saved files valid.
        cls.kind = ".".join([*cls.__module__.split(".")[1:2], cls.__name__])
        if cls.__module__.startswith("jaxprob."):
            if Record.kinds.get(cls.kind, cls).__module__ != cls.__module__:
                raise TypeError(f"two records are named {cls.kind}")
            Record.kinds[cls.kind] = cls

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return type(self)(**vars(self) | changes)

    def __repr__(self) -> str:
        fields = [f"{name}={_brief(x)}" for name, x in vars(self).items() if x is not None]
        line = f"{type(self).__name__}({', '.join(fields)})"
        if len(line) <= _WIDTH and "\n" not in line:
            return line
        return f"{type(self).__name__}(\n{textwrap.indent(',\n'.join(fields), '    ')},\n)"


def _brief(value: Any) -> str:
    if isinstance(value, jax.Array | np.ndarray | np.generic | float):
        return _brief_array(value)
    if isinstance(value, dict | list | tuple) and value:
        if isinstance(value, dict):
            text = "{" + ", ".join(f"{key!r}: {_brief(x)}" for key, x in value.items()) + "}"
        else:
            text = f"[{', '.join(map(_brief, value))}]"
        return text if len(text) <= _WIDTH else f"<{type(value).__name__} of {len(value)}>"
    return repr(value)


def _brief_array(value: Any) -> str:
    """A few values in full; of more, the shape and the range."""
    unreadable = isinstance(value, jax.Array) and (
        is_traced(value)
        or jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        or not value.is_fully_addressable
    )
    if unreadable:
        return f"<array {value.shape}>"
    array = np.asarray(value)
    if array.size <= _MOST_VALUES:
        digits: Any = {"float_kind": _number, "int_kind": str, "bool": str}
        return " ".join(np.array2string(array, separator=", ", formatter=digits).split())
    if array.dtype == bool:
        return f"<array {array.shape}, {array.sum():,} true>"
    if array.dtype.kind not in "fiu":
        return f"<array {array.shape}>"
    low, high, gaps = (
        np.fmin.reduce(array, None),
        np.fmax.reduce(array, None),
        np.isnan(array).sum(),
    )
    return (
        f"<array {array.shape}, {_number(low)} to {_number(high)}{f', {gaps:,} NaN' * bool(gaps)}>"
    )


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
