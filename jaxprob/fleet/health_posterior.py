"""The wear chain as a NumPyro model, with its states summed out by the forward filter."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from jaxprob._arrays import Floats
from jaxprob.fleet import sampling
from jaxprob.statespace import wear
from jaxprob.statespace.hmm import passes
from jaxprob.tables import InputError

# Every gradient is a pass of the filter, which costs asset-periods times states squared.
MAX_WORK = 2 * 10**8


class _Histories(dist.Distribution):  # type: ignore[misc]  # NumPyro is untyped.
    """Each asset's `(periods, 2)` index, with its failures: one log likelihood for each asset."""

    support = dist.constraints.dependent
    pytree_data_fields = ("chain", "flags")

    def __init__(self, chain: wear.WearChain, flags: Array) -> None:
        self.chain, self.flags = chain, flags
        super().__init__(flags.shape[2:], (len(flags), 2))

    def log_prob(self, value: Array) -> Array:
        def emit(now: tuple[Array, Array]) -> Array:
            index, (watched, failed, _) = now
            return jnp.where(watched, self.chain.log_likelihood(index, failed), 0)

        start = jnp.tile(self.chain.initial[:, None], len(value))
        data, resets = (value.swapaxes(0, 1), self.flags), self.flags[:, 2]
        return passes.forward(self.chain.markov, emit, data, resets, start)[1]


def _priors(guess: wear.Parameters) -> dict[str, dist.Distribution]:
    """Wide, and centred on the rough guess from which EM starts too."""
    return {
        "pace": dist.Normal(jax.scipy.special.logit(guess.success), 0.7),
        "onset": dist.Normal(jax.scipy.special.logit(guess.onset / (1 - guess.onset.sum())), 1.0),
        "episodes": dist.Normal(jax.scipy.special.logit(guess.episode_rates), 0.7),
        "shifts": dist.Normal(jnp.array([[0.0, 2.0]] * 2), jnp.array([0.3, 1.0])),
        "variances": dist.LogNormal(jnp.log(jnp.array([[1.0, 0.01, 2.0]] * 2)), 0.7),
        "risk": dist.Normal(jnp.zeros(2), jnp.array([1.5, 0.3])),
        "sudden": dist.Normal(jax.scipy.special.logit(guess.sudden_risk), 1.0),
    }


def parameters_at(guess: wear.Parameters, sites: dict[str, Any]) -> wear.Parameters:
    """The chain's parameters at given values of the model's sites."""
    readings = tuple(
        wear.Reading(old.slope, offset, variance, relative, shift, extra)
        for old, (offset, shift), (variance, relative, extra) in zip(
            guess.readings, sites["shifts"], sites["variances"], strict=True
        )
    )
    return guess.replace(
        success=jax.nn.sigmoid(sites["pace"]),
        onset=jax.nn.softmax(jnp.pad(sites["onset"], (0, 1)))[:-1],
        episode_rates=jax.nn.sigmoid(sites["episodes"]),
        readings=readings,
        log_odds=sites["risk"][0] + jnp.exp(sites["risk"][1]) * guess.log_odds,
        sudden_risk=jax.nn.sigmoid(sites["sudden"]),
    )


def wear_model(guess: wear.Parameters, index: Array, flags: Array) -> None:
    """`index` is `(assets, periods, 2)`; `flags` is watched, failed and reset for each period."""
    sites = {name: numpyro.sample(name, prior.to_event()) for name, prior in _priors(guess).items()}
    with numpyro.plate("asset", len(index)):
        numpyro.sample("index", _Histories(parameters_at(guess, sites).chain(), flags), obs=index)


def inputs(index: Floats, lives: wear.Lives, levels: int | None) -> tuple[Any, ...]:
    """The arguments of `wear_model`."""
    guess = jax.tree.map(np.float32, wear.first_guess(index[..., 0], lives, levels))
    if (work := lives.watched.size * len(guess.chain().initial) ** 2) > MAX_WORK:
        raise InputError(
            f"this fleet is {work / MAX_WORK:.1f} times too large to fit health by NUTS or SVI; "
            'under [model], set fewer levels or health_inference = "em"'
        )
    flags = np.stack([lives.watched, lives.failed, lives.starts | ~lives.watched], axis=1)
    return guess, index.swapaxes(0, 1), flags


def sample(
    arguments: Sequence[Any], method: Literal["nuts", "svi"], draws: int, seed: int
) -> sampling.Posterior:
    """The posterior of `wear_model`, with a log likelihood for each asset."""
    return sampling.sample(
        wear_model, *arguments, method=method, draws=draws, num_warmup=150, seed=seed
    )


def posterior_mean(guess: wear.Parameters, fitted: sampling.Posterior) -> wear.Parameters:
    """The parameters at the mean of each site."""
    means = fitted.tree["posterior"].dataset.mean(["chain", "draw"])
    return parameters_at(guess, {str(name): site.to_numpy() for name, site in means.items()})
