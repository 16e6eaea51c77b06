"""The maintenance log, which may be several files."""

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Events
from jaxprob.fleet.loading.folder import Folder, Roster
from jaxprob.fleet.readings import Readings
from jaxprob.tables import Table

KINDS = ("failure", "service", "inspection")


def read_events(folder: Folder, roster: Roster, sensors: Readings) -> pl.DataFrame:
    """One row for each event, sorted. The repair of a failure is not also a service."""
    parts, visits, dropped = [], [], 0
    for source in folder.config.events:
        for table in folder.read("events", source, ["asset", "time", "event"]):
            kept, kinds = _real_events(table, source)
            owners = roster.rows(kept, kept.raw(source.name("asset")))
            parts.append(pl.DataFrame([owners, folder.required_times(kept, source), kinds]))
            visits.append(folder.visits(table.source, parts[-1]["time"], kept.rows))
            dropped += len(table.rows) - len(kinds)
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
    counts = {
        "Dropped {:,} cancelled or ignored orders.": dropped,
        "Dropped {:,} duplicate events.": logged.height - distinct.height,
        "Dropped {:,} services that list a failure again.": distinct.height - events.height,
        "Suspect: {:,} events come after the last reading.": later,
    }
    folder.notes += [note.format(count) for note, count in counts.items() if count]
    return events


def _real_events(table: Table, source: Events) -> tuple[Table, pl.Series]:
    """The rows that are neither cancelled nor ignored, and the kind of each."""
    if "status" in source.columns or table.find("status"):
        status = table.text(source.name("status"), required=False).str.to_lowercase()
        table = table.keep(~status.fill_null("").is_in([s.lower() for s in source.cancelled]))
    if source.event:
        return table, pl.repeat(source.event, len(table.rows), eager=True).alias("event")
    meanings: dict[str, str] = {kind: kind for kind in KINDS}
    meanings |= {tables.fold(code): kind for kind, codes in source.codes.items() for code in codes}
    codes = table.text(source.name("event"))
    lookup = {code: meanings.get(tables.fold(code)) for code in codes.unique()}
    kinds = codes.replace_strict(lookup, default=None, return_dtype=pl.String).alias("event")
    advice = "is not failure, service or inspection; map it under [events.codes]"
    table.reject(kinds.is_null(), codes, advice)
    return table.keep(kinds != "ignore"), kinds.filter(kinds != "ignore")
