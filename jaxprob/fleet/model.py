"""Fit a fleet's whole model, and keep it."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxprob import storage
from jaxprob._arrays import Floats
from jaxprob._files import PathLike
from jaxprob._record import Record
from jaxprob.fleet import risk, sampling
from jaxprob.fleet.clock import Time
from jaxprob.fleet.config import Config
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import HealthModel, HealthState, Trace, fleet_summary
from jaxprob.fleet.health_fit import fit_health
from jaxprob.fleet.timeline import Timeline
from jaxprob.tables import InputError


class UntrustedFitError(ValueError):
    """The sampler did not converge, so the model's forecasts could be anything."""


class FleetModel(Record):
    """What `fleet.fit` learned.

    Attributes:
        until: It saw only rows before this time.
        settings: Those that its data must share: the kind of time, the period and the sensors.
        failures: How many it learned from.
        problems: Why the sampler's draws cannot be trusted. Empty if they can.
        sensor_ranges: The least and greatest `fleet_summary` in that time.
        repair: A slope and an intercept for the log odds of `p_fail`, from held-out evidence.
    """

    until: float
    settings: dict[str, Any]
    health: HealthModel
    risk: risk.RiskModel
    failures: int
    problems: tuple[str, ...]
    sensor_ranges: Floats
    repair: tuple[float, float] | None = None

    @property
    def converged(self) -> bool:
        """Whether the posterior passed its checks."""
        return not self.problems

    def suits(self, config: Config) -> bool:
        """Whether it was fitted with this kind of time, period and sensors."""
        return _settings(config) == self.settings

    def require_usable(self, config: Config) -> None:
        """Raise unless this model can forecast for a fleet with these settings."""
        if self.problems:
            raise UntrustedFitError(
                f"the fit did not converge, so it gives no plan. {' '.join(self.problems)} "
                "Raise draws under [model] in fleet.toml, and fit again."
            )
        for name, now in _settings(config).items():
            if now != self.settings[name]:
                raise InputError(
                    f"the model was fitted with {name} = {self.settings[name]!r}, but this fleet "
                    f"has {now!r}; fit again, or change fleet.toml"
                )

    def save(self, path: PathLike) -> None:
        """Write one file, atomically: `path`, or model.npz if that is a folder."""
        storage.save(_model_file(path), self)

    def __repr__(self) -> str:
        seen = "Sensors warn of wear." if self.health.index else "Sensors give no clear warning."
        verdict = " ".join(self.problems) or "The fit converged."
        return f"Fleet model from {self.failures:,} failures. {seen} {verdict}"


class Study(NamedTuple):
    """A model with the working that its checks need."""

    model: FleetModel
    timeline: Timeline
    state: HealthState
    trace: Trace
    rows: risk.Rows
    posterior: sampling.Posterior


def fit(data: FleetData, until: Time | None = None, seed: int = 0) -> FleetModel:
    """Learn cleaning, health and risk from the rows strictly before `until`.

    By default that is everything up to the fleet's last reading.
    """
    return study(data, data.moment(until), seed).model


def study(data: FleetData, until: float, seed: int) -> Study:
    """`fit`, keeping its working."""
    health, timeline, problems = fit_health(data, until, seed)
    if until <= data.first < math.inf or not timeline.lives().watched.any():
        raise InputError(f"there is no history before {data.config.clock.say(until)} to fit")
    state, trace = health.trace(timeline)
    rows = risk.build_rows(data.assets, timeline, trace, data.config)
    posterior = risk.sample(rows, data.config, seed)
    summary = fleet_summary(np.asarray(trace.stress), np.asarray(trace.excess))
    model = FleetModel(
        until=until,
        settings=_settings(data.config),
        health=health,
        risk=risk.summarise(rows, posterior, seed),
        failures=int(rows.failures.sum()),
        sensor_ranges=np.quantile(summary[len(summary) // 20 :], [0, 1], axis=0),
        problems=problems + posterior.problems,
    )
    # Unlike machines round differently, and must not go on with different models.
    model = data.sensors.processes.gather(model)[0]
    return Study(model, timeline, state, trace, rows, posterior)


def load_model(path: PathLike) -> FleetModel:
    """Read what `FleetModel.save` wrote."""
    if not (path := _model_file(path)).is_file():
        raise InputError(f"{path}: no such model file; `jaxprob fleet fit` writes one")
    if not isinstance(model := storage.load(path), FleetModel):
        raise InputError(f"{path} does not hold a fleet model")
    return model


def _model_file(path: PathLike) -> Path:
    return Path(path, "model.npz") if Path(path).is_dir() else Path(path)


def _settings(config: Config) -> dict[str, Any]:
    return {
        "calendar": config.calendar,
        "period": config.period / config.clock.unit,
        "condition": list(config.sensors.condition),
        "context": list(config.sensors.context),
    }
