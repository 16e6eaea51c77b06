"""From the inputs of a moment to each unit's survival curve, and to what drives it."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob._record import Record, static
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.risk.hazard import Hazard, in_blocks
from jaxprob.fleet.risk.inputs import BAND_ENDS, Inputs, Register
from jaxprob.fleet.risk.level import Level

# No hazard within a horizon is taken to be smaller than this.
LEAST_HAZARD = 1e-7


class Typical(Record):
    """What a sound unit looks like, so that a unit can be compared with itself when sound.

    Attributes:
        features: `(columns,)` the fleet's medians.
        own_level: `(columns,)` where a column is a sensor's level, and each asset has a level of
            its own that outlasts a service, that sensor. Otherwise -1.
        signs: `(columns,)` those that show condition: readings, wear and alarms.
        renewable: `(columns,)` all those that a service resets, such as age.
        age: `(components,)` the median.
        wear: `(modes,)` the hazard of a new unit, within a horizon.
    """

    features: Floats
    own_level: NDArray[np.intp]
    signs: Flags
    renewable: Flags
    age: Floats
    wear: Floats

    def sound(self, inputs: Inputs) -> Inputs:
        """The same units, were their readings to show nothing wrong."""
        return self._reset(inputs, self.signs)

    def lasting(self, inputs: Inputs) -> Inputs:
        """The same units with all that a service would change made typical."""
        ages = np.broadcast_to(self.age, inputs.age.shape)
        return self._reset(inputs, self.renewable)._replace(age=ages)

    def _reset(self, inputs: Inputs, columns: Flags) -> Inputs:
        own = np.pad(inputs.stress, [(0, 0), (0, 1)], constant_values=np.nan)[:, self.own_level]
        usual = np.where(np.isnan(own), self.features, own)
        wear = np.broadcast_to(self.wear[:, None], (*inputs.wear.shape[:2], 1))
        return inputs._replace(features=np.where(columns, usual, inputs.features), wear=wear)


class Forecast(NamedTuple):
    """Cumulative hazards for units left alone. The first two axes are `(assets, components)`.

    Attributes:
        curve: At each of `LEADS`, which is the last axis.
        sound: Within one horizon, were the readings to show nothing wrong.
        lasting: Within one horizon, from all that a service would leave as it is.
        unadjusted: `curve` before the fleet's level and any recalibration.
    """

    curve: Floats
    sound: Floats
    lasting: Floats
    unadjusted: Floats

    @property
    def hazard(self) -> Floats:
        """Within one horizon."""
        return self.curve[..., BAND_ENDS[0]]


class Risk(Record):
    """The fitted survival model of a fleet.

    Attributes:
        hazards: One for each component.
        level: At the end of the fit's history.
        sources: For each column of the features, the sensor, alarm or attribute behind it.
        warns: Whether the sensors or alarms have been seen to warn of failure.
    """

    register: Register
    hazards: tuple[Hazard, ...]
    typical: Typical
    level: Level
    sources: tuple[str, ...] = static()
    warns: bool = static()

    def within_horizon(self, inputs: Inputs) -> Floats:
        """`(assets, components)` hazards. `inputs.wear` must start at one horizon."""
        inputs = inputs._replace(wear=inputs.wear[..., :1])
        each = [in_blocks(jax.device_put(h).within_horizon, inputs) for h in self.hazards]
        return np.maximum(np.stack(each, 1), LEAST_HAZARD)

    def forecast(
        self, inputs: Inputs, level: float, repair: tuple[float, float] | None
    ) -> Forecast:
        """Each unit's survival curve, at the fleet's `level` and after any stored recalibration."""
        each = [in_blocks(jax.device_put(hazard).curve, inputs) for hazard in self.hazards]
        unadjusted = np.stack(each, 1).astype(float) + LEAST_HAZARD * np.minimum(LEADS, 1)
        sound = self.within_horizon(self.typical.sound(inputs))
        lasting = self.within_horizon(self.typical.lasting(inputs))
        curve, sound, lasting = (
            _recalibrated(level * h, repair) for h in (unadjusted, sound, lasting)
        )
        return Forecast(curve, sound, lasting, unadjusted)

    def drivers(self, inputs: Inputs, component: int) -> dict[str, Floats]:
        """For each source, `(assets,)` what it adds to the learners' log odds of failure."""
        hazard, total = self.hazards[component], np.zeros(inputs.features.shape)
        shares = hazard.trust.mean(0)
        for learner, share in zip(hazard.learners, shares / max(shares.sum(), 1e-9), strict=True):
            features = np.vstack([inputs.features, self.typical.features])[:, hazard.columns]
            effects = in_blocks(learner.effects, features)
            total[:, hazard.columns] += share * (effects[:-1] - effects[-1])
        names = np.array(self.sources)
        return {name: total[:, names == name].sum(1) for name in dict.fromkeys(self.sources)}


def at_lead(curve: Floats, lead: float) -> Floats:
    """Read a cumulative hazard, whose last axis is `LEADS`, at a time ahead in horizons."""
    shares = np.clip((lead - np.append(0, LEADS[:-1])) / np.diff(LEADS, prepend=0), 0, 1)
    return np.array(np.diff(curve, prepend=0) @ shares)


def _recalibrated(hazard: Floats, repair: tuple[float, float] | None) -> Floats:
    if repair is None:
        return hazard
    slope, intercept = repair
    return np.array(np.logaddexp(0, intercept + slope * np.log(np.expm1(hazard.clip(max=50)))))


def remaining_life(curve: Floats, longest: float) -> tuple[Floats, Floats, Floats]:
    """The mean of a life capped at `longest`, and its 5% and 95% quantiles, all in horizons.

    `curve` is `(assets, leads)`. Between leads the hazard is constant.
    """
    times = np.append(0, LEADS.astype(float))
    hazard = np.pad(curve, [(0, 0), (1, 0)])
    rates = np.maximum(np.diff(hazard) / np.diff(times), 1e-12)
    spans = np.diff(np.minimum(times, longest))
    mean = (np.exp(-hazard[:, :-1]) * -np.expm1(-rates * spans) / rates).sum(1)

    def quantile(share: float) -> Floats:
        return np.array(((-np.log1p(-share) - hazard[:, :-1]) / rates).clip(0, spans).sum(1))

    return mean, quantile(0.05), quantile(0.95)
