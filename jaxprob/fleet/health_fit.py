"""Learn to clean a fleet's readings and to filter its health."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprob._arrays import Floats
from jaxprob.fleet.cleaning import PeriodRules
from jaxprob.fleet.cleaning_fit import fit_period_rules, fit_row_rules
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import HealthModel
from jaxprob.fleet.timeline import Timeline, build_timeline
from jaxprob.statespace import wear


class Evidence(NamedTuple):
    """The history as the chain sees it. `model` has its cleaning and index, but no chain yet."""

    model: HealthModel
    timeline: Timeline
    lives: wear.Lives
    readings: Floats | None


def gather_evidence(data: FleetData, until: float) -> Evidence:
    """Learn the cleaning and the damage index from the rows before `until`."""
    conditions, contexts = len(data.config.sensors.condition), len(data.config.sensors.context)
    data = data.before(until)
    row_rules = None if data.sensors.is_empty() else fit_row_rules(data)
    timeline = build_timeline(data, until, row_rules)
    lives = timeline.lives()
    monitored = lives.watched & np.isfinite(timeline.quiet)
    lives = lives._replace(watched=monitored, failed=lives.failed & monitored)
    if row_rules is None or conditions == 0:
        unused = PeriodRules(np.zeros((2 * contexts * bool(row_rules), 0)), np.ones(0), False)
        return Evidence(HealthModel(row_rules, unused, None, *_blind()), timeline, lives, None)
    rules = fit_period_rules(timeline.means, conditions, timeline.renewed)
    readings, harm = rules.apply(timeline.means), np.zeros(conditions)
    # Once the direction of harm is known, the baseline can follow harmless changes more freely.
    for _ in range(2):
        departure = wear.track_baseline(readings, timeline.renewed, rules.share, harm)
        if (index := wear.fit_index(departure, lives)) is None:
            break
        harm = index.harm
    values = index.predict(jax.device_get(departure)) if index else None
    return Evidence(HealthModel(row_rules, rules, index, *_blind()), timeline, lives, values)


def fit_health(data: FleetData, until: float) -> tuple[HealthModel, Timeline]:
    """Fit the chain, and choose the filter that forecasts the failures on record best."""
    config, (model, timeline, lives, index) = data.config, gather_evidence(data, until)
    if index is None:
        return model, timeline
    lanes, start = (
        wear.pack(index, lives),
        wear.first_guess(index[..., 0], lives, config.model.levels),
    )
    chain = wear.fit_em(start, lanes).parameters.chain()
    continuous = config.model.health == "kalman"
    candidates = wear.trend_filters(chain) if continuous else wear.discrete_filters()
    best = wear.best_forecaster(chain, candidates, lanes, config.horizon_periods)
    return model.replace(chain=chain, filter=best), timeline


def _blind() -> tuple[wear.WearChain, wear.Filter]:
    """One state, which never fails by wear."""
    one, ones = jnp.ones(1), jnp.ones((2, 1, 1))
    chain = wear.WearChain(one, one[None], ones, ones, 0 * one, one[0] / 2, one[0])
    return chain, wear.DiscreteFilter(one[0])
