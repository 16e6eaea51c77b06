"""Covariates and grouping factors, encoded once so that new rows are encoded alike."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import ArrayLike, as_floats, is_missing, require, require_finite
from jaxprob._columns import centre_and_scale
from jaxprob._entry import entry
from jaxprob._record import Record, static

type Columns = Mapping[str, ArrayLike]
type Labels = tuple[tuple[str, tuple[str, ...]], ...]

UNSEEN = "(unseen)"
"""The last level of every factor. No training row has it, so it stands for a new group."""

_MOST_CATEGORIES, _MOST_NUMERALS = 100, 20


class Design(Record):
    """The result of `design`.

    Attributes:
        covariates: `(rows, covariates)`, standardised. A constant one is 0, in new rows too.
        groups: For each factor, `(rows,)` codes.
        centres: `(covariates,)` what was subtracted, and `scales` what then divided.
        names: Of the covariates.
        labels: Each factor's name and its levels, as text.
        new_labels: Likewise for the new groups, of factors that have two or more.
        new_groups: For those factors, `(rows,)` codes among the new groups, and -1 in other rows.
        categories: Each text covariate's name and its levels. Each level but the first is one of
            `names`, as in "fluid[oil]".
    """

    covariates: Any
    groups: dict[str, Any]
    centres: Any
    scales: Any
    names: tuple[str, ...] = static()
    labels: Labels = static()
    new_labels: Labels = static(default=())
    new_groups: dict[str, Any] | None = None
    categories: Labels = static(default=())

    @property
    def levels(self) -> dict[str, int]:
        """How many levels each factor has."""
        return {factor: len(labels) for factor, labels in self.labels}

    @property
    def coords(self) -> dict[str, tuple[str, ...]]:
        """Labels for the models' plates."""
        new = {f"new_{factor}": labels for factor, labels in self.new_labels}
        return {"covariate": self.names, **dict(self.labels), **new}

    @property
    def encoding(self) -> dict[str, list[Any]]:
        """What new rows must share with those of a fit, which `inference` checks."""
        varying = np.isfinite(self.scales)
        centres, scales = np.asarray(self.centres)[varying], np.asarray(self.scales)[varying]
        return {
            "covariates": list(self.names),
            "covariates' centres and scales": np.append(centres / scales, np.log(scales)).tolist(),
            **{f"levels of {factor}": list(labels) for factor, labels in self.labels},
            **{f"new levels of {factor}": list(labels) for factor, labels in self.new_labels},
        }


@entry
def design(
    covariates: Columns | None = None,
    groups: Columns | None = None,
    *,
    like: Design | None = None,
    rows: int | None = None,
) -> Design:
    """Standardise covariates and code groups.

    Args:
        covariates: Columns by name: a dict, or a pandas or polars frame. One of text or
            categories gets an indicator for each level but the first.
        groups: Columns of labels by name, likewise. Factors may be crossed; for a nested one,
            make its labels unique across its parents.
        like: The training rows' design, when these rows are new.
        rows: How many rows there are, if no column says.

    Returns:
        The encoded rows. A label is known by its value, so 2, 2.0 and `np.float32(2)` are one.

    Examples:
        >>> seen = design({"age": [40, 60]}, {"ward": ["b", "a"]})
        >>> new = design({"age": [70]}, {"ward": ["c"]}, like=seen)
        >>> new.covariates.tolist(), new.groups["ward"].tolist(), new.coords["ward"]
        ([[2.0]], [2], ('a', 'b', '(unseen)'))
    """
    given = columns_of(covariates)
    categories = categories_in(given) if like is None else like.categories
    numbers = _as_numbers(given, dict(categories))
    factors = {name: _levels(column, name) for name, column in columns_of(groups).items()}
    lengths = {name: len(x) for name, x in numbers.items()} | {
        n: len(x[1]) for n, x in factors.items()
    }
    lengths |= {} if rows is None else {"rows": rows}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"the columns must have one length, above 0; got {lengths}")
    for name, column in numbers.items():
        require_finite(column, name)
    if like is not None and ({*like.names}, {*like.levels}) != ({*numbers}, {*factors}):
        wanted = f"covariates {list(like.names)} and groups {list(like.levels)}"
        raise ValueError(f"expected {wanted}; got {list(numbers)} and {list(factors)}")
    names = tuple(numbers) if like is None else like.names
    table = np.reshape([numbers[name] for name in names], (len(names), max(lengths.values()))).T
    if like is None:
        labels = tuple((factor, (*levels, UNSEEN)) for factor, (levels, _) in factors.items())
        like = Design(None, {}, *centre_and_scale(table), names, labels, categories=categories)
    codes, new_codes, new_labels = {}, {}, []
    for factor, known in like.labels:
        levels, own = factors[factor]
        places = _places(levels, known[:-1])
        is_new = places == len(known) - 1
        codes[factor] = places[own]
        if is_new.sum() > 1:
            new_codes[factor] = np.where(is_new, np.cumsum(is_new) - 1, -1)[own]
            new_labels.append((factor, tuple(np.array(levels)[is_new].tolist())))
    return like.replace(
        covariates=(table - like.centres) / like.scales,
        groups=codes,
        new_labels=tuple(new_labels),
        new_groups=new_codes or None,
    )


def categories_in(columns: dict[str, Any]) -> Labels:
    """The levels of each column of text or categories: in their declared order, or else sorted."""
    found = []
    for name, column in columns.items():
        dtype = getattr(column, "dtype", None)
        declared = str(dtype).startswith(("category", "Categorical", "Enum"))
        if not declared and not _has_text(column):
            continue
        levels = _levels(column, name)[0]
        if declared and not str(dtype).startswith("Categorical"):
            order = map(_text, getattr(dtype, "categories", levels))
            levels = [level for level in order if level in levels]
        if not declared:
            _require_words(name, levels)
        if len(levels) > _MOST_CATEGORIES:
            raise ValueError(f"{name} has {len(levels):,} levels: pass it in groups, to be pooled")
        found.append((name, tuple(levels)))
    return tuple(found)


def _has_text(column: Any) -> bool:
    cells = np.asarray(column)
    if cells.dtype == object:
        return any(isinstance(cell, str) for cell in cells.ravel())
    return cells.dtype.kind in "UT"


def _require_words(name: str, levels: list[str]) -> None:
    """Refuse numbers that were read as text, and levels that differ only by a slip."""
    words = [x for x in levels if not re.fullmatch(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*", x)]
    numerals = len(levels) - len(words)
    if numerals > _MOST_NUMERALS or (words and numerals > 2 * len(words)):
        beside = f", and {words[0]!r}" if words else ""
        raise ValueError(f"{name} holds numbers as text{beside}: make it numeric, or categorical")
    spellings: dict[str, str] = {}
    for level in levels:
        if (first := spellings.setdefault(level.strip().casefold(), level)) != level:
            raise ValueError(f"{name} has both {first!r} and {level!r}: respell or categorise it")


def category_codes(column: Any, name: str, known: tuple[str, ...]) -> NDArray[Any]:
    """Each row's place among the `known` levels, or one past their end."""
    levels, codes = _levels(column, name)
    return np.asarray(_places(levels, known)[codes])


def _as_numbers(columns: dict[str, Any], categories: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    numbers = {}
    for name, column in columns.items():
        if (levels := categories.get(name)) is None:
            numbers[name] = np.asarray(as_floats(column, name, ndim=1), float)
            continue
        codes = category_codes(column, name, levels)
        require(codes < len(levels), f"{name} must be one of {list(levels)}, as in the fit")
        for code in range(len(levels) > 1, len(levels)):
            numbers[f"{name}[{levels[code]}]"] = (codes == code).astype(float)
    return numbers


def _places(levels: list[str], known: tuple[str, ...]) -> NDArray[Any]:
    """Where each level is among the known ones, or one past their end."""
    place = {_identity(label): i for i, label in enumerate(known)}
    place |= {label: i for i, label in enumerate(known)}
    return np.array([place.get(x, place.get(_identity(x), len(known))) for x in levels])


def _identity(label: str) -> str:
    """One spelling for a value that columns of different types write differently."""
    with suppress(ValueError):
        if repr(number := float(label)) == label:
            return _text(number)
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?", label):
        with suppress(ValueError):
            return str(np.datetime_as_string(np.datetime64(label), unit="auto"))
    return {"False": "0", "True": "1"}.get(label, label)


def columns_of(table: Any) -> dict[str, Any]:
    """The columns of a dict or a frame, by name."""
    if table is None:
        return {}
    if not isinstance(table, Mapping) and not hasattr(table, "columns"):
        raise ValueError(
            f"expected columns by name, as a dict or a frame; got {type(table).__name__}"
        )
    return {str(name): table[name] for name in getattr(table, "columns", table)}


def _levels(column: ArrayLike, name: str) -> tuple[list[str], NDArray[Any]]:
    """The distinct labels as text, and each row's place among them."""
    values = np.asarray(column)
    if values.ndim != 1:
        raise ValueError(f"{name} must have 1 dimension; got shape {values.shape}")
    # NumPy would turn a NaN in a list of names into text.
    cells = np.array(column, object) if isinstance(column, list | tuple) else values
    missing = np.vectorize(is_missing, [bool])(cells) if cells.dtype == object else cells != cells
    require(~(missing | np.ma.getmask(column)), f"{name} must have a label in every row")
    if values.dtype == object:
        values = np.array([_text(value) for value in values])
    distinct, codes = np.unique(values, return_inverse=True)
    texts = [_text(value) for value in distinct]
    # Floats that differ only by rounding have one text, and become one level.
    place = {text: i for i, text in enumerate(dict.fromkeys(texts))}
    return list(place), np.array([place[text] for text in texts], int)[codes]


def _text(label: Any) -> str:
    """A label as text: a whole number without its point, and another without rounding error."""
    if not isinstance(label, float | np.floating):
        return str(label)
    if float(label).is_integer():
        return str(int(label))
    short = f"{label:.6g}"
    # It may have passed through float32, even if it is a float64 now.
    with np.errstate(over="ignore"):
        return short if float(np.float32(short)) == float(label) else f"{float(str(label)):.15g}"
