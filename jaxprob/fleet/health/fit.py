"""Learn each way in which a fleet's components wear."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Timeline, Tracker
from jaxprob.fleet.health.model import Monitor, WearMode, tabulate
from jaxprob.fleet.health.modes import split_failures
from jaxprob.statespace import wear

if TYPE_CHECKING:
    from jaxprob.fleet.health.posterior import ChainPosterior

_MOST_EM_STEPS = 30
# The work in a pass of every filter is asset-periods times states squared. The demo's 200 pumps
# take about 4 billion. Past this much, chains get fewer levels, and by default no SVI follows EM.
_MOST_WORK = 6e9
_FEWEST_LEVELS, _MOST_LEVELS = 20, 48
# A sensor takes part in a way to wear if it moves this far for each unit of the index.
_RESPONDS = 0.2


class Evidence(NamedTuple):
    """The history as one mode's chain sees it.

    Attributes:
        readings: `(periods, assets, 2)` its index, with each asset's idle periods moved to the end.
        lives: Likewise.
    """

    component: int
    damage_index: wear.Index
    readings: Floats
    lives: wear.Lives


class FittedHealth(NamedTuple):
    """The result of `fit_health`.

    Attributes:
        posteriors: Of each mode's chain, unless EM alone was used.
        doubts: Why some part of the fit may be off.
    """

    monitor: Monitor
    posteriors: tuple["ChainPosterior", ...]
    doubts: tuple[str, ...]


def trusted_readings(tracker: Tracker, timeline: Timeline) -> Floats:
    """`(periods, assets, conditions)` of the smooth sensors. Counters and flags are left blank."""
    on_device, tracks, rows = jax.device_put(tracker), tracker.start(timeline.watched.shape[1]), []
    for index in range(len(timeline.ends)):
        tracks, readings = on_device.step(tracks, timeline.at(index))
        rows.append(readings)
    return np.where(tracker.trust_rules.smooth, np.stack(rows), np.nan)


def can_show_wear(tracker: Tracker, timeline: Timeline) -> bool:
    """Whether there are failures, and smooth sensors that are read often enough to follow wear."""
    frequent = tracker.layout.gap <= max(tracker.layout.horizon / 2, 1)
    return bool(frequent and tracker.trust_rules.smooth.any() and timeline.periods.failed.any())


def gather_evidence(readings: Floats, timeline: Timeline) -> list[Evidence]:
    """Find each component's ways to fail, and the damage index of each."""
    found, idle = [], timeline.periods.readings.use == 0
    for component in range(timeline.periods.failed.shape[-1]):
        lives = timeline.lives(component)
        monitored = lives.watched & np.isfinite(timeline.periods.quiet)
        lives = lives._replace(watched=monitored, failed=lives.failed & monitored)
        first = wear.track_baseline(readings, lives.renewed, False, np.zeros(readings.shape[-1]))
        for own in split_failures(np.asarray(first.excess), lives):
            if (rough := wear.fit_index(first, own)) is None:
                continue
            # Once the direction of harm is known, the baseline can follow harmless changes freely.
            departure = wear.track_baseline(readings, lives.renewed, False, rough.harm)
            if (index := wear.fit_index(departure, own)) is not None:
                values = index.predict(jax.device_get(departure))
                found.append(Evidence(component, index, *_while_running(values, own, idle)))
    return found


def _while_running(values: Floats, lives: wear.Lives, idle: Floats) -> tuple[Floats, wear.Lives]:
    """Close up each asset's history over its idle periods, in which it does not wear."""
    idle = idle & ~lives.renewed & ~lives.failed
    order = np.argsort(idle, axis=0, kind="stable")
    lives = lives._replace(watched=lives.watched & ~idle)
    closed_up = wear.Lives(*(np.take_along_axis(flags, order, axis=0) for flags in lives))
    return np.take_along_axis(values, order[..., None], axis=0), closed_up


def fit_health(
    data: FleetData, tracker: Tracker, timeline: Timeline, readings: Floats | None, seed: int
) -> FittedHealth:
    """Fit a chain for each way to wear, and choose the filter that forecasts its failures best.

    Args:
        data: For its settings and its processes.
        tracker: From `fit_tracker`.
        timeline: Likewise.
        readings: From `trusted_readings`, or None if the fleet cannot show wear.
        seed: For the sampler.
    """
    method, divide = data.config.model, data.sensors.processes.divide
    horizon = tracker.layout.horizon
    evidence = [] if readings is None else gather_evidence(readings, timeline)
    guesses = [_first_guess(own, method.levels, _MOST_WORK / len(evidence)) for own in evidence]
    work = sum(
        e.lives.watched.sum() * guess.num_states**2
        for e, guess in zip(evidence, guesses, strict=True)
    )
    sampler = method.health_inference
    if sampler == "auto":
        sampler = "svi" if work <= _MOST_WORK else "em"
    modes, posteriors, doubts = [], [], []
    for own, guess in zip(evidence, guesses, strict=True):
        lanes = wear.pack(own.readings, own.lives)
        fitted = wear.fit_em(guess, lanes, max_iters=_MOST_EM_STEPS, divide=divide)
        if not fitted.converged:
            doubts.append(f"EM was still improving the wear model after {_MOST_EM_STEPS} steps.")
        chain = fitted.parameters.chain()
        draws = [chain]
        if sampler != "em":
            from jaxprob.fleet.health.posterior import fit_posterior

            posterior = fit_posterior(
                fitted.parameters, own.readings, own.lives, sampler, method.draws, seed
            )
            chain, draws = posterior.mean_chain(), posterior.chains()
            posteriors.append(posterior)
            doubts += posterior.doubts
        filters = (
            wear.trend_filters(chain) if method.health == "kalman" else wear.discrete_filters()
        )
        best = wear.best_forecaster(chain, filters, lanes, horizon, divide=divide)
        failure_by = np.mean([tabulate(draw, horizon) for draw in draws], axis=0)
        modes.append(WearMode(own.damage_index, chain, best, failure_by, own.component))
    return FittedHealth(watch(tracker, tuple(modes)), tuple(posteriors), tuple(doubts))


def _first_guess(own: Evidence, levels: int | None, most_work: float) -> wear.Parameters:
    """Unless `levels` is given, take as many as the wear calls for and the work allows."""
    guess = wear.first_guess(own.readings[..., 0], own.lives, levels)
    room = float(most_work / own.lives.watched.sum()) ** 0.5 / guess.num_states
    affordable = min(max(4 * int(room * len(guess.heights) / 4), _FEWEST_LEVELS), _MOST_LEVELS)
    if levels or affordable >= len(guess.heights):
        return guess
    return wear.first_guess(own.readings[..., 0], own.lives, affordable)


def watch(tracker: Tracker, modes: tuple[WearMode, ...]) -> Monitor:
    """Join them, and tell the tracker in which direction wear moves each sensor."""
    if modes:
        responses = np.array([mode.index.response for mode in modes])
        rises, falls = (responses > _RESPONDS).any(0), (responses < -_RESPONDS).any(0)
        harm = rises.astype(np.float32) - falls
        tracker = tracker.replace(trust_rules=tracker.trust_rules.replace(harm=harm))
    return Monitor(tracker, modes)
