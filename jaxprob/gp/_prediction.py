"""What a GP predicts."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from scipy.special import ndtri

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library, nan_unless, require_finite
from jaxprob._entry import entry
from jaxprob._kernel import kernel as compiled
from jaxprob._prediction import RealPrediction, check_prob, errors_from, one_a_row
from jaxprob._record import Record
from jaxprob.gp._likelihoods import Likelihood


class Prediction(Record, RealPrediction):
    """The posterior at each of `m` points, in the units of `y`.

    Attributes:
        mean: The expected observation.
        latent_variance: Uncertainty about `mean`. More data shrink it to zero.
        predictive_variance: Uncertainty about a new observation: the latent variance plus noise.
    """

    mean: Array
    latent_variance: Array
    predictive_variance: Array

    @property
    def epistemic(self) -> Array:
        """`latent_variance`, by the name that other models' predictions give it."""
        return self.latent_variance

    @property
    def aleatoric(self) -> Array:
        """The variance of the noise."""
        return self.predictive_variance - self.latent_variance

    @property
    def variance(self) -> Array:
        """`predictive_variance`, likewise."""
        return self.predictive_variance

    @entry
    def log_prob(self, y: ArrayLike) -> AnyArray:
        """`(m,)` log densities of the observations `y`."""
        errors, ok = errors_from(self.mean, y)
        log_scale = library(self).log(2 * math.pi * self.variance)
        density: AnyArray = -(errors**2 / self.variance + log_scale) / 2
        return nan_unless(ok, density)

    @entry
    def cdf(self, y: ArrayLike) -> AnyArray:
        """`(m,)` probabilities of an observation at most `y`: uniform if calibrated."""
        errors, ok = errors_from(self.mean, y)
        return nan_unless(ok, special.ndtr(errors / self.std))

    @entry
    def quantile(self, prob: float) -> AnyArray:
        """`(m,)` values that a new observation falls below with probability `prob`, a static."""
        check_prob(prob)
        value: AnyArray = self.mean + float(ndtri(prob)) * self.std
        return value


class LatentPrediction(Prediction):
    """A prediction through a likelihood that is not normal.

    Attributes:
        link_mean: The mean of the GP itself: a probit for classes, and a log rate for counts.
        link_variance: Its variance.
        likelihood: What turns those into observations.
    """

    link_mean: Array
    link_variance: Array
    likelihood: Likelihood

    @property
    def is_discrete(self) -> bool:
        """Whether observations are whole numbers."""
        return self.likelihood.is_discrete

    @entry
    def log_prob(self, y: ArrayLike) -> AnyArray:
        """`(m,)` log densities of the observations `y`, or log probabilities if they are whole."""
        values, ok = self._observations(y)
        ok &= self.likelihood.require_observations(values)
        return nan_unless(ok, self._ask("log_prob", values))

    @entry
    def cdf(self, y: ArrayLike) -> AnyArray:
        """`(m,)` probabilities of an observation at most `y`."""
        values, ok = self._observations(y)
        return nan_unless(ok, self._ask("cdf", values))

    @entry
    def quantile(self, prob: float) -> AnyArray:
        """`(m,)` least values whose `cdf` reaches `prob`, a static."""
        check_prob(prob)
        return self._ask("quantile", np.full(len(self.mean), prob, self.mean.dtype))

    def _observations(self, y: ArrayLike) -> tuple[AnyArray, Array | bool]:
        values = one_a_row(as_floats(y, "y"), len(self.mean))
        return values, require_finite(values, "y")

    def _ask(self, method: str, values: AnyArray) -> AnyArray:
        moments = self.link_mean, self.link_variance
        return _answer(values, *moments, likelihood=self.likelihood, method=method)


@compiled("method", row_axis=0, stream=True, float64=True)
def _answer(
    values: Array, mean: Array, variance: Array, *, likelihood: Likelihood, method: str
) -> Array:
    likelihood = jax.tree.map(lambda leaf: jnp.asarray(leaf, mean.dtype), likelihood)
    answer: Array = getattr(likelihood, method)(values.astype(mean.dtype), mean, variance)
    return answer
