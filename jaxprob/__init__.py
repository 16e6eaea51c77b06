"""Honest uncertainty in JAX. Submodules load on first use."""

from importlib import import_module
from types import ModuleType

__all__ = [
    "bayesopt",
    "bootstrap",
    "calibration",
    "conformal",
    "decision",
    "deep",
    "devices",
    "evaluation",
    "fleet",
    "gp",
    "inference",
    "likelihood",
    "models",
    "plots",
    "report",
    "statespace",
    "storage",
    "tables",
]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module 'jaxprob' has no attribute {name!r}")
    return import_module(f"jaxprob.{name}")


def __dir__() -> list[str]:
    return __all__
