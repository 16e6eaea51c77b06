"""Confidence intervals for any statistic, by resampling."""

from jaxprob.bootstrap.binomial import proportion_interval
from jaxprob.bootstrap.intervals import Interval, difference, interval

__all__ = ["Interval", "difference", "interval", "proportion_interval"]
