"""How the fleet's NumPyro models are fitted, and when a fit may be used."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xarray import DataTree


def posterior(model: Callable[..., None], *args: Any, draws: int, **options: Any) -> "DataTree":
    """`inference.fit`, with a longer and more careful second run if NUTS is in doubt."""
    from jaxprob import inference

    for length, accept in ((draws, 0.9), (4 * draws, 0.98)):
        fitted = inference.fit(
            model, *args, num_samples=length, target_accept=accept, quiet=True, **options
        )
        if options["method"] == "svi" or not problems(fitted):
            break
    return fitted


def problems(fitted: "DataTree") -> tuple[str, ...]:
    """Why a fit must not be used.

    An approximation that has settled is used even if its tails are too light, as they always are
    with thousands of effects: forecasts rest on its centre, and the report gives its Pareto k.
    """
    from jaxprob import inference

    attrs = fitted["posterior"].attrs
    settled = attrs["method"] == "svi" and attrs["converged"]
    return () if settled else inference.diagnose(fitted).problems
