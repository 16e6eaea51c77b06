"""A NumPyro model with its arguments, as a pytree over which compiled code is cached."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import Unit, biject_to
from numpyro.infer.util import potential_energy

type Model = Callable[..., Any]
type Sites = dict[str, Any]


class Layout(NamedTuple):
    """What one run of a model shows.

    Attributes:
        shapes: Of each latent site, unconstrained, in the order of the flat position.
        dims: The plate that names each axis of each site, or None.
    """

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    dims: tuple[tuple[str, tuple[str | None, ...]], ...]


jax.tree_util.register_static(Layout)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Arrays and floats are traced. Other arguments, such as sizes and names, are static."""

    traced: list[Any]
    fixed: tuple[Any, ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})
    model: Model = field(metadata={"static": True})

    @classmethod
    def of(cls, model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Self:
        """Bind a model to its arguments, and move the data to the device once."""
        leaves, structure = jax.tree.flatten((args, dict(kwargs)), is_leaf=_is_number_list)
        traced = [_to_device(leaf) if _is_data(leaf) else None for leaf in leaves]
        fixed = tuple(None if _is_data(leaf) else leaf for leaf in leaves)
        return cls(traced, fixed, structure, model)

    def __call__(self) -> Any:
        """Run the model."""
        leaves = (a if b is None else b for a, b in zip(self.traced, self.fixed, strict=True))
        args, kwargs = jax.tree.unflatten(self.structure, leaves)
        return self.model(*args, **kwargs)

    def trace(self, latent: Callable[[dict[str, Any]], Any]) -> Sites:
        """Every site's record, where `latent` gives the value of each unobserved one."""

        def choose(site: dict[str, Any]) -> Any:
            return latent(site) if is_latent(site) else None

        sites: Sites = handlers.trace(handlers.substitute(self, substitute_fn=choose)).get_trace()
        return sites

    def log_density(self, layout: Layout, position: Array) -> Array:
        """The log joint density of a flat, unconstrained position."""
        energy: Array = potential_energy(self, (), {}, unflatten(layout, position))
        return -energy


def _is_number_list(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(np.isscalar(x) for x in node)


def _is_data(leaf: Any) -> bool:
    is_array = hasattr(leaf, "__array__") and not isinstance(leaf, np.integer | np.str_)
    return is_array or isinstance(leaf, float | list)


def _to_device(leaf: Any) -> Array:
    array: Array = jax.device_put(leaf if isinstance(leaf, Array | float) else np.asarray(leaf))
    return array


def is_latent(site: dict[str, Any]) -> bool:
    """Whether a site is an unobserved random variable."""
    return site["type"] == "sample" and not site["is_observed"]


def is_observed(site: dict[str, Any]) -> bool:
    """Whether a site holds data. A `numpyro.factor` does not."""
    return site["type"] == "sample" and site["is_observed"] and not isinstance(site["fn"], Unit)


def unflatten(layout: Layout, position: Array) -> dict[str, Array]:
    """Split a flat position by site."""
    pieces = jax.lax.split(position, [int(np.prod(shape)) for _, shape in layout.shapes])
    return {name: x.reshape(shape) for (name, shape), x in zip(layout.shapes, pieces, strict=True)}


def site_dims(site: dict[str, Any]) -> tuple[str | None, ...]:
    """The name of the plate along each axis of a site's value."""
    shape = jnp.shape(site["value"])
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    names: list[str | None] = [None] * len(shape)
    for frame in site["cond_indep_stack"]:
        if -frame.dim <= batch and shape[batch + frame.dim] == frame.size:
            names[batch + frame.dim] = frame.name
    return tuple(names)


@jax.jit
def survey(problem: Problem, init: dict[str, Array]) -> tuple[Layout, Array, Sites, Sites]:
    """Run the model once, at `init` or else at each prior's mean.

    Returns:
        The layout, that point as a flat position, the observed data, and whether each of them
        lies in its distribution's support.
    """
    centres: dict[str, Array] = {}

    def centre(site: dict[str, Any]) -> Any:
        name, prior = site["name"], site["fn"]
        if prior.is_discrete:
            raise ValueError(
                f"site {name!r} is discrete and unobserved: pass its data, or sum it out"
            )
        transform, shape = biject_to(prior.support), prior.shape(site["kwargs"]["sample_shape"])
        free = jnp.zeros(transform.inverse_shape(shape))
        with suppress(NotImplementedError):  # Not every distribution knows its mean.
            guess = transform.inv(
                jnp.broadcast_to(init[name] if name in init else prior.mean, shape)
            )
            free = jnp.where(jnp.isfinite(guess), guess, free)
        centres[name] = free
        return transform(free)

    sites = problem.trace(centre)
    if unknown := init.keys() - centres.keys():
        raise ValueError(f"init names {sorted(unknown)}; the latent sites are {list(centres)}")
    if not centres:
        raise ValueError("the model has no unobserved sample site, so there is nothing to fit")
    values = {name: s for name, s in sites.items() if s["type"] in ("sample", "deterministic")}
    layout = Layout(
        tuple((name, free.shape) for name, free in centres.items()),
        tuple((name, site_dims(site)) for name, site in values.items()),
    )
    observed = {name: site for name, site in sites.items() if is_observed(site)}
    return (
        layout,
        jnp.concatenate([free.ravel() for free in centres.values()]),
        {name: site["value"] for name, site in observed.items()},
        {name: site["fn"].support(site["value"]) for name, site in observed.items()},
    )


@jax.jit
def evaluate(problem: Problem, layout: Layout, positions: Array) -> tuple[Sites, Sites]:
    """Latent and deterministic values, and pointwise log likelihoods, at each position."""

    def one(position: Array) -> tuple[Sites, Sites]:
        free = unflatten(layout, position)
        sites = problem.trace(lambda site: biject_to(site["fn"].support)(free[site["name"]]))
        kept = (n for n, s in sites.items() if n in free or s["type"] == "deterministic")
        observed = (site for site in sites.values() if is_observed(site))
        return (
            {name: sites[name]["value"] for name in kept},
            {site["name"]: site["fn"].log_prob(site["value"]) for site in observed},
        )

    return jax.lax.map(one, positions)
