"""Bayesian optimisation of expensive objectives. The Optuna sampler is in `bayesopt.optuna`."""

from jaxprob.bayesopt._acquisition import (
    Maximum,
    expected_improvement,
    log_expected_improvement,
    lower_confidence_bound,
    maximize_acquisition,
    thompson_sample,
)
from jaxprob.bayesopt._compiled import Run, minimize_compiled
from jaxprob.bayesopt._linear import Linear
from jaxprob.bayesopt._minimize import minimize
from jaxprob.bayesopt._objectives import Measurement
from jaxprob.bayesopt._optimizer import Estimate, Optimizer
from jaxprob.bayesopt._parameters import Categorical, Integer, Pool, Real
from jaxprob.bayesopt._proposer import SpaceExhaustedError
from jaxprob.bayesopt._trials import Result, Trial

__all__ = [
    "Categorical",
    "Estimate",
    "Integer",
    "Linear",
    "Maximum",
    "Measurement",
    "Optimizer",
    "Pool",
    "Real",
    "Result",
    "Run",
    "SpaceExhaustedError",
    "Trial",
    "expected_improvement",
    "log_expected_improvement",
    "lower_confidence_bound",
    "maximize_acquisition",
    "minimize",
    "minimize_compiled",
    "thompson_sample",
]
