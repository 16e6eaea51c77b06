"""From a log's rows to what really happened. Only work that is known to be done counts."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import EventKind, Events
from jaxprob.fleet.data.folder import Folder
from jaxprob.fleet.data.roster import Roster
from jaxprob.tables import InputError, Table

KINDS: tuple[str, ...] = get_args(EventKind.__value__)
FLAGS = {"1": True, "true": True, "yes": True, "y": True}
FLAGS |= {"0": False, "false": False, "no": False, "n": False}
_NO_COMPONENT = ["-", "n/a", "#n/a", "na", "nan", "null", "none", "all"]
_MOST_LISTED = 30


@dataclass
class LogReader:
    """Turns logs into rows of `asset`, `time`, `event`, `component`, `code`, `source` and `row`.

    Attributes:
        interval: The usual time between readings, which a flag shares.
        counts: The rows that were dropped or doubted, by the note that says so.
        unused: The columns that were not read.
    """

    folder: Folder
    roster: Roster
    interval: float
    counts: Counter[str] = field(default_factory=Counter)
    unused: list[str] = field(default_factory=list)

    def read(self, source: Events) -> pl.DataFrame:
        """All the files of one log."""
        if "flag" in source.columns:
            return self._read_flags(source)
        found = []
        for table in self.folder.read("events", source):
            found.append(self._events(table, source))
            _require_no_unread_status(table, source)
            self.unused += table.unused()
        return pl.concat(found)

    def _read_flags(self, source: Events) -> pl.DataFrame:
        """A flag that stays up from one reading to the next marks one event."""
        keep, found = partial(self._flagged, source), []
        for file in self.folder.required_files("events", source):
            for _, table in self.folder.read_in_pieces(file, source, keep):
                found.append(self._events(table, source))
                if not self.folder.config.sensors.names:
                    self.unused += table.unused()
        events = pl.concat(found).sort("time")
        if math.isinf(self.interval):
            return events
        since = pl.col("time").diff().over("asset", "event", "component")
        firsts = events.filter((since > 1.5 * self.interval).fill_null(True))
        self.counts["Dropped {:,} rows where a flag stayed up."] += events.height - firsts.height
        return firsts

    def _flagged(self, source: Events, table: Table) -> Table:
        self.folder.times(table, source)  # All the rows settle how dates are spelled.
        flags = read_flags(cells := table.text(source.name("flag"), required=False))
        table.reject(flags.is_null() & cells.is_not_null(), cells, "must be 0 or 1")
        return table.keep(flags.fill_null(False))

    def _events(self, table: Table, source: Events) -> pl.DataFrame:
        def without(unwanted: pl.Series, what: str) -> Table:
            self.counts[f"Dropped {{:,}} {what}."] += int(unwanted.sum())
            return table.keep(~unwanted)

        def owners() -> pl.Series:
            return self.roster.rows(table, table.raw(source.name("asset")), source.skip_unlisted)

        table = without(_meanings(table, source).eq_missing("cancelled"), "cancelled orders")
        if source.skip_unlisted:
            table = without(owners().is_null(), "orders for unlisted assets")
        table = without(_kinds(table, source) == "ignore", "orders whose code is ignored")
        table = without(_undone(table, source), "orders whose status says not yet done")
        kinds = _kinds(table, source)
        component, code = (_optional(table, source, name) for name in ("component", "code"))
        component = component.set(component.str.to_lowercase().is_in(_NO_COMPONENT), None)
        if not source.event:  # A log may have each alarm's code in its event column.
            own = table.text(source.name("event"))
            code = code.fill_null(own.set(own.str.to_lowercase() == "alarm", None))
        times, code = self.folder.required_times(table, source), code.set(kinds != "alarm", None)
        events = pl.DataFrame([owners(), times, kinds, component, code])
        return events.with_columns(source=pl.lit(table.source), row=table.rows)


def read_flags(cells: pl.Series) -> pl.Series:
    """Booleans from text such as 0, 1.0 or TRUE. Null where it is anything else."""
    words = cells.str.to_lowercase().str.replace(r"[.,]0+$", "")
    return words.replace_strict(FLAGS, default=None, return_dtype=pl.Boolean)


def _optional(table: Table, source: Events, name: str) -> pl.Series:
    """A column of text that a log need not have."""
    if name in source.columns or table.find(name):
        return table.text(source.name(name), required=False).alias(name)
    return pl.repeat(None, len(table.rows), dtype=pl.String, eager=True).alias(name)


def _looked_up(words: pl.Series, meanings: dict[str, str]) -> pl.Series:
    lookup = {word: meanings.get(tables.fold(word)) for word in words.drop_nulls().unique()}
    return words.replace_strict(lookup, default=None, return_dtype=pl.String)


def _listed(words: pl.Series) -> list[str]:
    return words.unique().sort().head(_MOST_LISTED).str.head(60).to_list()


def _kinds(table: Table, source: Events) -> pl.Series:
    if source.event:
        return pl.repeat(source.event, len(table.rows), eager=True).alias("event")
    meanings: dict[str, str] = {kind: kind for kind in KINDS}
    meanings |= {tables.fold(code): kind for kind, codes in source.codes.items() for code in codes}
    kinds = _looked_up(codes := table.text(source.name("event")), meanings).alias("event")
    unknown = _listed(codes.filter(kinds.is_null()))
    advice = f"list each of {unknown} as one of those, or as ignore, under [events.codes]"
    table.reject(kinds.is_null(), codes, f"is not {', '.join(KINDS)}; {advice}")
    return kinds


def _meanings(table: Table, source: Events) -> pl.Series:
    """Done, pending or cancelled; null where the status is unknown or there is none."""
    return _looked_up(_optional(table, source, "status").fill_null(""), source.statuses)


def _undone(table: Table, source: Events) -> pl.Series:
    """The work that is still pending. A status whose meaning nobody has given is refused."""
    statuses, meanings = _optional(table, source, "status"), _meanings(table, source)
    kinds = _kinds(table, source)
    work = ~kinds.is_in(["failure", "alarm"])  # Those happened, whatever has been done since.
    unknown = meanings.is_null() & statuses.is_not_null() & (kinds != "alarm")
    blank = work & statuses.is_null()
    if 2 * blank.sum() < work.sum():  # A log that mostly leaves it blank lists finished work.
        unknown |= blank & meanings.is_null()
    words = _listed(statuses.filter(unknown).fill_null(""))
    advice = f"list each of {words} under done, pending or cancelled in this log's [events]"
    table.reject(unknown, statuses, f"does not say whether the work was done; {advice}")
    return work & meanings.eq_missing("pending")


def _require_no_unread_status(table: Table, source: Events) -> None:
    """Refuse to take every order as done while another column says that some are not."""
    if "status" in source.columns or table.find("status") or source.event in ("failure", "alarm"):
        return
    for name in table.unused():
        if re.search("status|state|stage", tables.fold(name)):
            words = table.frame[name].cast(pl.String, strict=False)
            if _looked_up(words, source.statuses).is_in(["pending", "cancelled"]).any():
                raise InputError(
                    f"{table.source}: column {name!r} says that some orders were not done; name "
                    f'it in fleet.toml, as in columns = {{ status = "{name}" }}'
                )
