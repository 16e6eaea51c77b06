"""Fit each component's hazard, and the fleet's level, to the landmarks of its history."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxprob import models
from jaxprob._arrays import Floats
from jaxprob.fleet import sampling
from jaxprob.fleet.config import Config
from jaxprob.fleet.features.robust import empty_slices_allowed
from jaxprob.fleet.health import Monitor
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.risk.fading import fit_ageing, fit_fading
from jaxprob.fleet.risk.hazard import NO_FADING, Hazard, in_blocks, standardised
from jaxprob.fleet.risk.inputs import BAND_ENDS, FACTORS, Column, Inputs, Register
from jaxprob.fleet.risk.landmarks import Landmarks
from jaxprob.fleet.risk.learning import learn
from jaxprob.fleet.risk.level import Level
from jaxprob.fleet.risk.model import LEAST_HAZARD, Risk, Typical
from jaxprob.fleet.risk.rows import Rows, merge_rows

KEPT_DRAWS = 128
_MOST_FOR_NUTS = 30_000
# The signs warn if, just before failures, they had raised the log hazard by this much on average.
_WARNING = 0.3


class FittedRisk(NamedTuple):
    """The result of `fit_risk`.

    Attributes:
        held_out: `(landmarks, components)` hazards within a horizon, from learners that did not
            see each landmark's asset.
        rows: For each component, what its model was fitted on, and `posteriors`, the result.
    """

    risk: Risk
    held_out: Floats
    rows: tuple[Rows, ...]
    posteriors: tuple[sampling.Posterior, ...]


def fit_risk(
    landmarks: Landmarks,
    monitor: Monitor,
    register: Register,
    names: list[Column],
    config: Config,
    seed: int,
) -> FittedRisk:
    """Learn the effects of the features, and weigh them against age and hidden wear."""
    components = range(len(monitor.tracker.layout.components))
    fits = [_fit_hazard(landmarks, monitor, register, names, c, config, seed) for c in components]
    hazards, each, rows, posteriors = zip(*fits, strict=True)
    held_out = np.maximum(np.stack(each, 1), LEAST_HAZARD)
    horizon, sources = monitor.tracker.layout.horizon, tuple(name.source for name in names)
    typical = find_typical(landmarks, monitor, names, config)
    risk = Risk(register, hazards, typical, _level(landmarks, held_out, horizon), sources, False)
    warns = bool(monitor.modes) or _signs_warn(risk, landmarks, held_out, horizon)
    return FittedRisk(risk.replace(warns=warns), held_out, rows, posteriors)


def sample(rows: Rows, config: Config, seed: int) -> sampling.Posterior:
    """Fit by NUTS, or by SVI once there are too many groups for it."""
    method = config.model.inference
    if method == "auto":
        method = "nuts" if len(rows.failed) <= _MOST_FOR_NUTS else "svi"
    options = rows.options() | {"seed": seed, "method": method}
    return sampling.sample(models.stacked_hazard, *rows[:-1], draws=config.model.draws, **options)


def _fit_hazard(
    landmarks: Landmarks,
    monitor: Monitor,
    register: Register,
    names: list[Column],
    component: int,
    config: Config,
    seed: int,
) -> tuple[Hazard, Floats, Rows, sampling.Posterior]:
    horizon, inputs = monitor.tracker.layout.horizon, landmarks.inputs
    learned = learn(landmarks, names, component, horizon)
    stress = np.ma.masked_invalid(inputs.stress)
    nothing = np.zeros((KEPT_DRAWS, 0), np.float32)
    knots = _knots(np.asarray(inputs.age[:, component]), horizon)
    hazard = Hazard(
        knots=knots,
        baseline=nothing,
        weight=nothing,
        coefficient=nothing,
        centre=stress.mean(0).filled(0).astype(np.float32),
        scale=stress.std(0).filled(0).astype(np.float32),
        effects=(),
        learners=learned.learners,
        columns=learned.columns,
        sharpening=learned.sharpening,
        trust=nothing,
        ageing=np.zeros_like(knots),
        fading=NO_FADING,
        component=component,
        modes=tuple(m for m, mode in enumerate(monitor.modes) if mode.component == component),
        horizon=horizon,
    )
    ages, wear = in_blocks(lambda rows: _exposures(hazard, rows), inputs)
    levels = {name: len(register.levels[i] or ()) for i, name in enumerate(FACTORS)}
    rows = merge_rows(
        landmarks,
        landmarks.within(component, horizon),
        (ages[:, 0], wear[:, 0], learned.held_out[:, 0]),
        standardised(inputs.stress, hazard.centre, hazard.scale),
        hazard.knots,
        levels,
        horizon,
    )
    posterior = sample(rows, config, seed)
    hazard = hazard.replace(**_kept_draws(posterior, levels, seed))
    if learned.learners:
        multiplier = in_blocks(lambda rows: _mean_multiplier(hazard, rows), inputs)
        ageing = fit_ageing(ages[:, 0], landmarks, component, horizon)
        own = np.stack(
            [ages @ hazard.baseline.mean(0), wear @ hazard.weight.mean(0), ages @ ageing], -1
        )
        sources = np.concatenate([multiplier[:, None, None] * own, learned.held_out], -1)
        hazard = hazard.replace(ageing=ageing, fading=fit_fading(hazard, landmarks, sources))
    held_out = in_blocks(jax.device_put(hazard).within_horizon, inputs, learned.held_out)
    return hazard, held_out, rows, posterior


@jax.jit
def _exposures(hazard: Hazard, inputs: Inputs) -> Any:
    return hazard.exposures(inputs, LEADS[BAND_ENDS])


@jax.jit
def _mean_multiplier(hazard: Hazard, inputs: Inputs) -> Any:
    return hazard.multipliers(inputs).mean(0)


def _knots(ages: Floats, horizon: float) -> Floats:
    """A knot for the newly repaired, and the rest where the exposure is."""
    spread = np.quantile(ages.astype(float) + horizon / 2, [0.2, 0.45, 0.7, 0.9, 0.995])
    knots = np.append([0, min(2 * horizon, spread[0] / 2)], spread)
    return np.array(knots + 0.25 * np.arange(len(knots)), np.float32)


def _kept_draws(fitted: sampling.Posterior, levels: dict[str, int], seed: int) -> dict[str, Any]:
    """The few evenly spaced draws that forecasts need, as fields of a `Hazard`."""
    sites = fitted.tree["posterior"].data_vars

    def draws(name: str, width: int = 0) -> Floats:
        if name not in sites:
            return np.zeros((KEPT_DRAWS, width), np.float32)
        values = sites[name].to_numpy()
        values = values.reshape(values.shape[0] * values.shape[1], -1).astype(np.float32)
        return np.array(values[np.linspace(0, len(values) - 1, KEPT_DRAWS).astype(int)])

    unseen = np.random.default_rng(seed).standard_normal((KEPT_DRAWS, 1), np.float32)
    effects = tuple(
        np.hstack([draws(f"{name}_effect", count), draws(f"{name}_spread", 1) * unseen])
        for name, count in levels.items()
    )
    fields = {name: draws(name) for name in ("baseline", "weight", "coefficient", "trust")}
    return fields | {"effects": effects}


def _level(landmarks: Landmarks, hazards: Floats, horizon: int) -> Level:
    """Follow the level through the history, against the hazards of its landmarks."""
    on_grid, level = landmarks.grid_weight > 0, Level.prior()
    back, time, hazards = landmarks.back[on_grid], landmarks.time[on_grid], hazards[on_grid]
    failed = landmarks.failed[on_grid] & (time <= horizon)
    survived = landmarks.grid_weight[on_grid, None] * np.minimum(time / horizon, 1) * ~failed
    for rows in np.split(np.arange(len(back)), np.flatnonzero(np.diff(back)) + 1):
        level = level.update((survived[rows] * hazards[rows]).sum(), hazards[rows][failed[rows]])
    return level.unsure_of_its_kind()


@empty_slices_allowed()
def find_typical(
    landmarks: Landmarks, monitor: Monitor, names: list[Column], config: Config
) -> Typical:
    """The fleet's median unit, and which of its features a service would change."""
    tracker, usual = monitor.tracker, landmarks.grid_weight > 0
    inputs = landmarks.take(usual).inputs if usual.any() else landmarks.inputs
    # A renewed asset keeps its place and its probes, and so its usual readings.
    keeps_levels = tracker.trust_rules.smooth & (config.after_failure != "retired")
    sensors = {name: s for s, name in enumerate(tracker.conditions) if keeps_levels[s]}
    levels = ("level", "mean level")
    signs = {*tracker.conditions, *tracker.layout.marks, "wear"}
    renewable = (
        signs | {"age"} | ({"past failures"} if config.after_failure != "renewed" else set())
    )
    every = len(inputs.age) // 20_000 + 1
    fresh = [mode.hazard(mode.chain.initial[:, None])[0, BAND_ENDS[0]] for mode in monitor.modes]
    return Typical(
        features=np.nanmedian(inputs.features[::every], axis=0),
        own_level=np.array([sensors.get(c.source, -1) if c.kind in levels else -1 for c in names]),
        signs=np.array([c.source in signs and c.kind not in ("attribute", "group") for c in names]),
        renewable=np.array(
            [c.source in renewable and c.kind not in ("attribute", "group") for c in names]
        ),
        age=np.median(inputs.age, axis=0),
        wear=np.array(fresh, np.float32),
    )


def _signs_warn(risk: Risk, landmarks: Landmarks, held_out: Floats, horizon: int) -> bool:
    """Whether, in held-out assets, the readings and alarms raised the hazard before failures."""
    failed = landmarks.failed & (landmarks.time <= horizon)
    if not (rows := failed.any(1)).any() or not risk.typical.signs.any():
        return False
    sound = risk.within_horizon(risk.typical.sound(landmarks.take(rows).inputs))
    return bool(np.log(held_out[rows] / sound)[failed[rows]].mean() > _WARNING)
