"""Convert the models given to `compare`, and check that they describe the same rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import (
    Floats,
    as_array,
    as_floats,
    as_groups,
    as_labels,
    require,
    require_finite,
    same_shape,
)
from jaxprob.evaluation._intervals import Sample
from jaxprob.evaluation._scores import was_right
from jaxprob.evaluation.kinds import Labels, Model, Predictions, Regression, Scores

MOST_SLICES = 100


def comparable(given: Sequence[Model]) -> list[Model]:
    """The models as arrays, and of one kind. Unlike classifiers become passes and fails."""
    names = [model.name for model in given]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"need one or more models, each with its own name; got {names}")
    if len({model.top_only for model in given if isinstance(model, Predictions)}) > 1:
        raise ValueError("confidences in a top label cannot be compared with full probabilities")
    if len({model.lower_is_better for model in given if isinstance(model, Scores)}) > 1:
        raise ValueError("lower_is_better must be the same for every model")
    models = list(map(_as_arrays, given))
    if len({type(model) for model in models}) > 1:
        models = list(map(_as_passes, models))
    if any(isinstance(model, Predictions) and model.probs.ndim == 2 for model in models):
        models = list(map(_with_two_columns, models))
    shapes = {
        model.name: model.probs.shape if isinstance(model, Predictions) else (count_rows(model),)
        for model in models
    }
    if len(set(shapes.values())) > 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"models must have the same rows and classes; got {listed}")
    if others := [model.name for model in models if not _same_outcomes(model, models[0])]:
        raise ValueError(f"the labels of {others} differ from those of {names[0]!r}")
    return models


def count_rows(model: Model) -> int:
    """How many rows or items a model has."""
    if isinstance(model, Scores):
        return len(model.scores)
    return len(model.targets if isinstance(model, Regression) else model.labels)


def same_numbers(one: Floats, other: Floats) -> NDArray[np.bool_]:
    """Whether outcomes agree, although one file may have rounded them."""
    return np.isclose(one, other, rtol=2e-7, atol=1e-3 * other.std())


def _same_outcomes(model: Any, first: Any) -> bool:
    if isinstance(model, Regression):
        return bool(same_numbers(model.targets, first.targets).all())
    if isinstance(model, Scores) or getattr(model, "top_only", False):
        return True
    return np.array_equal(model.labels, first.labels)


def _as_arrays(model: Model) -> Model:
    match model:
        case Predictions():
            probs = np.asarray(as_floats(model.probs, "probs", ndim=(1, 2)))
            labels = np.asarray(as_array(model.labels, "labels", ndim=1))
            return replace(model, probs=probs, labels=labels)
        case Labels():
            labels = np.asarray(as_labels(model.labels, "labels"))
            labels = np.asarray(as_groups(labels, "labels", labels.size))
            predicted = np.asarray(as_groups(model.predicted, "predicted", labels.size))
            if (labels.dtype.kind == "U") != (predicted.dtype.kind == "U"):
                raise ValueError("predicted and labels must both be text, or both be numbers")
            return replace(model, predicted=predicted, labels=labels)
        case Regression():
            return _checked_regression(model)
        case Scores():
            scores = np.asarray(as_floats(model.scores, "scores", ndim=(1, 2), gaps=True), float)
            scores = scores.reshape(len(scores), -1)
            usable = np.isfinite(scores).any(axis=1) & ~np.isinf(scores).any(axis=1)
            require(usable, "every item needs a score, and none may be infinite")
            return replace(model, scores=scores)


def _checked_regression(model: Regression) -> Regression:
    targets = np.asarray(as_floats(model.targets, "targets", ndim=1), float)

    def column(values: Any, name: str) -> Any:
        if values is None:
            return None
        array = np.asarray(as_floats(values, name, ndim=1), float)
        same_shape(**{"targets": targets, name: array})
        require_finite(array, name)
        return array

    if model.mean is None and (model.std is not None or not (model.quantiles or model.interval)):
        raise ValueError(f"{model.name} needs a mean, or else quantiles or an interval and no std")
    if not all(0 < level < 1 for level in model.quantiles):
        raise ValueError(f"quantiles must be at probabilities; got {list(model.quantiles)}")
    ends = model.interval
    return replace(
        model,
        targets=column(targets, "targets"),
        mean=column(model.mean, "mean"),
        std=column(model.std, "std"),
        quantiles={round(p, 9): column(x, f"quantile {p}") for p, x in model.quantiles.items()},
        interval=ends and (column(ends[0], "interval"), column(ends[1], "interval")),
    )


def _as_passes(model: Model) -> Model:
    if isinstance(model, Regression):
        raise ValueError(f"{model.name} predicts a number, and cannot be compared with the others")
    if isinstance(model, Scores):
        return model
    return Scores(
        model.name,
        was_right(model).astype(float)[:, None],
        weights=model.weights,
        origin=(
            *model.origin,
            "The models are of unlike kinds, so only right answers are counted.",
        ),
        clusters=model.clusters,
        slices=model.slices,
    )


def _with_two_columns(model: Model) -> Model:
    if isinstance(model, Predictions) and model.probs.ndim == 1:
        columns = tuple(f"{start}{name}" for name in model.columns for start in ("1 - ", ""))
        return replace(model, probs=np.stack([1 - model.probs, model.probs], 1), columns=columns)
    return model


def samples(model: Model) -> tuple[Floats, Sample, dict[str, Sample]]:
    """A model's weights, the rows that have any, and those of each slice."""
    count = count_rows(model)
    weights = np.ones(count)
    if model.weights is not None:
        weights = np.asarray(as_floats(model.weights, "weights", ndim=1), float)
        same_shape(weights=weights, rows=np.empty(count))
        require((weights >= 0) & (weights < np.inf), "weights must be finite and not negative")
    clusters = None
    if model.clusters is not None:
        clusters = np.unique(as_groups(model.clusters, "clusters", count), return_inverse=True)[1]
    if np.count_nonzero(weights) < 2:
        raise ValueError("need at least two rows that have weight")
    whole = Sample(np.arange(count), weights, clusters).where(weights > 0)
    if whole.num_units < 2:
        raise ValueError("clusters must name at least two groups")
    if model.slices is None:
        return weights, whole, {}
    names, codes = np.unique(as_groups(model.slices, "slices", count), return_inverse=True)
    if len(names) > MOST_SLICES:
        raise ValueError(f"there are {len(names):,} slices, and at most {MOST_SLICES} can be shown")
    used = np.unique(codes[whole.rows])
    return weights, whole, {str(names[code]): whole.where(codes == code) for code in used}
