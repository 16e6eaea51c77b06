"""A NumPyro model with its arguments, as a pytree over which compiled code is cached."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import Unit, biject_to
from numpyro.infer.util import compute_log_probs

type Model = Callable[..., Any]
type Site = dict[str, Any]
type Sites = dict[str, Any]

_HANDLERS = threading.RLock()


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """What one run of a model shows.

    Attributes:
        shapes: Of each latent site, unconstrained, in the order of the flat position.
        plates: The plate that names each axis of each site, or None.
    """

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    plates: tuple[tuple[str, tuple[str | None, ...]], ...]

    def split(self, position: Array) -> dict[str, Array]:
        """A flat position, by site."""
        pieces = jax.lax.split(position, [math.prod(shape) for _, shape in self.shapes])
        return {
            name: x.reshape(shape) for (name, shape), x in zip(self.shapes, pieces, strict=True)
        }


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

    def given(self, latent: Callable[[Site], Any]) -> Model:
        """The model, where `latent` gives the value of each unobserved site."""

        def choose(site: Site) -> Any:
            if site["type"] == "param":
                raise ValueError(f"{site['name']!r} is a numpyro.param: give it a prior instead")
            if site["type"] == "plate" and site["value"] is None:
                raise ValueError(f"plate {site['name']!r} subsamples: use fit's batch_size instead")
            return latent(site) if is_latent(site) else None

        substituted: Model = handlers.substitute(self, substitute_fn=choose)
        return substituted

    def log_density(self, layout: Layout, position: Array) -> Array:
        """The log joint density of a flat, unconstrained position."""
        _, terms, volume = self.run(layout, position)
        return summed(terms.values()) + volume

    def run(self, layout: Layout, position: Array) -> tuple[Sites, Sites, Array]:
        """Every site's record, its pointwise log density, and the transforms' log Jacobian."""
        free = layout.split(position)

        def constrain(site: Site) -> Any:
            value, step = free[site["name"]], site["infer"].get("_scan_current_index")
            return biject_to(site["fn"].support)(value if step is None else value[step])

        terms, sites = compute_log_probs(self.given(constrain), (), {}, {}, sum_log_prob=False)
        volumes = (
            biject_to(sites[name]["fn"].support).log_abs_det_jacobian(x, sites[name]["value"])
            for name, x in free.items()
        )
        return sites, terms, summed(volumes)


def summed(arrays: Iterable[Array]) -> Array:
    """The total of all their elements."""
    return sum(map(jnp.sum, arrays), jnp.zeros(()))


def _is_number_list(node: Any) -> bool:
    numbers = int | float | np.number
    return isinstance(node, list) and bool(node) and all(isinstance(x, numbers) for x in node)


def _is_data(leaf: Any) -> bool:
    is_array = hasattr(leaf, "__array__") and not isinstance(leaf, np.integer | np.str_ | np.bool_)
    return is_array or isinstance(leaf, float | list)


def _to_device(leaf: Any) -> Array:
    array: Array = jax.device_put(leaf if isinstance(leaf, Array | float) else np.asarray(leaf))
    return array


def is_latent(site: Site) -> bool:
    """Whether a site is an unobserved random variable."""
    return site["type"] == "sample" and not site["is_observed"]


def is_observed(site: Site) -> bool:
    """Whether a site holds data. A `numpyro.factor` does not."""
    return site["type"] == "sample" and site["is_observed"] and not isinstance(site["fn"], Unit)


def plates(sites: Sites) -> tuple[tuple[str, tuple[str | None, ...]], ...]:
    """The plate that names each axis of each site in a trace."""
    valued = (site for site in sites.values() if site["type"] in ("sample", "deterministic"))
    return tuple((site["name"], _plates(site)) for site in valued)


def _plates(site: Site) -> tuple[str | None, ...]:
    shape = jnp.shape(site["value"])
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    names: list[str | None] = [None] * len(shape)
    for frame in site["cond_indep_stack"]:
        if -frame.dim <= batch and shape[batch + frame.dim] == frame.size:
            names[batch + frame.dim] = frame.name
    return tuple(names)


@contextmanager
def tracing_alone() -> Iterator[None]:
    """Keep other threads from tracing a model meanwhile: NumPyro has one stack of handlers."""
    with _HANDLERS:
        yield


@jax.jit
@tracing_alone()
def survey(problem: Problem, init: dict[str, Array]) -> tuple[Layout, Array, Sites]:
    """The layout, a flat position at `init` or else each prior's mean, and the observed data."""

    def centre(site: Site) -> Any:
        name, prior = site["name"], site["fn"]
        if prior.is_discrete:
            raise ValueError(f"{name!r} is discrete and unobserved: pass its data, or sum it out")
        transform, shape = biject_to(prior.support), prior.shape(site["kwargs"]["sample_shape"])
        free = jnp.zeros(transform.inverse_shape(shape))
        with suppress(NotImplementedError):  # Not every distribution knows its mean.
            value = init[name] if name in init else prior.mean  # noqa: SIM401
            guess = transform.inv(jnp.broadcast_to(value, shape).astype(free.dtype))
            free = jnp.where(jnp.isfinite(guess), guess, free)
        return transform(free)

    sites = handlers.trace(problem.given(centre)).get_trace()
    latent = {name: site for name, site in sites.items() if is_latent(site)}
    if unknown := init.keys() - latent.keys():
        raise ValueError(f"init names {sorted(unknown)}; the latent sites are {list(latent)}")
    if not latent:
        raise ValueError("the model has no unobserved sample site, so there is nothing to fit")
    free = {name: biject_to(site["fn"].support).inv(site["value"]) for name, site in latent.items()}
    layout = Layout(tuple((name, x.shape) for name, x in free.items()), plates(sites))
    observed = {name: site["value"] for name, site in sites.items() if is_observed(site)}
    return layout, jnp.concatenate([x.ravel() for x in free.values()]), observed
