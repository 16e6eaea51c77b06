"""The maintenance log, which may be several files."""

from collections import Counter

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import ComponentCosts, Events, component_name
from jaxprob.fleet.data.folder import Folder, Roster
from jaxprob.fleet.data.readings import Readings
from jaxprob.tables import Table

KINDS = ("failure", "service", "inspection", "upkeep", "alarm", "retirement")


def read_events(folder: Folder, roster: Roster, sensors: Readings) -> pl.DataFrame:
    """One row for each event, sorted. The repair of a failure is not also a service."""
    parts, visits, dropped = [], [], Counter[str]()
    for source in folder.config.events:
        for table in folder.read("events", source, ["asset", "time", "event"]):
            kept, events = _real_events(table, source, roster, dropped)
            times = folder.required_times(kept, source)
            parts.append(events.insert_column(1, times))
            visits.append(folder.visits(table.source, times, kept.rows))
    logged = pl.concat(parts)
    if not sensors:
        folder.check_span(pl.concat(visits))
    events = distinct = _with_one_spelling(logged).unique().sort(pl.all())
    if folder.config.after_failure != "repaired":  # There a service is a replacement.
        events = _without_repairs(distinct, folder.config.period)
    folder.notes += _describe(events)
    later = (events["time"] > sensors.last + folder.config.period).sum() if sensors else 0
    counts = dropped | Counter(
        {
            "Dropped {:,} duplicate events.": logged.height - distinct.height,
            "Dropped {:,} services that list a failure again.": distinct.height - events.height,
            "Suspect: {:,} events come after the last reading.": later,
        }
    )
    folder.notes += [note.format(count) for note, count in counts.items() if count]
    return events


def retire(assets: pl.DataFrame, events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Move the log's retirements into the assets' `retired`. The earliest date holds."""
    left = events.filter(event="retirement").group_by("asset").agg(pl.col("time").min())
    logged = assets["retired"].clear(assets.height).scatter(left["asset"], left["time"])
    assets = assets.with_columns(pl.min_horizontal("retired", logged))
    return assets, events.filter(pl.col("event") != "retirement")


def costs_by_component(folder: Folder, events: pl.DataFrame) -> dict[str, ComponentCosts]:
    """The costs in fleet.toml, under the log's spelling of each component."""
    logged = {tables.fold(name): name for name in events["component"].drop_nulls().unique()}
    given = folder.config.components
    for name in given:
        if tables.fold(name) not in logged:
            folder.notes.append(
                f"Suspect: fleet.toml has [components.{name}], but the log never names it; it "
                f"names {', '.join(sorted(logged.values())[:20]) or 'no components'}."
            )
    return {logged.get(tables.fold(name), name): costs for name, costs in given.items()}


def _with_one_spelling(events: pl.DataFrame) -> pl.DataFrame:
    """A component is spelled as in its earliest row, so that later rows cannot rename it."""
    earliest: dict[str, str] = {}
    spellings = {
        name: earliest.setdefault(tables.fold(name), component_name(name))
        for name in events.sort("time", "component")["component"]
        .drop_nulls()
        .unique(maintain_order=True)
    }
    code = pl.col("code").str.to_uppercase().str.replace_all(r"\s+", " ")
    return events.with_columns(pl.col("component").replace(spellings), code)


def _without_repairs(events: pl.DataFrame, period: float) -> pl.DataFrame:
    """Drop each service that follows a failure of the same component within a period."""
    event, time = pl.col("event"), pl.col("time")
    last_failure = pl.when(event == "failure").then(time).forward_fill().over("asset", "component")
    repair = (event == "service") & (time - last_failure < period)
    return events.filter(~repair.fill_null(False))


def _describe(events: pl.DataFrame) -> list[str]:
    count = Counter(dict(events["event"].value_counts().rows()))
    notes = [
        f"Read {count['failure']:,} failures, {count['service']:,} services and "
        f"{count['inspection']:,} inspections."
    ]
    others = {"upkeep": "jobs of upkeep", "alarm": "alarms", "retirement": "retirements"}
    if listed := [f"{count[kind]:,} {words}" for kind, words in others.items() if count[kind]]:
        notes.append(f"Read {', '.join(listed)}.")
    if components := events["component"].drop_nulls().unique().sort().to_list():
        notes.append(f"Found {len(components):,} components: {', '.join(components[:20])}.")
    return notes


def _real_events(
    table: Table, source: Events, roster: Roster, dropped: Counter[str]
) -> tuple[Table, pl.DataFrame]:
    """The rows of what really happened to the fleet, and the asset and event of each."""

    def having(statuses: tuple[str, ...]) -> pl.Series:
        if "status" not in source.columns and not table.find("status"):
            return pl.repeat(False, len(table.rows), eager=True)
        status = table.text(source.name("status"), required=False).str.to_lowercase()
        return status.fill_null("").is_in([word.lower() for word in statuses])

    def without(unwanted: pl.Series, note: str) -> Table:
        dropped[note] += int(unwanted.sum())
        return table.keep(~unwanted)

    def owners() -> pl.Series:
        return roster.rows(table, table.raw(source.name("asset")), source.skip_unlisted)

    table = without(having(source.cancelled), "Dropped {:,} cancelled orders.")
    if source.skip_unlisted:
        table = without(owners().is_null(), "Dropped {:,} orders for unlisted assets.")
    table = without(_kinds(table, source) == "ignore", "Dropped {:,} orders whose code is ignored.")
    undone = having(source.pending) & (_kinds(table, source) != "failure")
    table = without(undone, "Dropped {:,} services and inspections whose status says not yet done.")
    kinds = _kinds(table, source)
    component, code = (_optional(table, source, name) for name in ("component", "code"))
    if not source.event:  # A log may have each alarm's code in its event column.
        own = table.text(source.name("event"))
        code = code.fill_null(own.set(own.str.to_lowercase() == "alarm", None))
    return table, pl.DataFrame([owners(), kinds, component, code.set(kinds != "alarm", None)])


def _optional(table: Table, source: Events, name: str) -> pl.Series:
    """A column of text that a log need not have."""
    if name in source.columns or table.find(name):
        return table.text(source.name(name), required=False).alias(name)
    return pl.repeat(None, len(table.rows), dtype=pl.String, eager=True).alias(name)


def _kinds(table: Table, source: Events) -> pl.Series:
    if source.event:
        return pl.repeat(source.event, len(table.rows), eager=True).alias("event")
    meanings: dict[str, str] = {kind: kind for kind in KINDS}
    meanings |= {tables.fold(code): kind for kind, codes in source.codes.items() for code in codes}
    codes = table.text(source.name("event"))
    lookup = {code: meanings.get(tables.fold(code)) for code in codes.unique()}
    kinds = codes.replace_strict(lookup, default=None, return_dtype=pl.String).alias("event")
    unknown = sorted(code[:60] for code, kind in lookup.items() if not kind)[:20]
    advice = f"list each of {unknown} as one of those, or as ignore, under [events.codes]"
    table.reject(kinds.is_null(), codes, f"is not {', '.join(KINDS)}; {advice}")
    return kinds
