"""What a fit predicts: a site's distribution, mixed over the fit's draws."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxprob import storage
from jaxprob._arrays import AnyArray, ArrayLike, as_floats, require, require_finite
from jaxprob._entry import entry
from jaxprob._kernel import in_float64
from jaxprob._prediction import RealPrediction, check_prob, invert_cdf, one_a_row
from jaxprob._record import Record, unsaved
from jaxprob._traced import Traced, trace
from jaxprob.inference._sites import Site, Sites

_WRAPPERS = dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution


@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """The model as it was when it predicted, to run again for each draw when asked for more.

    Attributes:
        density: Maps a draw, a key and observations to their log densities.
        below: Maps the same to the observations' cdf.
    """

    density: Traced
    below: Traced
    draws: Sites
    key: Array
    shape: tuple[int, ...]
    is_discrete: bool
    is_float64: bool

    @classmethod
    def of(cls, site: Callable[[Sites, Array], Site], draws: Sites, key: Array) -> Self:
        """Freeze the `site` that the model gives for a draw and a key."""
        first = jax.tree.map(lambda x: x[0], draws)
        found: dict[str, Any] = {}

        def describe(draw: Sites, key: Array) -> None:
            now = site(draw, key)
            found["shape"] = jnp.broadcast_shapes(jnp.shape(now["value"]), now["fn"].shape())
            found["is_discrete"] = _is_discrete(now["fn"])

        def density(draw: Sites, key: Array, y: Array) -> Any:
            now = site(draw, key)
            return now["fn"].log_prob(y.astype(jnp.result_type(now["value"])) if whole else y)

        def below(draw: Sites, key: Array, y: Array) -> Array:
            return _cdf(site(draw, key)["fn"], jax.random.fold_in(key, 0), y)

        jax.eval_shape(describe, first, key)
        whole = found["is_discrete"]
        y = np.zeros(found["shape"], jnp.result_type(float))
        programs = trace(density, first, key, y), trace(below, first, key, y)
        return cls(*programs, draws, key, is_float64=jax.enable_x64.value, **found)

    def run(self, function: Callable[..., Array], program: Traced, *args: Any) -> AnyArray:
        """Call `function(program, draws, key, *args)` at the precision of the prediction."""
        call = partial(function, program, self.draws, self.key)
        return in_float64(call, *args) if self.is_float64 else call(*args)

    def __repr__(self) -> str:
        return f"<{len(jax.tree.leaves(self.draws)[0])} draws>"


class _Scores(np.ndarray[Any, Any]):
    """The scores of the observations given to `predict`. Call it to score others."""

    score: Callable[[ArrayLike], AnyArray]

    def __call__(self, y: ArrayLike) -> AnyArray:
        return self.score(y)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class Prediction(Record, RealPrediction):
    """The posterior predictive distribution of each row. What a model cannot give is None.

    Its methods run the model again, so one loaded from a file has only the attributes.

    Attributes:
        mean: The expected observation.
        aleatoric: The variance that would remain if the parameters were known.
        epistemic: The variance of the mean, from not knowing them.
        scores: The log predictive density of the observations given, by row or by group.
    """

    mean: Array | None
    aleatoric: Array | None
    epistemic: Array | None
    scores: Array | None
    mixture: Mixture | None = unsaved(default=None)

    @property
    def is_discrete(self) -> bool:
        """Whether observations are whole numbers."""
        return self._mixture.is_discrete

    @property
    def log_prob(self) -> Any:
        """`log_prob(y)` is the log predictive density of each row of `y`.

        If `predict` was given observations, this is also an array, with the values of `scores`.
        """
        if self.scores is None:
            return self._log_prob
        scores = np.asarray(self.scores).view(_Scores)
        scores.score = self._log_prob
        return scores

    @entry
    def cdf(self, y: ArrayLike) -> AnyArray:
        """The probability of an observation at most `y`, from draws if NumPyro has no formula."""
        return self._mixture.run(_mean, self._mixture.below, self._observations(y))

    def quantile(self, prob: float) -> AnyArray:
        """For each row, the least value whose `cdf` reaches `prob`."""
        check_prob(prob)
        mixture = self._mixture
        centre, reach = np.zeros(mixture.shape), np.ones(mixture.shape)
        if self.mean is not None:
            mean, std = np.asarray(self.mean), np.asarray(self.std)
            usable = np.isfinite(mean) & np.isfinite(std) & (std > 0)
            centre, reach = np.where(usable, mean, centre), np.where(usable, std, reach)
        found = mixture.run(_quantile, mixture.below, prob, centre, reach)
        return np.round(np.asarray(found)) + 0 if mixture.is_discrete else found

    @entry
    def _log_prob(self, y: ArrayLike) -> AnyArray:
        values = self._observations(y)
        if self.is_discrete:
            require(values == values.round(), "y must be whole numbers")
        return self._mixture.run(_log_mean, self._mixture.density, values)

    @property
    def _mixture(self) -> Mixture:
        if self.mixture is None:
            raise ValueError("a saved prediction does not hold its model; call predict again")
        return self.mixture

    def _observations(self, y: ArrayLike) -> AnyArray:
        values, shape = as_floats(y, "y"), self._mixture.shape
        require_finite(values, "y")
        values = one_a_row(values, shape[0]) if len(shape) == 1 else values
        if values.shape != shape:
            raise ValueError(f"y must have the site's shape, {shape}; got {values.shape}")
        return values.astype(np.float64 if self._mixture.is_float64 else np.float32)


storage.FROM_VERSION_1[Prediction.kind] = lambda log_prob, **moments: Prediction(
    **moments, scores=log_prob
)


def _is_discrete(distribution: Any) -> bool:
    with suppress(NotImplementedError):
        return bool(getattr(distribution.support, "is_discrete", False))
    return False


def _cdf(distribution: Any, key: Array, y: Array) -> Array:
    """A distribution's cdf, or where it has no formula, whether one draw is at most `y`."""
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    batch = y.shape[: y.ndim - distribution.event_dim]
    below = jnp.full_like(y, jnp.nan)
    with suppress(NotImplementedError):
        below = (distribution.expand(batch).sample(key) <= y).astype(y.dtype)
    with suppress(NotImplementedError):
        y = jnp.floor(y) if _is_discrete(distribution) else y
        exact = distribution.cdf(y)
        # Outside the support a formula may give NaN, and a draw is exact.
        below = jnp.where(distribution.support(y), exact, below)
    return below


def _fold(add: Any, start: float, program: Traced, draws: Sites, key: Array, y: Array) -> Array:
    """Combine what `program` gives for each draw, holding one result at a time."""

    def absorb(total: Array, now: tuple[Array, Sites]) -> tuple[Array, None]:
        turn, draw = now
        return add(total, program(draw, jax.random.fold_in(key, turn), y)), None

    turns = jnp.arange(1, _count(draws) + 1)
    return jax.lax.scan(absorb, jnp.full(program.shapes.shape, start, y.dtype), (turns, draws))[0]


def _count(draws: Sites) -> int:
    return len(jax.tree.leaves(draws)[0])


@jax.jit
def _log_mean(density: Traced, draws: Sites, key: Array, y: Array) -> Array:
    return _fold(jnp.logaddexp, -np.inf, density, draws, key, y) - float(np.log(_count(draws)))


@jax.jit
def _mean(below: Traced, draws: Sites, key: Array, y: Array) -> Array:
    return _fold(jnp.add, 0.0, below, draws, key, y) / _count(draws)


@jax.jit
def _quantile(
    below: Traced, draws: Sites, key: Array, prob: float, centre: Array, reach: Array
) -> Array:
    return invert_cdf(partial(_mean, below, draws, key), prob, centre, reach)
