"""The few numbers behind a `WearChain`, and a first guess at them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.statespace.wear.chain import WearChain
from jaxprob.statespace.wear.index import false_alarms, noise, run_ups
from jaxprob.statespace.wear.lives import Lives

PACES = 4
# Every move keeps this chance, so that no run of odd readings can mislead the filter for good.
_ANY_MOVE = 1e-10


class Reading(Record):
    """How the index, or its contrast, depends on the state. Variance grows as height squared."""

    slope: float
    offset: float = 0.0
    variance: float = 1.0
    relative_variance: float = 0.01
    episode_shift: float = 2.0
    episode_variance: float = 2.0

    def moments(self, heights: Floats) -> tuple[Floats, Floats]:
        """Means and variances `(2, levels)`, without and with an episode."""
        episode = np.array([[0], [1]])
        means = self.offset + self.slope * heights + episode * self.episode_shift
        spread = self.variance + self.relative_variance * heights**2
        return means, spread + episode * self.episode_variance


class Parameters(Record):
    """What EM, NUTS or SVI learn.

    Attributes:
        heights: `(levels,)` the damage at each level.
        tries: `(paces,)` with `success`, the binomial number of levels climbed in a step.
        onset: `(paces,)` the chance in a step that wear sets in at each pace.
        change_of_pace: The chance of moving to a neighbouring pace, for each level climbed.
        first: `(paces, levels)` where a life begins.
        episode_rates: The chances that an episode begins, and that it ends.
        log_odds: `(levels - 1,)` of failing by wear in a step, from level 1 up.
    """

    heights: Floats
    tries: Floats
    success: Floats
    onset: Floats
    change_of_pace: float
    first: Floats
    episode_rates: Floats
    readings: tuple[Reading, ...]
    log_odds: Floats
    sudden_risk: float
    credence: float
    has_episodes: bool = static()

    @property
    def num_states(self) -> int:
        """How many states the chain has."""
        return PACES * (1 + self.has_episodes) * len(self.heights)

    @jax.jit
    def chain(self) -> WearChain:
        """The hidden Markov model that these numbers describe."""
        (begin, end), kinds = self.episode_rates, 1 + self.has_episodes
        episodes = jnp.array([[1 - begin, begin], [end, 1 - end]])[:kinds, :kinds]
        initial = (self.first[:, None] * jnp.array([[end], [begin]])[:kinds]).ravel() + _ANY_MOVE
        moves = self._wear()[:, None, :, :, None] * episodes[:, None, None, :, None]
        transition = moves.reshape(len(initial), -1) + _ANY_MOVE
        means, variances = jnp.array([r.moments(self.heights) for r in self.readings]).swapaxes(
            0, 1
        )
        return WearChain(
            initial=initial / initial.sum(),
            transition=transition / transition.sum(1, keepdims=True),
            means=means[:, :kinds],
            variances=variances[:, :kinds],
            wear_risk=jnp.pad(jax.nn.sigmoid(self.log_odds), (1, 0)),
            sudden_risk=jnp.asarray(self.sudden_risk),
            credence=jnp.asarray(self.credence),
        )

    def _wear(self) -> Array:
        """`(paces, levels, paces, levels)` moves."""
        levels, paces = np.arange(len(self.heights)), np.arange(PACES)
        tries, success, speeds = (
            self.tries[:, None],
            self.success[:, None],
            self.tries * self.success,
        )
        ways = jnp.cumprod(jnp.where(levels > 0, (tries - levels + 1) / levels.clip(1), 1), axis=1)
        jumps = ways * success**levels * (1 - success) ** jnp.maximum(tries - levels, 0)
        rise = levels - levels[:, None]
        climbs = jumps[:, rise] * (rise >= 0)
        climbs = climbs.at[..., -1].add(jnp.maximum(1 - climbs.sum(-1), 0))
        neighbours = np.abs(paces - paces[:, None]) == 1
        changes = np.eye(PACES) + neighbours * self.change_of_pace * jnp.minimum(speeds, 1)[:, None]
        worn = climbs[:, :, None] * (changes / changes.sum(1, keepdims=True))[:, None, :, None]
        entry = levels == jnp.clip(self.tries - 1, 1, levels[-1])[:, None]
        staying = np.eye(PACES)[..., None] * (levels == 0) * (1 - self.onset.sum())
        return worn.at[:, 0].set(staying + self.onset[:, None] * entry)  # type: ignore[no-any-return]


def first_guess(damage: Floats, lives: Lives, num_levels: int | None) -> Parameters:
    """Size the levels and the paces from how high and how fast the index rose before failures."""
    seen: Any = run_ups(damage, lives)
    top, warned = 1.2 * np.quantile(seen.heights, 0.9), len(seen.heights)
    # Levels are spaced geometrically, over as many e-folds as rise clear of the noise.
    folds = np.clip(2 * np.log(top / 2.5), 1.5, 5)
    slow, fast = np.quantile(seen.growth_times, [0.9, 0.1])
    durations = np.geomspace(1.1 * slow, fast / 1.1, PACES) * 0.8 * folds / -np.expm1(-folds)
    levels, alarms = 4 * round(np.median(durations) / 10), false_alarms(damage, lives, 4.5)
    # Slow wear with no false alarms is steady. It needs fine levels, and has no use for episodes.
    steady = bool(levels > 40 and alarms.sum() < 1e-3 * lives.watched.sum())
    levels = num_levels or (min(2 * levels, 128) if steady else int(np.clip(levels, 20, 64)))
    durations *= 1.25 if steady else 1  # The baseline hides the start of such a climb.
    heights = top * np.expm1(np.linspace(0, folds, levels)) / np.expm1(folds)
    tries = np.ceil(1.1 * (levels - 1) / durations)
    failures, steps = int(lives.failed.sum()), int(lives.watched.sum())
    sound_steps = max(float(steps / warned - np.median(durations)), 3)
    steepness = 1.3 / max(float(np.log(seen.heights).std()), 0.05 + 0.5 / warned)
    log_odds = steepness * np.log(heights[1:] / np.median(seen.heights))
    correlation = max(0, 1 - noise(damage, lag=1) ** 2)
    first = np.tile(np.where(np.arange(levels) < levels // 3, 1e-3, 0), (PACES, 1))
    first[:, 0] = 1
    return Parameters(
        heights=heights,
        tries=tries,
        success=(levels - 1) / durations / tries,
        onset=np.full(PACES, 1 / sound_steps / PACES),
        change_of_pace=0.03,
        first=first / first.sum(),
        episode_rates=np.array([0.01, 0.2]),
        readings=(Reading(slope=1.0), Reading(slope=0.0)),
        log_odds=np.clip(log_odds - np.log(durations.mean() / levels) - 1, -30, 3),
        sudden_risk=max(failures - warned, 0.5) / steps,
        credence=float(np.clip((1 - correlation) / (1 + correlation), 0.3, 0.7)),
        has_episodes=not steady,
    )
