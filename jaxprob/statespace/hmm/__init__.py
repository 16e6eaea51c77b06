"""Hidden Markov models, batched over series, with gaps, unequal lengths and resets."""

from jaxprob.statespace.hmm.autoregression import SwitchingAutoregression, fit_autoregression
from jaxprob.statespace.hmm.em import FittedHMM, fit
from jaxprob.statespace.hmm.emissions import Categorical, FullGaussian, Gaussian, Poisson, StudentT
from jaxprob.statespace.hmm.model import HMM
from jaxprob.statespace.hmm.online import HMMState, forecast, init, sample, step
from jaxprob.statespace.hmm.states import Path, Posterior, filter, log_likelihood, smooth, viterbi

__all__ = [
    "HMM",
    "Categorical",
    "FittedHMM",
    "FullGaussian",
    "Gaussian",
    "HMMState",
    "Path",
    "Poisson",
    "Posterior",
    "StudentT",
    "SwitchingAutoregression",
    "filter",
    "fit",
    "fit_autoregression",
    "forecast",
    "init",
    "log_likelihood",
    "sample",
    "smooth",
    "step",
    "viterbi",
]
