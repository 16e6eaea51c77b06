"""The scores of each kind of prediction, as functions of a sample of its rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from jaxprob import calibration
from jaxprob._arrays import Floats
from jaxprob.calibration._repair import FLOOR
from jaxprob.evaluation._intervals import Sample, Statistic
from jaxprob.evaluation.kinds import Labels, Model, Predictions, Regression, Scores

type Scorer = Callable[[Sample], Statistic]
type Scorers = dict[str, Scorer]

HIGHER_IS_BETTER = ("accuracy", "pass rate", "mean score", "coverage")
"""Of the scores that can decide a ranking."""


def mean(values: Any, sample: Sample) -> Statistic:
    """The weighted mean of a value for each row."""
    own = np.asarray(values)[sample.rows].astype(float)
    value = float(sample.weights @ own)
    return Statistic(value, sample.weights * (own - value))


def share(values: Any, sample: Sample) -> Statistic:
    """Likewise, for values from 0 to 1."""
    found = mean(values, sample)
    # The weights sum to 1 only to within rounding.
    return Statistic(round(found.value, 14), found.influence, is_share=True)


def _root_mean(squares: Floats, sample: Sample) -> Statistic:
    square = mean(squares, sample)
    root = square.value**0.5
    return Statistic(root, square.influence / (2 * root or 1))


def _macro_f1(predicted: NDArray[Any], labels: NDArray[Any], sample: Sample) -> Statistic:
    """The mean F1 of the classes that occur or are predicted. Both arguments are class numbers."""
    said, true, weights = predicted[sample.rows], labels[sample.rows], sample.weights
    count, right = max(said.max(), true.max()) + 1, said == true
    sizes = np.bincount(said, weights, count) + np.bincount(true, weights, count)
    present = np.count_nonzero(sizes)
    sizes[sizes == 0] = 1
    f1 = 2 * np.bincount(true, weights * right, count) / sizes
    effects = (2 * right - f1[true]) / sizes[true] - f1[said] / sizes[said]
    return Statistic(round(f1.sum() / present, 14), weights * effects / present, is_share=True)


def scorers(models: Sequence[Model]) -> dict[str, Scorers]:
    """Each model's scores. The first that they all have is the one to rank by."""
    levels = shared_levels(models)

    def of(model: Model) -> Scorers:
        match model:
            case Predictions():
                return of_probabilities(model)
            case Labels():
                return _of_labels(model)
            case Regression():
                return _of_regression(model, levels)
            case Scores():
                return _of_items(model, most_samples(models))

    return {model.name: of(model) for model in models}


def log_losses(model: Predictions) -> Floats:
    """Each row's log loss."""
    return np.asarray(calibration.log_loss(model.probs, model.labels, floor=FLOOR, per_row=True))


def was_right(model: Predictions | Labels) -> NDArray[Any]:
    """Whether each row's likeliest label is the true one."""
    if isinstance(model, Labels):
        return np.asarray(model.predicted == model.labels)
    if model.top_only:
        return np.asarray(model.labels)
    return np.asarray(calibration.accuracy(model.probs, model.labels, per_row=True))


def of_probabilities(model: Predictions) -> Scorers:
    """Log loss, Brier score and accuracy."""
    brier = calibration.brier_score(model.probs, model.labels, per_row=True)
    return {
        "log loss": partial(mean, log_losses(model)),
        "Brier score": partial(mean, brier),
        "accuracy": partial(share, was_right(model)),
    }


def _of_labels(model: Labels) -> Scorers:
    codes = np.unique(np.stack([model.predicted, model.labels]), return_inverse=True)[1]
    return {"accuracy": partial(share, was_right(model)), "macro F1": partial(_macro_f1, *codes)}


def shared_levels(models: Sequence[Model]) -> list[float]:
    """The quantiles that every regression gives. A normal prediction gives any."""
    regressions = [model for model in models if isinstance(model, Regression)]
    given = [set(m.quantiles) for m in regressions if m.quantiles or m.std is None]
    return sorted(set.intersection(*given)) if given else []


def is_central(levels: Sequence[float]) -> bool:
    """Whether these quantiles are the ends of one central interval."""
    return len(levels) == 2 and abs(sum(levels) - 1) < 1e-9


def _quantile(model: Regression, level: float) -> Any:
    if level in model.quantiles:
        return model.quantiles[level]
    return model.mean + model.std * ndtri(level)


def _of_regression(model: Regression, levels: list[float]) -> Scorers:
    found: Scorers = {}
    if model.std is not None:
        normal = model.mean, model.std, model.targets
        found["CRPS"] = partial(mean, calibration.gaussian_crps(*normal, per_row=True))
        found["log loss"] = partial(mean, calibration.gaussian_nll(*normal, per_row=True))
    ends = model.interval
    if levels:
        quantiles = np.array([_quantile(model, level) for level in levels])
        errors = model.targets - quantiles
        pinball = (errors * (np.array(levels)[:, None] - (errors < 0))).mean(axis=0)
        if is_central(levels):
            found["interval score"] = partial(mean, 2 * pinball / levels[0])
            ends = quantiles[0], quantiles[1]
        else:
            found["pinball loss"] = partial(mean, pinball)
    if (point := model.quantiles.get(0.5) if model.mean is None else model.mean) is not None:
        found["RMSE"] = partial(_root_mean, (model.targets - point) ** 2)
        found["MAE"] = partial(mean, abs(model.targets - point))
    if ends is not None:
        found["coverage"] = partial(share, (ends[0] <= model.targets) & (model.targets <= ends[1]))
        found["width"] = partial(mean, ends[1] - ends[0])
    return found


def _is_pass_or_fail(model: Scores) -> bool:
    return bool((np.isin(model.scores, (0, 1)) | np.isnan(model.scores)).all())


def most_samples(models: Sequence[Model]) -> int:
    """How many passes or fails every item has from every model, or 0 if some are other scores."""
    return min(
        int((~np.isnan(model.scores)).sum(axis=1).min())
        if isinstance(model, Scores) and _is_pass_or_fail(model) and not model.lower_is_better
        else 0
        for model in models
    )


def _of_items(model: Scores, tries: int) -> Scorers:
    means = np.nanmean(model.scores, axis=1)
    if not tries:
        return {"mean score": partial(share if _is_pass_or_fail(model) else mean, means)}
    found: Scorers = {"pass rate": partial(share, means)}
    if tries > 1:
        # The chance that none passes, of so many drawn without replacement (Chen et al., 2021).
        failures = (model.scores == 0).sum(axis=1, keepdims=True)
        samples = (~np.isnan(model.scores)).sum(axis=1, keepdims=True)
        none = ((failures - np.arange(tries)).clip(min=0) / (samples - np.arange(tries))).prod(1)
        found[f"pass@{tries}"] = partial(share, 1 - none)
    return found
