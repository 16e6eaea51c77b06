"""What the scikit-learn wrappers need to know of the estimator inside them."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from jaxprob._arrays import Floats
from jaxprob._entry import warn

_SATURATED = 1e-12
"""Below this, a probability no longer tells one row from another."""


def rows(table: Any, positions: Floats) -> Any:
    """Some rows of an array, a sparse matrix, a list, or a pandas, polars or Arrow table."""
    if hasattr(table, "iloc"):
        return table.iloc[positions]
    if isinstance(table, list | tuple):
        return [table[i] for i in positions]
    return table.take(positions) if hasattr(table, "num_rows") else table[positions]


def rows_if_any(value: Any, positions: Floats, count: int) -> Any:
    """`rows` of an argument of `fit` that has one for each of `count`. Any other goes whole."""
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return rows(value, positions) if shape[:1] == (count,) else value


def fit_params(
    estimator: Any, params: dict[str, Any], groups: Any, sample_weight: Any = None
) -> dict[str, Any]:
    """`params`, with groups and weights under the names by which they reach what uses them."""
    params = dict(params)
    weights = params.pop("sample_weight", sample_weight)
    if isinstance(estimator, FrozenEstimator):
        return params
    if groups is not None:
        params = dict.fromkeys(_routes(estimator, "groups"), np.asarray(groups)) | params
    if weights is not None:
        routes = _routes(estimator, "sample_weight")
        if sample_weight is None:  # Meant for the estimator alone, which may refuse it.
            routes = routes or ["sample_weight"]
        elif not routes and not any(name.endswith("sample_weight") for name in params):
            warn(f"{type(estimator).__name__} takes no sample_weight: only the repair is weighted")
        params = dict.fromkeys(routes, np.asarray(weights)) | params
    return params


def _routes(estimator: Any, name: str) -> list[str]:
    """The arguments of `fit` that take `name` to where it is used."""
    if has_fit_parameter(estimator, name):
        return [name]
    if get_config()["enable_metadata_routing"]:
        return list(get_routing_for_object(estimator).consumes("fit", [name]))
    if isinstance(estimator, Pipeline):
        steps = estimator.steps if name == "groups" else estimator.steps[-1:]
        fitted = ((step, model) for step, model in steps if hasattr(model, "fit"))
        return [f"{step}__{route}" for step, model in fitted for route in _routes(model, name)]
    if name == "groups":
        splitter = getattr(estimator, "cv", None)
        by_group = hasattr(splitter, "split") and get_routing_for_object(splitter).consumes(
            "split", [name]
        )
        return [name] if by_group else []
    # A search hands its arguments on to its estimator.
    return _routes(estimator.estimator, name) if hasattr(estimator, "refit") else []


def choose_response(models: Any, parts: Any, *, unsaturated: bool) -> str:
    """The method to read: `predict_proba`, unless it is absent or, with `unsaturated`, rounds."""
    if not hasattr(models[0], "predict_proba"):
        for model, part in zip(models, parts, strict=True):
            _require_class_margins(model, part)
        return "decision_function"
    pairs = list(zip(models, parts, strict=True))
    if unsaturated and any(model.predict_proba(x).min() < _SATURATED for model, x in pairs):
        for method in ("decision_function", "predict_log_proba"):
            if hasattr(models[0], method) and all(
                np.isfinite(margins(method, model, x)).all() for model, x in pairs
            ):
                return method
    return "predict_proba"


def margins(method: str, model: Any, table: Any) -> Floats:
    """`(n, k)` scores by `method`, one for each of the model's classes."""
    with np.errstate(divide="ignore"):
        scores = np.asarray(getattr(model, method)(table), float)
    classes = len(model.classes_)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    elif method == "decision_function" and _is_one_against_one(model):
        scores = _tallied(scores, classes)
    if scores.shape[1] != classes:
        raise ValueError(f"{method} must give one column for each of {classes} classes")
    return scores


def unit_of(scores: list[Floats]) -> float:
    """1, or a power of ten that brings very large or small margins near the size of logits."""
    typical = np.median(np.concatenate([np.ptp(part, axis=1) for part in scores]))
    return 1.0 if typical == 0 or 0.1 <= typical <= 10 else float(10 ** np.round(np.log10(typical)))


def _is_one_against_one(model: Any) -> bool:
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            model = model[-1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            return getattr(model, "decision_function_shape", None) == "ovo"


def _tallied(by_pair: Floats, classes: int) -> Floats:
    """Each class's wins, with its total margin, squeezed under half a win, to break ties."""
    wins, totals = np.zeros((2, len(by_pair), classes))
    for margin, (first, second) in zip(by_pair.T, combinations(range(classes), 2), strict=True):
        wins[:, first] += margin >= 0
        wins[:, second] += margin < 0
        totals[:, first] += margin
        totals[:, second] -= margin
    tally: Floats = wins + totals / (3 * (np.abs(totals) + 1))
    return tally


def _require_class_margins(model: Any, table: Any) -> None:
    """Three classes make three pairs, so the shape alone does not show margins for pairs."""
    scores = margins("decision_function", model, table)
    agreed = np.mean(np.asarray(model.classes_)[scores.argmax(axis=1)] == model.predict(table))
    if scores.shape[1] > 2 and agreed < 0.7:
        raise ValueError(
            "decision_function does not favour the classes that predict gives; if its columns are "
            "for pairs of classes, set decision_function_shape='ovr'"
        )
