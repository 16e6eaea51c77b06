"""Fit, check and compare any NumPyro model."""

from jaxprob.inference.comparison import Comparison, Loo, compare, loo
from jaxprob.inference.diagnostics import Diagnosis, diagnose
from jaxprob.inference.fitting import fit

__all__ = ["Comparison", "Diagnosis", "Loo", "compare", "diagnose", "fit", "loo"]
