"""What a model says about data, before or after a fit: simulations, moments and held-out scores."""

from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.infer import Predictive
from xarray import DataTree

from jaxprob._arrays import ArrayLike, as_labels
from jaxprob._entry import entry
from jaxprob._traced import Traced, trace
from jaxprob.inference import _draws
from jaxprob.inference._calls import (
    Call,
    Model,
    at_needed_precision,
    tracing,
    with_arrays_if_needed,
)
from jaxprob.inference._prediction import Mixture, Prediction
from jaxprob.inference._problem import evaluate, observations
from jaxprob.inference._sites import (
    Plates,
    Site,
    Sites,
    is_deterministic,
    is_latent,
    is_observed,
    plates,
    unmasked,
)
from jaxprob.inference._trees import Coords, chosen, dataset

_USUAL_DRAWS = 1000
_MOST_VALUES = 50_000_000
"""Unasked, a simulation takes all of a fit's draws only if that gives no more values than this."""


@entry
def simulate(
    model: Model,
    *args: Any,
    posterior: DataTree | None = None,
    num_samples: int | None = None,
    seed: int = 0,
    coords: Coords | None = None,
    **kwargs: Any,
) -> DataTree:
    """Simulate data sets from the prior or from a fit, with NumPyro's `Predictive`.

    Args:
        model: Any NumPyro model.
        *args: For the model. Observations among them are replaced by draws, and kept as
            `observed_data` for `check`, with NaN where the model masks them.
        posterior: A fit.
        num_samples: The most data sets. By default 1,000 from the prior, or one for each of the
            fit's draws, unless those would hold over 50 million values.
        seed: The same seed gives the same data sets.
        coords: Labels for the model's plates.
        **kwargs: For the model.

    Returns:
        An ArviZ DataTree. Without a fit, `prior_predictive` holds the observed sites and `prior`
        the others. With one, `posterior_predictive` holds every site that it lacks. If all its
        draws are used, they keep their chains, and on its own data its groups are included.
    """
    if num_samples is not None and num_samples < 1:
        raise ValueError(f"num_samples must be positive; got {num_samples}")
    call = Call(model, args, kwargs)
    if posterior is not None:
        call = _draws.as_fitted(call, posterior)
    action = partial(with_arrays_if_needed, partial(draw_sites, posterior, num_samples, seed))
    values, observed, dims = at_needed_precision(action, call, float64=_draws.is_float64(posterior))
    count = min((len(x) for x in jax.tree.leaves(values)), default=0)
    shape = (1, count) if posterior is None else _draws.count_draws(posterior)
    every_draw = posterior is not None and count == shape[0] * shape[1]
    shape = shape if every_draw else (1, count)
    values = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), values)
    groups = {"posterior_predictive": values}
    if posterior is None:
        data = {name: values.pop(name) for name in observed}
        groups = {"prior": values, "prior_predictive": data}
    coords = call.carried("coords") | dict(coords or {})
    datasets = {name: dataset(sites, dims, coords) for name, sites in groups.items() if sites}
    datasets["observed_data"] = dataset(observed, dims, coords, drawn=False)
    if (
        posterior is not None
        and every_draw
        and _was_fitted_to(posterior, datasets["observed_data"])
    ):
        datasets = {
            name: group.to_dataset() for name, group in posterior.children.items()
        } | datasets
    return DataTree.from_dict(datasets)


def _was_fitted_to(fit: DataTree, data: Any) -> bool:
    fitted = fit["observed_data"].to_dataset() if "observed_data" in fit.children else {}
    return set(fitted) == set(data) and all(
        fitted[name].shape == x.shape and bool(((fitted[name].data == x) | x.isnull()).all())
        for name, x in data.items()
    )


def draw_sites(
    posterior: DataTree | None, count: int | None, seed: int, call: Call
) -> tuple[Sites, Sites, Plates]:
    """Draws of the sites that the fit lacks, the observed data, and the plates of both."""
    with tracing():
        model, sites, scanned = _draws.outline(call)
        kinds = is_latent, is_observed, is_deterministic
        names = [name for name, site in sites.items() if any(kind(site) for kind in kinds)]
        draws = {}
        if posterior is not None:
            size = sum(np.size(x) for name in names for x in jax.tree.leaves(sites[name]["value"]))
            fits = np.prod(_draws.count_draws(posterior)) * size <= _MOST_VALUES
            count = count or (_MOST_VALUES if fits else _USUAL_DRAWS)
            draws = _draws.matched_draws(posterior, sites, scanned, count)
        predictive = partial(
            Predictive,
            handlers.substitute(model, substitute_fn=_drawn_afresh),
            num_samples=None if draws else count or _USUAL_DRAWS,
            return_sites=[name for name in names if name not in draws],
        )

        def both(draws: Sites, key: Array) -> tuple[Sites, Sites]:
            first = _run(model, jax.tree.map(lambda x: x[0], draws), key)
            return predictive(draws or None)(key), _with_gaps(first)

        key = jax.random.key(seed)
        program = trace(both, draws, key)
    values, observed = jax.device_get(evaluate(program, draws, key))
    return values, observed, plates(sites)


def _drawn_afresh(site: Site) -> Any:
    """A draw in place of an observed site's data, and in their shape.

    A substitution reaches inside `scan` and `cond`, which other handlers do not.
    """
    if not is_observed(site):
        return None
    distribution, shape = site["fn"], jnp.shape(site["value"])
    batch = shape[: len(shape) - distribution.event_dim]
    expanded = distribution.expand(jnp.broadcast_shapes(batch, distribution.batch_shape))
    # A scan's carry must keep its type, whether it holds data or draws.
    draw = expanded.sample(numpyro.prng_key())
    return draw.astype(jnp.result_type(site["value"], draw))


def _with_gaps(sites: Sites) -> Sites:
    """The observed data, with NaN where a mask leaves them out."""
    observed = observations(sites)
    for name, values in observed.items():
        if (counted := unmasked(sites[name]["fn"])) is not None:
            observed[name] = jnp.where(counted, values, jnp.nan)
    return observed


def _run(model: Model, draw: Sites, key: Array) -> Sites:
    sites: Sites = handlers.trace(handlers.seed(handlers.substitute(model, draw), key)).get_trace()
    return sites


@entry
def predict(
    model: Model,
    *args: Any,
    posterior: DataTree,
    site: str | None = None,
    groups: ArrayLike | None = None,
    num_samples: int = 1000,
    seed: int = 0,
    **kwargs: Any,
) -> Prediction:
    """Average a site's distribution over a fit's draws, in memory that does not grow with them.

    Latent sites that the fit lacks, such as a new group's effect, are drawn afresh for each draw.

    Args:
        model: The model that was fitted.
        *args: For the model: new rows, with their observations if they are to be scored.
        posterior: The fit.
        site: The site to predict. By default, the one that is observed here or was in the fit.
        groups: A label for each row. `log_prob` is then joint for each, in sorted order.
        num_samples: The most draws to use.
        seed: For the sites that the fit lacks.
        **kwargs: For the model.

    Returns:
        Moments and scores in the shape of the site.
    """
    call = _draws.as_fitted(Call(model, args, kwargs), posterior)
    codes = None
    if groups is not None:
        codes = np.unique(as_labels(groups, "groups"), return_inverse=True)[1]

    def average(call: Call) -> Prediction:
        with tracing():
            model, sites, scanned = _draws.outline(call)
            draws = _draws.matched_draws(posterior, sites, scanned, num_samples)
            name = _target(site, sites, draws, posterior)
            first, key = jax.tree.map(lambda x: x[0], draws), jax.random.key(seed)
            one = trace(lambda *x: _given_draw(_run(model, *x), name, codes), first, key)
            mixture = Mixture.of(lambda *x: _run(model, *x)[name], draws, key)
        prediction: Prediction = _average(one, draws, key)
        return prediction.replace(mixture=mixture)

    action, wide = partial(with_arrays_if_needed, average), _draws.is_float64(posterior)
    prediction = at_needed_precision(action, call, float64=wide)
    # Outside its context, JAX would round float64 results.
    is_wide = any(x.dtype == np.float64 for x in jax.tree.leaves(prediction))
    on_host: Prediction = jax.device_get(prediction)
    return on_host if is_wide and not jax.enable_x64.value else prediction


def _target(site: str | None, sites: Sites, draws: Sites, fit: DataTree) -> str:
    names = [n for n, s in sites.items() if is_observed(s) or (is_latent(s) and n not in draws)]
    if site is None:
        observed = [name for name in names if is_observed(sites[name])]
        if not observed and "observed_data" in fit.children:
            with suppress(ValueError):
                (fitted,) = fit["observed_data"].data_vars
                return chosen(names, str(fitted).removesuffix("_observed"))
        names = observed or names
    return chosen(names, site)


def _given_draw(sites: Sites, name: str, codes: Any) -> Prediction:
    """What one draw says of a site."""
    site, observed = sites[name], observations(sites)
    distribution = site["fn"]
    mean = variance = log_prob = None
    with suppress(NotImplementedError):
        shape = jnp.broadcast_shapes(jnp.shape(site["value"]), distribution.shape())
        moments = distribution.mean, distribution.variance
        mean, variance = (jnp.broadcast_to(x, shape).astype(float) for x in moments)
    if name in observed:
        log_prob = distribution.log_prob(observed[name])
    if log_prob is not None and codes is not None:
        if codes.shape != log_prob.shape:
            raise ValueError(f"groups must have shape {log_prob.shape}; got {codes.shape}")
        log_prob = jax.ops.segment_sum(log_prob.ravel(), codes.ravel(), codes.max() + 1)
    return Prediction(mean, variance, None if mean is None else jnp.zeros_like(mean), log_prob)


@jax.jit
def _average(given_draw: Traced, draws: Sites, key: Array) -> Prediction:
    def absorb(so_far: Any, now: tuple[Array, Sites]) -> tuple[Any, None]:
        turn, draw = now
        share = 1 / turn
        new = given_draw(draw, jax.random.fold_in(key, turn))
        if new.mean is not None:
            change = new.mean - so_far.mean
            so_far = so_far.replace(
                mean=so_far.mean + share * change,
                aleatoric=(1 - share) * so_far.aleatoric + share * new.aleatoric,
                epistemic=(1 - share) * (so_far.epistemic + share * change**2),
            )
        if new.scores is not None:
            old, fresh = so_far.scores + jnp.log1p(-share), new.scores + jnp.log(share)
            so_far = so_far.replace(scores=jnp.logaddexp(old, fresh))
        return so_far, None

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, float), given_draw.shapes)
    turns = jnp.arange(1, len(next(iter(draws.values()))) + 1)
    prediction: Prediction = jax.lax.scan(absorb, zeros, (turns, draws))[0]
    return prediction
