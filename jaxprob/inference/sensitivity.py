"""Whether a fit's conclusions lean on its priors, by ArviZ's power-scaling."""

from collections.abc import Sequence
from typing import Any

import arviz_stats as azs
import numpy as np
from xarray import DataTree

from jaxprob._record import Record
from jaxprob.inference._trees import tree_name
from jaxprob.inference.diagnostics import latent_names

THRESHOLD = 0.05
"""That of Kallioinen, Paananen, Bürkner and Vehtari (2024)."""

_arviz: Any = azs  # It is untyped.


class Sensitivity(Record):
    """The result of `prior_sensitivity`. A figure over 0.05 means that a site is sensitive.

    Attributes:
        prior: For each site, how far its posterior moves as the priors' power changes. Of an
            array, the element that moves most.
        likelihood: The same element's movement as the likelihood's power changes.
        conflicts: The sites that both move: prior and data pull different ways.
        weak_data: The sites that the priors move and the data do not.
        verdict: The conclusion in words.
    """

    prior: dict[str, float]
    likelihood: dict[str, float]
    conflicts: tuple[str, ...]
    weak_data: tuple[str, ...]
    verdict: str

    def __repr__(self) -> str:
        return self.verdict


def prior_sensitivity(
    fit: DataTree, *, sites: Sequence[str] | None = None, priors: Sequence[str] | None = None
) -> Sensitivity:
    """Raise the priors, and then the likelihood, to powers near 1, and see what moves.

    It reweights the draws, and refits nothing (Kallioinen, Paananen, Bürkner and Vehtari, 2024).

    Args:
        fit: From `fit`, or any ArviZ DataTree with `log_prior` and `log_likelihood`.
        sites: Those to watch, which may be deterministic. By default, the sites in `priors`.
        priors: The sites whose priors to scale. In a hierarchy, name only the top level: the
            groups' distribution is part of the model. By default all, but for the group effects
            of `jaxprob.models`.

    Returns:
        Each site's figures, and a verdict.
    """
    if not {"log_prior", "log_likelihood"} <= fit.children.keys():
        raise ValueError("the fit must hold log_prior and log_likelihood: use log_likelihood=True")
    latent = latent_names(fit)
    top = [n for n in latent if not (n.endswith("_effect") and f"{n[:-7]}_spread" in latent)]
    scaled = _known(priors, top, latent, "priors")
    watched = _known(sites, scaled, list(map(str, fit["posterior"].data_vars)), "sites")
    with np.errstate(all="ignore"):  # An element that its form fixes has no spread.
        by_prior = _arviz.psense(fit, watched, group="prior", group_var_names=scaled)
        by_data = _arviz.psense(fit, watched, group="likelihood")
    prior, likelihood = {}, {}
    for name in watched:
        moved, held = (np.nan_to_num(x[name].to_numpy().ravel()) for x in (by_prior, by_data))
        prior[name], likelihood[name] = float(moved.max()), float(held[moved.argmax()])
    sensitive = [name for name in watched if prior[name] >= THRESHOLD]
    conflicts = tuple(name for name in sensitive if likelihood[name] >= THRESHOLD)
    weak = tuple(name for name in sensitive if name not in conflicts)
    return Sensitivity(prior, likelihood, conflicts, weak, _verdict(conflicts, weak))


def _known(given: Sequence[str] | None, usual: list[str], known: list[str], what: str) -> list[str]:
    names = usual if given is None else [tree_name(name) for name in np.atleast_1d(given).tolist()]
    if not names or set(names) - set(known):
        raise ValueError(f"{what} must list some of {known}; got {given!r}")
    return names


def _verdict(conflicts: Sequence[str], weak: Sequence[str]) -> str:
    sentences = []
    if conflicts:
        sentences.append(
            f"The priors and the data disagree about {', '.join(conflicts)}: check the priors' "
            "units and centres, or widen them."
        )
    if weak:
        sentences.append(
            f"The data say little about {', '.join(weak)}, so the priors decide: be sure that you "
            "can defend them."
        )
    return " ".join(sentences) or "The data decide: small changes to the priors move nothing."
