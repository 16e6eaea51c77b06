"""What the sites in a NumPyro trace are."""

import copy
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist

type Site = dict[str, Any]
type Sites = dict[str, Any]
type Plates = tuple[tuple[str, tuple[str | None, ...]], ...]


def is_latent(site: Site) -> bool:
    """Whether a site is an unobserved random variable."""
    return site["type"] == "sample" and not site["is_observed"]


def is_observed(site: Site) -> bool:
    """Whether a site holds data. A `numpyro.factor`, whose value is empty, does not."""
    return bool(site["type"] == "sample" and site["is_observed"] and site["fn"].event_shape != (0,))


def is_deterministic(site: Site) -> bool:
    """Whether a site records a value that others decide."""
    return bool(site["type"] == "deterministic")


def plates(sites: Sites) -> Plates:
    """The plate that names each axis of each site in a trace."""
    valued = (site for site in sites.values() if site["type"] in ("sample", "deterministic"))
    return tuple((site["name"], _plates(site)) for site in valued)


def _plates(site: Site) -> tuple[str | None, ...]:
    shape = getattr(site["value"], "shape", ())
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    names: list[str | None] = [None] * len(shape)
    for frame in site["cond_indep_stack"]:
        if -frame.dim <= batch and shape[batch + frame.dim] == frame.size:
            names[batch + frame.dim] = frame.name
    return tuple(names)


def unmasked(distribution: Any) -> Any:
    """Which entries of a value count in its log density, or None if there is no mask."""
    if isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        return unmasked(distribution.base_dist)
    if not isinstance(distribution, dist.MaskedDistribution):
        return None
    # NumPyro keeps the mask private. It shows where a density that is nowhere 1 has a log of 0.
    probe, events = copy.copy(distribution), distribution.event_dim
    probe.base_dist = dist.Normal().expand(distribution.shape()).to_event(events)
    own = probe.log_prob(jnp.zeros(distribution.shape())) != 0
    own = own.reshape(own.shape + (1,) * events)
    inner = unmasked(distribution.base_dist)
    return own if inner is None else own & inner


def require_aligned(site: Site) -> None:
    """Refuse data that broadcast against their distribution as a column does against a row."""
    shape, wanted = jnp.shape(site["value"]), site["fn"].shape()
    joint = jnp.broadcast_shapes(shape, wanted)
    given, expected = ((1,) * (len(joint) - len(x)) + x for x in (shape, wanted))
    repeats = [size for size, own in zip(joint, given, strict=True) if size > own]
    if repeats and (expected != joint or set(repeats) & set(shape)):
        raise ValueError(
            f"{site['name']!r} has data of shape {shape} and a distribution of shape {wanted}, so "
            f"each value would be scored against {repeats[0]} rows: give them one shape"
        )
