"""Hidden-state models of many series at once."""

from typing import TYPE_CHECKING

from jaxprob._lazy import lazy

if TYPE_CHECKING:
    from jaxprob.statespace import hmm, kalman, particle, wear

__all__ = ["hmm", "kalman", "particle", "wear"]
__getattr__ = lazy(__name__, __all__)
