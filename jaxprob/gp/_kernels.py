"""The basic kernels.

A hyperparameter left as None is 1 when the kernel is used as it stands, and is chosen from the data
by `fit`. `lengthscale` is a scalar or has one value for each column. `dims`, a tuple, picks the
columns that a kernel sees.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._record import static
from jaxprob.gp._kernel import Kernel

type Hyperparameter = ArrayLike | None

_PHASE_STEP = 0.05
"""The share of a cycle by which a unit step of the search moves a period's last cycle."""

DRAWN = jnp.float32
"""Random features are drawn in one precision, so that a path is the same function in both."""


def matern(squared_distance: Array, nu: float) -> Array:
    """The Matern correlation for `nu` of 0.5, 1.5 or 2.5, with a finite gradient at zero."""
    r = jnp.sqrt(2 * nu * squared_distance + float(np.finfo(squared_distance.dtype).tiny))
    if nu not in (0.5, 1.5, 2.5):
        raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {nu}. RBF is the smooth limit")
    return jnp.exp(-r) * (1 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r + r**2 / 3)


def _value(hyperparameter: Hyperparameter, like: Array) -> Array:
    return jnp.asarray(
        1 if hyperparameter is None else hyperparameter, jnp.result_type(like, float)
    )


def _scalar(hyperparameter: Hyperparameter, name: str, like: Array) -> Array:
    value = _value(hyperparameter, like)
    if value.shape:
        raise ValueError(f"{name} must be a scalar; got shape {value.shape}")
    return value


def _filled[K: Kernel](kernel: K, **typical: Any) -> K:
    return kernel.replace(**{k: v for k, v in typical.items() if getattr(kernel, k) is None})


def _columns(x: Array, dims: tuple[int, ...] | None) -> Array:
    if dims is not None and not all(0 <= dim < x.shape[1] for dim in dims):
        raise ValueError(f"dims {dims} must be among the {x.shape[1]} column(s) of x")
    return x if dims is None else x[:, jnp.array(dims)]


def _per_column(hyperparameter: Hyperparameter, name: str, x: Array) -> Array:
    value = _value(hyperparameter, x)
    if value.shape not in ((), x.shape[1:]):
        raise ValueError(f"{name} must be a scalar or have shape {x.shape[1:]}; got {value.shape}")
    return value


def _root_dimension(x: Array) -> Array:
    """The root of the number of columns that vary."""
    return jnp.sqrt(jnp.maximum((jnp.ptp(x, axis=0) > 0).sum(dtype=x.dtype), 1))


class _Stationary(Kernel):
    """A function of the scaled squared distance, with random Fourier features."""

    lengthscale: Hyperparameter = None
    variance: Hyperparameter = None
    dims: tuple[int, ...] | None = static(default=None)

    def _correlation(self, squared_distance: Array) -> Array:
        return jnp.exp(-squared_distance / 2)

    def _periods(self, x: Array) -> Array | None:
        return None

    def _gaps(self, differences: Array, period: Any) -> Array:
        """The distances along one column."""
        return differences

    def _spectral_precision(self, key: Array, count: int) -> Array | float:
        """Each of these kernels is a mixture of RBFs: draw their inverse squared length scales."""
        return 1.0

    def _phases(self, key: Array, x: Array, scale: Array, count: int) -> Array:
        direction, size = jax.random.split(key)
        phases = x / scale @ jax.random.normal(direction, (x.shape[1], count), DRAWN)
        return phases * jnp.sqrt(self._spectral_precision(size, count))

    def _typical_length(self, x: Array) -> Array:
        """Distances grow as the root of the dimension, so length scales must too."""
        span = jnp.ptp(x, axis=0)
        return jnp.where(span > 0, span, 1) * _root_dimension(x) / 2

    def __call__(self, a: Array, b: Array) -> Array:
        a, b = _columns(a, self.dims), _columns(b, self.dims)
        lengths = jnp.broadcast_to(_per_column(self.lengthscale, "lengthscale", a), a.shape[1])

        # A column at a time, since `(n, m, d)` differences are slow and large.
        @jax.checkpoint
        def add_column(total: Array, column: tuple[Any, ...]) -> tuple[Array, None]:
            first, second, length, period = column
            # Subtracting before scaling keeps close points apart when they are far from the origin.
            return total + (self._gaps(first[:, None] - second, period) / length) ** 2, None

        nothing = jnp.zeros((len(a), len(b)), jnp.result_type(a, b, lengths))
        columns = a.T, b.T, lengths, self._periods(a)
        squares, _ = jax.lax.scan(add_column, nothing, columns, unroll=8)
        return _scalar(self.variance, "variance", a) * self._correlation(squares)

    def cross(self, a: Array, b: Array) -> Array:
        # One matrix product gives the distances and their gradient, but keeps only half the digits
        # of short ones. Float64 can spare those, unless the kernel has a cusp.
        is_smooth = type(self) in (RBF, Matern, RationalQuadratic) and getattr(self, "nu", 1) >= 1
        if not is_smooth or jnp.result_type(a, b) != jnp.float64:
            return self(a, b)
        a, b = _columns(a, self.dims), _columns(b, self.dims)
        centre, lengths = a.mean(axis=0), _per_column(self.lengthscale, "lengthscale", a)
        a, b = (a - centre) / lengths, (b - centre) / lengths
        squares = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1) - 2 * a @ b.T
        return _scalar(self.variance, "variance", a) * self._correlation(jnp.maximum(squares, 0))

    def features(self, key: Array, x: Array, count: int) -> Array:
        x, (frequency, offset) = _columns(x, self.dims), jax.random.split(key)
        phases = self._phases(frequency, x, _per_column(self.lengthscale, "lengthscale", x), count)
        phases += jax.random.uniform(offset, (count,), DRAWN, maxval=2 * math.pi)
        return jnp.sqrt(2 * _scalar(self.variance, "variance", x)) * jnp.cos(phases)

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        length = self._typical_length(_columns(x, self.dims)) / fineness
        return _filled(self, lengthscale=length, variance=variance)


class RBF(_Stationary):
    """`variance * exp(-r^2 / 2)`, where `r` is the distance in length scales. Very smooth."""


class Matern(_Stationary):
    """Rougher than `RBF`: `nu` of 0.5, 1.5 and 2.5 give zero, one and two derivatives."""

    nu: float = static(default=2.5)

    def _correlation(self, squared_distance: Array) -> Array:
        return matern(squared_distance, self.nu)

    def _spectral_precision(self, key: Array, count: int) -> Array:
        normals = jax.random.normal(key, (round(2 * self.nu), count), DRAWN)
        return 1 / jnp.mean(normals**2, axis=0)


class RationalQuadratic(_Stationary):
    """`variance * (1 + r^2 / (2 alpha))^-alpha`: a mixture of RBFs of many length scales."""

    alpha: ArrayLike = 1.0

    def _correlation(self, squared_distance: Array) -> Array:
        alpha = _scalar(self.alpha, "alpha", squared_distance)
        return jnp.exp(-alpha * jnp.log1p(squared_distance / (2 * alpha)))

    def _spectral_precision(self, key: Array, count: int) -> Array:
        alpha = jnp.asarray(self.alpha, DRAWN)
        return jax.random.gamma(key, alpha, (count,), DRAWN) / alpha


class Periodic(_Stationary):
    """`variance * exp(-2 sum sin^2(pi gap / period) / lengthscale^2)`.

    `period` is in the units of `x`, and `fit` only refines it. `lengthscale` has no units.
    """

    period: ArrayLike = 1.0

    def _periods(self, x: Array) -> Array:
        return jnp.broadcast_to(_per_column(self.period, "period", x), x.shape[1])

    def _gaps(self, differences: Array, period: Any) -> Array:
        return 2 * jnp.sin(math.pi * differences / period)

    def _phases(self, key: Array, x: Array, scale: Array, count: int) -> Array:
        angle = 2 * math.pi * x / self._periods(x)
        circle = jnp.hstack([jnp.cos(angle) / scale, jnp.sin(angle) / scale])
        return super()._phases(key, circle, jnp.ones_like(circle[0]), count)

    def _typical_length(self, x: Array) -> Array:
        return jnp.full_like(x[0], 2 * _root_dimension(x))

    def search_units(self, x: Array) -> Self:
        # A change of period moves the last of many cycles by as many times as much.
        cycles = jnp.ptp(_columns(x, self.dims), axis=0) / self._periods(_columns(x, self.dims))
        cycles = cycles if jnp.ndim(self.period) else cycles.max()  # type: ignore[arg-type]
        return super().search_units(x).replace(period=_PHASE_STEP / jnp.maximum(cycles, 1))


class Categorical(_Stationary):
    """For integer codes: each column that differs multiplies by `exp(-1 / (2 lengthscale^2))`."""

    def _gaps(self, differences: Array, period: Any) -> Array:
        return (differences != 0).astype(differences.dtype)

    def _phases(self, key: Array, x: Array, scale: Array, count: int) -> Array:
        # A uniform frequency leaves different integers uncorrelated; a zero one ignores the column.
        frequency, choice = jax.random.uniform(key, (2, count, x.shape[1]), DRAWN)
        return x @ jnp.where(choice < jnp.exp(-0.5 / scale**2), 0, 2 * math.pi * frequency).T

    def _typical_length(self, x: Array) -> Array:
        return jnp.full_like(x[0], _root_dimension(x))


class Linear(Kernel):
    """`sum variance * (a - origin) * (b - origin)`: a plane. `variance` is that of each slope.

    `origin` is not learned. If None it is 0, and `fit` puts it at the mean of `x`, where the prior
    mean is right, unless it multiplies a kernel that is no polynomial, whose size it then sets.
    """

    variance: Hyperparameter = None
    dims: tuple[int, ...] | None = static(default=None)
    origin: ArrayLike | None = None

    def _offsets(self, x: Array) -> Array:
        x = _columns(x, self.dims)
        return x if self.origin is None else x - _per_column(self.origin, "origin", x)

    def __call__(self, a: Array, b: Array) -> Array:
        a, b = self._offsets(a), self._offsets(b)
        return jnp.matmul(a * _per_column(self.variance, "variance", a), b.T, precision="highest")

    def features(self, key: Array, x: Array, count: int) -> Array:
        x = self._offsets(x)
        slopes = jax.random.normal(key, (x.shape[1], count), DRAWN)
        return x * jnp.sqrt(_per_column(self.variance, "variance", x)) @ slopes

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        placed = _filled(self, origin=_columns(x, self.dims).mean(axis=0))
        offsets = placed._offsets(x)
        # The mean square of evenly spread values, which repeated rows do not change.
        squares = jnp.ptp(offsets, axis=0) ** 2 / 12 + offsets.mean(axis=0) ** 2
        varies = jnp.ptp(offsets, axis=0) > 0
        slopes = variance / jnp.where(varies, squares, 1) / jnp.maximum(varies.sum(), 1)
        return _filled(placed, variance=slopes)

    @property
    def is_polynomial(self) -> bool:
        return True

    def as_factor(self) -> Self:
        return _filled(self, origin=0.0)


class Constant(Kernel):
    """An unknown offset with the given `variance`."""

    variance: Hyperparameter = None

    @property
    def is_polynomial(self) -> bool:
        return True

    def __call__(self, a: Array, b: Array) -> Array:
        return jnp.full((len(a), len(b)), _scalar(self.variance, "variance", a))

    def features(self, key: Array, x: Array, count: int) -> Array:
        offsets = jnp.sqrt(_scalar(self.variance, "variance", x)) * jax.random.normal(
            key, (count,), DRAWN
        )
        return jnp.broadcast_to(offsets, (len(x), count))

    def scaled_to(self, x: Array, variance: Array, fineness: Array) -> Self:
        return _filled(self, variance=variance)
