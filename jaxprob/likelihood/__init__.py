"""Log likelihoods, the estimates that maximise them, and the losses that they imply."""

from jaxprob.likelihood.densities import bernoulli, categorical, laplace, normal, poisson
from jaxprob.likelihood.estimates import (
    BernoulliFit,
    CategoricalFit,
    LaplaceFit,
    NormalFit,
    PoissonFit,
    fit_bernoulli,
    fit_categorical,
    fit_laplace,
    fit_normal,
    fit_poisson,
)
from jaxprob.likelihood.general import Fit, fit
from jaxprob.likelihood.losses import absolute_error, cross_entropy, poisson_loss, squared_error

__all__ = [
    "BernoulliFit",
    "CategoricalFit",
    "Fit",
    "LaplaceFit",
    "NormalFit",
    "PoissonFit",
    "absolute_error",
    "bernoulli",
    "categorical",
    "cross_entropy",
    "fit",
    "fit_bernoulli",
    "fit_categorical",
    "fit_laplace",
    "fit_normal",
    "fit_poisson",
    "laplace",
    "normal",
    "poisson",
    "poisson_loss",
    "squared_error",
]
