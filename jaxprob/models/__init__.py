"""NumPyro models. Each can simulate as well as score."""

from jaxprob.models.additive import AdditiveSurvival, CrossFitted, fit_additive_survival
from jaxprob.models.designs import Design, design
from jaxprob.models.hazards import Exposure, age_basis, flexible_hazard
from jaxprob.models.lifetimes import Spells, SurvivalCurve, kaplan_meier, spells
from jaxprob.models.linear import (
    LinearFit,
    LinearPrediction,
    fit_linear_regression,
    linear_regression,
)
from jaxprob.models.markov import HiddenMarkov, hidden_markov, hidden_markov_init
from jaxprob.models.rates import gamma_rates, negative_binomial_rates, poisson_rates
from jaxprob.models.stacking import stacked_hazard
from jaxprob.models.survival import flexible_survival, merged_exposure, weibull_survival

__all__ = [
    "AdditiveSurvival",
    "CrossFitted",
    "Design",
    "Exposure",
    "HiddenMarkov",
    "LinearFit",
    "LinearPrediction",
    "Spells",
    "SurvivalCurve",
    "age_basis",
    "design",
    "fit_additive_survival",
    "fit_linear_regression",
    "flexible_hazard",
    "flexible_survival",
    "gamma_rates",
    "hidden_markov",
    "hidden_markov_init",
    "kaplan_meier",
    "linear_regression",
    "merged_exposure",
    "negative_binomial_rates",
    "poisson_rates",
    "spells",
    "stacked_hazard",
    "weibull_survival",
]
