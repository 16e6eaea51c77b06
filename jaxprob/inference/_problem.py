"""A NumPyro model's posterior as a function of one flat, unconstrained position.

The density is NumPyro's own `potential_energy`. It is traced afresh for each fit, and compiled
code is reused while the trace stays the same.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import potential_energy

from jaxprob._arrays import AnyArray
from jaxprob._traced import Traced, trace
from jaxprob.inference._calls import Call, require_fine_enough, tracing, with_fixed_keys
from jaxprob.inference._sites import (
    Plates,
    Site,
    Sites,
    is_deterministic,
    is_latent,
    is_observed,
    plates,
    require_aligned,
    unmasked,
)

# ArviZ imports NumPyro lazily. If `numpyro.distributions` is the next import, it loses this
# submodule, without which NumPyro's density of a constrained site raises.
dist.distribution = import_module("numpyro.distributions.distribution")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """What one run of a model shows.

    Attributes:
        shapes: Of each latent site, unconstrained, in the order of the flat position.
        plates: The plate that names each axis of each site, or None.
        params: The `numpyro.param` sites that hold numbers.
    """

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    plates: Plates
    params: tuple[str, ...]

    def split(self, position: Any) -> dict[str, Any]:
        """A flat position, by site."""
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        pieces = position.__array_namespace__().split(position, ends[:-1])
        return {
            name: x.reshape(shape) for (name, shape), x in zip(self.shapes, pieces, strict=True)
        }


class Survey(NamedTuple):
    """A first run of the model.

    Attributes:
        layout: Its sites.
        centre: A flat position at the starting values that were given, and else the priors' means.
        observed: The data, by site.
        masked: For each latent site that has a mask, whether it hides anything.
    """

    layout: Layout
    centre: Any
    observed: Sites
    masked: Sites


class Reading(NamedTuple):
    """The model at one position.

    Attributes:
        values: Of the latent and deterministic sites.
        terms: Each observation's log likelihood, as `numpyro.infer.log_likelihood` gives it.
        priors: Each latent site's total log prior.
        log_density: The log joint density of the position.
        rounding: The most that floats round an observation by, in its own standard deviations.
    """

    values: Sites
    terms: Sites
    priors: Sites
    log_density: Any
    rounding: Any


class Problem(NamedTuple):
    """A posterior, as an argument for compiled code.

    Attributes:
        read: Maps a position to its `Reading`. It is a `Traced`, or stands for one.
        idle: Marks the coordinates on which nothing depends, such as those that `obs_mask` adds
            for rows that were observed. They get a standard normal, since a flat density has no
            posterior. None if there are none.
    """

    read: Any
    idle: Array | None = None

    def __call__(self, position: Array) -> Reading:
        """The model at a position."""
        reading: Reading = self.read(position)
        return reading._replace(log_density=reading.log_density + self.tether(position))

    def log_density(self, position: Array) -> Any:
        """The log joint density of a position."""
        return self(position).log_density

    def tether(self, position: Array) -> Array | float:
        """The idle coordinates' share of that."""
        return 0.0 if self.idle is None else -0.5 * jnp.sum(position**2, where=self.idle)


@jax.jit
def evaluate(function: Traced, *args: Any) -> Any:
    """Run a traced function as one compiled program."""
    return function(*args)


def summed(arrays: Iterable[Array]) -> Array:
    """The total of all their elements."""
    return sum(map(jnp.sum, arrays), jnp.zeros(()))


def pose(call: Call, init: Mapping[str, AnyArray]) -> tuple[Problem, Survey]:
    """Trace the model, and move its data to the device."""
    with tracing():
        first_run = trace(lambda: survey(call, init))
    found: Survey = jax.device_get(evaluate(first_run))
    for name, start in found.layout.split(found.centre).items():
        if np.isnan(start).any():
            raise ValueError(f"init for {name!r} is outside the support of its prior")
    with tracing():
        read = trace(lambda x: read_at(call, found.layout, x), found.centre, differentiated=True)
    problem = Problem(jax.device_put(read))
    if any(found.masked.values()):
        problem = problem._replace(idle=_find_idle(problem, found))
    return problem, found


def survey(call: Call, init: Mapping[str, AnyArray]) -> Survey:
    """Run the model once, under a trace, and refuse what cannot be fitted."""
    model = handlers.substitute(call, substitute_fn=lambda site: _start(site, init))
    sites = handlers.trace(with_fixed_keys(model)).get_trace()
    latent = {name: site for name, site in sites.items() if is_latent(site)}
    if unknown := init.keys() - latent.keys():
        raise ValueError(f"init names {sorted(unknown)}; the latent sites are {list(latent)}")
    if not latent:
        raise ValueError("the model has no unobserved sample site, so there is nothing to fit")
    free = {name: _unconstrained(site, name in init) for name, site in latent.items()}
    params = [n for n, s in sites.items() if s["type"] == "param" and jax.tree.leaves(s["value"])]
    layout = Layout(tuple((n, x.shape) for n, x in free.items()), plates(sites), tuple(params))
    masks = {name: unmasked(site["fn"]) for name, site in latent.items()}
    masked = {name: ~mask.all() for name, mask in masks.items() if mask is not None}
    centre = jnp.concatenate([x.ravel() for x in free.values()]).astype(float)
    return Survey(layout, centre, observations(sites), masked)


def observations(sites: Sites) -> Sites:
    """The checked data of each observed site."""
    observed = [site for site in sites.values() if is_observed(site)]
    for site in observed:
        if np.ma.is_masked(site["value"]):
            raise ValueError(
                f"{site['name']!r} has masked entries, which NumPyro would use: drop those rows, "
                "or fill them and use obs_mask or handlers.mask"
            )
        require_fine_enough(site["value"])
        require_aligned(site)
    return {site["name"]: jnp.asarray(site["value"]) for site in observed}


def _start(site: Site, init: Mapping[str, AnyArray]) -> Any:
    """A latent site's starting value: the one given, else its prior's mean, else a feasible one."""
    if not is_latent(site):
        return None
    name, prior = site["name"], site["fn"]
    if prior.is_discrete:
        raise ValueError(f"{name!r} is discrete and unobserved: pass its data, or sum it out")
    if isinstance(prior, dist.Delta):
        raise ValueError(f"{name!r} has a Delta prior: use numpyro.deterministic instead")
    shape = prior.shape(site["kwargs"]["sample_shape"])
    if name in init:
        # In a scan the site is one step, and NumPyro picks that step's value from them all.
        steps = init[name].shape[: max(init[name].ndim - len(shape), 0)]
        return jnp.broadcast_to(init[name], steps + shape).astype(float)
    transform = biject_to(prior.support)
    free = jnp.zeros(transform.inverse_shape(shape))
    with suppress(NotImplementedError):  # Not every distribution knows its mean.
        guess = transform.inv(jnp.broadcast_to(prior.mean, shape).astype(free.dtype))
        free = jnp.where(jnp.isfinite(guess), guess, free)
    return transform(free)


def _unconstrained(site: Site, given: bool) -> Array:
    """A value on its support's edge moves inside. One that was given outside it becomes NaN."""
    if site["value"].ndim > len(shape := site["fn"].shape(site["kwargs"]["sample_shape"])):
        raise ValueError(f"init for {site['name']!r} must have shape {shape}")
    free = biject_to(site["fn"].support).inv(site["value"])
    return jnp.nan_to_num(free, nan=jnp.nan if given else 0, posinf=0, neginf=0)


def run(model: Any, layout: Layout, position: Array) -> tuple[Array, Sites]:
    """NumPyro's log joint density of a position, and the model's trace there."""
    recorded = handlers.trace(with_fixed_keys(model))
    return -potential_energy(recorded, (), {}, layout.split(position)), recorded.trace


def read_at(call: Call, layout: Layout, position: Array) -> Reading:
    """All that is kept of the model at a position."""
    log_density, sites = run(call, layout, position)
    latent = [sites[name] for name, _ in layout.shapes]
    observed = list(filter(is_observed, sites.values()))
    kept = [*latent, *filter(is_deterministic, sites.values())]
    return Reading(
        {site["name"]: site["value"] for site in kept},
        {site["name"]: site["fn"].log_prob(site["value"]) for site in observed},
        {site["name"]: jnp.sum(site["fn"].log_prob(site["value"])) for site in latent},
        log_density,
        jnp.array([0.0, *map(_rounding, observed)]).max(),
    )


def _rounding(site: Site) -> Any:
    """Judged on a few rows, since it is read with every draw."""
    with suppress(NotImplementedError):
        if not site["fn"].is_discrete:
            ratios = jnp.ravel(jnp.abs(site["value"]) * jax.lax.rsqrt(1.0 * site["fn"].variance))
            few = ratios[:: len(ratios) // 64 + 1]
            return np.finfo(few.dtype).eps * few.max(where=jnp.isfinite(few), initial=0)
    return 0.0


def _find_idle(problem: Problem, found: Survey) -> Array | None:
    """The coordinates of masked sites along which the density is flat, at each of a few points."""
    shifts = np.random.default_rng(0).uniform(-0.1, 0.1, (3, len(found.centre)))
    flat = np.asarray(_has_no_slope(problem, (found.centre + shifts).astype(found.centre.dtype)))
    sizes = [math.prod(shape) for _, shape in found.layout.shapes]
    masked = [bool(found.masked.get(name, False)) for name, _ in found.layout.shapes]
    idle: NDArray[np.bool_] = flat & np.repeat(masked, sizes)
    return jnp.asarray(idle) if idle.any() else None


@jax.jit
def _has_no_slope(problem: Problem, positions: Array) -> Array:
    flat: Array = (jax.lax.map(jax.grad(problem.log_density), positions) == 0).all(0)
    return flat
