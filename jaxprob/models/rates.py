"""Hierarchical rates, from counts over unequal exposures. Omit `counts` to simulate."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxprob.likelihood._terms import poisson_terms
from jaxprob.models._parts import Priors, Replacing, design_effects, require_rows
from jaxprob.models.designs import Design


def poisson_rates(
    design: Design, exposure: Array, counts: Array | None = None, *, priors: Priors = None
) -> None:
    """Poisson counts with mean `exposure * exp(log_rate + covariates + groups)`.

    Args:
        design: From `models.design`. `slope` holds log rate ratios for one unit of each covariate.
        exposure: `(rows,)` such as hours run or people at risk. It may be 0.
        counts: `(rows,)`.
        priors: Replacements, by site.
    """
    with Replacing(priors):
        expected = _expected(design, exposure, counts, counts)
    with numpyro.plate("row", len(exposure)):
        numpyro.sample("counts", _Poisson(expected), obs=counts)


def negative_binomial_rates(
    design: Design, exposure: Array, counts: Array | None = None, *, priors: Priors = None
) -> None:
    """Like `poisson_rates`, with variance `mean + mean**2 / concentration`."""
    with Replacing(priors):
        concentration = numpyro.sample("concentration", dist.LogNormal(1.0, 2.0))
        information = None if counts is None else counts / (1 + counts / concentration)
        expected = _expected(design, exposure, counts, information)
    with numpyro.plate("row", len(exposure)):
        floored = jnp.where(exposure == 0, 1e-12, expected)  # NumPyro divides by the mean.
        numpyro.sample("counts", dist.NegativeBinomial2(floored, concentration), obs=counts)


def gamma_rates(exposure: Array, counts: Array | None = None, *, priors: Priors = None) -> None:
    """Poisson counts, each row with its own `rate` from a learned Gamma(`alpha`, `beta`)."""
    require_rows(len(exposure), exposure=exposure, counts=counts)
    with Replacing(priors):
        alpha = numpyro.sample("alpha", dist.LogNormal(0.0, 1.5))
        beta = numpyro.sample("beta", dist.LogNormal(jnp.log(jnp.mean(exposure)), 4.0))
    with numpyro.plate("row", len(exposure)):
        rate = numpyro.sample("rate", dist.Gamma(alpha, beta))
        numpyro.sample("counts", _Poisson(rate * exposure), obs=counts)


def _expected(
    design: Design, exposure: Array, counts: Array | None, information: Array | None
) -> Array:
    require_rows(len(design.covariates), exposure=exposure, counts=counts)
    log_rate = numpyro.sample("log_rate", dist.Normal(-jnp.log(jnp.mean(exposure)), 5.0))
    return exposure * jnp.exp(log_rate + design_effects(design, information)[0])


class _Poisson(dist.Poisson):  # type: ignore[misc]
    """Exact in float32 for large counts, and for a mean of 0."""

    def log_prob(self, value: Array) -> Array:
        valid = self.support(value) & (self.rate >= 0)
        return jnp.where(valid, poisson_terms(jnp.asarray(value, float), self.rate), -jnp.inf)
