"""A fleet's coming horizons: failures, services, spares and cost, with intervals."""

from dataclasses import replace
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl

from jaxprob._arrays import Floats, padded_size
from jaxprob.fleet.clock import Time
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features.timeline import YEAR
from jaxprob.fleet.following import Snapshot
from jaxprob.fleet.model import FleetModel
from jaxprob.fleet.planning import Planner
from jaxprob.fleet.policy.futures import NO_LIMIT, Chance, Fleet, Policy
from jaxprob.fleet.policy.lookahead import expect_terms
from jaxprob.fleet.practice import Practice, compare_with_log
from jaxprob.fleet.risk.hazard import in_blocks
from jaxprob.fleet.risk.model import at_lead
from jaxprob.tables import InputError

MAX_HORIZONS = 1000
GROUPS = ("station", "model")
# Futures are drawn until they hold this many unit-horizons: for `outlook`, and for a report.
_WORK, _QUICK_WORK = 1e8, 5e6
_FEWEST_FUTURES, _MOST_FUTURES = 64, 2000
# A report looks a year ahead, within these numbers of horizons, or this far with no calendar.
_SHORTEST, _LONGEST, _WITHOUT_CALENDAR = 5, 52, 26
# The crews that are compared, against its limit or else the mean number of services.
_CREW_SIZES = np.array([0.5, 0.75, 1.0, 1.5])


class Prospects(NamedTuple):
    """What a report shows of the coming horizons. Frames have the columns of `outlook`.

    Attributes:
        planned: Under the plan, and `unserviced` with nothing serviced.
        by: For "station" and "model", each one's totals at the last horizon, under the plan.
        crews: The same totals for a few values of `max_services`, which is null for no limit.
        replacements: As `fleet.replacements`, where failures are only mended.
    """

    planned: pl.DataFrame
    unserviced: pl.DataFrame
    by: dict[str, pl.DataFrame]
    crews: pl.DataFrame
    practice: Practice | None
    replacements: pl.DataFrame | None


class Futures:
    """Draws of a fleet's coming horizons. Every policy meets the same luck."""

    def __init__(
        self, planner: Planner, moment: Snapshot, horizons: int, seed: int, work: float = _WORK
    ) -> None:
        if not isinstance(horizons, int | np.integer) or not 1 <= horizons <= MAX_HORIZONS:
            raise InputError(f"horizons must be a whole number from 1 to {MAX_HORIZONS:,}")
        self.planner, self.moment, self.horizons = planner, moment, horizons
        self.found, self.listed = planner.assess(moment), planner.listed(moment)
        self.assets = planner.data.assets.filter(self.listed)
        if self.assets.is_empty():
            raise InputError("no asset is in service at that time")
        work_now = planner.decide(moment, self.found)
        self.first = (work_now.parts & work_now.service[:, None])[self.listed]
        count = np.clip(work / (self.first.size * horizons), _FEWEST_FUTURES, _MOST_FUTURES)
        self.chance = self._chance(int(count), seed)

    def totals(self, limit: int | None, by: str | None = None) -> Floats:
        """`(futures, horizons, groups, measures)` running totals, with this limit on the crew."""
        planner, config = self.planner, self.planner.data.config
        serviceable, terms = planner.serviceable(self.moment), self.found.terms
        as_planned = limit == config.crew.max_services
        if not as_planned and limit != 0:
            crew = config.crew.model_copy(update={"max_services": limit})
            other = config.model_copy(update={"crew": crew})
            terms = expect_terms(self.found.parts, serviceable, planner.station, other)
        fleet = Fleet.of(self.found.parts, terms, self.listed, serviceable, planner.station)
        policy = Policy(NO_LIMIT if limit is None else limit, self.first, as_planned)
        names, group = self._groups(by)
        # Sizes are rounded up, so that most calls share one compiled program.
        groups = max(len(self._groups(name)[0]) for name in GROUPS)
        most = min(padded_size(limit or 1, 16), self.assets.height)
        drawn = fleet.simulate(self.chance, policy, group, groups=groups, most=most)
        return np.asarray(drawn)[:, :, : len(names)].cumsum(1, dtype=float)

    def table(self, totals: Floats, by: str | None = None) -> pl.DataFrame:
        """A row for each group and horizon, from `totals`."""
        config, (names, _) = self.planner.data.config, self._groups(by)
        horizon = np.tile(np.arange(1, self.horizons + 1), len(names))
        columns = {by: names.gather(np.arange(len(names)).repeat(self.horizons))} if by else {}
        columns["horizon"] = pl.Series(horizon)
        columns["until"] = config.clock.show_all(self.moment.as_of + horizon * config.horizon)
        low, high = np.quantile(totals, [0.05, 0.95], axis=0, method="inverted_cdf")
        spares = (f"spares_{name}" for name in self.planner.part_names)
        for index, measure in enumerate(["failures", "services", "cost", *spares]):
            for name, values in {"mean": totals.mean(0), "low": low, "high": high}.items():
                columns[f"{measure}_{name}"] = pl.Series(values[..., index].T.ravel())
        return pl.DataFrame(columns)

    def crews(self, planned: pl.DataFrame) -> pl.DataFrame:
        """The last horizon's totals for smaller and larger crews, from the plan's own table."""
        own = self.planner.data.config.crew.max_services
        usual = own or planned["services_mean"][-1] / self.horizons
        limits = [*np.unique(np.ceil(usual * _CREW_SIZES).clip(min=1).astype(int)).tolist(), None]
        tables = (planned if n == own else self.table(self.totals(n)) for n in limits)
        last = pl.concat(table.tail(1) for table in tables)
        return last.insert_column(0, pl.Series("max_services", limits, pl.Int64))

    def _groups(self, by: str | None) -> tuple[pl.Series, Floats]:
        """Their names, and each asset's code."""
        if by is None:
            return pl.Series([""]), np.zeros(self.assets.height, int)
        values = self.assets[by].cast(pl.String).fill_null("")
        return values.unique().sort(), values.rank("dense").to_numpy().astype(int) - 1

    def _chance(self, count: int, seed: int) -> Chance:
        risk, level = self.planner.model.risk, self.moment.memory.level
        horizon = self.planner.data.config.horizon
        levels = level.paths(np.random.default_rng(seed), count, self.horizons) / level.mean
        typical = risk.typical.lasting(self.found.inputs)
        each = [in_blocks(jax.device_put(h).relative_draws, typical) for h in risk.hazards]
        draws = np.stack(each, 1)[self.listed].transpose(2, 0, 1)
        drawn = jnp.asarray(draws[np.arange(count) % len(draws)])
        curve, step = self.found.forecast.curve[self.listed], self.planner.in_horizons(horizon)
        accrued = [at_lead(curve, step * number) for number in range(self.horizons + 1)]
        left_alone = jnp.asarray(np.diff(accrued, axis=0))
        return Chance(jax.random.key(seed), jnp.asarray(levels), drawn, left_alone)


def outlook(
    model: FleetModel,
    data: FleetData,
    horizons: int = 13,
    policy: Literal["plan", "none"] = "plan",
    as_of: Time | None = None,
    *,
    by: Literal["station", "model"] | None = None,
    max_services: int | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Failures, services, spares and cost in the coming horizons, by simulating the fitted model.

    Args:
        model: From `fit`.
        data: From `load`. The outlook is for the assets that are in service at `as_of`.
        horizons: How many to look ahead.
        policy: "plan" follows this plan and each later one. With "none", nothing is serviced.
        as_of: By default, just after the fleet's last reading.
        by: Give each station's or each model's totals, and not the fleet's.
        max_services: Try this limit on the crew in place of the one in fleet.toml.
        seed: For the draws.

    Returns:
        A row for each `horizon` ahead, which ends at `until`. It has running totals with 90%
        intervals: `failures_mean`, `failures_low` and `failures_high`, and likewise `services_*`,
        `cost_*` and, for each component, `spares_<component>_*`.
    """
    if policy not in ("plan", "none"):
        raise InputError(f"policy must be 'plan' or 'none'; got {policy!r}")
    if by not in (None, *GROUPS):
        raise InputError(f"by must be 'station' or 'model'; got {by!r}")
    if max_services is not None:
        crew = type(data.config.crew)(**dict(data.config.crew) | {"max_services": max_services})
        data = replace(data, config=data.config.model_copy(update={"crew": crew}))
    planner = Planner(model, data)
    futures = Futures(planner, planner.snapshot(data.moment(as_of)), horizons, seed)
    limit = 0 if policy == "none" else data.config.crew.max_services
    return futures.table(futures.totals(limit, by), by)


def replacements(
    model: FleetModel,
    data: FleetData,
    budget: float | None = None,
    *,
    horizons: int = 13,
    as_of: Time | None = None,
) -> pl.DataFrame:
    """Rank the assets of a fleet whose failures are only mended, by what replacing each avoids.

    Args:
        model: From `fit`.
        data: From `load`, with `after_failure = "repaired"`.
        budget: Keep only as many of the first rows as this pays for.
        horizons: Over how many the avoided failures are counted.
        as_of: By default, just after the fleet's last record.

    Returns:
        `asset`, `station`, `model`, the `cost` of replacing it, `failures_avoided`, `cost_avoided`
        and `spent`, the running cost. The most cost avoided for the money comes first. An asset
        that is no worse than a new one is left out.
    """
    if data.config.after_failure != "repaired":
        raise InputError('replacements are ranked only where after_failure = "repaired"')
    if budget is not None and not budget >= 0:
        raise InputError(f"the budget must be 0 or more; got {budget}")
    planner = Planner(model, data)
    ranked = rank_replacements(Futures(planner, planner.snapshot(data.moment(as_of)), horizons, 0))
    return ranked if budget is None else ranked.filter(pl.col("spent") <= budget)


def rank_replacements(futures: Futures) -> pl.DataFrame:
    """`replacements`, with no budget."""
    planner, avoided = futures.planner, []
    for units in futures.found.parts:
        rule, ahead = units.rule, np.zeros(len(units.rule.moves))
        for _ in range(futures.horizons):
            ahead = rule.exposure(rule.config.horizon) + rule.moves @ ahead
        avoided.append(units.lasting * ((units.grade_probs() - rule.grades.initial) @ ahead))
    failures = np.stack(avoided, 1).clip(min=0)
    rows = planner.data.assets.select(
        "asset",
        *GROUPS,
        cost=(planner.service_cost * (failures > 0)).sum(1),
        failures_avoided=failures.sum(1),
        cost_avoided=(planner.failure_cost * failures).sum(1),
    )
    rows = rows.filter(planner.serviceable(futures.moment) & failures.any(1))
    rows = rows.sort(-pl.col("cost_avoided") / pl.col("cost"), maintain_order=True)
    return rows.with_columns(spent=pl.col("cost").cum_sum())


def survey(futures: Futures) -> Prospects:
    """Every view of these futures."""
    config = futures.planner.data.config
    totals = {name: futures.totals(config.crew.max_services, name) for name in GROUPS}
    whole = totals["model"].sum(2, keepdims=True)
    planned, last = futures.table(whole), pl.col("horizon") == futures.horizons
    return Prospects(
        planned=planned,
        unserviced=futures.table(futures.totals(0)),
        by={name: futures.table(totals[name], name).filter(last) for name in GROUPS},
        crews=futures.crews(planned),
        practice=compare_with_log(futures.planner, futures.moment, whole[:, :, 0, 2]),
        replacements=rank_replacements(futures) if config.after_failure == "repaired" else None,
    )


def look_ahead(planner: Planner, moment: Snapshot, plan: pl.DataFrame) -> Prospects | None:
    """About a year of prospects, from few enough draws for a report. None if `plan` is empty."""
    if plan.is_empty():
        return None
    config = planner.data.config
    year = round(YEAR / config.horizon) if config.calendar else _WITHOUT_CALENDAR
    horizons = min(max(year, _SHORTEST), _LONGEST)
    return survey(Futures(planner, moment, horizons, 0, _QUICK_WORK))
