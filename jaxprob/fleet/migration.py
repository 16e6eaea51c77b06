"""Models and checkpoints saved in format version 1, as release 0.1.0 wrote them."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from jaxprob import storage
from jaxprob._files import PathLike
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Layout, Tracker, build_timeline, fit_tracker
from jaxprob.fleet.features.trust import TrustRules
from jaxprob.fleet.health import WearMode
from jaxprob.fleet.health.fit import watch
from jaxprob.fleet.health.model import tabulate
from jaxprob.fleet.model import FleetModel, learn_policy, model_file
from jaxprob.fleet.risk import Hazard, Register, Risk, collect_landmarks
from jaxprob.fleet.risk.fit import find_typical
from jaxprob.fleet.risk.hazard import NO_FADING, NO_SHARPENING
from jaxprob.fleet.risk.inputs import FACTORS, name_columns
from jaxprob.fleet.risk.level import Level
from jaxprob.fleet.risk.model import Typical
from jaxprob.tables import InputError


def _from_version_1(health: Any, risk: Any, **unchanged: Any) -> FleetModel:
    """Such a model is today's with one component, at most one way to wear, and no learners."""
    settings = unchanged["settings"]
    names = (*settings["condition"], *settings["context"]) if health.row_rules else ()
    never, conditions = np.full(len(names), np.inf), len(health.period_rules.noise)
    trust = TrustRules(never, never, never < 0, np.ones(conditions, bool), np.zeros(conditions))
    tracker = Tracker(Layout(health.row_rules), health.period_rules, trust, names)
    modes: tuple[WearMode, ...] = ()
    if health.index:
        modes = (WearMode(health.index, health.chain, health.filter, tabulate(health.chain, 1)),)
    draws = len(risk.weight)
    hazard = Hazard(
        knots=risk.knots,
        baseline=risk.baseline,
        weight=risk.weight[:, None][:, : len(modes)],
        coefficient=risk.coefficient,
        centre=risk.centre,
        scale=risk.scale,
        effects=tuple(risk.effects.get(name, np.zeros((draws, 1), "f")) for name in FACTORS),
        learners=(),
        columns=np.zeros(0, np.int32),
        sharpening=NO_SHARPENING,
        trust=np.zeros((draws, 0), np.float32),
        ageing=np.zeros_like(risk.knots),
        fading=NO_FADING,
        component=0,
        modes=tuple(range(len(modes))),
        horizon=1,
    )
    register = Register(FACTORS, tuple(risk.names.get(name, ()) for name in FACTORS))
    unknown: Any = [np.zeros(0)] * 6
    migrated = Risk(register, (hazard,), Typical(*unknown), Level.prior(), (), bool(modes))
    return FleetModel(
        monitor=watch(tracker, modes), risk=migrated, grades=(), limits=None, **unchanged
    )


def completed(model: FleetModel, data: FleetData) -> FleetModel:
    """`model`, with whatever version 1 did not store learned from the fleet's own history."""
    if model.grades:
        return model
    until = model.until if data.start < model.until else data.moment(None)
    old, horizon = model.monitor.tracker, data.config.horizon_periods
    tracker = old.replace(layout=old.layout.replace(horizon=horizon))
    if old.names and data.before(until).sensors:
        fresh, _ = fit_tracker(data, until)
        layout = tracker.layout.replace(gap=fresh.layout.gap, patience=fresh.layout.patience)
        trust = fresh.trust_rules.replace(smooth=old.trust_rules.smooth)
        tracker = tracker.replace(layout=layout, trust_rules=trust)
    modes = [mode.replace(failure_by=tabulate(mode.chain, horizon)) for mode in model.monitor.modes]
    monitor, register = watch(tracker, tuple(modes)), model.risk.register
    timeline = build_timeline(data, until, tracker.layout)
    landmarks = collect_landmarks(
        monitor, timeline, monitor.follow(timeline), register.encode(data)
    )
    names = name_columns(monitor, register, timeline.at(0))
    risk = model.risk.replace(
        hazards=(model.risk.hazards[0].replace(horizon=horizon),),
        typical=find_typical(landmarks, monitor, names, data.config),
        level=Level.steady(),
        sources=tuple(name.source for name in names),
    )
    hazards = risk.within_horizon(landmarks.inputs)
    learned = learn_policy(risk, landmarks, hazards, names, data.config)
    return model.replace(monitor=monitor, risk=risk, **learned)


def load_model(path: PathLike) -> FleetModel:
    """Read what `FleetModel.save` wrote, in this release or an earlier one.

    Args:
        path: The file, or a folder that holds model.npz.
    """
    if not (path := model_file(path)).is_file():
        raise InputError(f"{path}: no such model file; `jaxprob fleet fit` writes one")
    if not isinstance(model := storage.load(path), FleetModel):
        raise InputError(f"{path} does not hold a fleet model")
    return model


storage.FROM_VERSION_1.update(
    {
        "fleet.FleetModel": _from_version_1,
        "fleet.HealthModel": SimpleNamespace,
        "fleet.RiskModel": SimpleNamespace,
        # A checkpoint only saves time. Without one, the filters run from the beginning.
        **dict.fromkeys(
            ["fleet.Checkpoint", "fleet.HealthState", "fleet.Recent"], lambda **_: None
        ),
    }
)
