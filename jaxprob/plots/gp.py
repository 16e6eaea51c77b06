"""Plots of a Gaussian process."""

from jaxprob.plots._bands import uncertainty_bands

__all__ = ["uncertainty_bands"]
