"""Each asset's features, brought up to date one period at a time from its trusted readings."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.fleet.features import trust
from jaxprob.fleet.features.cleaning import PeriodRules
from jaxprob.fleet.features.period_fit import FEWEST_TO_SHARE
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.features.timeline import Layout, Period
from jaxprob.statespace import wear

# The memories of the moving means, in horizons: fast, middling and slow.
_SPANS = np.array([0.3, 1.0, 4.0], np.float32)
_CONTEXT_MEMORY = 30
_EXCESS_MEMORY = 3
# An asset whose readings have moved this many standard deviations has no say in the weather.
_CALM = 2.5
# A shared move past any weather in the history is wear, if so many standard deviations are recent.
_FLEET_CLIMB = 0.75
# The first readings of a life, up to this many, are its starting level.
_STARTING_READINGS = 20
_HORIZONS_TO_ACCEPT_A_SHIFT = 4
_DECIMALS = 2


class Moving(Record):
    """Exponentially weighted means that allow for gaps. The first axis is the memory's."""

    total: Array
    weight: Array

    @classmethod
    def start(cls, *shape: int) -> "Moving":
        """Before any value."""
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    @property
    def mean(self) -> Array:
        """NaN before the first value."""
        return self.total / jnp.where(self.weight > 0, self.weight, jnp.nan)

    def step(self, values: Array, decay: Array, forget: Array) -> "Moving":
        """Take `(assets, columns)` values, NaN where missing. Then `forget` some assets' past."""
        # A gap stops fading the past just short of underflow, so the last mean is kept.
        decay = jnp.where(self.weight > 1e-6, decay, 1)
        total = decay * self.total + jnp.nan_to_num(values)
        weight = decay * self.weight + ~jnp.isnan(values)
        return Moving(total * ~forget[:, None], weight * ~forget[:, None])


class Tracks(Record):
    """All that the past says about each asset's readings. Its size does not grow with history.

    Attributes:
        weather: `(conditions,)` what season and weather add to every asset.
        last: `(assets, conditions)` the last trusted reading since any renewal.
        excess: `(assets, conditions)` recent departures from the baseline.
        levels: Of the readings, with three memories.
        jitter: Of the size of each change from one period to the next, and of the scatter within.
        start: Of the first readings of the life.
        context: `(assets, contexts)` recent means.
        marks: `(3, assets, marks)` fading counts.
        use: Of the usage, with a memory of one period and then the other three.
        used: `(assets, components)` the use since renewal, in periods of usual use.
        unread: `(assets,)` the periods since any condition reading was trusted.
        followed: `(assets,)` the periods since the first was.
    """

    trust: trust.TrustState
    baseline: wear.Baseline
    weather: Array
    last: Array
    excess: Array
    levels: Moving
    jitter: Moving
    start: Moving
    context: Array
    marks: Array
    use: Moving
    used: Array
    unread: Array
    followed: Array

    @property
    def stress(self) -> Array:
        """`(assets, sensors)` the usual level of every sensor, with wear left out."""
        return jnp.concatenate([self.baseline.level + self.weather, self.context], axis=-1)

    @property
    def pace(self) -> Array:
        """`(assets,)` the use to expect in the coming horizon, against the usual."""
        recent = jnp.nan_to_num(self.use.mean[:2, :, 0].mean(0), nan=1)
        # Standby does not last: some use is always to be expected.
        return 0.8 * recent + 0.2


class Feature(NamedTuple):
    """One column of the panel.

    Attributes:
        source: The sensor, alarm or attribute that it comes from, or a word such as "age".
        kind: What it measures.
        values: `(assets,)`.
        component: The only one to which it applies, if any.
    """

    source: str
    kind: str
    values: Array
    component: int | None = None


class Tracker(Record):
    """The fitted rules that turn a timeline into features.

    Attributes:
        names: Of the condition sensors, and then of the contexts.
        usual_use: The mean use in a period, or 0 if the fleet has no usage column.
        longest_rest: In periods: sound assets do not go so long with no use.
        seasonal: Whether the history is long enough to learn from the time of year.
        thresholds: Where a component fails as a sensor reaches a level: the sensor, the component,
            the level, and 1 or -1 as the sensor rises or falls to it.
    """

    layout: Layout
    period_rules: PeriodRules
    trust_rules: trust.TrustRules
    names: tuple[str, ...] = static()
    usual_use: float = static(default=0.0)
    longest_rest: float = static(default=0.0)
    seasonal: bool = static(default=False)
    thresholds: tuple[tuple[int, int, float, float], ...] = static(default=())

    @property
    def conditions(self) -> tuple[str, ...]:
        """The names of the condition sensors."""
        return self.names[: len(self.period_rules.noise)]

    @partial(jax.jit, static_argnums=1)
    def start(self, assets: int) -> Tracks:
        """Before any reading."""
        sensors, conditions, spans = len(self.names), len(self.conditions), len(_SPANS)
        blank = jnp.full((assets, sensors), jnp.nan, float)
        return Tracks(
            trust=trust.TrustState.start(assets, sensors, conditions),
            baseline=wear.Baseline.start(assets, conditions),
            weather=jnp.zeros(conditions),
            last=blank[:, :conditions],
            excess=jnp.zeros((assets, conditions)),
            levels=Moving.start(spans, assets, conditions),
            jitter=Moving.start(assets, conditions * (1 + self.layout.dense)),
            start=Moving.start(assets, conditions),
            context=blank[:, conditions:],
            marks=jnp.zeros((spans, assets, len(self.layout.marks))),
            use=Moving.start(1 + spans, assets, 1),
            used=jnp.full((assets, len(self.layout.components)), jnp.nan, float),
            unread=jnp.full(assets, jnp.inf, float),
            followed=jnp.zeros(assets),
        )

    @jax.jit
    def step(self, tracks: Tracks, now: Period) -> tuple[Tracks, Array]:
        """Take a period. Also return its trusted `(assets, conditions)` readings, less weather."""
        layout, conditions = self.layout, len(self.conditions)
        repaired, replaced = jnp.any(now.renewed, 1), jnp.all(now.renewed, 1)
        trusted, means = trust.screen(self.trust_rules, tracks.trust, now.readings)
        context = means[:, conditions:]
        # Without its context a reading is still worth having, at the asset's recent context.
        filled = jnp.where(jnp.isnan(context), jnp.nan_to_num(tracks.context), context)
        readings = self.period_rules.apply(jnp.concatenate([means[:, :conditions], filled], -1))
        weather = self._weather(tracks, readings - trusted.offset)
        known = trust.Reference(tracks.baseline.level, tracks.last, tracks.levels.mean[-1])
        patience = _HORIZONS_TO_ACCEPT_A_SHIFT * layout.horizon
        is_new, corrected = tracks.baseline.is_new, readings - weather - trusted.offset
        eased = trust.is_eased(self.trust_rules, corrected, known, is_new)
        unsettled = eased | (tracks.baseline.seen < _EXCESS_MEMORY)
        known = trust.Reference(*(jnp.where(eased, jnp.nan, level) for level in known))
        known = known._replace(usual=jnp.where(unsettled, jnp.nan, known.usual))
        trusted, readings = trust.set_aside_shifts(
            self.trust_rules, trusted, readings - weather, known, patience
        )
        baseline, departure = tracks.baseline.forget(eased).step(
            readings, replaced, False, jnp.zeros(())
        )

        decay = jnp.exp(-1 / np.maximum(_SPANS * layout.horizon, _SPANS * 1.5 * layout.gap))
        decays = decay[:, None, None]
        read = ~jnp.isnan(readings)
        excess = tracks.excess + jnp.nan_to_num(departure.excess - tracks.excess) / _EXCESS_MEMORY
        recent = tracks.context + jnp.nan_to_num(context - tracks.context) / _CONTEXT_MEMORY
        jitter = jnp.concatenate([jnp.abs(readings - tracks.last), now.readings.scatter], -1)
        starting = jnp.where(tracks.start.weight < _STARTING_READINGS, readings, jnp.nan)
        use = jnp.asarray(now.readings.use)[:, None] / (self.usual_use or 1)
        use_decays = jnp.pad(decay, (1, 0))[:, None, None]
        used = jnp.where(jnp.isnan(tracks.used), now.age, tracks.used + jnp.nan_to_num(use, nan=1))
        following = Tracks(
            trust=trusted.replace(
                shifted_for=trusted.shifted_for * ~repaired[:, None],
                new_probe=trusted.new_probe & ~repaired[:, None],
            ),
            baseline=baseline,
            weather=weather,
            last=jnp.where(repaired[:, None], jnp.nan, jnp.where(read, readings, tracks.last)),
            excess=jnp.where(repaired[:, None], 0, excess),
            levels=tracks.levels.step(readings, decays, repaired),
            jitter=tracks.jitter.step(jitter, decay[1], repaired),
            start=tracks.start.step(starting, jnp.ones(()), replaced),
            context=jnp.where(jnp.isnan(recent), context, recent),
            marks=(decays * tracks.marks + now.marks) * ~replaced[:, None],
            use=tracks.use.step(use, use_decays, jnp.zeros_like(repaired)),
            used=jnp.where(now.renewed, 0, jnp.where(now.present[:, None], used, jnp.nan)),
            unread=jnp.where(read.any(1), 0, tracks.unread + 1),
            followed=tracks.followed + (read.any(1) | (tracks.followed > 0)),
        )
        return following, readings

    def _weather(self, tracks: Tracks, readings: Array) -> Array:
        """The median change among the assets that look sound, within what history has shown."""
        if not self.period_rules.share:
            return tracks.weather
        calm = (jnp.abs(tracks.excess) < _CALM).all(1, keepdims=True)
        change = jnp.where(calm, readings - tracks.baseline.level, jnp.nan)
        enough = (~jnp.isnan(change)).sum(0) >= min(FEWEST_TO_SHARE, len(change))
        rules, shared = self.period_rules, jnp.nanmedian(change, axis=0)
        # A jump that no weather has made is a change of units or of instruments.
        gradual = jnp.abs(shared - tracks.weather) < rules.weather_step
        # Once one sensor shows that the fleet is wearing, another's rise is not called weather.
        harm, (fast, _, slow) = self.trust_rules.harm, tracks.levels.mean
        climbing = jnp.nanmedian(fast - slow, axis=0) * harm > _FLEET_CLIMB
        wearing = (climbing & (shared * harm > rules.weather_limit)).any()
        shared = shared.clip(-rules.weather_limit, rules.weather_limit)
        return jnp.where(enough & gradual & ~wearing, shared, tracks.weather)

    def age(self, tracks: Tracks, now: Period) -> Array:
        """`(assets, components)` by use where that is recorded, and otherwise by the calendar."""
        return jnp.nan_to_num(tracks.used) if self.usual_use else jnp.asarray(now.age)

    def features(self, tracks: Tracks, now: Period) -> list[Feature]:
        """Everything that the risk may depend on, at the end of the period `now`."""
        return [*self._sensor_features(tracks), *self._history_features(tracks, now)]

    def _sensor_features(self, tracks: Tracks) -> list[Feature]:
        # Straight after a renewal, an asset is taken to read as it usually does.
        usual = jnp.where(self.trust_rules.smooth, tracks.baseline.level, jnp.nan)
        last, fast, middling, slow = (
            jnp.where(jnp.isnan(level), usual, level)
            for level in (tracks.last, *tracks.levels.mean)
        )
        conditions, jitter = len(self.conditions), tracks.jitter.mean
        columns = {
            "level": last,
            "mean level": middling,
            "change": fast - middling,
            "slow change": middling - slow,
            "change since new": fast - tracks.start.mean,
            "departure": tracks.excess,
            "scatter": jitter[:, :conditions],
        }
        if self.layout.dense:
            columns["scatter within periods"] = jitter[:, conditions:]
        # Rounding error in a steady sensor would otherwise be ranked, and learned from.
        found = [
            Feature(name, kind, values[:, sensor].round(_DECIMALS))
            for sensor, name in enumerate(self.conditions)
            for kind, values in columns.items()
        ]
        for sensor, name in enumerate(self.names[conditions:]):
            found.append(Feature(name, "usual level", tracks.context[:, sensor].round(_DECIMALS)))
        for sensor, component, level, side in self.thresholds:
            for latest, earlier in ((last, fast), (fast, middling)):
                left, speed = (side * x[:, sensor] for x in (level - latest, latest - earlier))
                wait = left / jnp.maximum(speed, 10.0**-_DECIMALS)
                found.append(Feature(self.names[sensor], "time to threshold", wait, component))
        return found

    def _history_features(self, tracks: Tracks, now: Period) -> list[Feature]:
        layout, found = self.layout, []
        for mark, name in enumerate(layout.marks):
            found += [Feature(name, "count", n[:, mark].round(_DECIMALS)) for n in tracks.marks]
        if self.usual_use:
            found += [
                Feature("use", "recent use", mean[:, 0].round(_DECIMALS))
                for mean in tracks.use.mean
            ]
        if layout.gap > 2:
            found.append(Feature("silence", "time since a reading", jnp.minimum(now.quiet, 1e5)))
        if self.seasonal:
            turn = 2 * jnp.pi * now.season + jnp.zeros_like(now.quiet)
            found += [Feature("season", "season", wave(turn)) for wave in (jnp.sin, jnp.cos)]
        for unit in range(len(layout.components)):
            failures = jnp.asarray(now.failures)[:, unit]
            rate = failures / (now.on_record + layout.horizon)
            recency = layout.horizon / (jnp.asarray(now.since_failure)[:, unit] + layout.horizon)
            found += [
                Feature("age", "age", self.age(tracks, now)[:, unit], unit),
                Feature("past failures", "count", failures, unit),
                Feature("past failures", "rate", rate, unit),
                Feature("past failures", "recency", recency, unit),
            ]
        return found


def fleet_summary(tracks: Tracks) -> Floats:
    """Over the assets that report: each sensor's median level, then each one's log scatter."""
    level, weather, context, excess = jax.device_get(
        (tracks.baseline.level, tracks.weather, tracks.context, tracks.excess)
    )
    with empty_slices_allowed():
        usual = np.nanmedian(np.hstack([level + weather + excess, context]), axis=0)
        scatter = np.nanmedian(np.where(excess == 0, np.nan, np.abs(excess)), axis=0)
    return np.append(np.nan_to_num(usual), np.log(np.nan_to_num(scatter, nan=1)))
