"""The whole job in one call: fit, check, backtest and plan."""

from dataclasses import replace

from jaxprob._progress import progress
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.evaluation import checks
from jaxprob.fleet.evaluation.backtesting import Backtest, backtest
from jaxprob.fleet.features import Timeline, build_timeline
from jaxprob.fleet.features.masking import describe_masking
from jaxprob.fleet.following import follow
from jaxprob.fleet.model import FleetModel, UntrustedFitError, study
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.prospects import look_ahead
from jaxprob.fleet.recent import watch_recent
from jaxprob.fleet.review import Review
from jaxprob.tables import InputError

_MOST_HELD_OUT = 26


def run(data: FleetData, *, seed: int = 0) -> Review:
    """Fit on all the data, check the fit, backtest on the last quarter of the history, and plan.

    Args:
        data: From `load`.
        seed: For the samplers.

    Returns:
        The plan, the model and the evidence. `report.fleet_page` turns it into a page.

    Raises:
        UntrustedFitError: If the fit does not converge.
    """
    config, now = data.config, data.moment(None)
    stages = iter(progress(range(4), "Fitting and checking"))
    next(stages)
    fitted = study(data, now, seed)
    model = fitted.model
    model.require_usable(config)
    next(stages)
    replayed, replays = _held_out(data, now, seed), checks.replay(fitted, config)
    next(stages)
    found = (
        checks.convergence(fitted),
        checks.log_is_believed(model),
        checks.warning(fitted),
        checks.against_rivals(replayed),
        checks.held_out_calibration(replayed.outcomes if replayed else None),
        checks.prior_predictive(fitted),
        *checks.posterior_predictive(replays, config),
        checks.station_effect(fitted, config, seed),
        *checks.wear_by_asset(fitted),
    )
    next(stages)
    # The fit may have moved failures that were entered late. The plan reads the log as it is.
    review = review_now(model, data, now, None if model.corrections else fitted.timeline)
    next(stages, None)
    return replace(review, checks=found, backtest=replayed, replays=replays)


def review_now(
    model: FleetModel, data: FleetData, now: float, timeline: Timeline | None = None
) -> Review:
    """Follow the fleet up to `now`, and plan. The review has no checks."""
    planner = Planner(model, data)
    timeline = timeline or build_timeline(data, now, planner.layout)
    moment, recent = watch_recent(planner, follow(model, data, timeline), timeline.ends)
    masking = describe_masking(data, model.monitor.tracker, timeline)
    plan = planner.plan(moment)
    prospects = look_ahead(planner, moment, plan)
    return Review(data, model, plan, recent, (), masking=masking, prospects=prospects)


def _held_out(data: FleetData, now: float, seed: int) -> Backtest | None:
    span, horizon = max(now - data.start, 0), data.config.horizon
    if (steps := min(int(span / horizon / 4), _MOST_HELD_OUT)) == 0:
        return None
    if (method := data.config.model).health_inference == "auto":
        # The chain's uncertainty hardly moves a forecast of one horizon, and is slow to find.
        quick = method.model_copy(update={"health_inference": "em"})
        data = replace(data, config=data.config.model_copy(update={"model": quick}))
    try:
        return backtest(data, data.config.clock.show(now - steps * horizon), refit=False, seed=seed)
    except (UntrustedFitError, InputError):  # The earlier history may be too thin to fit.
        return None
