"""Names for a categorical's choices that are the same in every process, for a saved study."""

import hashlib
import re
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

_DEEPEST = 4


def label(choice: Any) -> str:
    """A short name, without the address that a default repr holds."""
    text = repr(choice)
    return getattr(choice, "__name__", type(choice).__name__) if " at 0x" in text else text


def description(choice: Any, depth: int = 0) -> str:
    """A name that also tells apart partials, closures, lambdas and objects by their settings.

    An array within an object counts by its shape alone, and an attribute that starts or ends with
    an underscore not at all, since training changes those.
    """

    def of(*parts: Any) -> str:
        return ", ".join(description(part, depth + 1) for part in parts)

    if isinstance(choice, list | tuple):
        return f"[{of(*choice)}]" if depth < 2 * _DEEPEST else "[...]"
    if isinstance(choice, dict):
        return of(*sorted(choice.items(), key=lambda item: str(item[0])))
    if isinstance(choice, set | frozenset):
        return ", ".join(sorted(map(of, choice)))
    if hasattr(choice, "__array__") and np.ndim(choice):
        return f"array{np.shape(choice)}" + (_digest(np.asarray(choice)) if depth == 0 else "")
    if depth > 2 * _DEEPEST or " at 0x" not in repr(choice):
        return label(choice)
    match choice:
        case partial():
            return f"partial({of(choice.func, choice.args, choice.keywords)})"
        case MethodType():
            return of(choice.__self__, choice.__func__)
        case FunctionType():
            body = choice.__code__ if choice.__name__ == "<lambda>" else None
            held = [cell.cell_contents for cell in choice.__closure__ or ()]
            plain = [x for x in held if callable(x) or isinstance(x, int | float | str | tuple)]
            return f"{choice.__name__}({of(body, plain, choice.__defaults__)})"
        case CodeType():
            return of(choice.co_names, choice.co_consts)
    attributes = getattr(choice, "__dict__", {})
    settings = {name: x for name, x in attributes.items() if not re.search("^_|_$", name)}
    return f"{label(choice)}({of(settings)})"


def _digest(array: Any) -> str:
    return hashlib.sha256(repr(array.tolist()).encode()).hexdigest()[:12]
