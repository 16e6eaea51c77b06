"""The whole job in one call: fit, check, backtest and plan."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from jaxprob._progress import progress
from jaxprob.fleet import checks, scoring
from jaxprob.fleet.backtesting import Backtest, backtest
from jaxprob.fleet.checks import Check, Replays
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.health import Trace
from jaxprob.fleet.model import FleetModel, UntrustedFitError, study
from jaxprob.fleet.planning import Planner, Snapshot
from jaxprob.fleet.timeline import Timeline

_MOST_HELD_OUT = 26


@dataclass(frozen=True, repr=False)
class Review:
    """A plan, with all that a report shows beside it."""

    data: FleetData
    model: FleetModel
    plan: pl.DataFrame
    timeline: Timeline
    trace: Trace
    checks: tuple[Check, ...]
    backtest: Backtest | None = None
    replays: Replays | None = None

    def __repr__(self) -> str:
        listed = self.plan.filter(pl.col("action") != "wait")
        services = (listed["action"] == "service").sum()
        as_of = self.data.config.clock.say(self.timeline.ends[-1])
        lines = [
            f"  {row['action']} {row['asset']}: risk {row['p_fail']:.1%}. {row['reason']}"
            for row in listed.head(20).iter_rows(named=True)
        ]
        doubts = [
            f"Look into this: {check.question} {check.evidence}"
            for check in self.checks
            if check.verdict == "look into this"
        ]
        title = f"As of {as_of}, service {services} of {self.plan.height:,} assets."
        return "\n".join([title, *lines, *doubts])


def run(data: FleetData, *, seed: int = 0) -> Review:
    """Fit on all the data, check the fit, backtest on the last quarter of the history, and plan.

    Raises:
        UntrustedFitError: If the fit does not converge.
    """
    config, now = data.config, data.moment(None)
    # XLA compiles and runs outside the interpreter's lock, so threads keep every core busy.
    with ThreadPoolExecutor(2) as pool:
        replaying = pool.submit(_held_out, data, now, seed)
        fitted = study(data, now, seed)
        fitted.model.require_usable(config)
        rivals = [
            pool.submit(checks.group_effect, fitted, config, f, seed) for f in ("station", "asset")
        ]
        replays = checks.replay(fitted, data)
        found = [
            checks.convergence(fitted),
            checks.warning(fitted),
            checks.prior_predictive(fitted, config),
            *checks.posterior_predictive(replays, config),
            *(rival.result() for rival in progress(rivals, "Comparing models")),
        ]
        replayed = replaying.result()
    found.insert(2, checks.held_out_calibration(replayed.outcomes if replayed else None))
    model = fitted.model.replace(repair=scoring.fit_repair(replayed.outcomes) if replayed else None)
    state = model.health.final_state(fitted.timeline)
    plan = Planner(model, data).plan(Snapshot.of(fitted.timeline, -1, state))
    return Review(data, model, plan, fitted.timeline, fitted.trace, tuple(found), replayed, replays)


def _held_out(data: FleetData, now: float, seed: int) -> Backtest | None:
    records = data.sensors if data.sensors.height else data.events
    span, horizon = now - records["time"].to_numpy().min(initial=now), data.config.horizon
    if (steps := min(int(span / horizon / 4), _MOST_HELD_OUT)) == 0:
        return None
    try:
        return backtest(data, data.config.clock.show(now - steps * horizon), refit=False, seed=seed)
    except UntrustedFitError:
        return None
