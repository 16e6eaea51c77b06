"""The one shape of a prediction of a real number, and the pieces that its kinds share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, check_level, require_finite
from jaxprob._weights import on_host

_NEARLY_NORMAL = 1e4
"""Beyond these degrees of freedom, float32 gives a Student-t's cdf worse than the normal's does."""


class RealPrediction:
    """A distribution for each row. Every regressor's prediction is one, whatever else it holds.

    Attributes:
        mean: The expected observation.
        aleatoric: The variance of the noise, which more rows would not remove.
        epistemic: The variance of the mean, which more rows would.
    """

    if TYPE_CHECKING:

        @property
        def mean(self) -> Any: ...
        @property
        def aleatoric(self) -> Any: ...
        @property
        def epistemic(self) -> Any: ...

    @property
    def variance(self) -> Any:
        """The variance of a new observation: the sum of both parts."""
        return self.aleatoric + self.epistemic

    @property
    def std(self) -> Any:
        """The standard deviation of a new observation."""
        return self.variance**0.5

    @property
    def is_discrete(self) -> bool:
        """Whether observations are whole numbers, so that `log_prob` is of a probability."""
        return False

    def log_prob(self, y: ArrayLike) -> AnyArray:
        """The log density of each row's observation in `y`."""
        raise NotImplementedError

    def cdf(self, y: ArrayLike) -> AnyArray:
        """For each row, the probability of an observation that is at most the one in `y`."""
        raise NotImplementedError

    def quantile(self, prob: float) -> AnyArray:
        """For each row, the least value whose `cdf` reaches `prob`, which is static."""
        raise NotImplementedError

    def interval(self, level: float = 0.9) -> tuple[AnyArray, AnyArray]:
        """The ends of a central interval that holds a new observation with probability `level`."""
        check_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)


def check_prob(prob: float) -> None:
    """Raise unless a quantile can be taken at `prob`."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1; got {prob}")


def one_a_row(y: AnyArray, num_rows: int) -> AnyArray:
    """Return `(n,)` or `(n, 1)` targets as `(n,)`."""
    if y.shape not in ((num_rows,), (num_rows, 1)):
        raise ValueError(f"y must have shape ({num_rows},), one value a row; got {y.shape}")
    return on_host(y).reshape(num_rows)


def errors_from(mean: AnyArray, y: ArrayLike) -> tuple[AnyArray, Array | bool]:
    """`y - mean`, and a flag for `nan_unless`. On the host, a large float64 offset is harmless."""
    targets = one_a_row(as_floats(y, "y"), len(mean))
    return targets - on_host(mean), require_finite(targets, "y")


def student_cdf(z: Array, dof: Array) -> Array:
    """The cdf of a standard Student-t, whose `dof` may be infinite."""
    finite = jnp.minimum(dof, _NEARLY_NORMAL)
    tail = special.betainc(finite / 2, 0.5, finite / (finite + z * z)) / 2
    return jnp.where(dof > _NEARLY_NORMAL, special.ndtr(z), jnp.where(z < 0, tail, 1 - tail))


def invert_cdf(cdf: Callable[[Array], Array], prob: Any, centre: Array, reach: Array) -> Array:
    """Where an elementwise `cdf` reaches `prob`, by bisection.

    The search starts within a positive `reach` of `centre`, which doubles until it is enough.
    """

    def falls_short(reach: Array) -> Array:
        outside = (cdf(centre - reach) >= prob) | (cdf(centre + reach) < prob)
        return jnp.logical_and(outside, (reach > 0) & jnp.isfinite(reach))

    def widen(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reach, short = state
        reach = jnp.where(short, 2 * reach, reach)
        return reach, falls_short(reach)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, reach = bracket
        return middle + jnp.where(cdf(middle) < prob, reach, -reach) / 2, reach / 2

    reach, _ = jax.lax.while_loop(lambda s: s[1].any(), widen, (reach, jnp.ones_like(reach, bool)))
    steps = np.finfo(reach.dtype).nmant + 4
    middle: Array = jax.lax.fori_loop(0, steps, halve, (centre + 0 * reach, reach))[0]
    return middle
