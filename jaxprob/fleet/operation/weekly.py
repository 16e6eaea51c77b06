"""One week's run."""

import math
from contextlib import suppress

import polars as pl

from jaxprob._files import PathLike
from jaxprob.fleet.clock import Time
from jaxprob.fleet.data import FleetData, load_parts
from jaxprob.fleet.data.parts import Known, Parts
from jaxprob.fleet.evaluation import scoring
from jaxprob.fleet.evaluation.checks import Check, log_is_believed
from jaxprob.fleet.features.masking import describe_masking
from jaxprob.fleet.model import FleetModel, study
from jaxprob.fleet.operation import monitor
from jaxprob.fleet.operation.exploration import randomised
from jaxprob.fleet.operation.logbook import Logbook, open_log
from jaxprob.fleet.operation.resume import Checkpoint, advance
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.processes import Processes
from jaxprob.fleet.prospects import look_ahead
from jaxprob.fleet.review import Review
from jaxprob.tables import AmbiguousError, InputError


def update(
    folder: PathLike,
    log: PathLike,
    *,
    as_of: Time | None = None,
    config: PathLike | None = None,
    seed: int = 0,
    accept_changes: bool = False,
) -> Review:
    """Take in the fleet's new rows, refit if that is due, plan, and log it all.

    Args:
        folder: The whole history. Readings that are old and unchanged are not filtered again.
        log: An SQLite file, made on the first run. Running again on the same rows adds nothing.
        as_of: By default, the end of the last whole period of readings.
        config: A fleet.toml kept somewhere other than `folder`.
        seed: For fits, and for the draws that `crew.explore` asks for.
        accept_changes: Go on although the assets or their history are not those that the log knew.
    """
    with open_log(log) as book:
        start, data, parts, now = _read(book, folder, config, as_of, accept_changes)
        if _refit_is_due(book, data, now):
            _refit(book, data, now, seed)
        version, model = book.working_model()
        assert model is not None
        planner = Planner(model, data)
        reached = advance(planner, version, parts, now, start)
        plan = randomised(planner.plan(reached.now), data, now, seed)
        book.add_plan(plan, now, version, data)
        book.save_checkpoint(reached.checkpoint)
        checks = (
            _version_check(book, version, model, data),
            log_is_believed(model),
            monitor.calibration_drift(_watched_outcomes(book, data, now)),
            monitor.sensor_drift(model, reached.now.memory.fleet.tracks),
        )
    masking = describe_masking(data, model.monitor.tracker, reached.timeline)
    prospects = look_ahead(planner, reached.now, plan)
    return Review(data, model, plan, reached.recent, checks, masking=masking, prospects=prospects)


def _read(
    book: Logbook, folder: PathLike, config: PathLike | None, as_of: Time | None, accept: bool
) -> tuple[Checkpoint | None, FleetData, Parts, float]:
    """The checkpoint and the rows since, if they will do, or else all the rows; and the time."""
    if start := book.checkpoint():
        # The rows that were passed over may settle what is ambiguous.
        with suppress(AmbiguousError):
            data, parts = load_parts(folder, config, Processes(), Known(start.time, start.settled))
            if data.sensors or not data.config.sensors.names:
                now, (version, _) = _moment(book, data, as_of), book.working_model()
                if not _refit_is_due(book, data, now) and start.holds(data, parts, version, now):
                    return start, start.restore(data), parts, now
    data, parts = load_parts(folder, config, Processes())
    book.admit(data, accept_changes=accept)
    return None, data, parts, _moment(book, data, as_of)


def _refit_is_due(book: Logbook, data: FleetData, now: float) -> bool:
    config, (_, model) = data.config, book.working_model()
    # A model from release 0.1.0 lacks parts that only the whole history can supply.
    if model is None or not model.suits(config) or not model.grades:
        return True
    since_fit: float = now - book.value("SELECT max(until) FROM models")
    return since_fit >= (config.model.refit_every or 4 * config.horizon)


def _moment(book: Logbook, data: FleetData, as_of: Time | None) -> float:
    now, period, clock = data.moment(as_of), data.config.period, data.config.clock
    if as_of is None:
        now = math.floor(now / period + 1e-9) * period
    last = book.value("SELECT max(time) FROM plans")
    if last is not None and now < last:
        raise InputError(
            f"the log already has a plan for {clock.say(last)}, which is after {clock.say(now)}; "
            "if that plan was a mistake, `jaxprob fleet undo` takes it back"
        )
    return now


def _refit(book: Logbook, data: FleetData, now: float, seed: int) -> None:
    (_, working), model = book.working_model(), study(data, now, seed).model
    problems = list(model.problems)
    if working is None or not working.suits(data.config) or not working.grades:
        model.require_usable(data.config)
    elif working.risk.warns and not model.risk.warns:
        problems.append("It found no warning in the sensors, where the working model does.")
    book.add_model(model, " ".join(problems) or None)


def _watched_outcomes(book: Logbook, data: FleetData, now: float) -> pl.DataFrame:
    """The monitor starts afresh at fixed times, which is what its false-alarm rate is for."""
    first, horizon = book.value("SELECT min(time) FROM plans"), data.config.horizon
    length = monitor.HORIZONS_WATCHED * horizon
    since = first + max(now - horizon - first, 0) // length * length
    return scoring.with_outcomes(book.history(since), data, now)


def _version_check(book: Logbook, version: int, model: FleetModel, data: FleetData) -> Check:
    question = "Is the model up to date?"
    evidence = (
        f"Version {version} was fitted on the rows before {data.config.clock.say(model.until)}."
    )
    if problem := book.value("SELECT rejected_because FROM models ORDER BY version DESC"):
        return Check(
            question, "look into this", f"{evidence} The last refit was rejected. {problem}"
        )
    return Check(
        question,
        "look into this" if model.doubts else "passed",
        " ".join([evidence, *model.doubts]),
    )
