"""A chain with its emission, which takes readings where the plain functions take likelihoods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray, ArrayLike, Floats, as_floats, is_traced, nan_unless, require
from jaxprob._entry import entry
from jaxprob._kernel import in_float64, untraced
from jaxprob._record import Record
from jaxprob.statespace._series import require_no_infinity
from jaxprob.statespace.hmm import online, states
from jaxprob.statespace.hmm._inputs import Evidence
from jaxprob.statespace.hmm.emissions import (
    Categorical,
    Continuous,
    Emission,
    Gaussian,
    Poisson,
    StudentT,
)


class HMM(Record):
    """A hidden Markov model. Observations are `(..., time, features)`, NaN where missing.

    Attributes:
        initial: `(states,)` the state's distribution at the start of a series or after a reset.
        transition: `(states, states)`.
        emission: What each state emits.
    """

    initial: Array
    transition: Array
    emission: Emission

    @property
    def means(self) -> Array:
        """`(states, features)`."""
        return self.emission.means

    @entry
    def log_likelihoods(self, observations: ArrayLike) -> Array:
        """`(..., time, states)` of each reading under each state; NaN where all is missing."""
        readings, emission, ok = self._checked(observations)
        evidence: Array = _at_needed_precision(_evidence, emission, emission, readings)
        return nan_unless(ok, evidence)

    @entry
    def filter(
        self, observations: ArrayLike, *, resets: ArrayLike | None = None
    ) -> states.Posterior:
        """The state at each step, given the readings so far."""
        return self._infer(states.filtered, observations, resets)

    @entry
    def predict(self, observations: ArrayLike, *, resets: ArrayLike | None = None) -> Array:
        """Filtered state probabilities `(..., time, states)`."""
        return self.filter(observations, resets=resets).probs

    @entry
    def smooth(
        self, observations: ArrayLike, *, resets: ArrayLike | None = None
    ) -> states.Posterior:
        """The state at each step, given the whole series. Never backtest with it."""
        return self._infer(states.smoothed, observations, resets)

    @entry
    def viterbi(self, observations: ArrayLike, *, resets: ArrayLike | None = None) -> states.Path:
        """The most probable path through each series."""
        return self._infer(states.likeliest, observations, resets)

    @entry
    def forecast(
        self, observations: ArrayLike, steps: int, *, resets: ArrayLike | None = None
    ) -> Array:
        """State probabilities `(..., steps, states)` after the end of the array."""
        now = self.filter(observations, resets=resets).last.probs
        return online.forecast(self.transition, now, steps)

    @entry
    def sample(
        self, key: Array, shape: tuple[int, ...], *, resets: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Simulate states of `shape`, which ends with time, and readings `(*shape, features)`."""
        chain_key, emission_key = jax.random.split(key)
        path = online.sample(chain_key, self.initial, self.transition, shape, resets=resets)
        return path, _emit(self.emission, emission_key, path)

    def _as_fitted(self, observations: ArrayLike) -> AnyArray:
        """Convert observations, and check their shape."""
        readings = as_floats(observations, "observations", gaps=True)
        features = self.means.shape[-1]
        if readings.ndim < 2 or readings.shape[-1] != features or readings.size == 0:
            wanted = f"(..., time, {features}) and not empty"
            raise ValueError(f"observations must be {wanted}; got {readings.shape}")
        return readings

    def _checked(self, observations: ArrayLike) -> tuple[AnyArray, Emission, Array | bool]:
        readings, emission = self._as_fitted(observations), self.emission
        ok = require_no_infinity(readings)
        if isinstance(emission, Categorical):
            ok &= require_counts(readings, emission.probs.shape[-1])
        elif isinstance(emission, Poisson):
            ok &= require_counts(readings)
        elif isinstance(emission.means, np.ndarray) and np.float64 in (
            readings.dtype,
            emission.means.dtype,
        ):
            # Removed before JAX rounds a large offset to float32.
            origin = emission.means[0].astype(readings.dtype)
            readings, emission = readings - origin, emission.replace(means=emission.means - origin)
        return readings, emission, ok

    def _infer[T](
        self, kernel: states.Kernel[T], observations: ArrayLike, resets: ArrayLike | None
    ) -> T:
        readings, emission, ok = self._checked(observations)
        evidence, chain_ok = Evidence.of(self.initial, self.transition, readings, resets, emission)
        infer = partial(states.infer, kernel, ok=ok & chain_ok)
        return _at_needed_precision(infer, emission, evidence)


def _at_needed_precision[T](function: Callable[..., T], emission: Emission, *args: Any) -> T:
    """`function(*args)`, in float64 if float32 would blur a narrow state far from the origin."""
    if isinstance(emission, Poisson | Categorical) or is_traced(args):
        return function(*args)
    means = emission.means
    if means.dtype == jax.dtypes.canonicalize_dtype(means.dtype):
        return function(*args)
    if (np.finfo(np.float32).eps * np.abs(means) < 0.01 * _widths(emission)).all():
        return function(*args)
    with untraced():
        return in_float64(function, *args)


def _widths(emission: Continuous) -> Floats:
    if isinstance(emission, StudentT):
        return np.asarray(emission.scales)
    if isinstance(emission, Gaussian):
        variances = np.asarray(emission.variances)
    else:
        variances = np.asarray(emission.covariances).diagonal(axis1=1, axis2=2)
    return np.asarray(np.sqrt(variances))


def require_counts(readings: AnyArray, limit: int | None = None) -> Array | bool:
    """`require` that every reading is missing, or a whole number from 0 up and under `limit`."""
    x = readings if is_traced(readings) else np.asarray(readings)
    ok = (x != x) | ((x >= 0) & (x < (limit or np.inf)) & (x == x.round()))
    reach = "up" if limit is None else f"to {limit - 1}"
    return require(ok, f"observations must be whole numbers from 0 {reach}")


@jax.jit
def _evidence(emission: Emission, observations: Array) -> Array:
    readings = observations.reshape(-1, *observations.shape[-2:]).transpose(1, 2, 0)
    emission = jax.tree.map(lambda leaf: leaf.astype(readings.dtype), emission)
    gaps = jnp.isnan(readings).all(1, keepdims=True)
    evidence = jnp.where(gaps, jnp.nan, jax.lax.map(emission.log_prob, readings))
    return evidence.transpose(2, 0, 1).reshape(*observations.shape[:-1], -1)


@jax.jit
def _emit(emission: Emission, key: Array, path: Array) -> Array:
    return emission.sample(key, path)
