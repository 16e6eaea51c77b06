"""The hidden life of a simulated pump fleet, one day at a time.

Nothing here is the model that `fleet.fit` assumes: damage is continuous, its pace depends on load,
station and pump model, and every pump's sensors answer to it in their own way.

Where pumps have components, whatever belongs to a part has a leading axis of parts.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._record import Record, static
from jaxprob.fleet.simulation.components import Component

type Process = Literal["crack", "shocks"]

# A pump that is one piece has only the first two. All but temperature respond on a log scale.
CONDITION = ("vibration", "temperature", "pressure", "current")
SENSITIVITY = (0.85, 10.0, 0.3, 0.22)
REPAIR_SCATTER = (0.09, 0.9, 0.025, 0.02)
SLOW_NOISE = (0.065, 0.9, 0.022, 0.016)
MODEL_SHARES = (0.45, 0.32, 0.2, 0.03)
MODEL_STRESS = (0.85, 1.0, 1.25, 2.0)


class Plant(Record):
    """What never changes. Arrays have one row a pump, and `offset` a column a sensor."""

    model: Array
    station: Array
    stress: Array
    shock_rate: Array
    duty: Array
    offset: Array
    process: Process = static()
    components: tuple[Component, ...] = static(default=())

    @property
    def condition(self) -> tuple[str, ...]:
        """The sensors that show wear. Readings hold these, and then the load."""
        return CONDITION[: self.offset.shape[-1]]

    def any_part(self, flags: Array) -> Array:
        """`(pumps,)` whether a flag is set for any of a pump's parts."""
        return flags.any(0) if self.components else flags


class Life(NamedTuple):
    """What a repair draws afresh. A pump fails by wear at a damage near 1."""

    age: Array
    damage: Array
    cracked: Array
    pace: Array
    offset: Array
    sensitivity: Array


class Weather(NamedTuple):
    """What moves the readings and means no harm."""

    ambient: Array
    noise: Array
    episode: Array
    silent: Array


def build(
    key: Array,
    num_assets: int,
    num_stations: int,
    process: Process,
    components: tuple[Component, ...] = (),
) -> Plant:
    """Draw pump models, station effects and per-pump offsets."""
    keys = jax.random.split(key, 4)
    model = jax.random.choice(keys[0], len(MODEL_SHARES), (num_assets,), p=jnp.array(MODEL_SHARES))
    station = jnp.arange(num_assets) * num_stations // num_assets
    site = jax.random.normal(keys[1], (3, num_stations))[:, station]
    own = jax.random.normal(keys[2], (4, num_assets))
    plant = Plant(
        model=model,
        station=station,
        stress=jnp.array(MODEL_STRESS)[model] * jnp.exp(0.35 * site[0] + 0.15 * own[0]),
        shock_rate=2.2e-4 * jnp.exp(0.3 * site[0] + 0.4 * site[1]),
        duty=jnp.clip(0.65 + 0.08 * own[1], 0.4, 0.9),
        offset=jnp.stack([0.4 + 0.12 * model + 0.22 * own[2], 24 + 2 * site[2] + 3 * own[3]], -1),
        process=process,
    )
    return _with_components(keys[3], plant, components) if components else plant


def _with_components(key: Array, plant: Plant, components: tuple[Component, ...]) -> Plant:
    """Share each pump's stress and sudden failures among its parts, and add two sensors."""
    stress_key, offset_key = jax.random.split(key)
    shape = len(components), plant.duty.size
    usual = jnp.array([[part.stress] for part in components])
    offset = jnp.array([1.6, 3.5]) + 0.12 * jax.random.normal(offset_key, (plant.duty.size, 2))
    return plant.replace(
        stress=plant.stress * usual * jnp.exp(0.15 * jax.random.normal(stress_key, shape)),
        shock_rate=plant.shock_rate * usual / usual.sum(),
        offset=jnp.hstack([plant.offset, offset]),
        components=components,
    )


def new_life(key: Array, plant: Plant) -> Life:
    """A just-repaired pump, or part, in every slot."""
    sensors = len(plant.condition)
    draws = jax.random.normal(key, (*plant.stress.shape, 1 + 2 * sensors))
    zero = jnp.zeros_like(plant.stress)
    life = Life(
        age=zero,
        damage=zero,
        cracked=zero > 0,
        pace=jnp.exp(0.7 * draws[..., 0]),
        offset=draws[..., 1 : 1 + sensors] * jnp.array(REPAIR_SCATTER[:sensors]),
        sensitivity=jnp.exp(0.3 * draws[..., 1 + sensors :]) * jnp.array(SENSITIVITY[:sensors]),
    )
    if not (parts := plant.components):
        return life
    return life._replace(
        pace=life.pace * jnp.array([[part.pace] for part in parts]),
        offset=life.offset / len(parts) ** 0.5,
        sensitivity=life.sensitivity * jnp.array([[part.signature] for part in parts]),
    )


def season(day: Array) -> Array:
    """From -1 in mid-January to 1 in mid-July."""
    return -jnp.cos(2 * jnp.pi * (day - 15) / 365.25)


def usual_load(plant: Plant, day: Array) -> Array:
    """Each pump's mean load while running."""
    return plant.duty * (1 + 0.15 * season(day))


def wear(key: Array, plant: Plant, life: Life, day: Array) -> tuple[Life, Array]:
    """Age every pump by a day. Also return its hazard over that day."""
    chance_key, size_key = jax.random.split(key)
    chance = jax.random.uniform(chance_key, life.age.shape)
    jitter = jnp.exp(0.6 * jax.random.normal(size_key, life.age.shape) - 0.18)
    stress = plant.stress * usual_load(plant, day) / 0.65
    cracked = life.cracked
    if plant.process == "crack":
        # A crack starts unseen, more readily in an old pump, then feeds on itself.
        cracked |= chance < stress * 1.1e-3 * (0.4 + life.age / 300)
        growth = 2e-4 * stress + cracked * 0.05 * life.pace * (life.damage + 0.05)
    else:
        # Knocks add up, and come faster to a damaged pump.
        knocked = chance < stress * life.pace * (0.005 + 0.2 * life.damage**2)
        growth = 4e-4 * stress + 0.08 * knocked
    damage = jnp.minimum(life.damage + growth * jitter, 1.5)
    sudden = plant.shock_rate * (1 + 4 * jnp.exp(-life.age / 12))
    return life._replace(
        age=life.age + 1, damage=damage, cracked=cracked
    ), sudden + 0.12 * damage**6


def true_risk(key: Array, plant: Plant, life: Life, day: Array, days: int = 7) -> Array:
    """Each pump's or part's chance of failing within `days` if left alone, over 64 futures."""

    def one_future(key: Array) -> Array:
        def step(life: Life, ahead: Array) -> tuple[Life, Array]:
            return wear(jax.random.fold_in(key, ahead), plant, life, day + ahead)

        return -jnp.expm1(-jax.lax.scan(step, life, jnp.arange(days))[1].sum(0))

    return jax.vmap(one_future)(jax.random.split(key, 64)).mean(0)


def calm(plant: Plant) -> Weather:
    """Weather with nothing going on."""
    zero = jnp.zeros_like(plant.duty)
    return Weather(jnp.zeros(()), jnp.zeros_like(plant.offset), zero, zero > 0)


def change_weather(key: Array, weather: Weather) -> Weather:
    """Move the shared air temperature, slow noise, harmless episodes and outages on by a day."""
    normal_key, uniform_key = jax.random.split(key)
    pumps, sensors = weather.noise.shape
    normal = jax.random.normal(normal_key, (pumps, sensors + 1))
    chance = jax.random.uniform(uniform_key, (3, pumps))
    lasting = jnp.where(chance[0] < 0.22, 0, weather.episode)
    return Weather(
        ambient=0.8 * weather.ambient + 1.5 * normal[0, -1],
        noise=0.55 * weather.noise + normal[:, :-1] * jnp.array(SLOW_NOISE[:sensors]),
        episode=jnp.where(chance[0] > 0.994, 0.25 + 0.5 * chance[1], lasting),
        silent=chance[2] < jnp.where(weather.silent, 0.8, 0.005),
    )


def read_sensors(key: Array, plant: Plant, life: Life, weather: Weather, day: Array) -> Array:
    """A day of hourly readings, `(24, pumps, sensors)`, NaN where none arrived."""
    keys, pumps = jax.random.split(key, 4), plant.duty.size
    noise = jax.random.normal(keys[0], (len(plant.condition) + 1, 24, pumps))
    chance = jax.random.uniform(keys[1], (24, pumps))
    running = jnp.repeat(jax.random.uniform(keys[2], (6, pumps)) > 0.2, 4, axis=0)
    daytime = -jnp.cos(2 * jnp.pi * (jnp.arange(24)[:, None] - 3) / 24)
    demand = 1 + 0.07 * jax.random.normal(keys[3], (pumps,)) + 0.15 * daytime + 0.03 * noise[-1]
    load = running * usual_load(plant, day) * demand
    air = 12 + 7 * season(day) + weather.ambient + 3 * daytime
    offset, worn, age = life.offset, life.sensitivity * life.damage[..., None], life.age
    if plant.components:
        offset, worn, age = offset.sum(0), worn.sum(0), age.min(0)
    own = plant.offset + offset + weather.noise + worn
    running_in = 0.15 * jnp.exp(-age / 4)
    shake = own[:, 0] + weather.episode + running_in + 0.6 * load + 0.12 * noise[0]
    vibration = jnp.where(running, jnp.exp(shake), 0.02) * jnp.where(chance < 5e-4, 30, 1)
    temperature = air + running * (own[:, 1] + 16 * load) + 0.8 * noise[1]
    condition = [vibration, temperature]
    if plant.components:
        pressure = running * jnp.exp(own[:, 2] - 0.3 * load + 0.04 * noise[2])
        condition += [pressure, load * jnp.exp(own[:, 3] + 0.03 * noise[3])]
    lost = weather.silent | (chance > 0.98)
    return jnp.where(lost[..., None], jnp.nan, jnp.stack([*condition, load], -1))
