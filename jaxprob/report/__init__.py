"""Self-contained HTML reports. Each loads on first use, so none waits for another's imports."""

from typing import TYPE_CHECKING

from jaxprob._lazy import lazy

if TYPE_CHECKING:
    from jaxprob.report.comparison import compare_models
    from jaxprob.report.evaluation import evaluation_page
    from jaxprob.report.fleet import fleet_page

__all__ = ["compare_models", "evaluation_page", "fleet_page"]
__getattr__ = lazy(
    __name__, compare_models="comparison", evaluation_page="evaluation", fleet_page="fleet"
)


def __dir__() -> list[str]:
    return __all__
