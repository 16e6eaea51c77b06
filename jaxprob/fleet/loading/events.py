"""The maintenance log, which may be several files."""

from collections import Counter

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Events
from jaxprob.fleet.loading.folder import Folder, Roster
from jaxprob.fleet.readings import Readings
from jaxprob.tables import Table

KINDS = ("failure", "service", "inspection")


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
    distinct = logged.unique().sort("asset", "time", "event")
    event, time = pl.col("event"), pl.col("time")
    last_failure = pl.when(event == "failure").then(time).forward_fill().over("asset")
    repair = (event == "service") & (time - last_failure < folder.config.period)
    events = distinct.filter(~repair.fill_null(False))
    failures, services, inspections = ((events["event"] == kind).sum() for kind in KINDS)
    folder.notes.append(
        f"Read {failures:,} failures, {services:,} services and {inspections:,} inspections."
    )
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
    return table, pl.DataFrame([owners(), _kinds(table, source)])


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
    table.reject(kinds.is_null(), codes, f"is not failure, service or inspection; {advice}")
    return kinds
