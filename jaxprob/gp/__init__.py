"""Exact Gaussian processes: kernels, conditioning, sampling and hyperparameter fitting."""

from jaxprob.gp._fit import Fit, fit
from jaxprob.gp._kernel import Additive, Kernel, Product, Sum
from jaxprob.gp._kernels import (
    RBF,
    Categorical,
    Constant,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
)
from jaxprob.gp._posterior import Path, Posterior, condition, log_likelihood
from jaxprob.gp._prediction import Prediction

__all__ = [
    "RBF",
    "Additive",
    "Categorical",
    "Constant",
    "Fit",
    "Kernel",
    "Linear",
    "Matern",
    "Path",
    "Periodic",
    "Posterior",
    "Prediction",
    "Product",
    "RationalQuadratic",
    "Sum",
    "condition",
    "fit",
    "log_likelihood",
]
