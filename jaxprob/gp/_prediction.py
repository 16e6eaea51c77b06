"""What a GP predicts."""

import math

from jax import Array
from jax.scipy import special
from scipy.special import ndtri

from jaxprob._arrays import AnyArray, ArrayLike, library, nan_unless
from jaxprob._entry import entry
from jaxprob._prediction import RealPrediction, check_prob, errors_from
from jaxprob._record import Record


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
