"""Hyperparameters as one vector to search, with log-normal priors scaled to the data."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxprob.gp._inputs import Data, is_place
from jaxprob.gp._kernel import Kernel

type Values = dict[str, Any]
"""A `kernel`, and whatever describes the noise."""

PRIOR_SPREAD = {"variance": 3.0, "noise": 5.0, "period": 0.5, "extra_dof": 1.0}
"""Standard deviations of the log-normal priors, where they are not the usual one."""
USUAL_SPREAD = 1.75
FINER = 5
"""Each further start has length scales and noise this many times smaller."""


class Hyperparameters:
    """Maps offsets from the priors' medians, on a log scale, to values. For use in compiled code.

    Args:
        data: Clean rows, whose ranges the length scales follow.
        kernel: Its values are medians, and those left as None are chosen to suit the data.
        variance: Of the function.
        noise: Gives the medians of the other values, for a fineness.
        held: The paths of the values that stay at their medians, such as `kernel.left.period`.
    """

    def __init__(
        self,
        data: Data,
        kernel: Kernel,
        variance: Array,
        noise: Callable[[Array], Values],
        held: Collection[str],
    ) -> None:
        x, self._held = _typical_inputs(data), held

        def guess(fineness: Array) -> Values:
            values = {"kernel": kernel.scaled_to(x, variance, fineness)} | noise(fineness)
            return dict(jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), values))

        self._guess, self._typical = guess, guess(jnp.ones((), x.dtype))
        self._medians, self._unravel = ravel_pytree(self._learned(self._typical))
        self._spread = self._flat(jax.tree.map_with_path(_spread, self._typical))
        units = {"kernel": self._typical["kernel"].search_units(x)}
        self._steps = self._flat(jax.tree.map(jnp.ones_like, self._typical) | units)

    def start(self, index: Array) -> Array:
        """The offsets at which search number `index` begins."""
        guess = self._flat(self._guess(FINER ** index.astype(self._medians.dtype)))
        return jnp.log(guess / self._medians) / self._steps

    def values(self, offsets: Array) -> Values:
        """What `offsets` stand for."""
        learned = self._unravel(self._medians * jnp.exp(self._steps * offsets))
        values = jax.tree.map(lambda old, new: old if new is None else new, self._typical, learned)
        return dict(values)

    def penalty(self, offsets: Array) -> Array:
        """Minus the log prior density, up to a constant."""
        return jnp.sum((self._steps * offsets / self._spread) ** 2) / 2

    def _learned(self, values: Values) -> Any:
        def keep(path: Any, leaf: Array) -> Array | None:
            return None if is_place(path) or _dotted(path) in self._held else leaf

        return jax.tree.map_with_path(keep, values)

    def _flat(self, values: Values) -> Array:
        flat: Array = ravel_pytree(self._learned(values))[0]
        return flat.astype(self._medians.dtype)


def held_paths(kernel: Kernel, fixed: str | Collection[str]) -> tuple[str, ...]:
    """The paths of the kernel's given values whose names end in one of `fixed`."""
    given = [_dotted(path) for path, _ in jax.tree.leaves_with_path({"kernel": kernel})]
    held: list[str] = []
    for name in [fixed] if isinstance(fixed, str) else fixed:
        if not (matches := [path for path in given if f".{path}".endswith(f".{name}")]):
            names = [path.removeprefix("kernel.") for path in given]
            raise ValueError(
                f"fixed names {name!r}, but the kernel gives values only for {names}. To fix the "
                "noise, pass noise_variance"
            )
        held += matches
    return tuple(sorted(set(held)))


def _dotted(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _spread(path: Any, leaf: Array) -> Array:
    return jnp.full_like(leaf, PRIOR_SPREAD.get(_dotted(path[-1:]), USUAL_SPREAD))


def _typical_inputs(data: Data) -> Array:
    """The inputs with their mean in masked rows, which then change neither it nor their range."""
    kept, first = data.mask[:, None], data.x[data.mask.argmax()]
    return jnp.where(kept, data.x, first + jnp.mean(data.x - first, axis=0, where=kept))
