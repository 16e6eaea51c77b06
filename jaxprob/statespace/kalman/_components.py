"""The parts of a structural model, its ordinary form, and a likelihood that is quick to fit.

The state is the level, any slope, any ARMA noise, and a pair for each harmonic of each season.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from jaxprob._arrays import Floats
from jaxprob.statespace.kalman.model import LinearGaussian

DIFFUSE = 1e7
"""The variance of an unknown starting state, in units of the noise's."""


class Parameters(NamedTuple):
    """The variances of the shocks to each part, and the ARMA coefficients."""

    level: Any
    slope: Any
    seasons: Any
    noise: Any
    ar: Any
    ma: Any


class Layout(NamedTuple):
    """Which parts there are. Each season has its period, and the harmonics that are its own."""

    level: bool
    slope: bool
    seasons: tuple[tuple[float, tuple[int, ...]], ...]
    arma: tuple[int, int]

    @property
    def num_trend(self) -> int:
        """The states of the level and slope."""
        return 1 + self.slope

    @property
    def num_arma(self) -> int:
        """The states of the noise: none if it is white."""
        return max(self.arma[0], self.arma[1] + 1) if any(self.arma) else 0

    def waves(self) -> list[tuple[int, float, int]]:
        """For each harmonic: its season, its angle a step, and its number of states."""
        return [
            (season, 2 * math.pi * harmonic / period, 1 if 2 * harmonic == period else 2)
            for season, (period, harmonics) in enumerate(self.seasons)
            for harmonic in harmonics
        ]

    def owners(self) -> list[int]:
        """The season of each seasonal state."""
        return [season for season, _, size in self.waves() for _ in range(size)]

    def sinusoids(self, steps: int) -> Floats:
        """`(steps, seasonal states)` how each one's starting value shows at each step."""
        times = np.arange(steps)
        pairs = ((np.cos(a * times), np.sin(a * times))[:size] for _, a, size in self.waves())
        return np.reshape([column for pair in pairs for column in pair], (-1, steps)).T


def stationary(unbounded: Array) -> Array:
    """Autoregressive coefficients from any numbers, through partial autocorrelations."""
    coefficients = unbounded[:0]
    for partial in jnp.tanh(unbounded):
        coefficients = jnp.append(coefficients - partial * coefficients[::-1], partial)
    return coefficients


def moving_states(layout: Layout, values: Parameters, diffuse: Any) -> tuple[Array, Array, Array]:
    """For the trend and the ARMA noise: the transition, and the shocks' and first covariances."""
    count, size = layout.num_trend, layout.num_arma
    trend = jnp.triu(jnp.ones((count, count))), jnp.diag(jnp.array(values[:2])[:count])
    parts = [(*trend, diffuse * jnp.eye(count))]
    if size:  # Harvey's form, started from its stationary distribution.
        transition = jnp.eye(size, k=1).at[: len(values.ar), 0].set(values.ar)
        loading = jnp.zeros(size).at[: len(values.ma) + 1].set(jnp.append(1, values.ma))
        shocks = values.noise * jnp.outer(loading, loading)
        settled = jnp.linalg.solve(
            jnp.eye(size**2) - jnp.kron(transition, transition), shocks.ravel()
        )
        parts.append((transition, shocks, settled.reshape(size, size)))
    transition, shocks, first = (jax.scipy.linalg.block_diag(*x) for x in zip(*parts, strict=True))
    return transition, shocks, first


def readout(layout: Layout) -> dict[str, Floats]:
    """For each part, the row that picks it from the state."""
    moving, owners = layout.num_trend + layout.num_arma, np.array(layout.owners())
    unit = np.eye(moving + len(owners))
    rows = {"level": unit[0]} | ({"slope": unit[1]} if layout.slope else {})
    is_first = np.array([place == 0 for *_, size in layout.waves() for place in range(size)])
    for season, (period, _) in enumerate(layout.seasons):
        rows[f"season {period:g}"] = unit[moving:][(owners == season) & is_first].sum(axis=0)
    return rows | ({"noise": unit[layout.num_trend]} if layout.num_arma else {})


def as_model(
    layout: Layout, values: Parameters, moving: tuple[Any, ...], centre: float, diffuse: float
) -> LinearGaussian:
    """The model in the form that `filter` takes, given the result of `moving_states`."""
    turns = (
        np.array([[math.cos(a), math.sin(a)], [-math.sin(a), math.cos(a)]])[:size, :size]
        for _, a, size in layout.waves()
    )
    owners, (transition, shocks, first) = layout.owners(), moving
    shocks, first = (
        block_diag(shocks, *values.seasons[owners]),
        block_diag(first, *[diffuse] * len(owners)),
    )
    emission = sum(row for name, row in readout(layout).items() if name != "slope")
    fields: tuple[Any, ...] = (
        centre * np.eye(len(first))[0],
        first if layout.num_arma > 1 else first.diagonal(),
        block_diag(transition, *turns),
        shocks if layout.arma[1] else shocks.diagonal(),
        np.atleast_2d(emission),
        np.atleast_1d(0.0 if layout.num_arma else values.noise),
    )
    return LinearGaussian(*fields)


def log_likelihood(
    layout: Layout, values: Parameters, columns: Array, y: Array
) -> tuple[Array, tuple[Array, Array]]:
    """One series' log likelihood, and its last state's mean and covariance. It needs float64.

    Seen from a frame that turns with it, a harmonic is a regression on a sinusoid whose
    coefficient drifts. So most states stand still, and a step costs their number squared, where
    the general filter's costs its cube.

    Args:
        layout: Static.
        values: In the units of `y`, which should be about those of its noise.
        columns: `(time, states)` the `sinusoids`, and then any regressors.
        y: `(time,)`, NaN in a gap.
    """
    transition, shocks, first = moving_states(layout, values, DIFFUSE)
    moving, still = len(transition), columns.shape[1]
    drift = (
        jnp.zeros(still)
        .at[: len(layout.owners())]
        .set(values.seasons[np.array(layout.owners(), int)])
    )
    shocks = jax.scipy.linalg.block_diag(shocks, jnp.diag(drift))
    first = jax.scipy.linalg.block_diag(first, DIFFUSE * jnp.eye(still))
    seen_states = np.isin(np.arange(moving), (0, layout.num_trend))
    rows = jnp.hstack([jnp.broadcast_to(seen_states, (len(y), moving)), columns])
    noise = 0 if layout.num_arma else values.noise
    change = jnp.pad(transition - jnp.eye(moving), ((0, still), (0, 0)))

    def moved(x: Array) -> Array:
        """The transition, applied to the columns of `x`. Small products are quicker written out."""
        sources = range(1, moving)  # The level moves nothing.
        return x + sum(change[:, i, None] * x[i] for i in sources)

    def step(state: tuple[Array, Array], now: tuple[Array, Array, Array]) -> Any:
        (mean, cov), (row, reading, seen) = state, now
        shared = (cov * row).sum(axis=1)
        variance, error = (shared * row).sum() + noise, reading - (mean * row).sum()
        weight = seen / variance
        mean = moved((mean + shared * (weight * error))[:, None])[:, 0]
        cov = moved(moved(cov - weight * jnp.outer(shared, shared)).T) + shocks
        return (mean, cov), (variance, error)

    seen = ~jnp.isnan(y)
    start = jnp.zeros(len(first)), first
    last, (variances, errors) = jax.lax.scan(step, start, (rows, jnp.nan_to_num(y), seen))
    terms = jnp.log(2 * math.pi * variances) + errors**2 / variances
    return -0.5 * jnp.where(seen, terms, 0).sum(), last
