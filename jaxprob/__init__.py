"""Honest uncertainty in JAX. Submodules load on first use."""

from typing import TYPE_CHECKING

from jaxprob._lazy import lazy

if TYPE_CHECKING:  # For editors, which complete only what they can see.
    from jaxprob import (
        bayesopt,
        bootstrap,
        calibration,
        conformal,
        decision,
        deep,
        devices,
        evaluation,
        fleet,
        gp,
        inference,
        likelihood,
        models,
        plots,
        report,
        statespace,
        storage,
        survival,
        tables,
    )

__version__ = "0.1.0"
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
    "survival",
    "tables",
]
__getattr__ = lazy(__name__, __all__)


def __dir__() -> list[str]:
    return __all__
