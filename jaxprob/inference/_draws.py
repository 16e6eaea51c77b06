"""A fit's draws, matched to the sites of a model that is to use them."""

import json
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from xarray import DataTree

from jaxprob.inference._calls import Call, Model, with_fixed_keys
from jaxprob.inference._sites import Site, Sites, is_latent
from jaxprob.inference._trees import tree_name
from jaxprob.inference.diagnostics import latent_names


def count_draws(tree: DataTree) -> tuple[int, int]:
    """The numbers of chains, and of draws in each."""
    if "posterior" not in tree.children:
        raise ValueError(f"the tree has no posterior; its groups are {list(tree.children)}")
    return tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"]


def is_float64(tree: DataTree | None) -> bool:
    """Whether `fit` needed float64 for this posterior."""
    attrs = tree["posterior"].attrs if tree is not None and "posterior" in tree.children else {}
    return attrs.get("precision") == "float64"


def as_fitted(call: Call, tree: DataTree) -> Call:
    """The call with its columns in the fit's order. Rows that are encoded otherwise are refused."""
    count_draws(tree)
    fitted = json.loads(tree["posterior"].attrs.get("encoding", "{}"))
    for what, given in call.carried("encoding").items():
        if what in fitted and not _alike(fitted[what], given):
            raise ValueError(
                f"the {what} are not those of the fit: encode new rows with like=, and the design "
                "or spells that were fitted"
            )
    return call.with_columns(json.loads(tree["posterior"].attrs.get("columns", "[]")))


def _alike(fitted: list[Any], given: list[Any]) -> bool:
    if len(fitted) != len(given) or any(isinstance(x, str) for x in given):
        return fitted == list(given)
    return np.allclose(fitted, given, rtol=1e-5, atol=1e-5)


def outline(call: Call) -> tuple[Model, Sites, set[str]]:
    """Run the model on shapes alone.

    Returns:
        The model to draw from, its trace, and the names of the sites that are inside a scan.
    """
    sites: Sites = {}
    step_ranks: dict[str, int] = {}

    def note_rank(site: Site) -> Any:
        if not is_latent(site):
            return None
        shape = site["fn"].shape(site["kwargs"]["sample_shape"])
        step_ranks[site["name"]] = len(shape)
        # Not every prior can be sampled, so one that a fit has must not be.
        kind = int if site["fn"].is_discrete else float
        return jnp.zeros(shape, kind)

    noting = handlers.substitute(with_fixed_keys(call), substitute_fn=note_rank)
    jax.eval_shape(lambda: sites.update(handlers.trace(noting).get_trace()))
    scanned = {n for n, rank in step_ranks.items() if n in sites and sites[n]["value"].ndim > rank}
    has_params = any(site["type"] == "param" for site in sites.values())
    return with_fixed_keys(call) if has_params else call, sites, scanned


def matched_draws(tree: DataTree, sites: Sites, scanned: set[str], most: int) -> Sites:
    """Draws of the model's latent sites, evenly thinned, with chains joined."""
    if most < 1:
        raise ValueError(f"num_samples must be positive; got {most}")
    shape = count_draws(tree)
    total = shape[0] * shape[1]
    picks = np.unravel_index(np.linspace(0, total - 1, min(most, total)).round().astype(int), shape)
    posterior = tree["posterior"].dataset.transpose("chain", "draw", ...)
    draws = {}
    for name, site in sites.items():
        if not is_latent(site) or tree_name(name) not in posterior.data_vars:
            continue
        values, wanted = posterior[tree_name(name)].to_numpy()[picks], site["value"].shape
        has = values.shape[1:]
        # A longer scan goes on from the fitted steps.
        extended = name in scanned and has[1:] == wanted[1:] and has[:1] < wanted[:1]
        if has == wanted or extended:
            draws[name] = values
        elif not name.endswith("_unobserved"):  # Those fill the gaps of other rows.
            raise ValueError(f"{name!r} has shape {has} in the fit, but {wanted} here")
    unused = set(latent_names(tree)) - set(map(tree_name, sites))
    unused = {name for name in unused if not name.endswith("_unobserved")}
    if not draws:
        raise ValueError(f"this model samples none of the fit's sites, {latent_names(tree)}")
    if unused and "latent" in tree["posterior"].attrs:
        logging.getLogger("jaxprob").warning("This model lacks the fit's sites %s.", sorted(unused))
    return draws
