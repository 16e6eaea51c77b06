"""A hierarchical survival model that also weighs other forecasts of the same failures."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxprob.models._parts import effects, weighted
from jaxprob.models.hazards import Exposure, flexible_baseline


class _FailsWithin(dist.Distribution):  # type: ignore[misc]  # NumPyro is untyped.
    """Whether a failure comes within this much cumulative hazard, counted `weight` times."""

    support = dist.constraints.boolean
    pytree_data_fields = ("hazard", "weight")

    def __init__(self, hazard: Array, weight: Array) -> None:
        self.hazard, self.weight = hazard, weight
        super().__init__(hazard.shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        drawn: Array = dist.Bernoulli(-jnp.expm1(-self.hazard)).sample(key, sample_shape)
        return drawn

    def log_prob(self, value: Array) -> Array:
        return self.weight * jnp.where(value, jnp.log(-jnp.expm1(-self.hazard)), -self.hazard)


def stacked_hazard(
    exposure: Exposure,
    forecasts: Array,
    weights: Array,
    knots: Array,
    typical_rate: Array,
    failed: Array | None = None,
    *,
    levels: Mapping[str, int],
    group_scale: float = 0.3,
    covariate_scale: float = 0.2,
) -> None:
    """The hazard of `flexible_hazard`, plus a learned share of each of some other forecasts.

    The other forecasts must be held out: made by models that did not see these rows. They and the
    exposure's causes explain the same failures, so their shares have one Dirichlet prior. Weighing
    forecasts by their held-out likelihood is stacking (Wolpert, 1992).

    Args:
        exposure: The rows. Those without a failure can be summed, with no loss.
        forecasts: `(rows, forecasts)` the cumulative hazard that each gives to each row.
        weights: `(rows,)` how many times each row counts.
        knots: `(knots,)` increasing ages, from 0.
        typical_rate: The prior's guess at the baseline, good to a factor of about 50 either way.
        failed: `(rows,)` whether a failure came at some time in the row; omit to simulate.
        levels: Static. How many levels each grouping factor has. Only these factors are used.
        group_scale: The scale of the half-normal prior on each factor's spread.
        covariate_scale: The prior standard deviation of each coefficient.
    """
    own, others = jnp.ones(()), jnp.zeros(len(weights))
    if count := forecasts.shape[1]:
        shares = numpyro.sample("share", dist.Dirichlet(jnp.ones(1 + count)))
        shares *= numpyro.sample("scale", dist.LogNormal(0.0, 0.2))
        own, others = shares[0], weighted(forecasts, numpyro.deterministic("trust", shares[1:]))
    rate = weighted(exposure.ages, flexible_baseline(knots, typical_rate))
    if causes := exposure.causes.shape[1]:
        with numpyro.plate("cause", causes):
            weight = own * numpyro.sample("relative_weight", dist.LogNormal(0.0, 0.25))
            rate += weighted(exposure.causes, numpyro.deterministic("weight", weight))
    # Roughly what each row says about its groups, which the forecasts have partly said already.
    information = None if failed is None else weights * failed * (0.2 if count else 1.0)
    scales = covariate_scale, group_scale
    stress, _ = effects(exposure.covariates, exposure.groups, levels, scales, information)
    with numpyro.plate("row", len(rate)):
        # The floor keeps the log finite in rows of padding.
        hazard = jnp.exp(stress) * rate + others + 1e-12
        numpyro.sample("failed", _FailsWithin(hazard, weights), obs=failed)
