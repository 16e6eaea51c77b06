"""Fit a fleet's whole model, and keep it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxprob import storage
from jaxprob._arrays import Floats
from jaxprob._files import PathLike
from jaxprob._record import Record
from jaxprob.fleet.clock import Time
from jaxprob.fleet.config import Config
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Period, Timeline, Tracker, fit_tracker, suspicion
from jaxprob.fleet.features.fit import with_thresholds
from jaxprob.fleet.features.tracking import fleet_summary
from jaxprob.fleet.health import FleetState, Monitor
from jaxprob.fleet.health.fit import FittedHealth, can_show_wear, fit_health, trusted_readings
from jaxprob.fleet.policy.alerts import Limits
from jaxprob.fleet.policy.grades import Grades
from jaxprob.fleet.risk import FittedRisk, Landmarks, Register, Risk, collect_landmarks, fit_risk
from jaxprob.fleet.risk.inputs import Column, name_columns
from jaxprob.tables import InputError

_PERIODS_SUMMARISED = 200


class UntrustedFitError(ValueError):
    """The sampler did not converge, so the model's forecasts could be anything."""


class FleetModel(Record):
    """What `fleet.fit` learned.

    Attributes:
        until: It saw only rows before this time.
        settings: Those that its data must share: the kind of time, the period and the sensors.
        monitor: Follows each asset's readings and hidden wear.
        risk: The survival model.
        grades: For each component, how its risk moves from one plan to the next.
        limits: How far readings may go before they raise an alert. This and `grades` are empty in
            a model saved by release 0.1.0, and are then learned from the fleet that it plans for.
        failures: How many it learned from.
        problems: Why the sampler's draws cannot be trusted. With any, it gives no plan.
        sensor_ranges: The least and greatest `fleet_summary` in that time.
        repair: A slope and an intercept for the log odds of failure, which a model saved by
            release 0.1.0 may carry.
        doubts: Other parts of the fit that did not pass their checks.
        corrections: What was amiss in the log, and what was done about it.
    """

    until: float
    settings: dict[str, Any]
    monitor: Monitor
    risk: Risk
    grades: tuple[Grades, ...]
    limits: Limits | None
    failures: int
    problems: tuple[str, ...]
    sensor_ranges: Floats
    repair: tuple[float, float] | None = None
    doubts: tuple[str, ...] = ()
    corrections: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether every fitted part passed its checks."""
        return not self.problems and not self.doubts

    def suits(self, config: Config) -> bool:
        """Whether it was fitted with this kind of time, period, sensors and attributes."""
        return _settings(config) == _UNSTATED | self.settings

    def require_usable(self, config: Config) -> None:
        """Raise unless this model can forecast for a fleet with these settings."""
        if self.problems:
            raise UntrustedFitError(
                f"the fit did not converge, so it gives no plan. {' '.join(self.problems)} "
                "Raise draws under [model] in fleet.toml, and fit again."
            )
        fitted = _UNSTATED | self.settings
        for name, now in _settings(config).items():
            if now != fitted[name]:
                raise InputError(
                    f"the model was fitted with {name} = {fitted[name]!r}, but this fleet "
                    f"has {now!r}; fit again, or change fleet.toml"
                )

    def save(self, path: PathLike) -> None:
        """Write one file, atomically: `path`, or model.npz if that is a folder."""
        storage.save(model_file(path), self)

    def __repr__(self) -> str:
        seen = "Sensors warn of failure." if self.risk.warns else "Sensors give no clear warning."
        if not self.risk.typical.signs.any() and not self.monitor.tracker.names:
            seen = "It has no sensors."
        verdict = " ".join([*self.problems, *self.doubts]) or "The fit converged."
        count = f"{self.failures:,} failure{'s' * (self.failures != 1)}"
        return " ".join([f"Fleet model from {count}.", seen, verdict, *self.corrections])


class Study(NamedTuple):
    """A model with the working that its checks need."""

    model: FleetModel
    timeline: Timeline
    landmarks: Landmarks
    health: FittedHealth
    risk: FittedRisk


def fit(data: FleetData, until: Time | None = None, seed: int = 0) -> FleetModel:
    """Learn a fleet's cleaning, wear and risk, and how that risk moves.

    Args:
        data: From `load`.
        until: Use only the rows strictly before this time. By default, all of them.
        seed: For the samplers.

    Returns:
        The model. Print it for a verdict on the fit.
    """
    return study(data, data.moment(until), seed).model


def study(data: FleetData, until: float, seed: int) -> Study:
    """`fit`, keeping its working."""
    nothing = InputError(f"there is no history before {data.config.clock.say(until)} to fit")
    if until <= data.first < math.inf:
        raise nothing
    data = data.before(until)
    tracker, timeline, readings, corrections = _read_with_suspicion(data, until)
    health = fit_health(data, tracker, timeline, readings, seed)
    monitor, summaries = health.monitor, list[Floats]()
    register = Register.of(data, timeline.periods.present.any(0))
    states = _summarising(monitor.follow(timeline), len(timeline.ends), summaries)
    landmarks = collect_landmarks(monitor, timeline, states, register.encode(data))
    if not landmarks.weight.any():
        raise nothing
    names = name_columns(monitor, register, timeline.at(0))
    fitted = fit_risk(landmarks, monitor, register, names, data.config, seed)
    learners = [learner for hazard in fitted.risk.hazards for learner in hazard.learners]
    unsettled = ("The fit of the features' effects did not settle.",)
    model = FleetModel(
        until=until,
        settings=_settings(data.config),
        monitor=monitor,
        risk=fitted.risk,
        **learn_policy(fitted.risk, landmarks, fitted.held_out, names, data.config),
        failures=int(timeline.periods.failed[timeline.watched].sum()),
        problems=sum((posterior.problems for posterior in fitted.posteriors), ()),
        sensor_ranges=np.quantile(summaries[len(summaries) // 20 :], [0, 1], axis=0),
        doubts=health.doubts
        + sum((posterior.doubts for posterior in fitted.posteriors), ())
        + unsettled * any(not learner.converged for learner in learners),
        corrections=corrections,
    )
    # Unlike machines round differently, and must not go on with different models.
    model = data.sensors.processes.gather(model)[0]
    return Study(model, timeline, landmarks, health, fitted)


def learn_policy(
    risk: Risk, landmarks: Landmarks, hazards: Floats, names: list[Column], config: Config
) -> dict[str, Any]:
    """`FleetModel.grades` and `limits`, from the `(landmarks, components)` hazards."""
    horizon, inputs = risk.hazards[0].horizon, landmarks.inputs
    lasting = risk.within_horizon(risk.typical.lasting(inputs))
    mended = config.after_failure == "repaired"
    grades = (
        Grades.fit(landmarks, hazards[:, c], lasting[:, c], c, horizon, mended=mended)
        for c in range(hazards.shape[1])
    )
    departures = np.asarray(inputs.features)[:, [name.kind == "departure" for name in names]]
    return {
        "grades": tuple(grades),
        "limits": Limits.fit(landmarks, departures, horizon, taught=risk.warns),
    }


def _read_with_suspicion(
    data: FleetData, until: float
) -> tuple[Tracker, Timeline, Floats | None, tuple[str, ...]]:
    """Fit the tracker, having put right any failures that the log holds twice or dates late."""
    config, corrections = data.config, []
    echo, repeats = suspicion.find_echo(data, until)
    if repeats:
        window = config.clock.say_length(echo * config.period)
        corrections.append(
            f"{repeats:,} failures came within {window} of the unit's last, too many for chance. "
            "They were taken to be entered twice, and left out."
        )
    tracker, timeline = fit_tracker(data, until, echo=echo)
    if not can_show_wear(tracker, timeline):
        return tracker, timeline, None, tuple(corrections)
    readings = trusted_readings(tracker, timeline)
    if delay := suspicion.find_delay(readings, timeline, tracker.layout.horizon) * config.period:
        corrections.append(
            f"Readings peak {config.clock.say_length(delay)} before the failures in the log, and "
            "then recover. Failures were taken to be entered that late, and were moved back."
        )
        tracker, timeline = fit_tracker(suspicion.backdated(data, delay), until, echo=echo)
        readings = trusted_readings(tracker, timeline)
    return with_thresholds(tracker, readings, timeline), timeline, readings, tuple(corrections)


def _summarising(
    states: Iterator[tuple[Period, FleetState]], periods: int, summaries: list[Floats]
) -> Iterator[tuple[Period, FleetState]]:
    """Pass the states on, noting the fleet's summary now and then."""
    for index, (now, state) in enumerate(states):
        if (periods - 1 - index) % (periods // _PERIODS_SUMMARISED + 1) == 0:
            summaries.append(fleet_summary(state.tracks))
        yield now, state


def model_file(path: PathLike) -> Path:
    """`path`, or model.npz if that is a folder."""
    return Path(path, "model.npz") if Path(path).is_dir() else Path(path)


_UNSTATED: dict[str, Any] = {"usage": None, "after_failure": "renewed", "attributes": []}


def _settings(config: Config) -> dict[str, Any]:
    return {
        "calendar": config.calendar,
        "period": config.period / config.clock.unit,
        "condition": list(config.sensors.condition),
        "context": list(config.sensors.context),
        "usage": config.sensors.usage,
        "after_failure": config.after_failure,
        "attributes": list(config.assets.attributes),
    }
