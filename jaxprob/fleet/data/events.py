"""The maintenance log, which may be several files."""

from collections import Counter

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import ComponentCosts, component_name
from jaxprob.fleet.data import strays
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.logs import LogReader
from jaxprob.fleet.data.readings import Readings
from jaxprob.fleet.data.roster import Roster
from jaxprob.fleet.plurals import counted


def read_events(folder: Folder, roster: Roster, sensors: Readings) -> pl.DataFrame:
    """One row for each event, sorted. The repair of a failure is not also a service."""
    reader = LogReader(folder, roster, sensors.interval)
    placed = pl.concat(reader.read(source) for source in folder.config.events)
    # A retirement may well be planned long ahead.
    strays.check_events(folder.config, placed.filter(pl.col("event") != "retirement"), sensors)
    logged = placed.drop("source", "row")
    events = distinct = _with_one_spelling(logged).unique().sort(pl.all())
    if folder.config.after_failure != "repaired":  # There a service is a replacement.
        events = _without_repairs(distinct, folder.config.period)
    folder.notes += _describe(events)
    later = (events["time"] > sensors.last + folder.config.period).sum() if sensors else 0
    start = folder.config.log_start
    earlier = 0 if start is None else (events["time"] < folder.config.clock.read(start)).sum()
    counts = reader.counts | Counter(
        {
            "Dropped {:,} duplicate events.": logged.height - distinct.height,
            "Dropped {:,} services that list a failure again.": distinct.height - events.height,
            "{:,} events come before log_start.": earlier,
            "Suspect: {:,} events come after the last reading.": later,
        }
    )
    folder.notes += [note.format(count) for note, count in counts.items() if count]
    folder.note_unused("events", reader.unused)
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
    kinds = (counted(count[kind], kind) for kind in ("failure", "service", "inspection"))
    notes = ["Read {}, {} and {}.".format(*kinds)]
    others = {"upkeep": "jobs of upkeep", "alarm": "alarms", "retirement": "retirements"}
    if listed := [f"{count[kind]:,} {words}" for kind, words in others.items() if count[kind]]:
        notes.append(f"Read {', '.join(listed)}.")
    if components := events["component"].drop_nulls().unique().sort().to_list():
        notes.append(f"Found {len(components):,} components: {', '.join(components[:20])}.")
    return notes
