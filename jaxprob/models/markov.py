"""Hidden Markov models for NUTS and SVI, with the states summed out by the forward filter."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxprob.models._parts import Priors, Replacing
from jaxprob.statespace import hmm
from jaxprob.statespace._unrolled import total
from jaxprob.statespace.hmm.chains import Structure


class HiddenMarkov(dist.Distribution):  # type: ignore[misc]
    """Whole series `(series, time, ...)` from an HMM, with one log likelihood for each series.

    NaN is a gap, and pads shorter series. With an `Independent` emission, single features may be
    missing too.

    Args:
        initial: `(states,)`.
        transition: `(states, states)`.
        emission: Any distribution whose batch shape is `(states,)`, or broadcasts to
            `(series, time, states)` where it depends on covariates.
        shape: `(series, time)`, or `(time,)` for one series.
        resets: Of that shape; true where the state is drawn afresh.
        structure: As for `hmm.log_likelihood`; `"dense"` is several times faster where it holds.
    """

    support = dist.constraints.dependent
    pytree_data_fields = ("initial", "transition", "emission", "resets")
    pytree_aux_fields = ("structure",)

    def __init__(
        self,
        initial: Array,
        transition: Array,
        emission: dist.Distribution,
        shape: tuple[int, ...],
        *,
        resets: Array | None = None,
        structure: Structure = None,
    ) -> None:
        if emission.batch_shape[-1:] != (len(initial),):
            wanted = f"end with the {len(initial)} states; use .to_event for its features"
            raise ValueError(f"the emission's batch shape {emission.batch_shape} must {wanted}")
        self.initial, self.transition, self.emission = initial, transition, emission
        self.resets, self.structure = resets, structure
        super().__init__(shape[:-1], (shape[-1], *emission.event_shape))

    def log_likelihoods(self, value: Array) -> Array:
        """`(..., time, states)` of each reading under each state, as `hmm.smooth` takes them."""
        emission, features = self.emission, 0
        if jnp.shape(value)[-self.event_dim :] != self.event_shape:
            raise ValueError(
                f"each series must have shape {self.event_shape}; got {jnp.shape(value)}"
            )
        value = jnp.expand_dims(value, -1 - emission.event_dim)
        if isinstance(emission, dist.Independent) and emission.reinterpreted_batch_ndims == 1:
            emission, features = emission.base_dist, 1
        missing = jnp.isnan(value).any(tuple(range(-emission.event_dim, 0)), keepdims=True)
        # Gaps are filled before the arithmetic, or their NaN would reach the gradient.
        filled = jnp.where(missing, emission.support.feasible_like(jnp.zeros_like(value)), value)
        terms = emission.log_prob(filled.astype(int) if emission.is_discrete else filled)
        if emission.is_discrete:
            whole = (filled == filled.round()).all(tuple(range(-emission.event_dim, 0)))
            terms = jnp.where(whole, terms, -jnp.inf)
        terms = jnp.where(jnp.isnan(terms), -jnp.inf, terms)  # A broken parameter is not a gap.
        terms = jnp.where(
            missing.reshape(missing.shape[: missing.ndim - emission.event_dim]), 0, terms
        )
        return total(jnp.moveaxis(terms, -1, 0)) if features else terms

    def log_prob(self, value: Array) -> Array:
        """`(series,)`."""
        evidence = self.log_likelihoods(value)
        resets = None if self.resets is None else jnp.broadcast_to(self.resets, evidence.shape[:-1])
        return hmm.log_likelihood(
            self.initial, self.transition, evidence, resets=resets, structure=self.structure
        )

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Series with no gaps."""
        chain_key, emission_key = jax.random.split(key)
        shape = (*sample_shape, *self.batch_shape, self.event_shape[0])
        resets = None if self.resets is None else jnp.broadcast_to(self.resets, shape)
        states = hmm.sample(chain_key, self.initial, self.transition, shape, resets=resets)
        every = self.emission.expand((*shape, len(self.initial))).sample(emission_key)
        picks = states.reshape(*shape, *(1,) * (every.ndim - len(shape)))
        return jnp.take_along_axis(every, picks, axis=len(shape)).squeeze(len(shape))


class _SortedNormals(dist.Distribution):  # type: ignore[misc]
    """Independent normal draws, in ascending order."""

    support = dist.constraints.ordered_vector
    pytree_data_fields = ("each",)

    def __init__(self, each: dist.Normal, count: int) -> None:
        self.each = each
        super().__init__((), (count,))

    @property
    def mean(self) -> Any:
        """Roughly: fits start here."""
        return self.each.icdf(jnp.linspace(0.3, 0.7, self.event_shape[0]))

    def log_prob(self, value: Array) -> Any:
        return self.each.log_prob(value).sum(-1) + math.lgamma(self.event_shape[0] + 1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.sort(self.each.sample(key, self.shape(sample_shape)))


def hidden_markov(
    observations: Array | None = None,
    *,
    num_states: int,
    resets: Array | None = None,
    left_to_right: bool = False,
    shape: tuple[int, int, int] | None = None,
    priors: Priors = None,
) -> None:
    """The Gaussian HMM of `hmm.fit`, under priors that are weak on the scale of the data.

    It records `initial`, `transition`, `means` and `scales`. Start it from `hidden_markov_init`:
    the posterior has minor modes, in which a chain can stay.

    Args:
        observations: `(series, time, features)`, NaN where missing.
        num_states: At least 1.
        resets: `(series, time)` true where the state is drawn afresh.
        left_to_right: A state can only stay or move to the next. Otherwise any move is possible,
            and states ascend in the mean of the first feature.
        shape: In place of `observations`, to simulate readings of about unit size.
        priors: Replacements, by site.
    """
    size = shape if observations is None else jnp.shape(observations)
    if size is None or len(size) != 3 or num_states < 1:
        raise ValueError(
            f"expected (series, time, features) and 1 or more states; got {size} and {num_states}"
        )
    centre, unit = jnp.zeros(size[2]), jnp.ones(size[2])
    if observations is not None:
        centre, spread = jnp.nanmean(observations, (0, 1)), jnp.nanstd(observations, (0, 1))
        unit = jnp.where(spread > 0, spread, 1)
    with Replacing(priors):
        initial, transition = _chain(num_states, left_to_right)
        means = _means(centre, 2.5 * unit, num_states, left_to_right)
        with numpyro.plate("state", num_states, dim=-2), numpyro.plate("feature", size[2]):
            scales = numpyro.sample("scales", dist.LogNormal(jnp.log(unit / 2), 1.0))
    structure: Structure = (0, 1) if left_to_right else "dense"
    emission = dist.Normal(means, scales).to_event(1)
    series = HiddenMarkov(
        initial, transition, emission, size[:2], resets=resets, structure=structure
    )
    with numpyro.plate("series", size[0]):
        numpyro.sample("observations", series, obs=observations)


def _means(centre: Array, scale: Array, states: int, any_order: bool) -> Any:
    if not any_order:
        columns = numpyro.sample(
            "first_means", _SortedNormals(dist.Normal(centre[0], scale[0]), states)
        )[:, None]
        if len(centre) > 1:
            others = dist.Normal(centre[1:], scale[1:]).expand([states, len(centre) - 1])
            columns = jnp.hstack([columns, numpyro.sample("other_means", others.to_event())])
    with numpyro.plate("state", states, dim=-2), numpyro.plate("feature", len(centre)):
        if any_order:
            return numpyro.sample("means", dist.Normal(centre, scale))
        return numpyro.deterministic("means", columns)


def _chain(states: int, left_to_right: bool) -> tuple[Array, Array]:
    if states == 1:
        return jnp.ones(1), jnp.ones((1, 1))
    initial = numpyro.sample("initial", dist.Dirichlet(jnp.ones(states)))
    if not left_to_right:
        rows = dist.Dirichlet(jnp.ones((states, states))).to_event()
        return initial, numpyro.sample("transition", rows)
    advance = numpyro.sample("advance", dist.Beta(1.0, 1.0).expand([states - 1]).to_event())
    moves = jnp.diag(1 - jnp.append(advance, 0)) + jnp.diag(advance, 1)
    return initial, numpyro.deterministic("transition", moves)


def hidden_markov_init(fitted: hmm.FittedHMM, *, left_to_right: bool = False) -> dict[str, Any]:
    """`init` for a fit of `hidden_markov`, from `hmm.fit` with the same structure."""
    em = jax.device_get(fitted)
    if not isinstance(em.emission, hmm.Gaussian):
        raise ValueError("hidden_markov needs a fit with emission='gaussian'")
    (states, features), sites = em.means.shape, {"scales": np.sqrt(em.emission.variances)}
    if states > 1:
        # A little of the prior keeps the start off the boundary.
        moves = em.transition * em.occupancy[:, None] + 1
        sites["initial"] = 0.9 * em.initial + 0.1 / states
        if left_to_right:
            sites["advance"] = moves.diagonal(1) / (moves.diagonal(1) + moves.diagonal()[:-1])
        else:
            sites["transition"] = moves / moves.sum(1, keepdims=True)
    if left_to_right:
        return sites | {"means": em.means}
    others = {"other_means": em.means[:, 1:]} if features > 1 else {}
    return sites | {"first_means": em.means[:, 0]} | others
