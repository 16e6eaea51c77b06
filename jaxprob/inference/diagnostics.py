"""Whether a fit can be trusted, in numbers and in words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri
from xarray import DataTree

from jaxprob._record import Record
from jaxprob.inference import _psis
from jaxprob.inference._nuts import MAX_DEPTH
from jaxprob.inference._psis import array_stats

MAX_RHAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
MIN_SHARE, AMPLE_SHARE = 0.5, 0.9
"""Bounds on the share of an approximation's draws that are effective once reweighted.

Where a group spread's posterior comes out a third too narrow, that share is 0.1 to 0.4.
"""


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

    def __repr__(self) -> str:
        return "No problem found." if self.trusted else " ".join(self.problems)


def diagnose(tree: DataTree) -> Diagnosis:
    """Check a fit from `fit`, or any ArviZ DataTree of MCMC draws."""
    if "posterior" not in tree.children:
        raise ValueError(f"the tree has no posterior; its groups are {list(tree.children)}")
    if tree["posterior"].sizes["draw"] < _psis.FEWEST_DRAWS:
        return Diagnosis(
            None, None, 0, None, False, ("There are too few draws to check: raise num_samples.",)
        )
    ratios = importance_ratios(tree)
    return _of_chains(tree) if ratios is None else _of_approximation(tree, ratios)


def importance_ratios(tree: DataTree) -> NDArray[Any] | None:
    """For SVI, the log of the posterior over its approximation at each draw."""
    if tree["posterior"].attrs.get("method") != "svi":
        return None
    stats = tree["sample_stats"].dataset
    return np.nan_to_num(
        (stats["lp"] - stats["log_q"]).to_numpy().ravel(), nan=-np.inf, neginf=-np.inf
    )


def _of_approximation(tree: DataTree, ratios: NDArray[Any]) -> Diagnosis:
    (log_weights,), (k,) = _psis.smoothed(ratios[None])
    limit, share = _psis.good_k(len(ratios)), 1 / np.exp(2 * log_weights).sum() / len(ratios)
    attrs, problems = tree["posterior"].attrs, []
    if not attrs["converged"]:
        problems.append(f"SVI had not settled after {attrs['num_steps']:,} steps: raise max_steps.")
    # Alone, k is noisy: it can miss a funnel, or condemn weights that are all but equal.
    if share < MIN_SHARE or (k > limit and share < AMPLE_SHARE):
        problems.append(
            f"The normal approximation is poor (Pareto k {k:.2f}, against a limit of {limit:.2f}; "
            f"{share:.0%} of its draws count), so its intervals may be too narrow: use NUTS."
        )
    return Diagnosis(None, None, 0, float(k), not problems, tuple(problems))


@np.errstate(all="ignore")
def _of_chains(tree: DataTree) -> Diagnosis:
    posterior, rhats, sizes, count = tree["posterior"].dataset, {}, {}, 0
    frozen = []
    for name in latent_names(tree):
        draws = posterior[name].transpose("chain", "draw", ...).to_numpy()
        moving = (draws != draws[0, 0]).any(axis=(0, 1))
        if _is_frozen(draws[0, 0], moving, "latent" in tree["posterior"].attrs):
            frozen.append(name)
        draws = draws.reshape(*draws.shape[:2], -1)[..., moving.ravel()].astype(float)
        if len(draws) == 1:
            draws = np.stack(np.split(draws[0, draws.shape[1] % 2 :], 2))
        if draws.size:
            count += draws.shape[2]
            rhats[name] = float(
                np.nan_to_num(array_stats.rhat(draws, 0, 1), nan=np.inf, posinf=np.inf).max()
            )
            sizes[name] = float(np.nan_to_num(array_stats.ess(draws, 0, 1)).min())
    rhat, ess, problems = max(rhats.values(), default=np.inf), min(sizes.values(), default=0.0), []
    if frozen:
        problems.append(
            f"The draws of {', '.join(frozen)} never move in some element: the sampler is stuck, "
            "or the steps are too small for its floats. Rescale it, or use float64."
        )
    if rhat > (limit := _rhat_limit(posterior.sizes["chain"], posterior.sizes["draw"], count)):
        worst = max(rhats, key=rhats.__getitem__, default="everything")
        remedy = "run them for longer" if rhat < 1.1 else "they may be stuck, or in different modes"
        problems.append(
            f"The chains disagree on {worst} (R-hat {rhat:.3f}, over {limit:.3f}): {remedy}."
        )
    if ess < MIN_ESS:
        worst = min(sizes, key=sizes.__getitem__, default="everything")
        problems.append(
            f"Only {ess:.0f} draws of {worst} are effective, under {MIN_ESS}: raise num_samples."
        )
    stats: Any = tree["sample_stats"].dataset if "sample_stats" in tree.children else {}
    if divergences := int(np.sum(stats.get("diverging", 0))):
        problems.append(
            f"{divergences} transition(s) diverged, so part of the posterior may be missed: raise "
            "target_accept, or reparameterise."
        )
    if "energy" in stats and array_stats.bfmi(stats["energy"].to_numpy()).min() < MIN_BFMI:
        problems.append("The sampler explores the tails slowly (low E-BFMI): reparameterise.")
    if (
        ess < MIN_ESS
        and "n_steps" in stats
        and (stats["n_steps"] >= 2**MAX_DEPTH - 1).mean() > 0.05
    ):
        problems.append(
            "Trajectories reach their length limit: rescale the data, or raise num_warmup."
        )
    return Diagnosis(rhat, ess, divergences, None, not problems, tuple(problems))


def _is_frozen(first: NDArray[Any], moving: NDArray[Any], sampled: bool) -> bool:
    """Whether a site is stuck, apart from the zeros and ones that its form fixes.

    A correlation or a Cholesky factor has those. So may any array that is not known to be sampled.
    """
    may_have_fixed = moving.any() and (moving.ndim > 1 or not sampled)
    return bool((~moving & ~(may_have_fixed & np.isin(first, (0, 1)))).any())


def _rhat_limit(chains: int, draws: int, parameters: int) -> float:
    """1.01, or up to 1.02 where the worst of many healthy parameters would pass that by chance."""
    halves = 2 * max(chains, 2)
    spread = chdtri(halves - 1, 0.01 / max(parameters, 1)) / (halves - 1)
    effective = 0.4 * chains * draws / halves  # Typical of NUTS for a parameter's spread.
    return float(np.clip(np.sqrt(1 + (spread - 0.4) / effective), MAX_RHAT, 2 * MAX_RHAT - 1))


def latent_names(tree: DataTree) -> list[str]:
    """The sampled sites, without the deterministic ones where the tree tells them apart."""
    posterior = tree["posterior"]
    return [
        str(name)
        for name in np.atleast_1d(posterior.attrs.get("latent", list(posterior.data_vars)))
    ]
