"""Conformal prediction: intervals and label sets with a coverage guarantee, from arrays."""

from jaxprob.conformal.crossfit import CrossIntervals, fit_cv_plus, fit_jackknife_plus
from jaxprob.conformal.diagnostics import (
    Coverage,
    IntervalReport,
    SetReport,
    coverage,
    coverage_band,
    evaluate_intervals,
    evaluate_sets,
)
from jaxprob.conformal.intervals import (
    Intervals,
    QuantileIntervals,
    fit_intervals,
    fit_quantile_intervals,
)
from jaxprob.conformal.lifetimes import LifetimeBounds, fit_lifetime_bounds
from jaxprob.conformal.pvalues import p_values
from jaxprob.conformal.sets import LabelSets, fit_sets
from jaxprob.conformal.shift import (
    CovariateShift,
    LabelShift,
    effective_sample_size,
    fit_covariate_shift,
    fit_label_shift,
)
from jaxprob.conformal.streams import (
    AdaptiveState,
    StreamStep,
    TrackingState,
    adaptive_init,
    adaptive_step,
    run_stream,
    tracking_init,
    tracking_step,
)
from jaxprob.conformal.thresholds import InfiniteBoundWarning, Threshold, quantile

__all__ = [
    "AdaptiveState",
    "CovariateShift",
    "Coverage",
    "CrossIntervals",
    "InfiniteBoundWarning",
    "IntervalReport",
    "Intervals",
    "LabelSets",
    "LabelShift",
    "LifetimeBounds",
    "QuantileIntervals",
    "SetReport",
    "StreamStep",
    "Threshold",
    "TrackingState",
    "adaptive_init",
    "adaptive_step",
    "coverage",
    "coverage_band",
    "effective_sample_size",
    "evaluate_intervals",
    "evaluate_sets",
    "fit_covariate_shift",
    "fit_cv_plus",
    "fit_intervals",
    "fit_jackknife_plus",
    "fit_label_shift",
    "fit_lifetime_bounds",
    "fit_quantile_intervals",
    "fit_sets",
    "p_values",
    "quantile",
    "run_stream",
    "tracking_init",
    "tracking_step",
]
