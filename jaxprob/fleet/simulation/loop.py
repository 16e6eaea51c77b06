"""Run a maintenance policy against the simulated plant, in closed loop and under jit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob.fleet.simulation import plant as physics
from jaxprob.fleet.simulation.plant import Life, Plant, Weather


class Day(NamedTuple):
    """All that a policy may see of one day. With components, `(pumps,)` is `(parts, pumps)`.

    Attributes:
        number: Days since the start.
        readings: `(24, pumps, sensors)` hourly `Plant.condition` and load; NaN where missing.
        failed: `(pumps,)` whether each failed at the end of the day.
        age: `(pumps,)` days from the last repair to the end of the day.
    """

    number: Array
    readings: Array
    failed: Array
    age: Array


class World(NamedTuple):
    """The hidden state between two days. `down` counts the days until a repair is finished."""

    day: Array
    life: Life
    weather: Weather
    down: Array


class Outcome(NamedTuple):
    """One row a day: what was seen, what was serviced, and the hidden state next morning."""

    seen: Day
    serviced: Array
    life: Life


type Policy = Callable[[Any, Day], tuple[Any, Array]]
"""Maps its memory and a day to its new memory and the `(pumps,)` flags to service tonight."""


def commission(key: Array, plant: Plant) -> World:
    """A fleet on day 0, with pumps of mixed ages and little damage."""
    life_key, age_key = jax.random.split(key)
    life = physics.new_life(life_key, plant)
    age = jnp.floor(340 * jax.random.uniform(age_key, plant.duty.shape))
    age = jnp.broadcast_to(age, life.age.shape)
    life = life._replace(age=age, damage=2e-4 * age)
    return World(jnp.array(0), life, physics.calm(plant), jnp.zeros(age.shape, int))


def run_policy(
    key: Array, plant: Plant, world: World, policy: Policy, memory: Any, *, num_days: int
) -> tuple[World, Outcome]:
    """Simulate `num_days` (static) from `world`. Policies given one key meet the same weather."""

    def step(carry: tuple[World, Any], key: Array) -> tuple[tuple[World, Any], Outcome]:
        world, memory = carry
        keys, working = jax.random.split(key, 5), ~plant.any_part(world.down > 0)
        life, hazard = physics.wear(keys[0], plant, world.life, world.day)
        weather = physics.change_weather(keys[1], world.weather)
        readings = physics.read_sensors(keys[2], plant, life, weather, world.day)
        luck = jax.random.uniform(keys[3], (2, *hazard.shape))
        failed = working & (luck[0] < -jnp.expm1(-hazard))
        seen = Day(world.day, jnp.where(working[:, None], readings, jnp.nan), failed, life.age)
        memory, chosen = policy(memory, seen)
        serviced = chosen & working & ~failed
        life = renew(keys[4], plant, life, failed | serviced | (world.down > 0))
        down = jnp.where(failed, (3 * luck[1]).astype(int), jnp.maximum(world.down - 1, 0))
        return (World(world.day + 1, life, weather, down), memory), Outcome(seen, serviced, life)

    (world, _), outcome = jax.lax.scan(step, (world, memory), jax.random.split(key, num_days))
    return world, outcome


def renew(key: Array, plant: Plant, life: Life, renewed: Array) -> Life:
    """Put a new pump, or part, in each slot that is `renewed`."""
    pairs = zip(physics.new_life(key, plant), life, strict=True)
    return Life(*(jnp.where(renewed.T, new.T, old.T).T for new, old in pairs))


def operators(memory: tuple[Array, Array], day: Day) -> tuple[tuple[Array, Array], Array]:
    """Custom and practice: a yearly overhaul, and now and then a pump that has grown loud.

    The memory is a random key and each pump's usual vibration.
    """
    key, usual = memory
    vibration = jnp.where(day.readings[..., -1] > 0, day.readings[..., 0], jnp.nan)
    today = jnp.exp(jnp.nanmean(jnp.log(vibration), axis=0))
    usual = jnp.where(jnp.isnan(usual), today, usual + jnp.nan_to_num(today - usual) / 60)
    luck = jax.random.uniform(jax.random.fold_in(key, day.number), (2, *day.age.shape))
    overhaul = (day.age > 340) & (luck[0] < 0.04)
    return (key, usual), overhaul | ((today > 1.5 * usual) & (luck[1] < 0.04))
