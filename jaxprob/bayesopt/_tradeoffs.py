"""Several objectives: expected hypervolume improvement, in closed form (Yang et al., 2019).

The gain is a sum over the boxes that the front does not dominate. Each box gives a product, over
the objectives, of the integral along its side of the chance of a loss below that level. A model is
normal on its warped scale, so the integral takes the warp to be straight between close knots.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import AnyArray
from jaxprob._precision import exact_products
from jaxprob.bayesopt import _pareto, _search
from jaxprob.bayesopt._cube import Cube, Rows
from jaxprob.bayesopt._surrogate import Model
from jaxprob.bayesopt._warp import Warp

FEWEST_KNOTS, SPARE_KNOTS = 48, 12
BELOW_THE_BEST = 3.0
"""How far knots reach beyond the best loss, in standard deviations of the warped ones."""
NEAR, FAR, FAR_EVERY = (0.25, 0.1), (1.0, 1.0), 4
"""How far a reference lies beyond the front: in its extents, and of the way to the worst trial."""
GREEDY_SHARE = 0.1
"""A greedy step is taken only if it promises this share of what the boldest does."""
_WORST_TRADE, _LEAST_EXTENT = 0.05, 0.01
_TAIL = 1e-9
"""The weight of a slowly falling tail, which gives a slope to follow where the normal's is 0."""


class Boxes(NamedTuple):
    """What is not yet dominated.

    Attributes:
        knots: `(m, k)` rising warped losses.
        sides: `(m, k, boxes)` the loss for each unit of warped loss in the stretch below each knot,
            or 0 where that stretch is no part of the box's side.
    """

    knots: AnyArray
    sides: AnyArray

    @staticmethod
    def empty(objectives: int, points: int = 0, boxes: int = 0) -> "Boxes":
        """Zeros, with room for so many points of the front and so many boxes."""
        count = _grown(FEWEST_KNOTS, 2, points + SPARE_KNOTS)
        room = _grown(count * 4 ** (objectives - 2), 4, boxes)
        return Boxes(np.zeros((objectives, count)), np.zeros((objectives, count, room)))

    @staticmethod
    def under(front: Rows, reference: Rows, warps: list[Warp]) -> "Boxes":
        """The boxes below `reference`. Losses are on each model's scale of 0 to 1."""
        reference = np.array([w.within(end) for w, end in zip(warps, reference, strict=True)])
        front = front[(front < reference).all(axis=1)]
        lows, highs, _ = _pareto.undominated(front, reference)
        knots, sides = map(np.asarray, Boxes.empty(len(warps), len(front), len(lows)))
        for j, warp in enumerate(warps):
            needed = np.append(front[:, j], reference[j])
            ends = warp(needed.min()) - BELOW_THE_BEST, warp(reference[j])
            spare = warp.inverse(np.linspace(*ends, knots.shape[1] - len(needed), endpoint=False))
            levels = np.sort(np.append(needed, np.maximum(spare, -warp.below * (1 - 1e-12))))
            knots[j] = warp(levels)
            slopes = np.diff(levels) / np.maximum(np.diff(knots[j]), 1e-300)
            inside = (lows[:, j] < levels[:, None]) & (levels[:, None] <= highs[:, j])
            sides[j, :, : len(lows)] = inside * np.append(slopes[0], slopes)[:, None]
        return Boxes(knots, sides)


class Tradeoffs(NamedTuple):
    """Like `Beliefs`, for several objectives.

    Attributes:
        objectives: A model of each.
        boxes: Where a point would add to the front.
        leaders: `(GROUP_SIZE, d)` points of the front, around which to search.
        any_feasible: If false, only the chance of meeting the constraints counts.
    """

    objectives: tuple[Model, ...]
    constraints: tuple[tuple[Model, float], ...]
    clearance: AnyArray
    failure: Model | None
    boxes: Boxes
    leaders: AnyArray
    any_feasible: bool

    def score(self, x: Array, boldness: Array | float) -> Array:
        """Log of the expected gain in hypervolume times the chance of meeting every constraint."""

        def lengths(model: Model, knots: AnyArray, sides: AnyArray) -> tuple[Array, Array]:
            mean, std = _search.predict(model, x)
            spread = (boldness * std)[:, None]
            below = spread * _improvement((knots - mean[:, None]) / spread)
            return jnp.diff(below, prepend=0) @ sides, _search.log_worth(std, model.noise_std)

        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *self.objectives)
        sides, worth = jax.vmap(lengths)(stacked, *self.boxes)
        score = jnp.log(math.prod(jnp.unstack(sides)).sum(axis=-1) + 1e-300)  # type: ignore[union-attr]
        # A measurement is worth making if it teaches about any one objective.
        score += jnp.where(boldness < 1, 0, worth.max(axis=0))
        score = jnp.where(self.any_feasible, score, 0)
        return _search.with_chances(score, self.constraints, self.failure, x)

    def gain(self, score: Array) -> Array:
        """A score as a gain in hypervolume, on scales of 0 to 1; NaN until a trial is feasible."""
        return jnp.where(self.any_feasible, jnp.exp(score), jnp.nan)


@exact_products
def search(
    beliefs: Tradeoffs, cube: Cube, draws: Array, local_turn: Array, confined: Array | bool
) -> tuple[Array, Array]:
    """As `_search.search`, starting from all along the front."""
    tried = beliefs.objectives[0].posterior.x
    low = jnp.zeros((len(_search.GROUPS), tried.shape[1]), tried.dtype)
    points, near, far = _search.explore(beliefs, tried, beliefs.leaders, low, low + 1, cube, draws)
    refine = local_turn & (near.max() > far.max() + math.log(GREEDY_SHARE))
    return points[jnp.where(refine, near, far).argmax()], beliefs.gain(far.max())


def working_reference(front: Rows, count: int) -> Rows:
    """A reference for the step after `count` outcomes, for a `front` on scales of 0 to 1.

    Most steps fill in the front. The others look far beyond its ends, to find where it stops.
    """
    scaled = front / np.maximum(np.ptp(front, axis=0), _LEAST_EXTENT**2)
    # An end that gains next to nothing in one loss, at great cost in another, is not counted.
    core = front[_pareto.front(scaled + _WORST_TRADE * scaled.sum(axis=1, keepdims=True))]
    worst, extent = core.max(axis=0), np.maximum(np.ptp(core, axis=0), _LEAST_EXTENT)
    beyond, outward = FAR if count % FAR_EVERY == 0 else NEAR
    reference: Rows = worst + beyond * extent + outward * np.maximum(1 - worst, 0)
    return reference


def _grown(size: int, factor: int, needed: int) -> int:
    """One of a few sizes, since each is compiled."""
    return size if size >= needed else _grown(size * factor, factor, needed)


def _improvement(z: Array) -> Array:
    """`E[max(z + normal, 0)]`, and the tail."""
    normal = z * jax.lax.erfc(-z / math.sqrt(2)) / 2 + jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return normal + _TAIL * jnp.exp(jnp.arcsinh(z))
