"""The surrogate's kernel."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import gp
from jaxprob.gp._kernels import matern


class Blend(gp.Kernel):
    """RBF, Matern 5/2, additive and quadratic terms on the unit cube, with shared length scales.

    The likelihood picks the mixture. One pass over the distances serves all the terms.

    Attributes:
        rates: `(d,)` inverse squared length scales; zero for columns to ignore.
        numeric: `(d,)` the columns that have an order.
        categorical: `(d,)` the columns whose values are only equal or not.
        amounts: Each term's variance, and the factors on `rates` of the rough and additive terms.
    """

    rates: Array
    numeric: Array
    categorical: Array
    amounts: dict[str, Array]

    def __call__(self, a: Array, b: Array) -> Array:
        return self._stationary(_differences(a, b)).reshape(len(a), len(b)) + self._trend(a, b)

    def squared_distances(self, a: Array, b: Array) -> Array:
        """`(n, m)`, in length scales."""
        return (self.rates @ self._squares(_differences(a, b))).reshape(len(a), len(b))

    def gram(self, x: Array) -> Array:
        """Computes each pair once, which nearly halves the time of a fit."""
        first, second = np.tril_indices(len(x))
        pair = np.empty((len(x), len(x)), np.int32)
        pair[first, second] = pair[second, first] = np.arange(len(first))
        packed = self._stationary(x.T[:, first] - x.T[:, second])
        return packed.at[pair].get(mode="promise_in_bounds") + self._trend(x, x)

    def diagonal(self, x: Array) -> Array:
        (centred, bowl), amount = self._centred(x), self.amounts
        level = amount["smooth"] + amount["rough"] + amount["additive"] * jnp.sum(self.rates > 0)
        return level + self._polynomial(jnp.sum(centred**2 * self.rates, axis=1), bowl**2)

    def _squares(self, differences: Array) -> Array:
        return jnp.where(self.categorical[:, None], (differences**2 > 1e-10) / 2, differences**2)

    def _stationary(self, differences: Array) -> Array:
        """With a row for each dimension and a column for each pair, sums are matrix products."""
        squares, amount = self._squares(differences), self.amounts
        distance = self.rates @ squares
        separate = jnp.exp(-amount["additive_rate"] / 2 * self.rates[:, None] * squares)
        return (
            amount["smooth"] * jnp.exp(-distance / 2)
            + amount["rough"] * matern(amount["rough_rate"] * distance, 2.5)
            + amount["additive"] * ((self.rates > 0).astype(squares.dtype) @ separate)
        )

    def _trend(self, a: Array, b: Array) -> Array:
        (centred_a, bowl_a), (centred_b, bowl_b) = self._centred(a), self._centred(b)
        return self._polynomial(centred_a * self.rates @ centred_b.T, bowl_a[:, None] * bowl_b)

    def _centred(self, x: Array) -> tuple[Array, Array]:
        """Offsets from the centre, and their squared length less its average over the cube."""
        centred = (x - 0.5) * self.numeric
        return centred, jnp.sum(centred**2 - self.numeric / 12, axis=1)

    def _polynomial(self, inner: Array, bowls: Array) -> Array:
        amount = self.amounts
        return inner * (amount["linear"] + amount["quadratic"] * inner) + amount["bowl"] * bowls


def _differences(a: Array, b: Array) -> Array:
    return (a.T[:, :, None] - b.T[:, None]).reshape(a.shape[1], -1)
