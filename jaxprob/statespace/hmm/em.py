"""Learn an HMM by expectation maximisation."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, nan_unless, require
from jaxprob._record import Record
from jaxprob.statespace.hmm import passes, states
from jaxprob.statespace.hmm.chains import Chain, LogChain, MixingChain
from jaxprob.statespace.hmm.emissions import Gaussian

# Added to every allowed count, so that no allowed move becomes impossible.
_PSEUDO_COUNT = 1e-6
_SEEDING_ROWS = 2048


class FittedHMM(Record):
    """An HMM learned by `fit`.

    Attributes:
        initial: `(states,)` the state's distribution at the start of a series or after a reset.
        transition: `(states, states)`.
        emission: Its parameters, in the data's units.
        occupancy: `(states,)` the expected number of steps in each state. Near 0, it is unused.
        log_likelihood: The total over all series.
    """

    initial: Array
    transition: Array
    emission: Gaussian
    occupancy: Array
    log_likelihood: Array
    converged: Array
    num_iters: Array

    @property
    def means(self) -> Array:
        """`(states, features)`."""
        return self.emission.means

    def predict(self, observations: ArrayLike, *, resets: ArrayLike | None = None) -> Array:
        """Filtered state probabilities `(series, time, states)`."""
        readings = jnp.asarray(as_floats(observations, "observations", ndim=3))
        if readings.shape[-1] != self.means.shape[-1]:
            raise ValueError(f"expected {self.means.shape[-1]} features; got {readings.shape[-1]}")
        evidence = jax.vmap(self.emission.log_prob)(readings.mT).mT
        return states.filter(self.initial, self.transition, evidence, resets=resets).probs


class _Data(NamedTuple):
    readings: Array
    resets: Array
    starts: Array


def fit(
    key: Array,
    observations: ArrayLike,
    num_states: int = 3,
    emission: Literal["gaussian"] = "gaussian",
    max_iters: int = 200,
    tol: float = 1e-6,
    num_restarts: int = 4,
    *,
    resets: ArrayLike | None = None,
    left_to_right: bool = False,
    min_variance: float = 1e-4,
) -> FittedHMM:
    """Fit an HMM to many series, and keep the best of several starts.

    Args:
        key: Seeds the starts.
        observations: `(series, time, features)`. NaN is a gap; pad shorter series with it.
        num_states: Static.
        emission: The family of each state's readings.
        max_iters: The most EM steps from each start.
        tol: Stop once a step changes the log likelihood by less than this for each reading.
        num_restarts: Static.
        resets: `(series, time)` true where the state is drawn afresh, as after a repair.
        left_to_right: Static. A state can only stay or move to the next. States then come in
            that order; otherwise they ascend in the mean of the first feature.
        min_variance: A floor on each variance, as a share of that feature's overall variance.
    """
    readings = as_floats(observations, "observations", ndim=3)
    if emission != "gaussian":
        raise ValueError(f"emission must be 'gaussian'; got {emission!r}")
    if min(num_states, max_iters, num_restarts, readings.size) < 1:
        raise ValueError("num_states, max_iters, num_restarts and the data's size must be positive")
    origin = _origin(readings)
    flags = states.as_resets(resets, readings.shape[:2])
    options = (num_states, num_restarts, left_to_right)
    fitted, usable = _fit(key, readings - origin, flags, max_iters, tol, min_variance, *options)
    ok = require(usable, "every feature needs at least one reading, and none may be infinite")
    fitted = fitted.replace(emission=fitted.emission.replace(means=fitted.means + origin))
    checked: FittedHMM = nan_unless(ok, fitted)
    return checked


def _origin(readings: AnyArray) -> AnyArray:
    """A value of each feature, to subtract before float64 data are rounded to float32."""
    if is_traced(readings) or readings.dtype == np.float32:
        return np.zeros((), np.float32)
    rows = np.asarray(readings).reshape(-1, readings.shape[-1])
    return np.array([np.nan_to_num(column[np.isfinite(column).argmax()]) for column in rows.T])


@partial(jax.jit, static_argnames=("num_states", "num_restarts", "left_to_right"))
def _fit(
    key: Array,
    observations: Array,
    resets: Array,
    max_iters: int,
    tol: float,
    min_variance: float,
    num_states: int,
    num_restarts: int,
    left_to_right: bool,
) -> tuple[FittedHMM, Array]:
    readings = observations.transpose(1, 2, 0)
    seen = ~jnp.isnan(readings)
    counts = seen.sum((0, 2))
    centre, scale = jnp.nanmean(readings, (0, 2)), jnp.nanstd(readings, (0, 2))
    scale = jnp.where(scale > 0, scale, 1)
    steps = jnp.arange(len(readings))[:, None]
    padding = steps > jnp.where(seen.any(1), steps, -1).max(0)
    resets = resets.T.at[0].set(True)
    data = _Data((readings - centre[:, None]) / scale[:, None], resets | padding, resets & ~padding)

    def from_seed(key: Array) -> FittedHMM:
        start = _start(key, data, num_states, left_to_right)
        return _climb(start, data, max_iters, tol * counts.sum(), min_variance, left_to_right)

    fits = jax.lax.map(from_seed, jax.random.split(key, num_restarts))
    best = jax.tree.map(lambda leaf: leaf[jnp.nanargmax(fits.log_likelihood)], fits)
    order = jnp.arange(num_states) if left_to_right else jnp.argsort(best.means[:, 0])
    fitted = best.replace(
        initial=best.initial[order],
        transition=best.transition[order][:, order],
        emission=Gaussian(
            centre + scale * best.means[order], scale**2 * best.emission.variances[order]
        ),
        occupancy=best.occupancy[order],
        log_likelihood=best.log_likelihood - (counts * jnp.log(scale)).sum(),
    )
    return fitted, jnp.isfinite(centre).all()


def _allowed(num_states: int, left_to_right: bool) -> np.ndarray:
    forward = np.eye(num_states, dtype=bool) | np.eye(num_states, k=1, dtype=bool)
    return forward | (not left_to_right)


def _start(key: Array, data: _Data, num_states: int, left_to_right: bool) -> FittedHMM:
    """Sticky transitions, and means spread over a sample of readings by k-means++."""
    sample_key, seed_key = jax.random.split(key)
    steps, _, series = data.readings.shape
    where = jax.random.uniform(sample_key, (2, _SEEDING_ROWS)) * jnp.array([[steps], [series]])
    times, units = where.astype(int)
    points = data.readings[times, :, units]
    real, points = ~jnp.isnan(points).all(1), jnp.nan_to_num(points)

    def add_seed(distance: Array, key: Array) -> tuple[Array, Array]:
        seed = points[jax.random.categorical(key, jnp.log(real * distance + 1e-12))]
        return jnp.minimum(distance, ((points - seed) ** 2).sum(1)), seed

    far = jnp.full_like(points[:, 0], 1e6)
    means = jax.lax.scan(add_seed, far, jax.random.split(seed_key, num_states))[1]
    nearest = ((points[:, None] - means) ** 2).sum(-1).argmin(1)
    members = (nearest == jnp.arange(num_states)[:, None]) & real
    sizes = jnp.maximum(members.sum(1), 1)
    means = (members[..., None] * points).sum(1) / sizes[:, None]
    if left_to_right:
        clock = jnp.arange(steps)[:, None]
        age = (clock - jax.lax.cummax(jnp.where(data.resets, clock, 0)))[times, units]
        means = means[jnp.argsort((members * age).sum(1, dtype=means.dtype) / sizes)]
    moves = _allowed(num_states, left_to_right) + 8 * np.eye(num_states)
    uniform = jnp.full(num_states, 1 / num_states, means.dtype)
    return FittedHMM(
        initial=uniform,
        transition=jnp.asarray(moves / moves.sum(1, keepdims=True), means.dtype),
        emission=Gaussian(means, jnp.full_like(means, 1 / num_states)),
        occupancy=uniform,
        log_likelihood=jnp.array(-jnp.inf, means.dtype),
        converged=jnp.array(False),
        num_iters=jnp.array(-1),
    )


def _climb(
    start: FittedHMM,
    data: _Data,
    max_iters: int,
    least_gain: Array,
    min_variance: float,
    left_to_right: bool,
) -> FittedHMM:
    """Run EM. Each turn scores the proposed model, and proposes the next."""
    num_states = len(start.initial)

    def turn(models: tuple[FittedHMM, FittedHMM]) -> tuple[FittedHMM, FittedHMM]:
        last, model = models
        chain: Chain = MixingChain(model.initial, model.transition)
        if left_to_right:
            chain = LogChain.of(model.initial, model.transition, (0, 1)[:num_states])
        emission = model.emission
        expected = passes.expect(chain, emission.log_prob, emission.statistics, *data, num_states)
        scored = model.replace(
            occupancy=expected.starts + expected.moves.sum(0),
            log_likelihood=expected.log_likelihood,
            converged=jnp.abs(expected.log_likelihood - last.log_likelihood) < least_gain,
            num_iters=last.num_iters + 1,
        )
        starts = expected.starts + _PSEUDO_COUNT
        moves = jnp.where(_allowed(num_states, left_to_right), expected.moves + _PSEUDO_COUNT, 0)
        return scored, scored.replace(
            initial=starts / starts.sum(),
            transition=moves / moves.sum(1, keepdims=True),
            emission=emission.refit(expected.statistics, min_variance),
        )

    def unfinished(models: tuple[FittedHMM, FittedHMM]) -> Array:
        last, _ = models
        return ~last.converged & (last.num_iters < max_iters) & ~jnp.isnan(last.log_likelihood)

    return jax.lax.while_loop(unfinished, turn, (start, start))[0]
