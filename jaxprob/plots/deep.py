"""Plots of a network's uncertainty. Call one again on the same Axes to compare models."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import binom

from jaxprob.deep import (
    ClassReport,
    ConfidenceReport,
    Deferral,
    Detection,
    RegressionReport,
    RiskCoverage,
)
from jaxprob.plots._bands import uncertainty_bands
from jaxprob.plots._style import GREY, legend_entry, styled
from jaxprob.plots.calibration import reliability_diagram

__all__ = ["calibration_curve", "risk_coverage_curve", "roc_curve", "uncertainty_bands"]


def calibration_curve(
    report: ClassReport | RegressionReport | ConfidenceReport,
    *,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """Draw what was promised against what happened: accuracy, or the coverage of intervals."""
    if not isinstance(report, RegressionReport):
        ax = reliability_diagram(report.curve, ax=ax, label=label)
        if isinstance(report, ConfidenceReport):
            ax.set(xlabel="Confidence in the answer", ylabel="Measured accuracy, with 95% interval")
        return ax
    ax = styled(ax)
    if not ax.has_data():
        levels, count = np.linspace(0, 1, 101), int(report.num_rows)
        band = np.divide(binom.interval(0.95, count, levels), count)
        ax.fill_between(
            levels, *band, color=GREY, alpha=0.2, lw=0, label="calibrated, 95% of the time"
        )
    summary = legend_entry(label, f"mean gap {report.calibration_error:.3f}")
    ax.plot(report.levels, report.coverage, "o-", markersize=3.5, label=summary)
    return _finish(ax, "Level of the interval", "Share of targets inside", "upper left")


def roc_curve(detection: Detection, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Draw an out-of-distribution ROC curve, with a dot where it reaches the chosen recall."""
    ax = styled(ax)
    if not ax.has_data():
        ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.9)
    false_rate = detection.false_positive_rate
    summary = (
        f"AUROC {detection.auroc:.3f}, {false_rate:.0%} flagged at {detection.recall:.0%} recall"
    )
    (line,) = ax.plot(
        detection.false_positive_rates, detection.recalls, label=legend_entry(label, summary)
    )
    ax.plot(false_rate, detection.recall, "o", color=line.get_color(), markersize=5)
    return _finish(
        ax, "Share of familiar rows flagged", "Share of unfamiliar rows flagged", "lower right"
    )


def risk_coverage_curve(
    curve: RiskCoverage,
    *,
    ax: Axes | None = None,
    label: str | None = None,
    deferral: Deferral | None = None,
) -> Axes:
    """Draw risk against the share of rows answered, the best possible, and a deferral rule."""
    ax = styled(ax)
    (line,) = ax.plot(
        curve.coverage, curve.risk, label=legend_entry(label, f"area {curve.area:.3g}")
    )
    colour, first = line.get_color(), len(ax.lines) == 1
    ax.plot(
        curve.coverage, curve.best_risk, ":", color=colour, label="perfect order" if first else None
    )
    if deferral is not None:
        ax.axhline(deferral.target_error, color=GREY, linestyle="--", linewidth=0.9)
        summary = (
            f"answers {deferral.coverage:.0%} for a target of {deferral.target_error * 100:g}%"
        )
        ax.plot(deferral.coverage, deferral.error, "o", color=colour, label=summary)
    return _finish(ax, "Share of rows answered", "Mean loss on those rows", "upper left")


def _finish(ax: Axes, xlabel: str, ylabel: str, corner: Any) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(loc=corner, fontsize="small", edgecolor="none")
    return ax
