"""Tune fixed rules for servicing and inspecting, on fleets drawn from the fitted model."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxprob import bayesopt, bootstrap
from jaxprob._arrays import Floats
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.policy.trials import FixedRule, Trial

_FRESH_DRAWS = 4
_LONGEST_SCHEDULE = 100


@dataclass(frozen=True, repr=False)
class Tuning:
    """The best rule found, and how it does on fresh draws. Costs are for the fleet and one horizon.

    Attributes:
        policy: The settings for `[policy]` in fleet.toml.
        cost: Under the default policy, with no inspections.
        saving: Against that, with a 95% interval that covers the simulation's chance alone.
    """

    policy: dict[str, float | str]
    cost: float
    saving: bootstrap.Interval

    def __repr__(self) -> str:
        estimate, low, high = map(float, (self.saving.estimate, self.saving.low, self.saving.high))
        advice = "To use it, add to fleet.toml:" if low > 0 else "Keep the default. The rule was:"
        lines = [
            f"On fresh draws from the model, the default policy costs {self.cost:,.4g} a horizon.",
            f"The tuned rule saves {estimate:,.3g} (95% interval {low:,.3g} to {high:,.3g}).",
            advice,
            "[policy]",
            *(f"{name} = {value!r}" for name, value in self.policy.items()),
        ]
        return "\n".join(lines)


def tune(model: FleetModel, data: FleetData, *, budget: int = 25, seed: int = 0) -> Tuning:
    """Search for the risk at which to service and, if inspections have a cost, when to inspect.

    Args:
        model: From `fit`. Rules are tried on draws from it, for an asset of median hazard.
        data: From `load`, for its costs and lead time.
        budget: How many rules to try.
        seed: For the search and the draws.

    Returns:
        The best rule, and its saving over the default on fresh draws.
    """
    config, planner = data.config, Planner(model, data)
    lasting = planner.assess(planner.snapshot(data.moment(None))).forecast.lasting
    look_cost = (config.costs.inspection or 0) / len(planner.rules)  # One look covers every part.
    service_cost = planner.service_cost + config.costs.visit  # A fixed rule shares no trips.
    medians = (np.median(x, 0) for x in (lasting, service_cost, planner.failure_cost))
    trials = [
        Trial.of(rule, hazard, (service, failure, look_cost))
        for rule, hazard, service, failure in zip(planner.rules, *medians, strict=True)
    ]
    space: dict[str, Any] = {"service_above": bayesopt.Real(1e-3, 1, log=True)}
    if config.costs.inspection:
        space["inspect_above"] = bayesopt.Real(1e-3, 1, log=True)
        space["inspect_every"] = bayesopt.Integer(1, _LONGEST_SCHEDULE, log=True)
    search_key, interval_key, *fresh = jax.random.split(jax.random.key(seed), 2 + _FRESH_DRAWS)

    def costs(key: Array, params: dict[str, Any]) -> Floats:
        rule = FixedRule(**{name: float(value) for name, value in params.items()})
        return np.array(sum(np.asarray(trial.cost(key, rule)) for trial in trials))

    def log_cost(params: dict[str, Any]) -> float:
        return float(np.log(costs(search_key, params).mean() + 1e-9))

    found = bayesopt.minimize(log_cost, space, budget, seed, catch=()).best_params or {}
    best: dict[str, Any] = {name: float(f"{value:.2g}") for name, value in found.items()}
    default, tuned = (
        data.assets.height * np.concatenate([costs(key, params) for key in fresh])
        for params in ({}, best)
    )
    if "inspect_every" in best:
        length = best["inspect_every"] * config.horizon / config.clock.unit
        best["inspect_every"] = f"{length:g}d" if config.calendar else length
    return Tuning(best, float(default.mean()), bootstrap.interval(interval_key, default - tuned))
