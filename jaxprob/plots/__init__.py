"""Plots, with a module for each topic. Each function takes and returns a Matplotlib `Axes`."""

from typing import TYPE_CHECKING

from jaxprob._lazy import lazy

if TYPE_CHECKING:
    from jaxprob.plots import (
        bayesopt,
        bootstrap,
        calibration,
        conformal,
        deep,
        evaluation,
        fleet,
        gp,
        posterior,
        statespace,
        survival,
    )

__all__ = [
    "bayesopt",
    "bootstrap",
    "calibration",
    "conformal",
    "deep",
    "evaluation",
    "fleet",
    "gp",
    "posterior",
    "statespace",
    "survival",
]
__getattr__ = lazy(__name__, __all__)


def __dir__() -> list[str]:
    return __all__
