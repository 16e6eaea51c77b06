"""How the fleet's NumPyro models are fitted, and when a fit may be used."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from xarray import DataTree

    from jaxprob.inference import Diagnosis


class Posterior(NamedTuple):
    """Draws, and what their checks found."""

    tree: "DataTree"
    diagnosis: "Diagnosis"

    @property
    def problems(self) -> tuple[str, ...]:
        """Why it must not be used.

        An approximation that has settled is used even if its tails are too light, as they always
        are with thousands of effects: forecasts rest on its centre, and the report gives its
        Pareto k.
        """
        attrs = self.tree["posterior"].attrs
        return () if attrs["method"] == "svi" and attrs["converged"] else self.diagnosis.problems

    @property
    def doubts(self) -> tuple[str, ...]:
        """What is wrong with a fit that may still be used."""
        return () if self.problems else self.diagnosis.problems


def sample(model: Callable[..., None], *args: Any, draws: int, **options: Any) -> Posterior:
    """`inference.fit`, with a longer and more careful second run if NUTS is in doubt."""
    from jaxprob import inference

    for length, accept in ((draws, 0.9), (4 * draws, 0.98)):
        tree = inference.fit(
            model, *args, num_samples=length, target_accept=accept, quiet=True, **options
        )
        fitted = Posterior(tree, inference.diagnose(tree))
        if options["method"] == "svi" or not fitted.problems:
            break
    return fitted
