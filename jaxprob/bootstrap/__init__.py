"""Confidence intervals for any statistic, by resampling."""

from jaxprob.bootstrap.binomial import proportion_interval

__all__ = ["proportion_interval"]
