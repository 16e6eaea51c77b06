"""The base of every result: an immutable pytree that prints briefly and can be saved."""

import dataclasses
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob._arrays import is_traced


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a hashable field that is part of the tree's structure rather than a leaf."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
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
        fields = (f"{name}={_brief(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(fields)})"


def _brief(value: Any) -> str:
    if isinstance(value, jax.Array | np.ndarray | np.generic | float):
        is_key = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        if np.size(value) > 6 or is_key or is_traced(value):
            return f"<array {np.shape(value)}>"
        digits: Any = {"float_kind": "{:.4g}".format}
        return " ".join(np.array2string(np.asarray(value), formatter=digits).split())
    if isinstance(value, dict | list | tuple) and len(repr(value)) > 60:
        return f"<{type(value).__name__} of {len(value)}>"
    return repr(value)
