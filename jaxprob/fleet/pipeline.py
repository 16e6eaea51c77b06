"""The whole job in one call: fit, check, backtest and plan."""

from jaxprob._progress import progress
from jaxprob.fleet import checks, scoring
from jaxprob.fleet.backtesting import Backtest, backtest
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import UntrustedFitError, study
from jaxprob.fleet.planning import Planner, Snapshot
from jaxprob.fleet.review import Recent, Review

_MOST_HELD_OUT = 26


def run(data: FleetData, *, seed: int = 0) -> Review:
    """Fit on all the data, check the fit, backtest on the last quarter of the history, and plan.

    Raises:
        UntrustedFitError: If the fit does not converge.
    """
    config, now = data.config, data.moment(None)
    stages = iter(progress(range(4), "Fitting and checking"))
    next(stages)
    fitted = study(data, now, seed)
    fitted.model.require_usable(config)
    next(stages)
    replayed, replays = _held_out(data, now, seed), checks.replay(fitted, data)
    found = [
        checks.convergence(fitted),
        checks.warning(fitted),
        checks.held_out_calibration(replayed.outcomes if replayed else None),
        checks.prior_predictive(fitted, config),
        *checks.posterior_predictive(replays, config),
    ]
    for _, factor in zip(stages, ("station", "asset"), strict=True):
        found.append(checks.group_effect(fitted, config, factor, seed))
    model = fitted.model.replace(repair=scoring.fit_repair(replayed.outcomes) if replayed else None)
    plan = Planner(model, data).plan(Snapshot.of(fitted.timeline, -1, fitted.state))
    recent = Recent.of(fitted.timeline, fitted.trace)
    return Review(data, model, plan, recent, tuple(found), replayed, replays)


def _held_out(data: FleetData, now: float, seed: int) -> Backtest | None:
    first = data.sensors.first if data.sensors else data.first
    span, horizon = max(now - first, 0), data.config.horizon
    if (steps := min(int(span / horizon / 4), _MOST_HELD_OUT)) == 0:
        return None
    try:
        return backtest(data, data.config.clock.show(now - steps * horizon), refit=False, seed=seed)
    except UntrustedFitError:
        return None
