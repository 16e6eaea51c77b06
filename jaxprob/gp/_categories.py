"""A frame's columns of text: their codes, and a kernel that gives those codes no order."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxprob._arrays import as_cells, as_floats, is_missing, require
from jaxprob.gp._kernel import Additive, Kernel, Product, Sum
from jaxprob.gp._kernels import Categorical, Constant

type Categories = tuple[tuple[Hashable, ...] | None, ...] | None
"""Each column's labels, or None for one of numbers. None in all if no column has labels."""

TEXT_VARIANCE = "kernel.right.variance"
"""That of the factor for text, which is held at 1, since the other factor has one too."""
_UNSEEN = -1


def found_in(x: Any) -> Categories:
    """The labels in each of a frame's columns of text or categories."""
    if not hasattr(x, "columns"):
        return None
    categories = tuple(_labels(name, column) for name, column in _columns(x))
    return categories if any(categories) else None


def encoded(x: Any, categories: Categories) -> Any:
    """`x` with a code for each label. One that the fit did not see differs from all that it did."""
    if categories is None:
        return x
    if not hasattr(x, "columns") or len(x.columns) != len(categories):
        raise ValueError(f"x must be a frame of {len(categories)} columns, since some hold text")
    numbers = []
    for (name, column), labels in zip(_columns(x), categories, strict=True):
        if labels is None:
            numbers.append(np.asarray(as_floats(column, f"column {name!r}"), float))
        else:
            code = {label: index for index, label in enumerate(labels)}
            cells = as_cells(column).tolist()
            codes = [np.nan if is_missing(cell) else code.get(cell, _UNSEEN) for cell in cells]
            numbers.append(np.array(codes, float))
    return np.column_stack(numbers)


def with_text_columns(kernel: Kernel, categories: Categories) -> tuple[Kernel, tuple[str, ...]]:
    """A kernel for all the columns, and the paths of the values in it that must not be fitted.

    One that picks no columns is given those of numbers, and multiplied by a `Categorical` of the
    rest. One that does pick must leave text to a `Categorical`.
    """
    if categories is None or not isinstance(kernel, Kernel):
        return kernel, ()
    text = tuple(i for i, labels in enumerate(categories) if labels)
    numeric = tuple(i for i, labels in enumerate(categories) if not labels)
    parts = [part for part in _parts(kernel) if not isinstance(part, Constant)]
    if all(getattr(part, "dims", ()) is None and type(part) is not Categorical for part in parts):
        if not numeric:
            return Categorical(variance=getattr(kernel, "variance", None)), ()
        labelled = Categorical(variance=1.0, dims=text)
        return _restricted(kernel, numeric) * labelled, (TEXT_VARIANCE,)
    for part in parts:
        base = part.base if isinstance(part, Additive) else part
        seen = getattr(part, "dims", None) or range(len(categories))
        require(
            isinstance(base, Categorical) or set(seen).isdisjoint(text),
            f"columns {list(text)} hold text, which {type(part).__name__} would put in an order. "
            f"Give it dims={numeric}, and the text to gp.Categorical(dims={text})",
        )
    return kernel, ()


def _columns(frame: Any) -> list[tuple[Any, Any]]:
    """By position, since a pandas frame may have two of one name."""
    return list(frame.items()) if hasattr(frame, "iloc") else [(c.name, c) for c in frame]


def _labels(name: Any, column: Any) -> tuple[Hashable, ...] | None:
    declared = str(column.dtype).lower().startswith(("categor", "enum"))
    if not declared and np.asarray(column).dtype.kind not in "OSTU":
        return None
    labels = {cell for cell in as_cells(column).tolist() if not is_missing(cell)}
    words = [label for label in labels if isinstance(label, str) and not _is_number(label)]
    if not declared and not words:
        return None
    if not declared and len(labels) > 10 * len(words):
        raise ValueError(
            f"column {name!r} holds numbers, but also {sorted(words)[:3]}. Correct those cells, or "
            "make it a categorical column"
        )
    return tuple(sorted(labels, key=str))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _parts(kernel: Kernel) -> list[Kernel]:
    is_pair = isinstance(kernel, Sum | Product)
    return [*_parts(kernel.left), *_parts(kernel.right)] if is_pair else [kernel]  # type: ignore[attr-defined]


def _restricted(kernel: Kernel, dims: tuple[int, ...]) -> Kernel:
    if isinstance(kernel, Sum | Product):
        left, right = _restricted(kernel.left, dims), _restricted(kernel.right, dims)
        return kernel.replace(left=left, right=right)
    return kernel if isinstance(kernel, Constant) else kernel.replace(dims=dims)
