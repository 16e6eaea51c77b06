"""Scores with intervals, paired differences and the best repair, for models of the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob import bootstrap, calibration
from jaxprob._arrays import as_array, as_floats
from jaxprob._progress import progress
from jaxprob.calibration._repair import FLOOR
from jaxprob.evaluation.findings import MIN_ROWS_TO_REPAIR, summary
from jaxprob.evaluation.predictions import Predictions

SCORES = ("log loss", "Brier score", "accuracy")
_RARE = 0.05
_RARE_EDGES = (0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1)


class Estimate(NamedTuple):
    """A figure and its interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        decimals = int(np.clip(1 - np.floor(np.log10(self.high - self.low or 1)), 4, 9))
        value, low, high = (f"{x:z.{decimals}f}" for x in self)
        return f"{value} [{low}, {high}]"


@dataclass(frozen=True)
class Trial:
    """A repair chosen and fitted on a random half of the rows, and judged on the other half."""

    method: str
    log_loss_change: Estimate
    before: calibration.ReliabilityCurve
    after: calibration.ReliabilityCurve


@dataclass(frozen=True)
class Assessment:
    """One model's results.

    Attributes:
        name: The model's.
        scores: By name, as in `SCORES`.
        ece: In the bins of `curve`.
        p_value: Of `calibration.calibration_test`.
        curve: The reliability curve.
        num_floored: Rows where what happened had a probability under 1e-12, and counted as that.
        repair: None when there are too few rows.
    """

    name: str
    scores: dict[str, Estimate]
    ece: Estimate
    p_value: float
    curve: calibration.ReliabilityCurve
    num_floored: int
    repair: Trial | None


@dataclass(frozen=True)
class Comparison:
    """Everything that the report shows.

    Attributes:
        models: Best first, by `criterion`.
        differences: For each other model, its scores minus the best one's.
        criterion: Log loss, or accuracy when only the top label's confidence is known.
        num_rows: The rows of each model.
        num_classes: None for an event or a top label.
        weighted: Whether rows have weights.
        rare: Whether the event is rare, and bins are spaced by ratio.
        level: Of each interval. Those of `differences` hold together over all pairs of models.
        origin: Sentences on which columns were read, and how the rows were paired.
    """

    models: list[Assessment]
    differences: dict[str, dict[str, Estimate]]
    criterion: str
    num_rows: int
    num_classes: int | None
    weighted: bool
    rare: bool
    level: float
    origin: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return summary(self)


def compare(
    models: Sequence[Predictions],
    *,
    level: float = 0.95,
    num_bins: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Assess models that forecast the same independent rows, under the first one's weights.

    Args:
        models: Such as from `read_predictions`.
        level: The confidence level.
        num_bins: Equal-width bins. By default there are 15, but an event that is forecast under 5%
            of the time gets two for each power of ten.
        seed: Fixes the resamples and the split.
    """
    models = _comparable(models)
    first, key = models[0], jax.random.key(seed)
    is_event = first.probs.ndim == 1 and not first.top_only
    rare = num_bins is None and is_event and min(float(m.probs.mean()) for m in models) < _RARE
    binning = {"bins": _RARE_EDGES} if rare else {"num_bins": 15 if num_bins is None else num_bins}
    weights = np.ones(len(first.labels)) if first.weights is None else first.weights
    rows = {model.name: _row_scores(model) for model in models}
    assessed = [
        _assess(model, rows[model.name], weights, binning, level, seed)
        for model in progress(models, "Assessing models")
    ]
    criterion, sign = ("accuracy", -1) if first.top_only else ("log loss", 1)
    assessed.sort(key=lambda model: sign * model.scores[criterion].value)
    # The best was picked by looking, so the level is shared among all the pairs there could be.
    joint = 1 - (1 - level) / max(len(models) * (len(models) - 1) // 2, 1)
    differences = {
        model.name: _estimates(key, [rows[model.name], rows[assessed[0].name]], weights, joint)
        for model in assessed[1:]
    }
    classes = first.probs.shape[1] if first.probs.ndim == 2 else None
    weighted = first.weights is not None
    origin = tuple(dict.fromkeys(sentence for model in models for sentence in model.origin))
    return Comparison(
        assessed, differences, criterion, len(first.labels), classes, weighted, rare, level, origin
    )


def _comparable(models: Sequence[Predictions]) -> list[Predictions]:
    names = [model.name for model in models]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"need one or more models, each with its own name; got {names}")
    if len({model.top_only for model in models}) > 1:
        raise ValueError("confidences in a top label cannot be compared with full probabilities")
    models = list(map(_as_arrays, models))
    if any(model.probs.ndim == 2 for model in models):
        models = [
            replace(m, probs=np.stack([1 - m.probs, m.probs], axis=1)) if m.probs.ndim == 1 else m
            for m in models
        ]
    if len({model.probs.shape for model in models}) > 1:
        shapes = ", ".join(f"{model.name} {model.probs.shape}" for model in models)
        raise ValueError(f"models must have the same rows and classes; got {shapes}")
    first = models[0]
    if not first.top_only and (
        others := [m.name for m in models if not np.array_equal(m.labels, first.labels)]
    ):
        raise ValueError(f"the labels of {others} differ from those of {first.name!r}")
    return list(models)


def _as_arrays(model: Predictions) -> Predictions:
    weights = model.weights
    return replace(
        model,
        probs=np.asarray(as_floats(model.probs, "probs", ndim=(1, 2))),
        labels=np.asarray(as_array(model.labels, "labels", ndim=1)),
        weights=None if weights is None else np.asarray(as_floats(weights, "weights", ndim=1)),
    )


def _row_scores(model: Predictions) -> NDArray[Any]:
    forecasts = model.probs, model.labels
    right = model.labels if model.top_only else calibration.accuracy(*forecasts, per_row=True)
    losses = calibration.log_loss(*forecasts, floor=FLOOR, per_row=True)
    return np.stack([losses, calibration.brier_score(*forecasts, per_row=True), right], axis=1)


def _assess(
    model: Predictions,
    rows: NDArray[Any],
    weights: NDArray[Any],
    binning: dict[str, Any],
    level: float,
    seed: int,
) -> Assessment:
    forecasts, key = (model.probs, model.labels), jax.random.key(seed)
    options: dict[str, Any] = binning | {"weights": weights}
    curve = calibration.reliability_curve(*forecasts, level=level, **options)
    low, high = calibration.ece_interval(*forecasts, level=level, **options)
    enough = np.count_nonzero(weights) >= MIN_ROWS_TO_REPAIR
    return Assessment(
        name=model.name,
        scores=_estimates(key, [rows], weights, level),
        ece=Estimate(float(curve.ece), float(low), float(high)),
        p_value=float(calibration.calibration_test(key, *forecasts, **options).p_value),
        curve=curve,
        num_floored=int((rows[:, 0] >= -np.log(FLOOR) - 1e-5).sum()),
        repair=_try_repair(model, rows, weights, binning, level, seed) if enough else None,
    )


def _try_repair(
    model: Predictions,
    rows: NDArray[Any],
    weights: NDArray[Any],
    binning: dict[str, Any],
    level: float,
    seed: int,
) -> Trial:
    train, test = np.array_split(
        np.random.default_rng(seed).permutation(np.flatnonzero(weights)), 2
    )
    fitted = calibration.fit(
        model.probs[train], model.labels[train], weights=weights[train], from_probs=True, seed=seed
    )
    # Weights of zero hide the training half and keep the shapes, so nothing compiles again.
    held_out = weights * np.isin(np.arange(len(rows)), test)
    repaired = model
    if fitted.method != "none":
        repaired = replace(model, probs=np.asarray(fitted.predict(model.probs), float))
    before, after = (
        calibration.reliability_curve(m.probs, m.labels, weights=held_out, level=level, **binning)
        for m in (model, repaired)
    )
    changes = _estimates(jax.random.key(seed), [_row_scores(repaired), rows], held_out, level)
    return Trial(fitted.method, changes["log loss"], before, after)


def _estimates(
    key: Array, rows: list[NDArray[Any]], weights: NDArray[Any], level: float
) -> dict[str, Estimate]:
    """Intervals for one model's mean scores, or for the first's minus the second's."""
    count, shares = len(weights), weights / weights.max()
    data = [
        np.column_stack([scores * shares[:, None], shares]).astype(np.float32) for scores in rows
    ]
    method: Any = bootstrap.interval if len(rows) == 1 else bootstrap.difference
    found = method(key, *data, _weighted_means, level, int(np.clip(4e7 // count, 2000, 10_000)))
    figures = np.array([found.estimate, found.low, found.high]).T.tolist()
    return {name: Estimate(*figure) for name, figure in zip(SCORES, figures, strict=True)}


def _weighted_means(rows: Array) -> Array:
    totals = rows.sum(axis=0)
    return totals[:-1] / totals[-1]
