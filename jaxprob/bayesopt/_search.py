"""From fitted models to the next point: log expected improvement, maximised near and far."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from jaxprob._arrays import AnyArray
from jaxprob._precision import exact_products
from jaxprob.bayesopt._acquisition import climb, log_improvement
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._surrogate import Model


class Group(NamedTuple):
    """How one start's candidates are made from the best point so far."""

    local: bool  # Confined to the trust region, and scored greedily.
    share: float  # Of the coordinates that change; at least one to three do.
    decades: float  # The range of step sizes; 0 draws the changed coordinates anew.
    relaxed: bool  # Integers follow the gradient too, and are rounded afterwards.


GROUPS = (
    Group(False, 1.0, 0, True),
    Group(False, 1.0, 0, False),
    Group(False, 0.5, 0, True),
    Group(False, 0.0, 0, False),
    Group(False, 0.0, 1, False),
    Group(False, 0.5, 3, True),
    Group(True, 0.0, 1, False),
    Group(True, 0.5, 3, True),
)
GROUP_SIZE = 32
CLIMB_EVALS = 18
GREED = 0.3
"""A local step multiplies the model's standard deviation by this."""
WORTHWHILE = 1e-6
"""The gain, in standard deviations of the outcome, below which local steps stop."""
SAME_POINT, BESIDE_PENDING = 1e-6, 0.02
"""Distances in the cube that a suggestion keeps from finished and from pending trials."""


class Scorer(Protocol):
    """What a search needs of the beliefs about one objective, or several."""

    @property
    def clearance(self) -> AnyArray: ...
    def score(self, x: Array, boldness: Array | float) -> Array: ...
    def gain(self, score: Array) -> Array: ...


class Beliefs(NamedTuple):
    """What is known about the trials. All models share the same rows.

    Attributes:
        objective: To minimise.
        constraints: Models, each with the value in [0, 1] that it must not exceed.
        eligible: Rows that may count as the best so far, if feasible.
        clearance: The distance that a suggestion must keep from each row.
        failure: A model of outcomes that are 1 for a failed trial and 0 for the others.
    """

    objective: Model
    constraints: tuple[tuple[Model, float], ...]
    eligible: AnyArray
    clearance: AnyArray
    failure: Model | None = None

    def standings(self) -> Array:
        """Each trial's smoothed value; infinite unless it is eligible and feasible."""
        feasible = self.objective.posterior.mask & self.eligible
        for model, limit in self.constraints:
            feasible &= model.posterior.mask & (model.means <= model.warp(limit))
        return jnp.where(feasible, self.objective.means, jnp.inf)

    def score(self, x: Array, boldness: Array | float) -> Array:
        """Log of the expected improvement times the chance of meeting every constraint."""
        best = self.standings().min()
        mean, std = predict(self.objective, x)
        score = log_improvement(jnp.where(best < jnp.inf, best, 0) - mean, boldness * std)
        score += jnp.where(boldness < 1, 0, log_worth(std, self.objective.noise_std))
        return with_chances(jnp.where(best < jnp.inf, score, 0), self.constraints, self.failure, x)

    def gain(self, score: Array) -> Array:
        """A score as an improvement on the [0, 1] scale; NaN until a trial is feasible."""
        best, warp = self.standings().min(), self.objective.warp
        gain: Array = warp.inverse(best) - warp.inverse(best - jnp.exp(score))
        return jnp.where(best < jnp.inf, gain, jnp.nan)


def draws_shape(dimensions: int) -> tuple[int, ...]:
    """The shape of the uniform numbers that `search` needs."""
    return 2, len(GROUPS), GROUP_SIZE, dimensions + 1


@exact_products
def search(
    beliefs: Beliefs, cube: Cube, draws: Array, local_turn: Array, confined: Array | bool
) -> tuple[Array, Array]:
    """Return the next point of the cube, and the expected improvement of the best global one.

    Args:
        beliefs: The models.
        cube: The space.
        draws: Uniform numbers of shape `draws_shape`.
        local_turn: Whether to take the greedy local step, if it promises anything.
        confined: Whether the other steps also stay inside the trust region.
    """
    x, leader = beliefs.objective.posterior.x, beliefs.standings().argmin()
    local, centre = jnp.array([group.local for group in GROUPS]), jnp.clip(x[leader], 0, 1)
    reach = jnp.where((local | confined)[:, None], _trust_region(beliefs, cube, leader), 1)
    low, high = jnp.maximum(centre - reach, 0), jnp.minimum(centre + reach, 1)
    points, near, far = explore(beliefs, x, centre, low, high, cube, draws)
    # A gain that noise would hide is not worth a greedy step.
    least_gain = jnp.maximum(WORTHWHILE, beliefs.objective.noise_std / 3)
    refine = local_turn & (near.max() > jnp.log(least_gain))
    return points[jnp.where(refine, near, far).argmax()], beliefs.gain(far.max())


def explore(
    beliefs: Scorer, x: Array, centre: AnyArray, low: Array, high: Array, cube: Cube, draws: Array
) -> tuple[Array, Array, Array]:
    """Climb from each group's best candidate.

    Args:
        beliefs: What to maximise.
        x: The trials so far.
        centre: What the candidates are made from: one point, or one for each in a group.
        low: `(groups, d)` bounds.
        high: Likewise.
        cube: The space.
        draws: Uniform numbers of shape `draws_shape`.

    Returns:
        Each group's point; the scores of the greedy groups; and those of the others.
    """
    groups = Group._make(map(jnp.array, zip(*GROUPS, strict=True)))
    local, relaxed = jnp.asarray(groups.local), jnp.asarray(groups.relaxed)
    boldness = jnp.where(local, GREED, 1).astype(x.dtype)

    def judge(points: Array) -> tuple[Array, Array]:
        """Snap `(groups, m, d)` points, and keep each group's best new one."""
        points = cube.snap(points)
        flat = points.reshape(-1, x.shape[1])
        distances = jnp.sum((flat.T[:, :, None] - x.T[:, None]) ** 2, axis=0)
        repeated = jnp.any(distances < beliefs.clearance**2, axis=1)
        scores = beliefs.score(flat, jnp.repeat(boldness, points.shape[1]))
        scores = jnp.where(repeated | jnp.isnan(scores), -jnp.inf, scores).reshape(len(GROUPS), -1)
        return points[jnp.arange(len(GROUPS)), scores.argmax(axis=1)], scores.max(axis=1)

    def ascend(start: Array, low: Array, high: Array, boldness: Array, relaxed: Array) -> Array:
        fixed = cube.categorical | ~cube.varies | (cube.discrete & ~relaxed)
        low, high = jnp.where(fixed, start, low), jnp.where(fixed, start, high)
        return climb(lambda p: beliefs.score(p, boldness), start, low, high, CLIMB_EVALS).x

    scatter = jax.vmap(_candidates, (0, 1, 0, 0, None, None))
    starts, _ = judge(scatter(groups, draws, low, high, centre, cube))
    peaks = jax.vmap(ascend)(starts, low, high, boldness, relaxed)
    points, scores = judge(jnp.stack([peaks, starts], axis=1))
    return points, jnp.where(local, scores, -jnp.inf), jnp.where(local, -jnp.inf, scores)


@exact_products
def rank(beliefs: Scorer, cube: Cube, x: Array) -> tuple[Array, Array, Array]:
    """Score listed points for a global and a greedy step, and give their expected improvement."""
    # A category tried once or twice is written off too soon unless the model's doubt is doubled.
    bold = jnp.where(cube.categorical.any(), 2.0, 1.0)
    far, near, plain = jax.vmap(beliefs.score, (None, 0))(x, jnp.array([bold, GREED, 1.0]))
    return far, near, beliefs.gain(plain)


def predict(model: Model, x: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of the warped outcome, without its noise."""
    mean, variance = model.posterior.moments(x)
    return mean, jnp.sqrt(variance + float(np.finfo(x.dtype).eps))


def log_worth(std: Array, noise_std: Array) -> Array:
    """Log of a discount for a noisy value, which teaches little where the mean is known."""
    total = jnp.sqrt(std**2 + noise_std**2)
    return jnp.log(std**2 / (total * (total + noise_std)))


def with_chances(
    score: Array, constraints: tuple[tuple[Model, float], ...], failure: Model | None, x: Array
) -> Array:
    """Add to a log score the log chances of meeting each constraint, and of not failing."""
    for model, limit in constraints:
        mean, std = predict(model, x)
        score += log_ndtr((model.warp(limit) - mean) / std)
    if failure is None:
        return score
    # Where nothing is to be gained the score is hugely negative. Still, failing is worse.
    softened = jnp.maximum(score, -15) - jnp.log1p(jnp.maximum(-15 - score, 0))
    return softened + _log_chance_of_success(failure, x)


def _log_chance_of_success(model: Model, x: Array) -> Array:
    """The GP learns which parameters cause failures, but is too smooth for a sharp edge.

    So a point must also be twice as far from any failure as from a success, in the GP's length
    scales, and not right beside one. Failures that the GP puts down to chance do not count.
    """
    mean, std = predict(model, x)
    succeeded = model.posterior.mask & (model.posterior.y < model.warp(0.5))
    failed = model.posterior.mask & ~succeeded & (model.means > model.warp(0.25))
    squares = model.posterior.kernel.squared_distances(x, model.posterior.x) + 1e-30  # type: ignore[attr-defined]
    to_failure, to_success = (
        jnp.min(squares, 1, where=rows, initial=1e30) for rows in (failed, succeeded)
    )
    odds = 40 * (jnp.log(to_failure) - jnp.log(4 * to_success + 1e-5))
    return log_ndtr((model.warp(0.5) - mean) / std) + jax.nn.log_sigmoid(odds)


def _trust_region(beliefs: Beliefs, cube: Cube, leader: Array) -> Array:
    """Half-widths in proportion to the length scales. They halve every 8 trials without a gain."""
    rates = jnp.where(cube.varies, beliefs.objective.posterior.kernel.rates, 1)  # type: ignore[attr-defined]
    shape = jnp.sqrt(jnp.exp(jnp.mean(jnp.log(rates), where=cube.varies)) / rates)
    # A few short length scales among many long ones must not freeze the parameters that matter.
    shape = jnp.maximum(shape, 0.5)
    stalled = jnp.sum(beliefs.eligible & (jnp.arange(len(beliefs.eligible)) > leader))
    return jnp.where(cube.categorical, 1, 0.2 * shape / (1 << stalled // 8 % 4))


def _candidates(
    group: Group, draws: Array, low: Array, high: Array, centre: AnyArray, cube: Cube
) -> Array:
    (where, which), (count, size) = draws[..., :-1], draws[..., -1:]
    changed = which < jnp.maximum(group.share, (1 + 2 * count) / cube.varies.sum())
    step = (where - 0.5) * (high - low) * 10 ** (-group.decades * size)
    anew = cube.categorical | (group.decades == 0)
    moved = jnp.where(anew, low + where * (high - low), jnp.clip(centre + step, low, high))
    return jnp.where(changed, moved, centre)
