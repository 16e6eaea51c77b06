"""How observations depend on the latent function `f`.

Each method takes the mean and variance of a normal `f` for each row. They run in compiled code.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from jaxprob._arrays import AnyArray, library, require
from jaxprob._prediction import invert_cdf
from jaxprob._record import Record
from jaxprob.gp import _counts
from jaxprob.gp._inputs import Data
from jaxprob.gp._quadrature import expectation

type LikelihoodName = Literal["gaussian", "student_t", "bernoulli", "poisson"]

_MAD_TO_STD = 1.4826
_BELIEVED = 8
"""The robust standard deviations from the median within which a row starts at full weight."""
_LOG_PRECISIONS = np.sinh(np.arange(-4.6, 2.2, 0.06))
"""Where a Student-t, as a mixture of normals, is summed: densely near 0, and far into the tail."""


class Likelihood(Record):
    """The base of the four.

    Attributes:
        noise: The size of the noise, in each kind's own terms.
        damping: The share of the way to its target that a variational update goes.
        longest_move: The most by which such an update may change a row's latent mean.
        is_conjugate: Whether one update is exact.
        is_discrete: Whether observations are whole numbers.
    """

    noise: Any

    damping: ClassVar[float] = 1.0
    longest_move: ClassVar[float] = np.inf
    is_conjugate: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False

    @staticmethod
    def require_observations(y: AnyArray, mask: Any = True) -> Array | bool:
        """`require` that the rows of `y` in `mask` are possible."""
        return True

    @staticmethod
    def typical(data: Data) -> tuple[Array, Array]:
        """A mean and a variance for the prior of `f` that suit the data."""
        mean, variance = jnp.mean(data.y, where=data.mask), jnp.var(data.y, where=data.mask)
        return mean, jnp.where(variance > 0, variance, 1)

    @classmethod
    def guess(cls, variance: Array, fineness: Array) -> Self:
        """The medians of the priors of its own values, beside that `variance` of `f`."""
        return cls(variance / (10 * fineness))

    def first_guess(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Where variational updates start, given the prior's moments."""
        return jnp.full_like(y, mean), jnp.full_like(y, variance)

    def bound(self, y: Array, mean: Array, variance: Array) -> Array:
        """`E[log p(y | f)]`, or a lower bound on it."""
        raise NotImplementedError

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """The mean and the variance of `E[y | f]`, and the mean of `Var[y | f]`."""
        raise NotImplementedError

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        """`log E[p(y | f)]`."""
        raise NotImplementedError

    def cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        """The probability of an observation at most `y`."""
        raise NotImplementedError

    def quantile(self, prob: Array, mean: Array, variance: Array) -> Array:
        """The least value whose `cdf` reaches `prob`."""
        reach = jnp.sqrt(variance + self.noise)
        return mean + invert_cdf(lambda e: self.cdf(e, 0 * mean, variance), prob, 0 * mean, reach)


class Gaussian(Likelihood):
    """`y = f + e`, with normal `e` of variance `noise`."""

    is_conjugate: ClassVar[bool] = True

    def bound(self, y: Array, mean: Array, variance: Array) -> Array:
        return stats.norm.logpdf(y, mean, jnp.sqrt(self.noise)) - variance / (2 * self.noise)  # type: ignore[no-any-return]

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        return mean, variance, jnp.full_like(mean, self.noise)

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        return stats.norm.logpdf(y, mean, jnp.sqrt(variance + self.noise))


class StudentT(Likelihood):
    """`y = f + e`, with Student-t `e` whose squared scale is `noise`.

    Attributes:
        extra_dof: The degrees of freedom beyond 2, below which there would be no variance.
    """

    extra_dof: Any

    @property
    def dof(self) -> Any:
        """The degrees of freedom."""
        return 2 + self.extra_dof

    @staticmethod
    def typical(data: Data) -> tuple[Array, Array]:
        values = jnp.where(data.mask, data.y, jnp.nan)
        median = jnp.nanmedian(values)
        variance = (_MAD_TO_STD * jnp.nanmedian(jnp.abs(values - median))) ** 2
        return median, jnp.where(variance > 0, variance, Likelihood.typical(data)[1])

    @classmethod
    def guess(cls, variance: Array, fineness: Array) -> Self:
        return cls(variance / (10 * fineness), 2.0)

    def first_guess(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        # A real peak that starts as an outlier stays one, so all but the wildest rows are believed.
        reach = _BELIEVED * jnp.sqrt(variance)
        return jnp.clip(y, mean - reach, mean + reach), jnp.full_like(y, variance / 10)

    def bound(self, y: Array, mean: Array, variance: Array) -> Array:
        # By Jensen's inequality. Its updates weigh each row as EM would, and never negatively.
        half, spread = self.dof / 2, self.dof * self.noise
        peak = special.gammaln(half + 0.5) - special.gammaln(half) - jnp.log(math.pi * spread) / 2
        return peak - (half + 0.5) * jnp.log1p(((y - mean) ** 2 + variance) / spread)  # type: ignore[no-any-return]

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        return mean, variance, jnp.full_like(mean, self.noise * self.dof / self.extra_dof)

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        def add(total: Array, log_weight: Array, std: Array) -> Array:
            return jnp.logaddexp(total, log_weight + stats.norm.logpdf(y, mean, std))

        return self._over_normals(add, jnp.full_like(variance, -1e30), variance)

    def cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        def add(total: Array, log_weight: Array, std: Array) -> Array:
            return total + jnp.exp(log_weight) * special.ndtr((y - mean) / std)

        return self._over_normals(add, jnp.zeros_like(variance), variance)

    def _over_normals(self, add: Callable[..., Array], start: Array, variance: Array) -> Array:
        """Sum over the gamma-distributed precision that makes normal noise a Student-t."""
        logs = jnp.asarray(_LOG_PRECISIONS, variance.dtype)
        widths = jnp.log1p(logs**2) / 2
        log_weights = jax.nn.log_softmax(self.dof / 2 * (logs - jnp.exp(logs)) + widths)

        def step(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
            return add(total, node[0], jnp.sqrt(variance + self.noise * jnp.exp(-node[1]))), None

        return jax.lax.scan(step, start, (log_weights, logs))[0]


class Bernoulli(Likelihood):
    """`y` is 1 with probability `ndtr(f)`, and otherwise 0. It has no `noise`."""

    damping: ClassVar[float] = 0.7
    is_discrete: ClassVar[bool] = True

    @staticmethod
    def require_observations(y: AnyArray, mask: Any = True) -> Array | bool:
        possible = (y == 0) | (y == 1) | library(y, mask).logical_not(mask)
        return require(possible, "y must be 0 or 1 for a bernoulli likelihood")

    @staticmethod
    def typical(data: Data) -> tuple[Array, Array]:
        share = (jnp.sum(data.y) + 0.5) / (data.mask.sum(dtype=data.y.dtype) + 1)
        # Under a variance of 1 for `f`, this mean predicts that share.
        return math.sqrt(2) * special.ndtri(share), jnp.ones_like(share)

    @classmethod
    def guess(cls, variance: Array, fineness: Array) -> Self:
        return cls(None)

    def bound(self, y: Array, mean: Array, variance: Array) -> Array:
        return expectation(lambda f: special.log_ndtr((2 * y - 1) * f), mean, variance)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        margin = mean / jnp.sqrt(1 + variance)
        chance, complement = special.ndtr(margin), special.ndtr(-margin)
        # `E[p (1 - p)]` is twice Owen's T, a smooth integral.
        nodes, weights = (x.astype(mean.dtype) for x in np.polynomial.legendre.leggauss(16))
        end = jax.lax.rsqrt(1 + 2 * variance)
        squares = 1 + (end * (nodes[:, None] + 1) / 2) ** 2
        noise = end / (2 * math.pi) * (weights @ (jnp.exp(-(margin**2) * squares / 2) / squares))
        return chance, jnp.maximum(chance * complement - noise, 0), noise

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        return special.log_ndtr((2 * y - 1) * mean / jnp.sqrt(1 + variance))

    def cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        return jnp.where(y >= 1, 1, (y >= 0) * special.ndtr(-mean / jnp.sqrt(1 + variance)))

    def quantile(self, prob: Array, mean: Array, variance: Array) -> Array:
        return (self.cdf(0 * mean, mean, variance) < prob).astype(mean.dtype)


class Poisson(Likelihood):
    """`y` is Poisson with rate `exp(f)`, times a gamma factor of mean 1 and variance `noise`.

    That makes it negative binomial. Real counts nearly always vary more than a plain Poisson
    allows, and without the factor the kernel would have to fit their noise.
    """

    damping: ClassVar[float] = 0.8
    longest_move: ClassVar[float] = 2.0
    is_discrete: ClassVar[bool] = True

    @staticmethod
    def require_observations(y: AnyArray, mask: Any = True) -> Array | bool:
        possible = ((y >= 0) & (y == y.round())) | library(y, mask).logical_not(mask)
        return require(possible, "y must be whole numbers, 0 or more, for a poisson likelihood")

    @staticmethod
    def typical(data: Data) -> tuple[Array, Array]:
        rate = (jnp.sum(data.y) + 0.5) / data.mask.sum(dtype=data.y.dtype)
        return jnp.log(rate), jnp.maximum(jnp.var(jnp.log(data.y + 0.5), where=data.mask), 0.1)

    def first_guess(self, y: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        start = y + jnp.minimum(jnp.exp(mean), 0.5)
        return jnp.log(start), jnp.minimum(1 / start, 0.1)

    def bound(self, y: Array, mean: Array, variance: Array) -> Array:
        return expectation(lambda f: _counts.log_mass(y, f, self._shape), mean, variance, 8)

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        rate = jnp.exp(mean + variance / 2)
        doubt = rate**2 * jnp.expm1(variance)
        return rate, doubt, rate + self.noise * (rate**2 + doubt)

    def log_prob(self, y: Array, mean: Array, variance: Array) -> Array:
        return _counts.log_prob(y, mean, variance, self._shape)

    def cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        return _counts.cdf(y, mean, variance, self._shape)

    def quantile(self, prob: Array, mean: Array, variance: Array) -> Array:
        return _counts.quantile(prob, mean, variance, self._shape)

    @property
    def _shape(self) -> Array:
        """The gamma's. It is kept finite, and too large to differ from a plain Poisson."""
        noise = jnp.asarray(self.noise)
        return jnp.reciprocal(noise + float(np.finfo(noise.dtype).eps ** 0.5))


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "bernoulli": Bernoulli,
    "poisson": Poisson,
}
