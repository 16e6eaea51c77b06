"""Learn a wear chain's parameters by EM, from the index and the failures together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxprob._arrays import Floats
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.wear.chain import WearChain
from jaxprob.statespace.wear.lanes import Divide, Lanes, alone, summed
from jaxprob.statespace.wear.parameters import PACES, Parameters, Reading

# A change of pace is so well hidden that plain EM barely moves its rate, so it takes longer steps.
_OVERSTEP = 6


class FittedWear(NamedTuple):
    """The result of `fit_em`."""

    parameters: Parameters
    converged: bool


def fit_em(
    start: Parameters,
    lanes: Lanes,
    *,
    max_iters: int = 12,
    tol: float = 0.15,
    divide: Divide = alone,
) -> FittedWear:
    """Improve `start`, until a step gains less log likelihood than `tol` for each life."""
    parameters, reached = start, -np.inf
    least_gain = tol * np.sum(lanes.resets & lanes.real)
    for _ in range(max_iters):
        chain = jax.tree.map(np.float32, parameters).chain()
        expected = summed(_expect, chain, lanes, divide)
        gain, reached = expected.log_likelihood - reached, expected.log_likelihood
        parameters = _maximise(parameters, expected)
        if gain < least_gain:
            break
    return FittedWear(jax.tree.map(np.float32, parameters), bool(gain < least_gain))


@jax.jit
def _expect(chain: WearChain, lanes: Any) -> Any:
    def emit(now: Any) -> Array:
        return jnp.where(now.real, chain.log_likelihood(now.reading, now.failed), 0)

    def collect(now: Any, probs: Array) -> Array:
        read, value = ~jnp.isnan(now.reading), chain.tamed(now.reading)
        columns = jnp.column_stack([now.real, now.failed, read, value, value**2])
        return jnp.matmul(probs, columns, precision="highest")

    starts, states = lanes.resets & lanes.real, len(chain.initial)
    return passes.expect(chain.markov, emit, collect, lanes, lanes.resets, starts, states)


def _maximise(p: Parameters, expected: Any) -> Parameters:
    """The M step. Small pseudo-counts keep what the data barely touch near where it was."""
    shape, absent = (PACES, 1 + p.has_episodes, len(p.heights)), (0, 1 - p.has_episodes)
    totals = np.pad(expected.statistics.reshape(*shape, -1).sum(0), [absent, (0, 0), (0, 0)])
    (steps, failures, *moments), moves = (
        np.moveaxis(totals, -1, 0),
        expected.moves.reshape(shape * 2),
    )
    readings = (_fit_reading(old, p.heights, *moments[i::2]) for i, old in enumerate(p.readings))
    p = _fit_risk(p.replace(readings=tuple(readings)), steps.sum(0), failures.sum(0))
    episodes = np.pad(moves.sum((0, 2, 3, 5)), absent) + np.array([[10, 0.1], [1, 4]])
    begin, end = episodes[[0, 1], [1, 0]] / episodes.sum(1)
    early = np.arange(shape[2]) < 0.4 * shape[2]
    first = (expected.starts.reshape(shape).sum(1) + 1e-3) * early
    p = p.replace(
        episode_rates=np.array([min(begin, 0.05), max(end, 0.1)]), first=first / first.sum()
    )
    return _fit_paces(p, moves.sum((1, 4)))


def _fit_reading(
    old: Reading, heights: Floats, count: Floats, total: Floats, squares: Floats
) -> Reading:
    if count.sum() < 1:
        return old
    precision = 1 / old.moments(heights)[1][0]
    excess = total - count * old.slope * heights
    offset = precision @ excess[0] / (precision @ count[0])
    shift = (excess[1] - count[1] * offset).sum() / (count[1].sum() + 1)
    means = old.replace(offset=offset, episode_shift=shift).moments(heights)[0]
    scatter = squares - 2 * means * total + count * means**2
    design = np.stack([np.ones_like(heights), heights**2])
    weighted = design * precision**2
    fitted = np.linalg.lstsq(weighted * count[0] @ design.T, weighted @ scatter[0])[0]
    variances = np.maximum(fitted, [0.1, 0.002])
    extra = (scatter[1] - count[1] * (variances @ design)).sum() / (count[1].sum() + 1)
    return Reading(old.slope, offset, variances[0], variances[1], shift, max(extra, 0.05))


def _fit_risk(p: Parameters, steps: Floats, failures: Floats) -> Parameters:
    """Share failures between the two causes, and fit smooth log odds of wear by Newton's method."""
    log_odds, sudden, size = p.log_odds, p.sudden_risk, len(p.log_odds)
    bends = np.diff(np.eye(size), 2, axis=0)
    penalty = size**3 / 150 * bends.T @ bends + 1e-4 * np.eye(size)
    for _ in range(5):
        risk = scipy.special.expit(log_odds)
        by_wear = failures[1:] * risk / (risk + sudden * (1 - risk))
        sudden = (failures.sum() - by_wear.sum() + 0.5) / (steps.sum() + 1)
        curvature = np.diag(steps[1:] * risk * (1 - risk)) + penalty
        move = np.linalg.solve(curvature, by_wear - steps[1:] * risk - penalty @ log_odds)
        log_odds = log_odds + move / max(1, np.abs(move).max() / 3)
    return p.replace(log_odds=np.minimum(np.maximum.accumulate(log_odds), 5), sudden_risk=sudden)


def _fit_paces(p: Parameters, moves: Floats) -> Parameters:
    levels = np.arange(len(p.heights))
    rise = levels - levels[:, None]
    # Jumps from near the top are cut short, and would make the pace look slow.
    free = (levels > 0) & (levels + p.tries[:, None] <= levels[-1])
    climbs = moves.sum(2) * free[..., None] * (rise >= 0)
    successes, tries = (climbs * rise).sum((1, 2)), p.tries * climbs.sum((1, 2))
    worn = moves[:, 1:, :, 1:].sum((1, 3))
    chances = worn.sum(1) @ (np.minimum(p.tries * p.success, 1) * np.r_[1, [2] * (PACES - 2), 1])
    change = (worn.sum() - worn.trace() + 1) / (p.change_of_pace * chances + 1)
    return p.replace(
        success=np.minimum((successes + 10) / (tries + 10 / p.success), 0.98),
        onset=(moves[:, 0, :, 1:].sum((0, 2)) + 1) / (moves[:, 0].sum() + 2 * PACES),
        change_of_pace=np.clip(p.change_of_pace * change**_OVERSTEP, 2e-3, 0.15),
    )
