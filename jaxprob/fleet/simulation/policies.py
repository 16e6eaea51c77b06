"""Policies to run in closed loop. Each builder returns a policy and its first memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob.fleet.cleaning import trimmed_mean
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import HealthModel, HealthState
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.policy import HAZARD_STEP
from jaxprob.fleet.simulation.loop import Day, Policy
from jaxprob.fleet.timeline import build_timeline

type Choice = Callable[[HealthState, Array], Array]
"""From the pumps' health and ages to the `(pumps,)` flags to service."""


def fixed_interval(days: Array | float) -> tuple[Policy, None]:
    """Service each pump on the first Sunday night at which it is `days` old."""
    return lambda memory, day: (memory, is_sunday(day) & (day.age >= days)), None


def weekly(model: FleetModel, data: FleetData) -> Callable[[Choice], tuple[Policy, HealthState]]:
    """For any choice, the policy that filters on from the end of `data` and chooses on Sundays."""
    health = model.health
    start = health.final_state(build_timeline(data, data.moment(None), health.row_rules))

    def policy(choose: Choice, state: HealthState, day: Day) -> tuple[HealthState, Array]:
        step = partial(
            health.step, state, daily_means(health, day), idle=jnp.zeros_like(day.failed)
        )
        seen = step(day.failed)[0]

        def decide() -> tuple[HealthState, Array]:
            chosen = choose(seen, day.age) & ~day.failed
            return step(day.failed | chosen)[0], chosen

        decided: tuple[HealthState, Array] = jax.lax.cond(
            is_sunday(day), decide, lambda: (seen, jnp.zeros_like(day.failed))
        )
        return decided

    return lambda choose: (partial(policy, choose), start)


def as_planned(model: FleetModel, data: FleetData) -> Choice:
    """The choice that `fleet.plan` makes, with no limit on the crew."""
    planner = Planner(model, data)
    # One table for each step of hazard, since the stresses move a pump between them.
    multipliers = np.exp(HAZARD_STEP * np.arange(-10, 11))
    ratios = np.full_like(multipliers, data.config.costs.failure / data.config.costs.service)
    tables = jnp.asarray(planner.rule.tables(multipliers, ratios)[0])

    def choose(state: HealthState, age: Array) -> Array:
        multiplier = model.risk.multipliers(planner.effects, state.stress).mean(0)
        kind = jnp.round(jnp.log(multiplier) / HAZARD_STEP).astype(int).clip(-10, 10)
        weeks = jnp.minimum(age // planner.rule.horizon, planner.rule.oldest).astype(int)
        return (tables[kind + 10, weeks] * state.expected.T).sum(1) > 0

    return choose


def risk_above(model: FleetModel, data: FleetData) -> Callable[[Array | float], Choice]:
    """For any threshold, the choice of the pumps whose `p_fail` is above it."""
    planner = Planner(model, data)
    outlook = planner.outlook.replace(
        times=planner.outlook.times[:3], wear_failure=planner.outlook.wear_failure[:, :3]
    )

    def risk(state: HealthState, age: Array) -> Any:
        multipliers = model.risk.multipliers(planner.effects, state.stress)
        return outlook.forecast(state.expected, age, multipliers).p_fail

    return lambda threshold: lambda state, age: risk(state, age) > threshold


def is_sunday(day: Day) -> Array:
    """The simulation starts on a Monday."""
    return day.number % 7 == 6


def daily_means(health: HealthModel, day: Day) -> Array:
    """A day's hourly readings, cleaned and averaged as `fleet.fit` does it."""
    rules = jax.device_put(health.row_rules)
    rows = rules.apply(day.readings - rules.origin)
    parts = (reduce(rows, axis=0) for reduce in (jnp.nansum, jnp.nanmin, jnp.nanmax))
    means: Array = trimmed_mean((~jnp.isnan(rows)).sum(0), *parts)
    return means
