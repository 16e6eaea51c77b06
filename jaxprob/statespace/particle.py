"""A bootstrap particle filter for any transition and likelihood, batched over series."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, as_array, as_floats
from jaxprob._columns import column_names
from jaxprob._datasets import require_precision
from jaxprob._entry import entry
from jaxprob._record import Record, static
from jaxprob._traced import Traced, trace
from jaxprob.devices import side_by_side
from jaxprob.statespace._series import as_resets
from jaxprob.statespace._spreading import by_series

__all__ = [
    "ParticleModel",
    "ParticlePosterior",
    "ParticleState",
    "ParticleSummary",
    "filter",
    "init",
    "step",
]

type Context = dict[str, Any]

_COLLAPSED_BELOW = 2.0
_VALUES_TO_JUDGE = 100


class ParticleModel(Record):
    """Three functions of one series' particles, a pytree with the particles on its first axis.

    Each also gets a dict of `params` and that step's `inputs`.

    Attributes:
        initial: `(key, count, context) -> particles` at the first observation or a reset.
        transition: `(key, particles, context) -> particles`.
        log_likelihood: `(reading, particles, context) -> (count,)`.
        params: Arrays that all series and steps share.
    """

    initial: Callable[[Array, int, Context], Any] = static()
    transition: Callable[[Array, Any, Context], Any] = static()
    log_likelihood: Callable[[Array, Any, Context], Array] = static()
    params: Mapping[str, Any] | None = None


class ParticleState(Record):
    """All that the filter carries: `particles`, their normalised `log_weights`, and a key."""

    particles: Any
    log_weights: Array
    key: Array
    fresh: Array


class ParticleSummary(Record):
    """What the particles say after a step. From `filter`, each field is `(..., time, ...)`.

    Attributes:
        means: The weighted mean, a pytree like one particle.
        variances: Likewise.
        ess: The effective number of particles.
        log_likelihoods: An estimate for the reading, given those before it; 0 in a gap.
        collapsed: True where fewer than 2 particles carry the weight, so that these figures are
            unreliable. If none could explain the reading, it is skipped and scores minus infinity.
    """

    means: Any
    variances: Any
    ess: Array
    log_likelihoods: Array
    collapsed: Array


class ParticlePosterior(ParticleSummary):
    """Every step's summary, each series' `log_likelihood`, and the `last` state, for `step`.

    The likelihood estimate is unbiased, so its log is a little low.
    """

    log_likelihood: Array
    last: ParticleState


class _TracedModel(Record):
    """A model as it is now, at fixed shapes. Each function takes the step's inputs last."""

    initial: Traced
    transition: Traced
    log_likelihood: Traced


class _Run(Record):
    """The arguments of `filter`, with each series' key as plain numbers that NumPy can hold."""

    model: _TracedModel
    keys: Array
    data: Any
    share: float
    generator: Any = static()


@entry
def filter(
    key: Array,
    model: ParticleModel,
    observations: ArrayLike,
    *,
    num_particles: int = 1000,
    inputs: Mapping[str, ArrayLike] | None = None,
    resets: ArrayLike | None = None,
    resample_below: float = 0.5,
) -> ParticlePosterior:
    """The state at each step, given the readings up to and including that step.

    Args:
        key: The same key gives the same result as `init` followed by `step`.
        model: Shared by all series.
        observations: `(time,)`, `(series, time)` or `(series, time, features)`. A step that is
            all NaN is a gap, so NaN at the end pads a series or forecasts it.
        num_particles: Static.
        inputs: Known values that change over time, each `(time, ...)` or `(series, time, ...)`
            as the observations are.
        resets: `(time,)` or `(series, time)`, true where the state is drawn afresh.
        resample_below: Resample, systematically, when `ess` falls below this share of the count.
    """
    if column_names(observations):
        raise ValueError(
            "observations is a frame, whose rows would be taken for series; pass one column, "
            "frame.to_numpy().T for a series in each, or frame.to_numpy()[None] for features"
        )
    readings = as_floats(observations, "observations", ndim=(1, 2, 3), gaps=True)
    if readings.size == 0:
        raise ValueError(f"observations is empty, with shape {readings.shape}")
    _require_precision(readings, "observations")
    shape = readings.shape[:2]
    data = readings, _as_inputs(inputs, shape), as_resets(resets, shape)
    _check_size(num_particles, shape[:-1])
    keys = jax.random.split(key, shape[:-1])
    traced = _traced(model, num_particles, _one(keys, keys.ndim), *_one(data[:2], len(shape)))
    run = _Run(traced, jax.random.key_data(keys), data, resample_below, jax.random.key_impl(keys))
    work = math.prod(shape) * num_particles
    found: ParticlePosterior = (
        by_series(_filter, run, ("keys", "data"), work, fewest=1) if shape[:-1] else _filter(run)
    )
    last = found.last.replace(key=jax.random.wrap_key_data(found.last.key, impl=run.generator))
    return found.replace(last=last)


@entry
def init(
    key: Array,
    model: ParticleModel,
    shape: tuple[int, ...] = (),
    *,
    num_particles: int = 1000,
    inputs: Mapping[str, ArrayLike] | None = None,
) -> ParticleState:
    """The filter before any reading, for `shape` `()` or `(series,)`.

    `inputs` is an example of one series' inputs at one step, if `model.initial` reads them.
    """
    _check_size(num_particles, shape)
    keys = jax.random.split(key, shape)
    initial = _traced_initial(model, num_particles, _one(keys, keys.ndim), _as_inputs(inputs, ()))
    state: ParticleState = _unstarted(keys, initial)
    return state


def _check_size(num_particles: int, shape: tuple[int, ...]) -> None:
    if num_particles < 2 or len(shape) > 1:
        got = f"{num_particles} and {shape}"
        raise ValueError(f"expected at least 2 particles, and a shape () or (series,); got {got}")


def _one(tree: Any, axes: int) -> Any:
    """The shapes of a tree's arrays without their first axes, of series and time."""

    def shape(leaf: Array) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct(leaf.shape[axes:], dtype)  # type: ignore[no-untyped-call]

    return jax.tree.map(shape, tree)


def _in_context(model: ParticleModel, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the model's `params` added to the inputs that are its last argument."""

    def call(*args: Any) -> Any:
        params = jax.tree.map(jnp.asarray, dict(model.params or {}))
        return function(*args[:-1], params | args[-1])

    return call


def _traced_initial(model: ParticleModel, count: int, key: Any, inputs: Context) -> Traced:
    draw = _in_context(model, lambda key, context: model.initial(key, count, context))
    initial = trace(draw, key, inputs)
    if any(leaf.shape[:1] != (count,) for leaf in jax.tree.leaves(initial.shapes)):
        raise ValueError(
            f"model.initial must put its {count} particles first; got {initial.shapes}"
        )
    return initial


def _traced(
    model: ParticleModel, count: int, key: Any, reading: Any, inputs: Context
) -> _TracedModel:
    """Trace the model on the shapes of one series at one step."""
    initial = _traced_initial(model, count, key, inputs)
    particles = _one(initial.shapes, 0)
    transition = trace(_in_context(model, model.transition), key, particles, inputs)
    log_likelihood = trace(_in_context(model, model.log_likelihood), reading, particles, inputs)
    if (shape := log_likelihood.shapes.shape) != (count,):
        raise ValueError(f"model.log_likelihood must return ({count},); got {shape}")
    return _TracedModel(initial, transition, log_likelihood)


@jax.jit
def _unstarted(keys: Array, initial: Traced) -> ParticleState:
    particles = jax.tree.map(lambda x: jnp.zeros(keys.shape + x.shape, x.dtype), initial.shapes)
    count = jax.tree.leaves(initial.shapes)[0].shape[0]
    dtype = jnp.result_type(float, *jax.tree.leaves(particles))
    log_weights = jnp.full((*keys.shape, count), -math.log(count), dtype)
    return ParticleState(particles, log_weights, keys, jnp.ones(keys.shape, bool))


@entry
def step(
    model: ParticleModel,
    state: ParticleState,
    observation: ArrayLike,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    reset: ArrayLike | None = None,
    resample_below: float = 0.5,
) -> tuple[ParticleState, ParticleSummary]:
    """Take in one reading of each series. Arguments are as for `filter`, without the time axis."""
    reading, shape = as_floats(observation, "observation", gaps=True), state.fresh.shape
    if reading.shape[: len(shape)] != shape:
        raise ValueError(f"observation must have one row for each of {shape}; got {reading.shape}")
    now = reading, _as_inputs(inputs, shape), as_resets(reset, shape)
    traced = _traced(model, state.log_weights.shape[-1], *_one((state.key, *now[:2]), len(shape)))
    result: tuple[ParticleState, ParticleSummary] = _step(traced, state, now, resample_below)
    return result


def _as_inputs(inputs: Mapping[str, ArrayLike] | None, shape: tuple[int, ...]) -> Context:
    arrays = {name: as_array(values, name) for name, values in (inputs or {}).items()}
    for name, values in arrays.items():
        if values.shape[: len(shape)] != shape:
            raise ValueError(
                f"input {name!r} must have a shape that starts {shape}; got {values.shape}"
            )
        _require_precision(values, f"input {name!r}")
    return arrays


def _require_precision(values: AnyArray, name: str) -> None:
    """A filter takes one value at a time, so floats are judged on a few, however many there are."""
    if isinstance(values, np.ndarray):
        stride = values.size // _VALUES_TO_JUDGE + 1 if values.dtype.kind == "f" else 1
        require_precision(values.ravel()[::stride], name)


def _each_series(function: Callable[..., Any], state: ParticleState, data: Any) -> Any:
    """In turn on a CPU, where a series that needs no resampling can then skip it."""
    if state.fresh.ndim == 0:
        return function(state, data)
    return side_by_side(lambda _, pair: function(*pair))(None, (state, data))


@jax.jit
def _filter(run: _Run) -> Any:
    state = _unstarted(jax.random.wrap_key_data(run.keys, impl=run.generator), run.model.initial)
    advance = partial(_advance, run.model, run.share)
    last, steps = _each_series(partial(jax.lax.scan, advance), state, run.data)
    last = last.replace(key=jax.random.key_data(last.key))
    return ParticlePosterior(**vars(steps), log_likelihood=steps.log_likelihoods.sum(-1), last=last)


@jax.jit
def _step(model: _TracedModel, state: ParticleState, now: Any, share: float) -> Any:
    return _each_series(partial(_advance, model, share), state, now)


def _advance(
    model: _TracedModel, share: float, state: ParticleState, now: tuple[Array, Context, Array]
) -> tuple[ParticleState, ParticleSummary]:
    from blackjax.smc.resampling import systematic

    (reading, inputs, reset), count = now, len(state.log_weights)
    weights = jnp.exp(state.log_weights)
    key, pick_key, move_key = jax.random.split(state.key, 3)
    even = jnp.full_like(weights, -np.log(count))

    def resample() -> tuple[Any, Array]:
        picks = systematic(pick_key, weights, count)
        return jax.tree.map(lambda x: x[picks], state.particles), even

    def move() -> tuple[Any, Array]:
        uneven = 1 / jnp.sum(weights**2) < share * count
        kept = jax.lax.cond(uneven, resample, lambda: (state.particles, state.log_weights))
        return model.transition(move_key, kept[0], inputs), kept[1]

    particles, prior = jax.lax.cond(
        reset | state.fresh, lambda: (model.initial(move_key, inputs), even), move
    )
    gap = jnp.isnan(reading).all()
    scores = model.log_likelihood(jnp.where(gap, 0, reading), particles, inputs)
    scores = jnp.where(gap, 0, jnp.where(jnp.isnan(scores), -jnp.inf, scores)).astype(prior.dtype)
    top = scores.max()
    joint = prior + (scores - top)  # Shifted first: scores near -1e4 would round the prior away.
    log_mass = jax.nn.logsumexp(joint)
    lost = ~jnp.isfinite(log_mass)
    log_weights = jnp.where(lost, prior, joint - log_mass)
    term = jnp.where(lost, -jnp.inf, jnp.where(gap, 0, top + log_mass))
    after = ParticleState(particles, log_weights, key, jnp.zeros_like(state.fresh))
    return after, _summarise(particles, jnp.exp(log_weights), term)


def _summarise(particles: Any, weights: Array, log_likelihood: Array) -> ParticleSummary:
    def average(x: Array) -> Array:
        shares = weights.reshape(-1, *(1,) * (x.ndim - 1))
        return jnp.where(shares > 0, shares * x, 0).sum(0)

    means = jax.tree.map(average, particles)
    variances = jax.tree.map(lambda x, mean: average((x - mean) ** 2), particles, means)
    ess = jnp.where(log_likelihood == -jnp.inf, 0, 1 / jnp.sum(weights**2))
    return ParticleSummary(means, variances, ess, log_likelihood, ess < _COLLAPSED_BELOW)
