"""`fit`: checks its input, and hands it to the exact or the variational method."""

from collections.abc import Collection

import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_floats,
    library,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._columns import column_names, is_constant
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob.gp import _categories
from jaxprob.gp._exact import fit_exact
from jaxprob.gp._hyperparameters import held_paths
from jaxprob.gp._inputs import Data, Problem, as_data, as_kernel, as_noise, require_few_rows
from jaxprob.gp._kernel import Kernel
from jaxprob.gp._kernels import Matern
from jaxprob.gp._likelihoods import LIKELIHOODS, LikelihoodName
from jaxprob.gp._posterior import Posterior
from jaxprob.gp._prediction import Prediction
from jaxprob.gp._variational import fit_variational

EXACT_ROWS = 2500
"""Unasked, a fit of more rows than this is sparse."""
USUAL_INDUCING = 512


class Fit(Record):
    """A GP with fitted hyperparameters, in the units of the data.

    Attributes:
        posterior: For samples and covariances. It holds the fitted `kernel` and `noise_variance`.
        log_likelihood: The log marginal likelihood at the fitted values, without the priors. For
            a variational fit, its lower bound.
        converged: Whether the best start stopped improving before `max_iters`.
        num_iters: The steps it took.
    """

    posterior: Posterior
    log_likelihood: Array
    converged: Array
    num_iters: Array

    @entry
    def predict(self, x: ArrayLike) -> Prediction:
        """The distribution of a new observation at each of `(m, d)` points."""
        return self.posterior.predict(x)


@entry
def fit(
    x: ArrayLike,
    y: ArrayLike,
    kernel: Kernel | None = None,
    *,
    likelihood: LikelihoodName = "gaussian",
    noise_variance: ArrayLike | None = None,
    dof: float | None = None,
    prior_mean: ArrayLike | None = None,
    fixed: str | Collection[str] = (),
    sparse: bool | None = None,
    num_inducing: int = USUAL_INDUCING,
    mask: ArrayLike | None = None,
    num_restarts: int = 3,
    max_iters: int = 200,
) -> Fit:
    """Fit a kernel's hyperparameters and the noise, and condition on the data.

    Each has a wide log-normal prior, centred on the value given in `kernel` or, for None, on one
    that suits the data: a length scale of `sqrt(d) / 2` times each column's range, and the variance
    of `y`. So the fit does not depend on units. A column that is constant has no effect, whatever
    new rows hold in it. Normal noise on up to 2,500 rows is fitted exactly. All else is fitted by
    variational inference on inducing points (Titsias, 2009; Adam et al., 2021).

    Args:
        x: `(n, d)` inputs, or `(n,)` in one dimension. A frame may have columns of text.
        y: `(n,)` observations.
        kernel: By default Matern 5/2 with a length scale for each column.
        likelihood: Static. `gaussian`; `student_t`, for outliers; `bernoulli`, for 0 and 1; or
            `poisson`, for counts, which may be overdispersed.
        noise_variance: A known scalar or `(n,)`; fitted if None. For `student_t` it is the squared
            scale. For `poisson` it is the variance of a random factor on each rate: 0 for none.
        dof: Static. Known degrees of freedom for `student_t`, above 2; fitted if None.
        prior_mean: Of the latent function. By default it matches the mean of `y`, or its median
            for `student_t`.
        fixed: Static. Names of values given in `kernel` that are to stay as they are, such as
            `"period"`, or `"left.lengthscale"` for that of one term.
        sparse: Static. Whether normal noise uses inducing points. By default, past 2,500 rows.
        num_inducing: Static. The most inducing points. Time grows as the square.
        mask: `(n,)` booleans; rows marked false are ignored.
        num_restarts: Static. Each further start has 5 times shorter length scales and less noise.
        max_iters: L-BFGS steps for each start.

    Returns:
        The fit, whose `predict(x).mean` is the expected observation under any likelihood.

    Examples:
        >>> x = np.linspace(0, 6000, 20)
        >>> fit(x, np.sin(x / 1000)).predict([1571.0]).mean.round(2).tolist()
        [1.0]
    """
    _check_options(likelihood, noise_variance, dof, sparse, num_inducing, num_restarts)
    categories = _categories.found_in(x)
    data, ok = as_data(_categories.encoded(x, categories), y, mask)
    ok &= require(data.mask.any(), "mask must leave at least one row")
    ok &= LIKELIHOODS[likelihood].require_observations(data.y, data.mask)
    given = Matern() if kernel is None else kernel
    widened, held = _categories.with_text_columns(given, categories)
    kernel, kernel_ok = as_kernel(widened)
    noise, mean = None, None
    if noise_variance is not None:
        noise, noise_ok = as_noise(noise_variance, len(data.y))
        ok &= noise_ok
    if prior_mean is not None:
        mean = as_floats(prior_mean, "prior_mean", ndim=0)
        ok &= require_finite(mean, "prior_mean")
    data, constant = _pinned(data)
    held += held_paths(kernel, fixed)
    problem = Problem(data, kernel, noise, mean, held, num_restarts, max_iters)
    if likelihood == "gaussian" and not (len(data.y) > EXACT_ROWS if sparse is None else sparse):
        require_few_rows(data)
        posterior, *search = fit_exact(problem)
    else:
        posterior, *search = fit_variational(problem, likelihood, dof, num_inducing)
    posterior = posterior.replace(constant=constant, columns=column_names(x), categories=categories)
    return nan_unless(ok & kernel_ok, Fit(posterior, *search))


def _check_options(
    likelihood: str,
    noise_variance: ArrayLike | None,
    dof: float | None,
    sparse: bool | None,
    num_inducing: int,
    num_restarts: int,
) -> None:
    if likelihood not in LIKELIHOODS:
        raise ValueError(f"likelihood must be one of {list(LIKELIHOODS)}; got {likelihood!r}")
    if dof is not None and (likelihood != "student_t" or not 2 < dof < np.inf):
        raise ValueError(f"dof is for student_t, and must be finite and above 2; got {dof}")
    if noise_variance is not None and likelihood == "bernoulli":
        raise ValueError("a bernoulli likelihood has no noise_variance")
    if sparse is False and likelihood != "gaussian":
        raise ValueError(
            f"only normal noise has an exact fit; for {likelihood}, raise num_inducing"
        )
    for name, count in {"num_restarts": num_restarts, "num_inducing": num_inducing}.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1; got {count}")


def _pinned(data: Data) -> tuple[Data, AnyArray]:
    """Make columns that are constant but for rounding exactly so, and say which they are."""
    xp = library(data)
    x, kept = xp.asarray(data.x), xp.asarray(data.mask)
    constant = xp.asarray(is_constant(xp.where(kept[:, None], x, np.nan)))
    # With a single point, distance from it is all that there is to go by.
    constant &= ~constant.all()
    return data._replace(x=xp.where(constant, x[kept.argmax()], x)), constant
