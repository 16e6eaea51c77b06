"""Self-contained HTML reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxprob.report.comparison import compare_models

__all__ = ["compare_models"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the other reports do not wait for the samplers' imports.
    if name not in __all__:
        raise AttributeError(f"module 'jaxprob.report' has no attribute {name!r}")
    from jaxprob.report.comparison import compare_models

    return compare_models
