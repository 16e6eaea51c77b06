"""Learn an HMM by expectation maximisation."""

from functools import cache, partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, is_traced, library, nan_unless, require
from jaxprob._columns import Names, by_name, column_names, is_constant
from jaxprob._entry import entry
from jaxprob._kernel import in_float64, untraced
from jaxprob._record import static
from jaxprob._threads import wide_vectors
from jaxprob.devices import split
from jaxprob.statespace._series import as_resets, padding
from jaxprob.statespace._spreading import mesh_for_series
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.hmm._seeding import (
    Seeding,
    robust_scale,
    seed_emission,
    seed_states,
    variance_floor,
)
from jaxprob.statespace.hmm.chains import Structure, build_chain
from jaxprob.statespace.hmm.model import HMM, require_counts

# Added to every allowed count, so that no allowed move becomes impossible.
_PSEUDO_COUNT = 1e-6
_DETAIL_ROWS = 2048
_CONTINUOUS, _DISCRETE = ("gaussian", "full_gaussian", "student_t"), ("poisson", "categorical")


class FittedHMM(HMM):
    """An `HMM` learned by `fit`, with its emission in the data's units.

    Attributes:
        occupancy: `(states,)` the expected number of steps in each state.
        log_likelihood: The maximum, over all series. `initial` is then drawn towards equal chances
            by one imagined series, so that the start of a few series rules out no state.
        columns: The features' names, if the series were frames.
        constant: `(features,)` those that never varied, whose later readings say nothing either.
    """

    occupancy: Array
    log_likelihood: Array
    converged: Array
    num_iters: Array
    columns: Names = static(default=None)
    constant: AnyArray | None = None

    def _as_fitted(self, observations: ArrayLike) -> AnyArray:
        readings = super()._as_fitted(by_name(observations, self.columns, "observations"))
        if self.constant is None or not (is_traced(self.constant) or self.constant.any()):
            return readings
        xp = library(readings, self)
        pinned = xp.asarray(self.constant) & xp.isfinite(readings)
        return as_floats(xp.where(pinned, xp.asarray(self.means)[0], readings), "observations")

    @property
    def unused(self) -> Array:
        """`(states,)` true for a state that the data never visit; its parameters mean nothing."""
        return self.occupancy < 0.5


class Data(NamedTuple):
    """`(time, features, series)` readings, and the flags that `passes.expect` takes."""

    readings: Array
    resets: Array
    starts: Array


class _Design(NamedTuple):
    """The static options."""

    family: str
    num_states: int
    num_categories: int
    num_restarts: int
    left_to_right: bool
    mesh: Mesh | None


@entry
def fit(
    key: Array,
    observations: ArrayLike,
    num_states: int = 3,
    emission: Literal[
        "gaussian", "full_gaussian", "student_t", "poisson", "categorical"
    ] = "gaussian",
    max_iters: int = 200,
    tol: float = 1e-6,
    num_restarts: int = 4,
    *,
    resets: ArrayLike | None = None,
    left_to_right: bool = False,
    min_variance: float | None = None,
    num_categories: int | None = None,
    initial_means: ArrayLike | None = None,
) -> FittedHMM:
    """Fit an HMM to many series, and keep the best of several starts.

    Args:
        key: Seeds the starts.
        observations: `(series, time, features)`. NaN is a gap; pad shorter series with it.
        num_states: Static.
        emission: Static. The family of each state's readings.
        max_iters: The most EM steps from each start.
        tol: Stop once a step changes the log likelihood by less than this for each reading.
        num_restarts: Static.
        resets: `(series, time)` true where the state is drawn afresh, as after a repair.
        left_to_right: Static. A state can only stay or move to the next. States then come in
            that order; otherwise they ascend in the mean of the first feature that varies.
        min_variance: A floor on each variance, as a share of that feature's overall variance. By
            default it follows the finest steps between readings.
        num_categories: Static. For categorical readings; by default, the largest code plus 1.
        initial_means: `(states, features)` for one start of your own, in place of the random ones.
    """
    readings = as_floats(observations, "observations", ndim=3, gaps=True)
    if emission not in _CONTINUOUS + _DISCRETE:
        raise ValueError(f"emission must be one of {_CONTINUOUS + _DISCRETE}; got {emission!r}")
    if min(num_states, max_iters, num_restarts, readings.size) < 1:
        raise ValueError("num_states, max_iters, num_restarts and the data's size must be positive")
    ok, categories = _check_discrete(readings, emission, num_categories)
    origin = _origin(readings) if emission in _CONTINUOUS else None
    means = None if initial_means is None else as_floats(initial_means, "initial_means")
    if means is not None:
        if means.shape != (num_states, readings.shape[-1]):
            raise ValueError(f"initial_means must be (states, features); got {means.shape}")
        means, num_restarts = means if origin is None else means - origin, 1
    constant = is_constant(readings, axis=(0, 1))
    inputs = (
        key,
        readings if origin is None else readings - origin,
        as_resets(resets, readings.shape[:2]),
        constant,
        means,
        (max_iters, tol, min_variance),
    )
    mesh = mesh_for_series(inputs, len(readings), readings.size)
    design = _Design(emission, num_states, categories, num_restarts, left_to_right, mesh)
    if is_traced(inputs):
        fitted, usable = _fit(*inputs, design)
    else:
        search = partial(_fit_alone(), design=design)
        wide = origin is not None and _has_fine_detail(inputs[1])
        with untraced():
            fitted, usable = in_float64(search, *inputs) if wide else search(*inputs)
    ok &= require(usable, "every feature needs at least one reading, and none may be infinite")
    if origin is not None:
        shifted = (fitted.means if is_traced(fitted) else np.asarray(fitted.means)) + origin
        fitted = fitted.replace(emission=fitted.emission.replace(means=shifted))
    if emission in _CONTINUOUS:
        fitted = fitted.replace(constant=constant & ~constant.all())
    checked: FittedHMM = nan_unless(ok, fitted.replace(columns=column_names(observations)))
    return checked


def _check_discrete(readings: AnyArray, family: str, count: int | None) -> tuple[Array | bool, int]:
    if family != "categorical":
        return family != "poisson" or require_counts(readings), 0
    ok = require_counts(readings, count)
    if count is None and is_traced(readings):
        raise ValueError("num_categories must be given when the observations are traced")
    return ok, count or int(np.nan_to_num(np.asarray(readings)).max()) + 1


def _origin(readings: AnyArray) -> AnyArray | None:
    """A value of each feature, to subtract before float64 data are rounded to float32."""
    if readings.dtype == jax.dtypes.canonicalize_dtype(readings.dtype):
        return None
    rows = np.asarray(readings).reshape(-1, readings.shape[-1])
    return np.array([np.nan_to_num(column[np.isfinite(column).argmax()]) for column in rows.T])


def _has_fine_detail(readings: AnyArray) -> bool:
    """Whether float32 would blur the steps of a quiet stretch, beside the range of the readings."""
    rows = np.asarray(readings).reshape(-1, readings.shape[-1])
    stride = len(rows) // _DETAIL_ROWS | 1
    steps = np.abs(rows[1::stride] - rows[:-1:stride])
    reach = np.fmax.reduce(np.abs(rows[::stride]), axis=0)
    blurred = (steps > 0) & (steps < 10 * np.finfo(np.float32).eps * reach)
    return bool((blurred.sum(0) > 0.01 * len(steps)).any() or (reach > 1e15).any())


@partial(jax.jit, static_argnames="design")
def _fit(
    key: Array,
    observations: Array,
    resets: Array,
    constant: Array,
    means: Array | None,
    limits: tuple[int, float, float | None],
    design: _Design,
) -> tuple[FittedHMM, Array]:
    (max_iters, tol, min_variance), continuous = limits, design.family in _CONTINUOUS
    observations, resets = split((observations, resets), design.mesh)
    readings = observations.transpose(1, 2, 0)
    seen = ~jnp.isnan(readings)
    counts = seen.sum((0, 2))
    centre, scale = jnp.nanmean(readings, (0, 2)), jnp.nanstd(readings, (0, 2))
    usable = jnp.isfinite(centre).all()
    if design.family == "student_t":
        centre, scale = robust_scale(key, readings, centre, scale)
    scale = jnp.where(constant, 1, scale)
    standard = (readings - centre[:, None]) / scale[:, None] * ~constant[:, None]
    beyond, resets = padding(seen.any(1)), resets.T.at[0].set(True)
    data = Data(standard if continuous else readings, resets | beyond, resets & ~beyond)

    floor = variance_floor(key, standard) if min_variance is None else jnp.asarray(min_variance)
    floor = floor.astype(standard.dtype)

    def from_seed(key: Array, index: Array) -> FittedHMM:
        keys = jax.random.split(key)
        if means is None:
            how = Seeding(index == 0, design.left_to_right, design.family == "student_t")
            seeds, variances = seed_states(keys[0], standard, resets, design.num_states, floor, how)
        else:
            seeds = (means.astype(scale.dtype) - centre) / scale
            variances = _variances_near(seeds)
        seeds = seeds if continuous else centre + scale * seeds
        emission = seed_emission(keys[1], design.family, seeds, variances, design.num_categories)
        gain = tol * counts.sum()
        start = first_guess(emission, design.num_states, design.left_to_right)
        return climb(start, data, max_iters, gain, floor, design.left_to_right)

    restarts = jax.random.split(key, design.num_restarts), jnp.arange(design.num_restarts)
    fits = jax.lax.map(lambda restart: from_seed(*restart), restarts)
    best = jax.tree.map(lambda leaf: leaf[jnp.nanargmax(fits.log_likelihood)], fits)
    num_starts = data.starts.sum()
    best = best.replace(
        initial=(num_starts * best.initial + 1 / design.num_states) / (num_starts + 1)
    )
    if not design.left_to_right:
        order = jnp.argsort(best.means[:, constant.argmin()])
        best = jax.tree.map(lambda leaf: leaf[order] if leaf.ndim else leaf, best)
        best = best.replace(transition=best.transition[:, order])
    if continuous:
        emission = best.emission.scaled(scale)
        best = best.replace(
            emission=emission.replace(means=centre + emission.means),
            log_likelihood=best.log_likelihood - (counts * jnp.log(scale)).sum(),
        )
    return split((best, usable), design.mesh, None)


@cache
def _fit_alone() -> Any:
    return jax.jit(_fit, static_argnames="design", compiler_options=wide_vectors())


def _variances_near(means: Array) -> Array:
    """Wide first variances for given means, but not so wide as to blur two of them together."""
    gaps = ((means[:, None] - means) ** 2).sum(-1)
    nearest = jnp.where(gaps > 0, gaps, jnp.inf).min(1, keepdims=True)
    return jnp.broadcast_to(jnp.minimum(nearest / 4, 1 / len(means)), means.shape)


def _allowed(num_states: int, left_to_right: bool) -> np.ndarray:
    forward = np.eye(num_states, dtype=bool) | np.eye(num_states, k=1, dtype=bool)
    return forward | (not left_to_right)


def first_guess(emission: Any, num_states: int, left_to_right: bool) -> FittedHMM:
    """An emission's first guess, with sticky transitions."""
    dtype = emission.means.dtype
    moves = _allowed(num_states, left_to_right) + 8 * np.eye(num_states)
    uniform = jnp.full(num_states, 1 / num_states, dtype)
    return FittedHMM(
        initial=uniform,
        transition=jnp.asarray(moves / moves.sum(1, keepdims=True), dtype),
        emission=emission,
        occupancy=uniform,
        log_likelihood=jnp.array(-jnp.inf, dtype),
        converged=jnp.array(False),
        num_iters=jnp.array(-1),
    )


def climb(
    start: FittedHMM,
    data: Data,
    max_iters: int,
    least_gain: Array,
    min_variance: Array,
    left_to_right: bool,
) -> FittedHMM:
    """Run EM. Each turn scores the proposed model, and proposes the next."""
    num_states = len(start.initial)
    structure: Structure = (0, 1)[:num_states] if left_to_right else "dense"

    def turn(models: tuple[FittedHMM, FittedHMM]) -> tuple[FittedHMM, FittedHMM]:
        last, model = models
        chain = build_chain(model.initial, model.transition, structure)
        emission: Any = model.emission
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
