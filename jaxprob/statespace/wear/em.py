"""Learn a `WearChain` by EM, from the index and the failures together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special, stats

from jaxprob._arrays import Floats, padded_size
from jaxprob.statespace.hmm import passes
from jaxprob.statespace.wear.chain import WearChain
from jaxprob.statespace.wear.index import noise, run_ups
from jaxprob.statespace.wear.lives import Lives

_PACES = 4
# Every move keeps this chance, so that no run of odd readings can mislead the filter for good.
_ANY_MOVE = 1e-10
_LANES = 128


class _Parameters(NamedTuple):
    """The few numbers behind a chain. A pace's jump is binomial, in `tries` and `success`."""

    heights: Floats
    tries: Any
    success: Floats
    onset: Floats
    change_of_pace: float
    first: Floats
    episode_rates: Floats
    episode: tuple[float, float]
    noise: tuple[float, float, float]
    log_odds: Floats
    sudden: float
    credence: float


def fit_chain(
    index: Floats,
    lives: Lives,
    *,
    num_levels: int | None = None,
    max_iters: int = 12,
    tol: float = 0.15,
) -> WearChain:
    """Fit a chain to a `(time, units)` damage index whose noise is about 1.

    Args:
        index: As `Index.predict` gives it. At least one failure must follow a rise in it.
        lives: The units' histories.
        num_levels: By default from 20 to 64, and more where wear is slow.
        max_iters: The most EM steps.
        tol: Stop once a step gains less log likelihood than this for each life.
    """
    parameters = _start(index, lives, num_levels)
    data = _packed(index, lives)
    least_gain, reached = tol * lives.starts.sum(), -np.inf
    for _ in range(max_iters):
        expected = jax.tree.map(lambda x: np.asarray(x, float), _expect(_build(parameters), *data))
        gain, reached = expected.log_likelihood - reached, expected.log_likelihood
        parameters = _maximise(parameters, expected)
        if gain < least_gain:
            break
    return _build(parameters).replace(converged=bool(gain < least_gain))


def _packed(index: Floats, lives: Lives) -> list[Any]:
    """Lay the watched steps end to end in a fixed number of lanes: no idle work, few compiles."""
    index, failed, starts = (
        np.asarray(x).T[lives.watched.T] for x in (index, lives.failed, lives.starts)
    )
    first = np.flatnonzero(starts)
    lengths = np.diff(first, append=len(starts))
    lanes = min(_LANES, padded_size(len(starts) // int(lengths.max())))
    filled, places = np.zeros(lanes, int), np.empty((2, len(first)), int)
    for life in np.argsort(-lengths, kind="stable"):
        lane = filled.argmin()
        places[:, life] = filled[lane], lane
        filled[lane] += lengths[life]
    step, lane = np.repeat(places - [first, 0 * first], lengths, axis=1)

    def laid_out(values: Any, padding: Any) -> Array:
        grid = np.full((padded_size(int(filled.max())), lanes), padding)
        grid[step + np.arange(len(starts)), lane] = values
        return jnp.asarray(grid)

    real = laid_out(True, False)
    data = laid_out(index, np.nan), laid_out(failed, False), real
    return [data, laid_out(starts, True), laid_out(starts, False)]


@jax.jit
def _expect(chain: WearChain, data: Any, resets: Array, starts: Array) -> Any:
    def emit(now: tuple[Array, Array, Array]) -> Array:
        index, failed, real = now
        return jnp.where(real, chain.log_likelihood(index, failed), 0)

    def collect(now: tuple[Array, Array, Array], probs: Array) -> Array:
        index, failed, real = now
        read, value = ~jnp.isnan(index), chain.tamed(index)
        columns = jnp.stack([real, failed, read, value, value**2], axis=1)
        return jnp.matmul(probs, columns, precision="highest")

    return passes.expect(chain.markov, emit, collect, data, resets, starts, len(chain.initial))


def _start(index: Floats, lives: Lives, num_levels: int | None) -> _Parameters:
    """Size the levels and the paces from how high and how fast the index rose before failures."""
    seen = run_ups(index, lives)
    top = 1.2 * np.quantile(seen.heights, 0.9)
    # Levels are spaced geometrically, over as many e-folds as rise clear of the noise.
    folds = np.clip(2 * np.log(top / 2.5), 1.5, 5)
    slow, fast = np.quantile(seen.growth_times, [0.9, 0.1])
    durations = np.geomspace(1.1 * slow, fast / 1.1, _PACES) * 0.8 * folds / -np.expm1(-folds)
    levels = num_levels or int(np.clip(4 * round(np.median(durations) / 10), 20, 64))
    heights = top * np.expm1(np.linspace(0, folds, levels)) / np.expm1(folds)
    tries = np.ceil(1.1 * (levels - 1) / durations).astype(int)
    failures, steps = lives.failed.sum(), lives.watched.sum()
    sound_steps = max(float(steps / len(seen.heights) - np.median(durations)), 3)
    steepness = 1.3 / max(float(np.log(seen.heights).std()), 0.05 + 0.5 / len(seen.heights))
    log_odds = steepness * np.log(heights[1:] / np.median(seen.heights))
    correlation = max(0, 1 - noise(index, lag=1) ** 2)
    first = np.tile(np.where(np.arange(levels) < levels // 3, 1e-3, 0), (_PACES, 1))
    first[:, 0] = 1
    return _Parameters(
        heights=heights,
        tries=tries,
        success=(levels - 1) / durations / tries,
        onset=np.full(_PACES, 1 / sound_steps / _PACES),
        change_of_pace=0.03,
        first=first / first.sum(),
        episode_rates=np.array([0.01, 0.2]),
        episode=(0.0, 4.0),
        noise=(0.0, 1.0, 0.01),
        log_odds=np.clip(log_odds - np.log(durations.mean() / levels) - 1, -30, 3),
        sudden=max(float(failures - len(seen.heights)), 0.5) / int(steps),
        credence=float(np.clip((1 - correlation) / (1 + correlation), 0.3, 0.7)),
    )


def _build(p: _Parameters) -> WearChain:
    levels, paces = np.arange(len(p.heights)), np.arange(_PACES)
    rise, tries, success = (
        levels - levels[:, None],
        p.tries[:, None, None],
        p.success[:, None, None],
    )
    climbs = stats.binom.pmf(rise, tries, success)
    climbs[..., -1] = stats.binom.sf(rise[:, -1] - 1, tries[..., 0], success[..., 0])
    speeds = p.tries * p.success
    neighbours = np.abs(paces - paces[:, None]) == 1
    changes = np.eye(_PACES) + neighbours * p.change_of_pace * np.minimum(speeds, 1)[:, None]
    wear = np.einsum("plm,pq->plqm", climbs, changes / changes.sum(1, keepdims=True))
    wear[:, 0] = 0
    wear[:, 0, paces, np.clip(speeds.round(), 1, levels[-1]).astype(int)] = p.onset
    wear[paces, 0, paces, 0] = 1 - p.onset.sum()
    begin, end = p.episode_rates
    episodes = np.array([[1 - begin, begin], [end, 1 - end]])
    initial = np.einsum("pl,e->pel", p.first, [end, begin]).ravel() + _ANY_MOVE
    transition = np.einsum("plqm,ef->pelqfm", wear, episodes).reshape(len(initial), -1) + _ANY_MOVE
    offset, variance, relative_variance = p.noise
    arrays = {
        "initial": initial / initial.sum(),
        "transition": transition / transition.sum(1, keepdims=True),
        "means": offset + p.heights + np.array([[0], [p.episode[0]]]),
        "variances": variance + relative_variance * p.heights**2 + np.array([[0], [p.episode[1]]]),
        "wear_risk": np.append(0, special.expit(p.log_odds)),
        "sudden_risk": p.sudden,
        "credence": p.credence,
    }
    return WearChain(
        **jax.device_put({k: np.float32(v) for k, v in arrays.items()}), converged=False
    )


def _maximise(p: _Parameters, expected: Any) -> _Parameters:
    """The M step. Small pseudo-counts keep what the data barely touch near where it was."""
    shape = (_PACES, 2, len(p.heights))
    steps, failures, *moments = np.moveaxis(expected.statistics.reshape(*shape, -1).sum(0), -1, 0)
    moves = expected.moves.reshape(*shape, *shape)
    p = _fit_risk(_fit_readings(p, *moments), steps.sum(0), failures.sum(0))
    episodes = moves.sum((0, 2, 3, 5)) + np.array([[10, 0.1], [1, 4]])
    begin, end = episodes[[0, 1], [1, 0]] / episodes.sum(1)
    early = np.arange(shape[2]) < 0.4 * shape[2]
    first = (expected.starts.reshape(shape).sum(1) + 1e-3) * early
    p = p._replace(
        episode_rates=np.array([min(begin, 0.05), max(end, 0.1)]), first=first / first.sum()
    )
    return _fit_paces(p, moves.sum((1, 4)))


def _fit_readings(p: _Parameters, count: Floats, total: Floats, squares: Floats) -> _Parameters:
    _, variance, relative_variance = p.noise
    precision = 1 / (variance + relative_variance * p.heights**2)
    excess = total - count * p.heights
    offset = precision @ excess[0] / (precision @ count[0])
    shift = (excess[1] - count[1] * offset).sum() / (count[1].sum() + 1)
    means = offset + p.heights + np.array([[0], [shift]])
    scatter = squares - 2 * means * total + count * means**2
    design = np.stack([np.ones_like(precision), p.heights**2])
    weighted = design * precision**2
    fitted = np.linalg.lstsq(weighted * count[0] @ design.T, weighted @ scatter[0])[0]
    variances = np.maximum(fitted, [0.1, 0.002])
    extra = (scatter[1] - count[1] * (variances @ design)).sum() / (count[1].sum() + 1)
    return p._replace(noise=(offset, *variances), episode=(shift, max(extra, 0.05)))


def _fit_risk(p: _Parameters, steps: Floats, failures: Floats) -> _Parameters:
    """Share failures between the two causes, and fit smooth log odds of wear by Newton's method."""
    log_odds, sudden, size = p.log_odds, p.sudden, len(p.log_odds)
    bends = np.diff(np.eye(size), 2, axis=0)
    penalty = size**3 / 150 * bends.T @ bends + 1e-4 * np.eye(size)
    for _ in range(5):
        risk = special.expit(log_odds)
        by_wear = failures[1:] * risk / (risk + sudden * (1 - risk))
        sudden = (failures.sum() - by_wear.sum() + 0.5) / (steps.sum() + 1)
        curvature = np.diag(steps[1:] * risk * (1 - risk)) + penalty
        move = np.linalg.solve(curvature, by_wear - steps[1:] * risk - penalty @ log_odds)
        log_odds = log_odds + move / max(1, np.abs(move).max() / 3)
    return p._replace(log_odds=np.minimum(np.maximum.accumulate(log_odds), 5), sudden=sudden)


def _fit_paces(p: _Parameters, moves: Floats) -> _Parameters:
    levels = np.arange(len(p.heights))
    rise = levels - levels[:, None]
    # Jumps from near the top are cut short, and would make the pace look slow.
    free = (levels > 0) & (levels + p.tries[:, None] <= levels[-1])
    climbs = moves.sum(2) * free[..., None] * (rise >= 0)
    successes, tries = (climbs * rise).sum((1, 2)), p.tries * climbs.sum((1, 2))
    worn = moves[:, 1:, :, 1:].sum((1, 3))
    chances = worn.sum(1) @ (np.minimum(p.tries * p.success, 1) * np.r_[1, [2] * (_PACES - 2), 1])
    return p._replace(
        success=np.minimum((successes + 10) / (tries + 10 / p.success), 0.98),
        onset=(moves[:, 0, :, 1:].sum((0, 2)) + 1) / (moves[:, 0].sum() + 2 * _PACES),
        change_of_pace=(worn.sum() - worn.trace() + 0.3) / (chances + 10),
    )
