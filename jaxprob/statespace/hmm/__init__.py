"""Hidden Markov models, batched over series, with gaps, unequal lengths and resets."""

from jaxprob.statespace.hmm.em import FittedHMM, fit
from jaxprob.statespace.hmm.states import Posterior, filter, smooth

__all__ = ["FittedHMM", "Posterior", "filter", "fit", "smooth"]
