"""The settings in fleet.toml."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import available_timezones

import pydantic
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    field_validator,
    model_validator,
)

from jaxprob import tables
from jaxprob.fleet.clock import DAY, Clock, parse_length
from jaxprob.tables import InputError

type EventKind = Literal["failure", "service", "inspection", "upkeep", "alarm", "retirement"]
type Length = Annotated[float, BeforeValidator(parse_length), Field(gt=0)]
type Date = Annotated[str, BeforeValidator(str)]
type Names = Annotated[
    tuple[Annotated[str, BeforeValidator(str)], ...],
    BeforeValidator(lambda names: names if isinstance(names, list | tuple) else [names]),
]

_STATUS_LISTS = ("done", "pending", "cancelled")


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Source(_Section):
    """Where a table is, and what it calls our columns. A time may be a date and a time column.

    The groups of `name_pattern` take columns, such as the asset, from the name of each file.
    """

    STANDARD: ClassVar[tuple[str, ...]] = ()

    file: Names = ()
    sheet: Names = ()
    name_pattern: re.Pattern[str] | None = None
    columns: dict[str, Annotated[Names, Field(min_length=1, max_length=2)]] = {}

    @property
    def ours(self) -> tuple[str, ...]:
        """Our name for each column that the table may have."""
        return self.STANDARD

    def name(self, ours: str) -> str:
        """The table's name for one of our columns."""
        return self.columns.get(ours, (ours,))[0]

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        groups = self.name_pattern.groupindex if self.name_pattern else {}
        for setting, names in (("columns", self.columns), ("name_pattern", groups)):
            if unknown := [name for name in names if name not in self.ours]:
                known = ", ".join(self.ours)
                raise ValueError(f"{setting} has {unknown[0]!r}, which is none of {known}")
        if self.name_pattern and not groups:
            raise ValueError("name_pattern needs a group, such as (?P<asset>.+)")
        for name, theirs in self.columns.items():
            if len(theirs) > 1 and name not in ("time", "installed", "retired"):
                raise ValueError(f"columns gives {name} two columns; only a time may have two")
        return self


class Assets(Source):
    """The register. Of its other columns only the `attributes` are used.

    Where no table has them `listed`, the assets are all those in the readings and the log, and the
    columns come from each asset's first row of readings.
    """

    STANDARD = ("asset", "model", "station", "installed", "retired", "service_cost", "failure_cost")

    listed: bool = True
    attributes: Names = ()

    @property
    def ours(self) -> tuple[str, ...]:
        """Our name for each column that the table may have."""
        return (*self.STANDARD, *self.attributes)

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [tables.fold(name) for name in self.attributes]
        if len(set(names)) < len(names) or {"asset", "retired"} & set(names):
            raise ValueError("list each attribute once, and neither asset nor retired")
        if not self.listed and (self.file or self.sheet or self.name_pattern):
            raise ValueError("with listed = false there is no file to name")
        return self


class Sensors(Source):
    """The readings. `tag_pattern` splits a historian's tag into its asset and its sensor.

    `usage` is the running time, distance or cycles in each row. `units` only label the readings.
    """

    STANDARD = ("asset", "time", "tag", "value", "quality")

    condition: Names = ()
    context: Names = ()
    usage: str | None = None
    units: dict[str, str] = {}
    tag_pattern: re.Pattern[str] | None = None
    good_quality: Names = ("good", "ok", "192")
    skip_unlisted: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """Every sensor: condition first, then context, then usage."""
        return (*self.condition, *self.context, *([self.usage] if self.usage else []))

    @property
    def ours(self) -> tuple[str, ...]:
        """Our name for each column that the table may have."""
        return (*self.STANDARD, *self.names)

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [tables.fold(name) for name in self.names]
        if len(set(names)) < len(names) or {"asset", "time"} & set(names):
            raise ValueError("list each sensor once, and neither asset nor time")
        if unknown := [name for name in self.units if name not in self.names]:
            raise ValueError(f"units has {unknown[0]!r}, which is not a listed sensor")
        if self.tag_pattern and set(self.tag_pattern.groupindex) != {"asset", "sensor"}:
            raise ValueError("tag_pattern needs the groups (?P<asset>...) and (?P<sensor>...)")
        return self


class Events(Source):
    """A log. With `event`, every row is of that kind; otherwise `codes` maps the event column.

    With a `flag` column, only the rows where it is 1 are events. A `cancelled` order counts for
    nothing. A `pending` one counts only as a failure: work that is not `done` renews nothing.
    """

    STANDARD = ("asset", "time", "event", "status", "component", "code", "flag")

    event: EventKind | None = None
    codes: dict[EventKind | Literal["ignore"], Names] = {}
    done: Names = (
        *("done", "closed", "complete", "completed", "finished", "performed", "resolved"),
        *("comp", "close", "cnf", "teco", "clsd"),
    )
    cancelled: Names = ("cancelled", "canceled", "void", "rejected", "deleted", "can")
    pending: Names = (
        *("planned", "scheduled", "open", "new", "created", "requested", "approved", "released"),
        *("pending", "waiting", "on hold", "in progress", "not started", "overdue", "deferred"),
        *("wappr", "appr", "wsch", "wmatl", "inprg", "crtd", "rel"),
    )
    skip_unlisted: bool = False

    @property
    def statuses(self) -> dict[str, str]:
        """Each folded status's meaning. A list that the user gave overrides the usual ones."""
        lists = sorted(_STATUS_LISTS, key=lambda name: name in self.model_fields_set)
        return {tables.fold(word): name for name in lists for word in getattr(self, name)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [getattr(self, name) for name in _STATUS_LISTS if name in self.model_fields_set]
        for lists in (given, self.codes.values()):
            words = Counter(word for own in lists for word in set(map(tables.fold, own)))
            if twice := [word for word, count in words.items() if count > 1]:
                raise ValueError(f"{twice[0]!r} is listed with two meanings")
        return self


class Costs(_Section):
    """In any one `currency`, which is only a label. `inspection` allows the action `inspect`.

    `visit` is paid once for a trip to a station, however much is done there.
    """

    service: PositiveFloat
    failure: PositiveFloat
    inspection: PositiveFloat | None = None
    visit: NonNegativeFloat = 0.0
    currency: str = ""


class ComponentCosts(_Section):
    """What one component costs, where that differs from its asset's costs."""

    service: PositiveFloat | None = None
    failure: PositiveFloat | None = None


class Crew(_Section):
    """An order's delay, the most services in one plan, and the chance of reversing a close call."""

    lead_time: Annotated[float, BeforeValidator(parse_length), Field(ge=0)] = 0
    max_services: pydantic.NonNegativeInt | None = None
    explore: Annotated[float, Field(ge=0, le=0.5)] = 0


class Policy(_Section):
    """Fixed rules, as `fleet tune` suggests them. Each one given replaces the default's choice."""

    service_above: Annotated[float, Field(gt=0, le=1)] | None = None
    inspect_above: Annotated[float, Field(gt=0, le=1)] | None = None
    inspect_every: Length | None = None


class Method(_Section):
    """How to fit."""

    health: Literal["hmm", "kalman"] = "hmm"
    health_inference: Literal["auto", "em", "nuts", "svi"] = "auto"
    levels: Annotated[int, Field(ge=4, le=128)] | None = None
    inference: Literal["auto", "nuts", "svi"] = "auto"
    refit_every: Length | None = None
    draws: Annotated[int, Field(ge=10, le=100_000)] = 400


class Config(_Section):
    """All settings. Lengths are in seconds on a calendar, and otherwise in the data's own unit."""

    calendar: bool
    horizon: Length
    period: Length
    period_given: bool = True
    simulated: bool = False
    after_failure: Literal["renewed", "repaired", "retired"] = "renewed"
    log_start: Date | None = None
    max_life: Length | None = None
    trust_until: Date | None = None
    timezone: str | None = None
    date_order: tables.DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    assets: Assets = Assets()
    sensors: Sensors = Sensors()
    events: Annotated[
        tuple[Events, ...], BeforeValidator(lambda logs: [logs] if isinstance(logs, dict) else logs)
    ] = (Events(),)
    costs: Costs
    components: dict[str, ComponentCosts] = {}
    crew: Crew = Crew()
    policy: Policy = Policy()
    model: Method = Method()

    @property
    def horizon_periods(self) -> int:
        """The horizon's length in periods."""
        return round(self.horizon / self.period)

    @property
    def clock(self) -> Clock:
        """How this fleet tells time."""
        return Clock(self.calendar, self.timezone or "UTC")

    @field_validator("components")
    @classmethod
    def _spell(cls, given: dict[str, ComponentCosts]) -> dict[str, ComponentCosts]:
        if len({tables.fold(name) for name in given}) < len(given):
            raise ValueError("give each component once")
        return {component_name(name): costs for name, costs in given.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        periods = self.horizon / self.period
        if abs(periods - round(periods)) > 1e-6 or not 1 <= round(periods) <= 1000:
            raise ValueError("horizon must be a whole number of periods, from 1 to 1000")
        if self.timezone and self.timezone not in available_timezones():
            raise ValueError(f"timezone {self.timezone!r} is not a name like 'Europe/Berlin'")
        if (self.policy.inspect_above or self.policy.inspect_every) and not self.costs.inspection:
            raise ValueError("a policy that inspects needs an inspection cost under [costs]")
        for name, date in (("log_start", self.log_start), ("trust_until", self.trust_until)):
            try:
                if date is not None:
                    self.clock.read(date)
            except InputError as error:
                raise ValueError(f"{name}: {error}") from None
        return self


def component_name(text: str) -> str:
    """A component's name in lower case, with single spaces."""
    return " ".join(text.casefold().split())


def read_config(path: Path) -> Config:
    """Read and check a fleet.toml, reporting all of its mistakes at once."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; `jaxprob fleet init` writes a starting one")
    return parse_config(tables.decode(path.read_bytes(), path), path)


def parse_config(text: str, path: Path | str) -> Config:
    """`read_config`, from the text of the file at `path`."""
    return tables.from_toml(Config, text, path, _with_time_scale)


def _with_time_scale(settings: dict[str, Any]) -> dict[str, Any]:
    """The horizon's spelling says whether time is a calendar, and its size suggests the period."""
    if derived := sorted({"calendar", "period_given"} & settings.keys()):
        raise ValueError(f"{derived[0]} is not a setting")
    horizon = settings.get("horizon", "7d")
    calendar = isinstance(horizon, str) and horizon.strip()[-1:].isalpha()
    try:
        length = parse_length(horizon)
    except ValueError as error:
        raise ValueError(f"horizon: {error}") from None
    sections = [settings, *(value for value in settings.values() if isinstance(value, dict))]
    lengths = ("period", "max_life", "lead_time", "inspect_every", "refit_every")
    others = {key: section[key] for section in sections for key in lengths if key in section}
    if calendar and isinstance(others.get("max_life"), int | float):
        settings["max_life"] = f"{others.pop('max_life')}d"
    for key, value in others.items():
        if value and isinstance(value, str) != calendar:
            raise ValueError(
                f"{key} and horizon must both have a unit, as in '7d', or both lack one"
            )
    whole_units = length / (DAY if calendar else 1)
    divisors = [count for count in range(12, 61) if whole_units % count == 0]
    nearest = min(divisors, key=lambda count: abs(count - 24), default=24)
    periods = whole_units if whole_units in range(1, 61) else nearest
    scale = {"horizon": horizon, "calendar": calendar, "period_given": "period" in settings}
    return {"period": length / periods} | settings | scale
