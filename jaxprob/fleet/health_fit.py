"""Learn to clean a fleet's readings and to filter its health."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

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
from jaxprob.tables import InputError

if TYPE_CHECKING:
    from jaxprob.inference import Comparison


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
    row_rules = fit_row_rules(data) if data.sensors else None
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


def fit_health(
    data: FleetData, until: float, seed: int
) -> tuple[HealthModel, Timeline, tuple[str, ...]]:
    """Fit the chain, and choose the filter that forecasts the failures on record best.

    Also return the timeline, and any reasons not to trust a sampler's draws.
    """
    config, (model, timeline, lives, index) = data.config, gather_evidence(data, until)
    if index is None:
        return model, timeline, ()
    lanes, method, problems = wear.pack(index, lives), config.model, tuple[str, ...]()
    divide = data.sensors.processes.divide
    if method.health_inference in ("auto", "em"):
        guess = wear.first_guess(index[..., 0], lives, method.levels)
        chain = wear.fit_em(guess, lanes, divide=divide).parameters.chain()
    else:
        from jaxprob.fleet import health_posterior

        arguments = health_posterior.inputs(index, lives, method.levels)
        fitted = health_posterior.sample(arguments, method.health_inference, method.draws, seed)
        chain = health_posterior.posterior_mean(arguments[0], fitted).chain()
        problems = fitted.problems
    candidates = wear.trend_filters(chain) if method.health == "kalman" else wear.discrete_filters()
    best = wear.best_forecaster(chain, candidates, lanes, config.horizon_periods, divide=divide)
    return model.replace(chain=chain, filter=best), timeline, problems


def compare_levels(data: FleetData, levels: Sequence[int], *, seed: int = 0) -> "Comparison":
    """Compare health chains with these numbers of levels by PSIS-LOO, leaving out whole assets.

    They are fitted by NUTS, or by SVI if `health_inference` says so.
    """
    from jaxprob import inference
    from jaxprob.fleet import health_posterior

    method, (_, _, lives, index) = data.config.model, gather_evidence(data, data.moment(None))
    if index is None:
        raise InputError("the sensors give no clear warning of failure, so there is no chain")
    sampler: Any = "svi" if method.health_inference == "svi" else "nuts"
    arguments = {f"{n} levels": health_posterior.inputs(index, lives, n) for n in levels}
    return inference.compare(
        {
            name: health_posterior.sample(a, sampler, method.draws, seed).tree
            for name, a in arguments.items()
        }
    )


def _blind() -> tuple[wear.WearChain, wear.Filter]:
    """One state, which never fails by wear."""
    one, ones = jnp.ones(1), jnp.ones((2, 1, 1))
    chain = wear.WearChain(one, one[None], ones, ones, 0 * one, one[0] / 2, one[0])
    return chain, wear.DiscreteFilter(one[0])
