"""Learned effects of the features, with a held-out forecast for every landmark."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from jaxprob._arrays import Floats
from jaxprob._threads import in_threads
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.risk.hazard import NO_SHARPENING, in_blocks, sharpened
from jaxprob.fleet.risk.inputs import BAND_ENDS, Column
from jaxprob.fleet.risk.landmarks import Landmarks, thin, unusualness
from jaxprob.models import AdditiveSurvival, fit_additive_survival

# In horizons. A short reach suits failures that come with little notice, and a long one learns
# more from each failure where wear is slow.
_REACHES = (1, 3, 8, 24)
_FEWEST_FAILURES = 8
_SLOW_KINDS, _HORIZONS_TO_SETTLE = ("slow change", "change since new", "rate"), 5
_ROWS, _FOLDS = 7000, 5
_SHARPENING_PRIOR = np.array([0.5, 0.3])


class Learned(NamedTuple):
    """The result of `learn`.

    Attributes:
        columns: The features that the learners read.
        sharpening: As in `Hazard`.
        held_out: `(rows, bands, learners)` cumulative hazards, from fits without each row's asset.
    """

    learners: tuple[AdditiveSurvival, ...]
    columns: NDArray[np.int32]
    sharpening: Floats
    held_out: Floats


def learn(landmarks: Landmarks, names: list[Column], component: int, horizon: int) -> Learned:
    """Fit an additive model of one component's failures at each reach that the history covers."""
    # Another part's wear moves the same sensors, so it is of use. Another part's age is not.
    own = [c.component in (None, component) or c.source == "wear" for c in names]
    # In a short history the slow features are still settling, and would mean something else later.
    settled = landmarks.back.max() > _HORIZONS_TO_SETTLE * horizon
    usable = [settled or c.kind not in _SLOW_KINDS for c in names]
    columns = np.flatnonzero(np.logical_and(own, usable)).astype(np.int32)
    groups = [place for place, column in enumerate(columns) if names[column].kind == "group"]
    features, time = landmarks.inputs.features[:, columns], landmarks.time[:, component]
    weight, fold = landmarks.weight * (time > 0), _folds(landmarks, component)
    failures = weight @ landmarks.within(component, horizon)[1]
    times = horizon * LEADS[BAND_ENDS]
    reaches = [
        horizon * r for r in _REACHES if weight @ (time > horizon * r / 2) > weight.sum() / 20
    ]
    if failures < _FEWEST_FAILURES or not reaches:
        return Learned((), columns, NO_SHARPENING, np.zeros((len(time), len(times), 0), np.float32))
    unusual = unusualness(features)

    def fit(reach: float) -> tuple[AdditiveSurvival, Floats]:
        failed = landmarks.within(component, reach)[1]
        rows, weights = thin(weight, unusual, failed, _ROWS)
        # Many landmarks see the same failure, which must count only once.
        weights *= failures / (weight @ failed)
        outcomes = features[rows], time[rows], failed[rows]
        fitted = fit_additive_survival(
            *outcomes, reach=reach, weights=weights, categories=groups, folds=fold[rows]
        )
        held_out = np.zeros((len(time), len(times)), np.float32)
        for number, learner in enumerate(fitted.folds):
            forecast = partial(learner.cumulative_hazard, times=times)
            held_out[fold == number] = in_blocks(forecast, features[fold == number])
        return fitted.model, held_out

    # The matrices are small, and BLAS's own threads would only spin against these.
    with threadpool_limits(1):
        learners, forecasts = zip(*in_threads(fit, reaches), strict=True)
    stacked = np.stack(forecasts, -1)
    sharpening = _sharpening(stacked[:, 0].mean(1), weight, *landmarks.within(component, horizon))
    return Learned(learners, columns, sharpening, sharpened(stacked, 0, sharpening))


def _sharpening(hazard: Floats, weight: Floats, survived: Floats, failed: Flags) -> Floats:
    """The most probable line from the log of the held-out `hazard` to that of the true one."""
    logs = np.log(hazard.astype(float) + 1e-12)
    pivot = np.average(logs[failed], weights=weight[failed])

    def loss(line: Floats) -> float:
        moved = np.exp(line[0] + pivot + line[1] * (logs - pivot)).clip(1e-12, 50)
        fit = weight[failed] @ np.log(-np.expm1(-moved[failed])) - (weight * survived) @ moved
        return float(0.5 * (((line - NO_SHARPENING) / _SHARPENING_PRIOR) ** 2).sum() - fit)

    shift, slope = scipy.optimize.minimize(loss, [0.0, 1.0], bounds=[(-3, 3), (0.2, 3)]).x
    return np.array([shift + pivot * (1 - slope), slope], np.float32)


def _folds(landmarks: Landmarks, component: int) -> NDArray[np.intp]:
    """Deal out whole assets, so that each fold has about as many failures as the others."""
    assets, row = np.unique(landmarks.asset, return_inverse=True)
    failing = np.bincount(row, landmarks.failed[:, component], len(assets)) > 0
    folds = np.empty(len(assets), np.intp)
    folds[np.argsort(~failing, kind="stable")] = np.arange(len(assets)) % _FOLDS
    return folds[row]
