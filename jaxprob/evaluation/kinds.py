"""The four kinds of prediction that can be compared. Fields take arrays, lists or columns."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class _Model:
    name: str
    _: KW_ONLY
    clusters: Any = None
    slices: Any = None


@dataclass(frozen=True)
class Predictions(_Model):
    """A classifier's probabilities.

    Attributes:
        name: For display.
        probs: `(n,)` or `(n, k)`.
        labels: `(n,)` class numbers, or zeros and ones.
        weights: `(n,)`, or None.
        top_only: `probs` are confidences in a predicted label, and `labels` say if it was right.
        origin: Sentences on which columns were read, and how the rows were paired.
        columns: The columns that `probs` came from, in order.
        clusters: `(n,)` labels of groups of dependent rows. Every kind has this field.
        slices: `(n,)` labels by which to break the results down. Every kind has this field.
    """

    probs: Any
    labels: Any
    weights: Any = None
    top_only: bool = False
    origin: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Labels(_Model):
    """A classifier's answers, with no probabilities.

    Attributes:
        predicted: `(n,)` labels of any type.
        labels: `(n,)` the true ones.
    """

    predicted: Any
    labels: Any
    weights: Any = None
    origin: tuple[str, ...] = ()


@dataclass(frozen=True)
class Regression(_Model):
    """Predictions of a number, in any of the forms below.

    Attributes:
        targets: `(n,)` what happened.
        mean: `(n,)` point predictions.
        std: `(n,)` with `mean`, the standard deviations of normal predictions.
        quantiles: For each probability, `(n,)` values. A 90% interval is those at 0.05 and 0.95.
        interval: `(n,)` lower and upper ends, where the share that they should hold is not known.
    """

    targets: Any
    mean: Any = None
    std: Any = None
    quantiles: Mapping[float, Any] = field(default_factory=dict)
    interval: tuple[Any, Any] | None = None
    weights: Any = None
    origin: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scores(_Model):
    """A mark for each item: pass or fail, or a judge's score.

    Attributes:
        scores: `(n,)`, or `(n, samples)` with NaN where an item has fewer samples.
        lower_is_better: As for a cost or a count of errors.
    """

    scores: Any
    lower_is_better: bool = False
    weights: Any = None
    origin: tuple[str, ...] = ()


type Model = Predictions | Labels | Regression | Scores
