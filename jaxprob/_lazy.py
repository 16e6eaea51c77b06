"""Packages whose modules load on first use."""

from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any


def lazy(package: str, modules: Collection[str] = (), **members: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, for its `modules` and for `members`, given as `name=module`."""

    def load(name: str) -> Any:
        if name in members:
            return getattr(import_module(f"{package}.{members[name]}"), name)
        if name in modules:
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
