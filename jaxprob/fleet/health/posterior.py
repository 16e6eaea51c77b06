"""The wear chain as a NumPyro model, with its states summed out by the forward filter.

A gradient is a pass over the whole fleet, so both samplers start from EM's answer, in coordinates
where the posterior is nearly a standard normal. SVI then needs only a few assets at each step.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from jax import Array
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_value

from jaxprob._arrays import Floats, padded_size
from jaxprob._precision import exact_products
from jaxprob._progress import progress
from jaxprob._threads import in_threads
from jaxprob.statespace import wear
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.wear.parameters import PACES

if TYPE_CHECKING:
    from xarray import DataTree

# Each parameter's size, and the standard deviation of its normal prior about EM's value, on the
# scale of logs or log odds.
_PRIORS = {
    "pace": (PACES, 0.7),
    "onset": (PACES, 1.0),
    "episodes": (2, 0.7),
    "noise": (2, 0.7),
    "height": (1, 1.5),
    "steepness": (1, 0.3),
    "sudden": (1, 1.0),
}
_SCALES = np.concatenate([np.full(*prior) for prior in _PRIORS.values()]).astype(np.float32)
_GROUPS = 100
_SVI_STEPS, _LEARNING_RATE = 100, 0.1
# SVI has settled if its mean moves less than this many standard deviations in its last quarter.
_SETTLED = 0.5
_NUTS_CHAINS, _NUTS_WARMUP = 2, 60
_SVI_DRAWS, _CHAINS_KEPT = 48, 12


class Histories(NamedTuple):
    """The watched steps of each asset, in groups: arrays `(groups, steps, assets, ...)`."""

    readings: Any
    watched: Any
    failed: Any
    resets: Any

    @classmethod
    def of(cls, index: Floats, lives: wear.Lives) -> "Histories":
        """From `(periods, assets)` arrays. Assets that were never watched are left out."""
        assets = np.flatnonzero(lives.watched.any(0))
        steps = min(padded_size(int(lives.watched.sum(0).max())), len(index))
        order = np.argsort(~lives.watched[:, assets], axis=0, kind="stable")[:steps]
        width = -(-len(assets) // _GROUPS)
        groups = -(-len(assets) // width)

        def grouped(values: Floats, padding: float) -> Floats:
            filled = np.full((steps, groups * width, *values.shape[2:]), padding, values.dtype)
            filled[:, : len(assets)] = values[order, assets]
            return filled.reshape(steps, groups, width, *values.shape[2:]).swapaxes(0, 1)

        flags = lives.watched, lives.failed, lives.starts | ~lives.watched
        return cls(grouped(np.float32(index), np.nan), *map(grouped, flags, (False, False, True)))

    def group(self, number: Any) -> "Histories":
        """One group."""
        return Histories(*(values[number] for values in self))


class Frame(NamedTuple):
    """The coordinates in which the samplers work: `offsets = centre + root @ z`.

    Attributes:
        start: EM's parameters, from which the offsets are measured.
        slopes: `(groups, parameters)` the gradient of each group's log likelihood at `start`.
    """

    start: wear.Parameters
    centre: Floats
    root: Floats
    slopes: Floats


@jax.jit
def chain_at(start: wear.Parameters, offsets: Array) -> wear.WearChain:
    """The chain whose parameters lie these offsets from `start`."""
    sizes = np.cumsum([size for size, _ in _PRIORS.values()])[:-1]
    by = dict(zip(_PRIORS, jnp.split(offsets, sizes), strict=True))

    def odds_moved(chance: Any, offset: Array) -> Array:
        return jax.nn.sigmoid(jax.scipy.special.logit(chance) + offset)

    index, contrast = start.readings
    variance, relative = jnp.exp(by["noise"])
    noisier = index.replace(
        variance=index.variance * variance, relative_variance=index.relative_variance * relative
    )
    # Steepness turns the log odds about the level at which wear fails one step in fifty.
    tilted = (start.log_odds + 4) * jnp.exp(by["steepness"]) - 4
    onset = start.onset * jnp.exp(by["onset"])
    chain: wear.WearChain = start.replace(
        success=odds_moved(start.success, by["pace"]),
        onset=onset / (1 - start.onset.sum() + onset.sum()),
        episode_rates=odds_moved(start.episode_rates, by["episodes"]),
        readings=(noisier, contrast),
        log_odds=jnp.clip(tilted + by["height"], -30, 8),
        sudden_risk=odds_moved(start.sudden_risk, by["sudden"][0]),
    ).chain()
    return chain


@jax.jit
@exact_products
def _log_likelihood(offsets: Array, start: wear.Parameters, group: Histories) -> Array:
    """`(assets,)` for one group."""
    chain = chain_at(start, offsets)
    evidence = jax.vmap(chain.log_likelihood)(group.readings, group.failed) * group.watched[:, None]
    found: Array = passes.score(chain.initial, chain.transition, evidence, group.resets, "dense")
    return found


@jax.jit
def _filtered(chain: wear.WearChain, group: Histories) -> Array:
    """The same, with no gradient, in memory that does not grow with the steps."""

    def step(belief: Array, now: Histories) -> tuple[Array, Array]:
        evidence = chain.log_likelihood(now.readings, now.failed) * now.watched
        return chain.markov.advance(belief, now.resets, evidence)

    start = jnp.tile(chain.initial[:, None], group.readings.shape[1])
    belief, log_scales = jax.lax.scan(step, start, group)
    return log_scales.sum(0) + jnp.log(belief.sum(0))


_slope = jax.jit(jax.grad(lambda *arguments: _log_likelihood(*arguments).sum()))


def wear_model(frame: Frame, histories: Histories, *, one_group: bool = False) -> None:
    """The posterior of the chain. With `one_group`, one random group stands for all."""
    z = numpyro.sample("z", dist.Normal().expand([len(_SCALES)]).to_event().mask(False))
    offsets = frame.centre + jnp.matmul(frame.root, z, precision="highest")
    numpyro.factor("prior", dist.Normal(0.0, _SCALES).log_prob(offsets).sum())
    # The linear part of the likelihood is known for every group, so only the rest is sampled.
    numpyro.factor("linear", (frame.slopes * offsets).sum())
    groups = len(frame.slopes)
    with numpyro.plate("group", groups, 1 if one_group else None) as chosen:

        def rest(number: Array) -> Array:
            whole = _log_likelihood(offsets, frame.start, histories.group(number)).sum()
            return jnp.asarray(whole - (frame.slopes[number] * offsets).sum())

        numpyro.factor("rest", jax.lax.map(rest, chosen))


class ChainPosterior(NamedTuple):
    """Draws of a chain's parameters.

    Attributes:
        offsets: `(chains, draws, parameters)` from EM's values.
        doubts: Why the draws may not be the posterior's.
    """

    start: wear.Parameters
    histories: Histories
    offsets: Floats
    method: str
    doubts: tuple[str, ...]

    def mean_chain(self) -> wear.WearChain:
        """The chain at the mean of the draws."""
        chain: wear.WearChain = chain_at(self.start, self.offsets.mean((0, 1)))
        return chain

    def chains(self) -> list[wear.WearChain]:
        """The chain at a few of the draws."""
        draws = self.offsets.reshape(-1, len(_SCALES))
        kept = draws[:: max(len(draws) // _CHAINS_KEPT, 1)]
        return [chain_at(self.start, offsets) for offsets in kept]

    def tree(self) -> "DataTree":
        """The draws with each asset's log likelihood, for PSIS-LOO by asset."""
        import arviz

        # Side by side in one group, the assets make far better use of each step of the filter.
        everyone = Histories(*(np.concatenate(x, axis=1) for x in self.histories))
        real, on_device = everyone.watched.any(0), jax.device_put(everyone)

        def by_asset(offsets: Floats) -> Floats:
            return np.compress(real, _filtered(chain_at(self.start, offsets), on_device))

        terms = np.array(in_threads(by_asset, self.offsets.reshape(-1, len(_SCALES))), float)
        drawn = {"history": terms.reshape(*self.offsets.shape[:2], -1)}
        groups = {"posterior": {"offset": self.offsets}, "log_likelihood": drawn}
        tree: DataTree = arviz.from_dict(groups)
        return tree


def fit_posterior(
    start: wear.Parameters,
    index: Floats,
    lives: wear.Lives,
    method: Literal["nuts", "svi"],
    draws: int,
    seed: int,
) -> ChainPosterior:
    """Sample the chain's parameters around `start`, which EM found. `draws` is for NUTS."""
    histories, key = Histories.of(index, lives), jax.random.key(seed)
    origin = np.zeros_like(_SCALES)
    groups = map(histories.group, range(len(histories.readings)))
    slopes = np.array(in_threads(partial(_slope, origin, start), groups), float)
    # The scatter of the groups' gradients estimates the information, and gives a Newton step.
    covariance = np.linalg.inv(slopes.T @ slopes + np.diag(_SCALES**-2.0))
    placed = covariance @ slopes.sum(0), np.linalg.cholesky(covariance), slopes
    frame = Frame(start, *(x.astype(np.float32) for x in placed))
    if method == "svi":
        z, doubts = _by_svi(key, frame, histories, seed)
    else:
        z, doubts = _by_nuts(key, jax.device_put(frame), jax.device_put(histories), draws)
    if not np.isfinite(z).all():
        z, doubts = np.zeros_like(z), ("The wear model's sampler broke down; EM's fit is used.",)
        frame = frame._replace(centre=origin)
    return ChainPosterior(start, histories, frame.centre + z @ frame.root.T, method, doubts)


def _by_svi(
    key: Array, frame: Frame, histories: Histories, seed: int
) -> tuple[Floats, tuple[str, ...]]:
    means, scales = _descend(key, frame, histories)
    late = slice(-_SVI_STEPS // 4, None)
    mean, scale = means[late].mean(0), scales[late].mean(0)
    settled = (np.ptp(means[late], axis=0) < _SETTLED * np.maximum(scale, 1)).all()
    noise = np.random.default_rng(seed).standard_normal((_SVI_DRAWS // 2, len(mean)), np.float32)
    z = mean + scale * np.stack([noise, -noise], 1).reshape(1, _SVI_DRAWS, -1)
    return z, () if settled else ("SVI had not settled on the wear model.",)


def _guide(frame: Frame, histories: Histories) -> None:
    mean = numpyro.param("mean", jnp.zeros(len(_SCALES)))
    log_scale = numpyro.param("log_scale", jnp.zeros(len(_SCALES)))
    numpyro.sample("z", dist.Normal(mean, jnp.exp(log_scale)).to_event())


@cache
def _svi() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Its compiled start and step. The step also gives the guide's mean and standard deviation."""
    schedule = optax.cosine_decay_schedule(_LEARNING_RATE, _SVI_STEPS)
    svi = SVI(partial(wear_model, one_group=True), _guide, optax.adam(schedule), Trace_ELBO())

    def step(state: Any, frame: Frame, histories: Histories) -> tuple[Any, tuple[Array, Array]]:
        state, _ = svi.stable_update(state, frame, histories)
        guess = svi.get_params(state)
        return state, (guess["mean"], jnp.exp(guess["log_scale"]))

    return jax.jit(svi.init), jax.jit(step)


def _descend(key: Array, frame: Frame, histories: Histories) -> Floats:
    """`(2, steps, parameters)` the guide's mean and standard deviation after each step."""
    start, step = _svi()
    arguments = jax.device_put((frame, histories))
    state, path = start(key, *arguments), []
    # On one core, XLA frees the scratch memory of a large product only when its program ends.
    for _ in progress(range(_SVI_STEPS), "Fitting hidden wear"):
        state, guess = step(state, *arguments)
        path.append(jax.device_get(guess))
    return np.stack(path, axis=1)


def _by_nuts(
    key: Array, frame: Frame, histories: Histories, draws: int
) -> tuple[Floats, tuple[str, ...]]:
    import arviz

    from jaxprob import inference

    at_centre = init_to_value(values={"z": jnp.zeros(len(_SCALES))})
    kernel = NUTS(wear_model, step_size=0.3, adapt_mass_matrix=False, init_strategy=at_centre)
    sizes = {"num_warmup": _NUTS_WARMUP, "num_samples": draws, "num_chains": _NUTS_CHAINS}
    mcmc = MCMC(kernel, **sizes, chain_method="sequential", progress_bar=True)
    mcmc.run(key, frame, histories)
    z = np.asarray(mcmc.get_samples(group_by_chain=True)["z"])
    stats = {"diverging": np.asarray(mcmc.get_extra_fields(group_by_chain=True)["diverging"])}
    found = inference.diagnose(arviz.from_dict({"posterior": {"z": z}, "sample_stats": stats}))
    return z, tuple(f"In the wear model: {problem}" for problem in found.problems)
