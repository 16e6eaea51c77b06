"""What the models share: covariates and pooled groups, and priors that a user can replace."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.primitives import Messenger

from jaxprob.models.designs import Design
from jaxprob.statespace._unrolled import barrier

type Priors = Mapping[str, dist.Distribution] | None

COVARIATE_SCALE, GROUP_SCALE = 2.5, 1.0


class Replacing(Messenger):  # type: ignore[misc]
    """Within this context, the sites named in `priors` take those priors instead."""

    def __init__(self, priors: Priors) -> None:
        self.priors, self.seen = priors or {}, dict[str, None]()
        super().__init__()

    def process_message(self, site: dict[str, Any]) -> None:
        """Swap the prior, and keep the site's shape."""
        if site["type"] == "sample" and not site["is_observed"]:
            self.seen[site["name"]] = None
            if (prior := self.priors.get(site["name"])) is not None:
                shape, event_dim = site["fn"].shape(), site["fn"].event_dim
                expanded = prior.expand(shape[: len(shape) - prior.event_dim])
                site["fn"] = expanded.to_event(event_dim - prior.event_dim)

    def __exit__(self, error: Any, *details: Any) -> None:
        super().__exit__(error, *details)
        if error is None and (unknown := self.priors.keys() - self.seen.keys()):
            raise ValueError(f"priors names {sorted(unknown)}; the sites are {list(self.seen)}")


class _Rescaled(constraints.Constraint):  # type: ignore[misc]
    """The real line, which a sampler sees in units of `width`."""

    def __init__(self, width: Array) -> None:
        self.width = width

    def __call__(self, value: Array) -> Array:
        return jnp.isfinite(value)

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple[Any, ...]:
        return (self.width,), (("width",), {})


dist.biject_to.register(_Rescaled, lambda line: dist.transforms.AffineTransform(0.0, line.width))


class _Effects(dist.Normal):  # type: ignore[misc]
    """Group effects, each sampled in units of its posterior's width given their spread.

    That is the non-centred form for a group with little data and the centred form for one with
    much, so neither makes a funnel. `information` is the likelihood's curvature, even roughly.
    """

    pytree_data_fields = ("information",)

    def __init__(self, spread: Array, information: Array) -> None:
        self.information = information
        super().__init__(jnp.zeros_like(information), spread)

    @property
    def support(self) -> _Rescaled:
        return _Rescaled(self.scale * jax.lax.rsqrt(1 + self.information * self.scale**2))


def pooled(
    name: str,
    factor: str,
    codes: Array,
    count: int,
    scale: Any,
    information: Any,
    design: Design | None = None,
) -> Array:
    """Each row's group effect, from a normal whose spread is learned.

    `information` is what each row, or None for unknown, says about its effect: 1 for an event.
    If `design` has several new groups, each draws an effect of its own, at a site that a fit lacks.
    """
    spread = numpyro.sample(f"{name}_spread", dist.HalfNormal(scale))
    known = jnp.zeros(count)
    if information is not None:  # What all rows share is summed outside a sampler's loop.
        known = (
            known.at[codes].add(information)
            if jnp.ndim(information)
            else known.at[codes].add(1) * information
        )
    with numpyro.plate(factor, count):
        effect = numpyro.sample(f"{name}_effect", _Effects(spread, known))
        numpyro.deterministic(f"{name}_z", effect / spread)
    # Neighbouring rows read different copies, so that the gradient's additions need not queue.
    copies = 8 if len(codes) > 32 * count else 1
    slots = copies * jnp.asarray(codes, int) + (jnp.arange(len(codes)) & (copies - 1))
    # Fused with what follows, a lookup would keep all of that from using vector instructions.
    by_row = barrier(barrier(jnp.repeat(effect, copies)).at[slots].get(wrap_negative_indices=False))
    if design is None or not design.new_groups or factor not in design.new_groups:
        return by_row
    with numpyro.plate(f"new_{factor}", len(dict(design.new_labels)[factor])):
        new = spread * numpyro.sample(f"{name}_new_z", dist.Normal())
    return jnp.where(design.new_groups[factor] < 0, by_row, new[design.new_groups[factor]])


def effects(
    covariates: Array,
    groups: Mapping[str, Array],
    levels: Mapping[str, int],
    scales: tuple[Any, Any],
    information: Any,
    design: Design | None = None,
) -> tuple[Array, Array]:
    """Each row's sum of covariate and group effects, and the covariates' coefficients."""
    total, coefficient = jnp.zeros(len(covariates)), jnp.zeros(0)
    if count := covariates.shape[1]:
        with numpyro.plate("covariate", count):
            coefficient = numpyro.sample("coefficient", dist.Normal(0.0, scales[0]))
        total += weighted(covariates, coefficient)
    for factor, count in levels.items():
        total += pooled(factor, factor, groups[factor], count, scales[1], information, design)
    return total, coefficient


def design_effects(design: Design, information: Any, unit: Any = 1.0) -> tuple[Array, Array]:
    """`effects` under weak priors of about `unit`, and slopes in the covariates' own units."""
    scales = COVARIATE_SCALE * unit, GROUP_SCALE * unit
    total, coefficient = effects(
        design.covariates, design.groups, design.levels, scales, information, design
    )
    return total, by_covariate("slope", coefficient / jnp.array(design.scales))


def by_covariate(name: str, values: Array) -> Array:
    """Record one value for each covariate, if there are any."""
    if len(values):
        with numpyro.plate("covariate", len(values)):
            numpyro.deterministic(name, values)
    return values


def weighted(columns: Array, weights: Array) -> Array:
    """`columns @ weights`, at full precision on any device."""
    if len(weights) <= 3:
        return reduce(jnp.add, (columns[..., i] * weight for i, weight in enumerate(weights)))
    # A CPU is exact already, and asking there selects a routine several times slower.
    product: Array = jax.lax.platform_dependent(
        columns, weights, cpu=jnp.matmul, default=partial(jnp.matmul, precision="highest")
    )
    return product


def require_rows(rows: int, **columns: Any) -> None:
    """Raise unless each column that is given is `(rows,)`, so that nothing broadcasts."""
    for name, column in columns.items():
        if column is not None and jnp.shape(column) != (rows,):
            raise ValueError(f"{name} must have shape {(rows,)}; got {jnp.shape(column)}")
