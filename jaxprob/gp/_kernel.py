"""What every kernel provides, and the ways to combine kernels."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._record import Record
from jaxprob._traced import keyed


class Kernel(Record):
    """A covariance function, whose leaves are its positive hyperparameters.

    A subclass defines `__call__`; pathwise samples also need `features`.
    """

    def __call__(self, a: Array, b: Array) -> Array:
        """The `(n, m)` covariances between the rows of `a`, `(n, d)`, and of `b`, `(m, d)`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def gram(self, x: Array) -> Array:
        """The `(n, n)` covariances among the rows of `x`."""
        return self(x, x)

    def cross(self, a: Array, b: Array) -> Array:
        """`__call__` for many rows, where some rounding may buy speed."""
        return self(a, b)

    def diagonal(self, x: Array) -> Array:
        """The `(n,)` prior variances at the rows of `x`."""
        return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(x)

    def features(self, key: Array, x: Array, count: int) -> Array:
        """`(n, count)` independent random functions of zero mean with this covariance."""
        raise NotImplementedError(f"{type(self).__name__} must define features to sample paths")

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        """Fill in hyperparameters left as None, to suit inputs `x` and outputs of `variance`.

        Length scales get their typical value divided by `fineness`.
        """
        return self

    @property
    def is_polynomial(self) -> bool:
        """Whether its functions are polynomials, which can be written about any origin."""
        return False

    def as_factor(self) -> Self:
        """This kernel, with what differs when it scales one that is no polynomial filled in."""
        return self

    def search_units(self, x: Array) -> Self:
        """In place of each hyperparameter, how far a unit step of `fit` should move its log."""

        def units(part: Any) -> Any:
            return part.search_units(x) if isinstance(part, Kernel) else jnp.ones_like(part)

        scaled: Self = jax.tree.map(units, self, is_leaf=lambda part: _is_part(part, self))
        return scaled

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Product":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented


def _is_part(node: Any, whole: Kernel) -> bool:
    return node is not whole and isinstance(node, Kernel)


def version(kernel: Kernel, columns: int) -> Hashable:
    """A static argument that changes when what a user's own kernel computes does.

    Compiled code knows a kernel by its class, and so misses a change in the globals that it reads.
    """
    if is_built_in(kernel):
        return None

    def everything(kernel: Kernel, x: Array) -> Any:
        results: list[Any] = [kernel(x, x[:1]), kernel.gram(x), kernel.diagonal(x)]
        with suppress(NotImplementedError):
            results.append(kernel.features(jax.random.key(0), x, 2))
        return results

    def prepared(kernel: Kernel, x: Array) -> Any:
        filled = kernel.scaled_to(x, x[0, 0], x[0, 0])
        return filled, everything(filled, x)

    return keyed(prepared, kernel, np.zeros((2, columns)), differentiated=True).key


def amplified(kernel: Any, factor: Array) -> Any:
    """A built-in kernel, with its hyperparameters filled in, times a number."""
    match kernel:
        case Sum(left, right):
            return Sum(amplified(left, factor), amplified(right, factor))
        case Product(left, right):
            return Product(amplified(left, factor), right)
        case Additive(base):
            return Additive(amplified(base, factor))
    return kernel.replace(variance=factor * kernel.variance)


def is_built_in(kernel: Kernel) -> bool:
    """Whether no part of a kernel is a user's own."""
    parts = jax.tree.leaves(kernel, is_leaf=lambda part: _is_part(part, kernel))
    inner = (part for part in parts if isinstance(part, Kernel))
    return type(kernel).__module__.startswith("jaxprob.") and all(map(is_built_in, inner))


class Sum(Kernel):
    """The kernel of the sum of two independent functions: `left + right`."""

    left: Kernel
    right: Kernel

    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) + self.right(a, b)

    def cross(self, a: Array, b: Array) -> Array:
        return self.left.cross(a, b) + self.right.cross(a, b)

    @property
    def is_polynomial(self) -> bool:
        return self.left.is_polynomial and self.right.is_polynomial

    def features(self, key: Array, x: Array, count: int) -> Array:
        one, other = jax.random.split(key)
        return self.left.features(one, x, count) + self.right.features(other, x, count)

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        # Alike terms that start alike would never separate.
        left = self.left.scaled_to(x, variance / 2, fineness)
        return self.replace(left=left, right=self.right.scaled_to(x, variance / 2, 2 * fineness))


class Product(Kernel):
    """The kernel of the product of two independent functions: `left * right`."""

    left: Kernel
    right: Kernel

    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) * self.right(a, b)

    def cross(self, a: Array, b: Array) -> Array:
        return self.left.cross(a, b) * self.right.cross(a, b)

    @property
    def is_polynomial(self) -> bool:
        return self.left.is_polynomial and self.right.is_polynomial

    def features(self, key: Array, x: Array, count: int) -> Array:
        one, other = jax.random.split(key)
        return self.left.features(one, x, count) * self.right.features(other, x, count)

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        left, right = self.left, self.right
        if not self.is_polynomial:
            left, right = left.as_factor(), right.as_factor()
        left = left.scaled_to(x, variance, fineness)
        right = right.scaled_to(x, jnp.ones_like(variance), fineness)
        return self.replace(left=left, right=right)


class Additive(Kernel):
    """A sum of one-dimensional functions, one for each column, with no interactions.

    Each hyperparameter of `base` is a scalar or has one value for each column. The result is the
    mean over the columns, so it has the variance of `base`. For groups of interacting columns,
    add kernels that have `dims`.
    """

    base: Kernel

    def _each_column(self, term: Callable[..., Array], *columns: Array) -> Array:
        size = len(columns[0])
        base = jax.tree.map(jnp.asarray, self.base, is_leaf=lambda v: isinstance(v, list | tuple))
        if any(leaf.shape not in ((), (size,)) for leaf in jax.tree.leaves(base)):
            raise ValueError(f"hyperparameters must be scalars or have shape ({size},); got {base}")
        bases = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, size), base)
        return jax.vmap(term)(bases, *columns)

    def __call__(self, a: Array, b: Array) -> Array:
        terms = self._each_column(type(self.base).__call__, a.T[..., None], b.T[..., None])
        return terms.mean(axis=0)

    def features(self, key: Array, x: Array, count: int) -> Array:
        keys, columns = jax.random.split(key, x.shape[1]), x.T[..., None]
        terms = self._each_column(lambda k, *args: k.features(*args, count), keys, columns)
        return terms.sum(axis=0) / math.sqrt(x.shape[1])

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        bases = self._each_column(lambda k, c: k.scaled_to(c, variance, fineness), x.T[..., None])
        return self.replace(base=jax.tree.map(jnp.ravel, bases))

    def search_units(self, x: Array) -> Self:
        return self.replace(base=self._each_column(type(self.base).search_units, x.T[..., None]))
