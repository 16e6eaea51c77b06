"""Whether a fit can be trusted, in numbers and in words."""

import numpy as np
from arviz_stats.base import array_stats
from xarray import DataTree

from jaxprob._record import Record

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_PARETO_K = 0.7


class Diagnosis(Record):
    """The result of `diagnose`. A figure that does not apply to the fit's method is None.

    Attributes:
        rhat: The largest rank-normalised split R-hat of any parameter.
        ess: The lowest bulk effective sample size of any parameter.
        divergences: How many transitions diverged after warm-up.
        pareto_k: For SVI, how heavy the tail of the importance ratios is. Under 0.7 is good.
        trusted: Whether no problem was found.
        problems: One sentence for each, with its remedy.
    """

    rhat: float | None
    ess: float | None
    divergences: int
    pareto_k: float | None
    trusted: bool
    problems: tuple[str, ...]

    def __str__(self) -> str:
        return "No problem found." if self.trusted else " ".join(self.problems)


def diagnose(tree: DataTree) -> Diagnosis:
    """Check a fit."""
    posterior, problems = tree["posterior"], []
    rhats, sizes = {}, {}
    for name in posterior.attrs["latent"]:
        draws = posterior[name].to_numpy()
        rhats[name] = float(np.max(array_stats.rhat(draws, 0, 1)))
        sizes[name] = float(np.min(array_stats.ess(draws, 0, 1)))
    worst, scarcest = max(rhats, key=rhats.__getitem__), min(sizes, key=sizes.__getitem__)
    if not rhats[worst] <= MAX_RHAT:
        problems.append(f"The chains disagree on {worst} (R-hat {rhats[worst]:.3f}).")
    if not sizes[scarcest] >= MIN_ESS:
        problems.append(f"{scarcest} has only {sizes[scarcest]:.0f} effective draws.")
    if divergences := int(tree["sample_stats"]["diverging"].sum()):
        problems.append(f"{divergences} transitions diverged: raise target_accept.")
    return Diagnosis(
        rhats[worst], sizes[scarcest], divergences, None, not problems, tuple(problems)
    )
