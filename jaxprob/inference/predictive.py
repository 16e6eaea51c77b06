"""What a model says about data, before or after a fit: simulations, moments and held-out scores."""

from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.primitives import Messenger
from xarray import DataTree

from jaxprob._arrays import ArrayLike
from jaxprob._record import Record
from jaxprob.inference._problem import (
    Layout,
    Model,
    Problem,
    Site,
    Sites,
    is_latent,
    is_observed,
    plates,
    tracing_alone,
)
from jaxprob.inference._trees import Coords, dataset, labels
from jaxprob.inference.diagnostics import latent_names


class Prediction(Record):
    """The posterior predictive distribution of each row. What a model cannot give is None.

    Attributes:
        mean: The expected observation.
        aleatoric: The variance that would remain if the parameters were known.
        epistemic: The variance of the mean, from not knowing them.
        log_prob: The log predictive density of the observations given, by row or by group.
    """

    mean: Array | None
    aleatoric: Array | None
    epistemic: Array | None
    log_prob: Array | None


def simulate(
    model: Model,
    *args: Any,
    posterior: DataTree | None = None,
    num_samples: int = 1000,
    seed: int = 0,
    coords: Coords | None = None,
    **kwargs: Any,
) -> DataTree:
    """Simulate data sets from the prior, or from a fit given as `posterior`.

    Observations among the arguments are replaced by draws, and kept as `observed_data` for `check`.

    Returns:
        An ArviZ DataTree. With a fit, `posterior_predictive` holds every site that it lacks, for
        at most `num_samples` of its draws. Without, `prior_predictive` holds the observed sites
        and `prior` the others.
    """
    draws = {} if posterior is None else _draws(posterior, num_samples)
    count = min((len(x) for x in draws.values()), default=num_samples)
    keys = jax.random.split(jax.random.key(seed), count)
    layout, values, observed = jax.device_get(
        _simulate(Problem.of(model, args, kwargs), draws, keys)
    )
    values = {name: x[None] for name, x in values.items() if name not in draws}
    coords = labels([*args, *kwargs.values()], coords)
    groups = {"posterior_predictive": values}
    if posterior is None:
        data = {name: values.pop(name) for name in observed}
        groups = {"prior": values, "prior_predictive": data}
    datasets = {name: dataset(sites, layout, coords) for name, sites in groups.items() if sites}
    return DataTree.from_dict(
        datasets | {"observed_data": dataset(observed, layout, coords, False)}
    )


def predict(
    model: Model,
    *args: Any,
    posterior: DataTree,
    site: str | None = None,
    groups: ArrayLike | None = None,
    num_samples: int = 1000,
    **kwargs: Any,
) -> Prediction:
    """Average a site's distribution over a fit's draws, in memory that does not grow with them.

    Args:
        model: The model that was fitted.
        *args: For the model: new rows, with their observations if they are to be scored.
        posterior: The fit.
        site: The site to predict, if several were not sampled in the fit.
        groups: A label for each row. `log_prob` is then joint for each, in sorted order.
        num_samples: The most draws to use.
        **kwargs: For the model.
    """
    codes, count = None, 0
    if groups is not None:
        names, codes = np.unique(np.asarray(groups), return_inverse=True)
        count = len(names)
    problem, draws = Problem.of(model, args, kwargs), _draws(posterior, num_samples)
    prediction: Prediction = _predict(problem, draws, codes, count, site)
    return prediction


def _draws(tree: DataTree, most: int) -> Sites:
    """The latent sites, evenly thinned, with chains joined."""
    if most < 1:
        raise ValueError(f"num_samples must be positive; got {most}")
    posterior = tree["posterior"].dataset.transpose("chain", "draw", ...)
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    picks = np.unravel_index(
        np.linspace(0, total - 1, min(most, total)).round().astype(int),
        (posterior.sizes["chain"], posterior.sizes["draw"]),
    )
    return {name: posterior[name].to_numpy()[picks] for name in latent_names(tree)}


def _run(model: Model, draw: Sites, key: Array) -> Sites:
    sites: Sites = handlers.trace(handlers.substitute(handlers.seed(model, key), draw)).get_trace()
    for name, value in draw.items():
        if name not in sites:
            raise ValueError(f"the fit has a site {name!r} that this model lacks")
        if value.shape != (shape := sites[name]["fn"].shape(sites[name]["kwargs"]["sample_shape"])):
            raise ValueError(f"{name!r} has shape {value.shape} in the fit, but {shape} here")
    return sites


class _Forget(Messenger):  # type: ignore[misc]
    """Draw the observed sites afresh, in the shape of their data."""

    def process_message(self, site: Site) -> None:
        if is_observed(site):
            shape = jnp.shape(site["value"])[: jnp.ndim(site["value"]) - site["fn"].event_dim]
            site["fn"] = site["fn"].expand(jnp.broadcast_shapes(shape, site["fn"].batch_shape))
            site["value"], site["is_observed"] = None, False


@jax.jit
@tracing_alone()
def _simulate(problem: Problem, draws: Sites, keys: Array) -> tuple[Layout, Sites, Sites]:
    def one(draw: Sites, key: Array) -> Sites:
        sites = _run(_Forget(problem), draw, key)
        return {
            n: s["value"] for n, s in sites.items() if is_latent(s) or s["type"] == "deterministic"
        }

    sites = _run(problem, jax.tree.map(lambda x: x[0], draws), keys[0])
    observed = {name: site["value"] for name, site in sites.items() if is_observed(site)}
    return Layout((), plates(sites)), jax.lax.map(lambda pair: one(*pair), (draws, keys)), observed


@partial(jax.jit, static_argnames=("count", "name"))
@tracing_alone()
def _predict(
    problem: Problem, draws: Sites, codes: Array | None, count: int, name: str | None
) -> Prediction:
    def one(draw: Sites) -> Prediction:
        sites = _run(problem, draw, jax.random.key(0))
        names = [n for n, s in sites.items() if n not in draw and (is_latent(s) or is_observed(s))]
        if name not in names and (name is not None or len(names) != 1):
            raise ValueError(f"site must be one of {names}; got {name!r}")
        site = sites[name or names[0]]
        mean = variance = log_prob = None
        with suppress(NotImplementedError):
            moments = site["fn"].mean, site["fn"].variance
            mean, variance = (
                jnp.broadcast_to(x, jnp.shape(site["value"])).astype(float) for x in moments
            )
        if site["is_observed"]:
            log_prob = site["fn"].log_prob(site["value"])
        if log_prob is not None and codes is not None:
            if codes.shape != log_prob.shape:
                raise ValueError(f"groups must have shape {log_prob.shape}; got {codes.shape}")
            log_prob = jax.ops.segment_sum(log_prob.ravel(), codes.ravel(), count)
        return Prediction(mean, variance, None if mean is None else jnp.zeros_like(mean), log_prob)

    def absorb(so_far: Any, now: tuple[Array, Sites]) -> tuple[Any, None]:
        share = 1 / now[0]
        new: Any = one(now[1])
        if new.mean is not None:
            change = new.mean - so_far.mean
            so_far = so_far.replace(
                mean=so_far.mean + share * change,
                aleatoric=(1 - share) * so_far.aleatoric + share * new.aleatoric,
                epistemic=(1 - share) * (so_far.epistemic + share * change**2),
            )
        if new.log_prob is not None:
            old, fresh = so_far.log_prob + jnp.log1p(-share), new.log_prob + jnp.log(share)
            so_far = so_far.replace(log_prob=jnp.logaddexp(old, fresh))
        return so_far, None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, jax.tree.map(lambda x: x[0], draws)))
    turns = jnp.arange(1.0, len(next(iter(draws.values()))) + 1)
    prediction: Prediction = jax.lax.scan(absorb, zeros, (turns, draws))[0]
    return prediction
