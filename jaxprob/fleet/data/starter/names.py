"""What other people's files call things."""

import re
from os.path import commonprefix

import polars as pl

from jaxprob import tables
from jaxprob.fleet.data.logs import read_flags
from jaxprob.tables import Table

_THINGS = (
    *("asset", "equipment", "machine", "pump", "unit", "device", "vehicle", "engine"),
    *("turbine", "pipe", "drive", "disk", "meter", "cell", "serial"),
)
_ENDINGS = ("", "id", "no", "nr", "num", "number", "code", "tag", "name")
_MOMENTS = (
    *("actualstart", "actualfinish", "start", "event", "failure", "completion", "reported"),
    *("incident", "break", "repair", "service", "reading", "log", "work"),
)
_BEGUN = ("install", "installation", "installed", "commissioning", "commission", "inservice")
_ENDED = ("retired", "retirement", "decommission", "decommissioned", "removal", "disposal")
# The likeliest first.
COLUMNS = {
    "asset": [thing + ending for thing in _THINGS for ending in _ENDINGS] + ["vin", "sn"],
    "time": ["time", "timestamp", "datetime", "date", "cycle", "cycles"]
    + [moment + ending for moment in _MOMENTS for ending in ("date", "time")]
    + ["actualstart", "actualfinish", "start", "completed", "reported"],
    "model": ["model", "makemodel", "modelno", "type", "make"],
    "station": ["station", "site", "plant", "facility", "location", "zone", "pressurezone"],
    "installed": ["installed", "commissioned", "inservice"]
    + [name for word in _BEGUN for name in (f"{word}date", f"date{word}")],
    "retired": ["retired", "decommissioned", "removed", "scrapped"]
    + [name for word in _ENDED for name in (f"{word}date", f"date{word}")],
    "event": ["event", "eventtype", "ordertype", "worktype", "wotype", "type", "activity", "code"],
    "status": ["status", "orderstatus", "wostatus", "workorderstatus", "systemstatus", "state"],
    "component": ["component", "comp", "part", "failedpart", "subsystem", "assembly", "failure"],
    "code": ["code", "alarmcode", "errorcode", "faultcode", "errorid", "alarmid", "alarm", "error"],
    "tag": ["tag", "tagname", "sensor", "point", "pointname", "signal", "parameter"],
    "value": ["value", "reading"],
    "quality": ["quality"],
}

# The rest are patterns for the whole of a `plain` name.
EVENTS = {
    "failure": "cm|em|bd|brk.*|.*fail.*|.*break.*|.*burst.*|.*leak.*|corrective.*|emergency.*",
    "service": "pm|.*maint.*|preventive.*|preventative.*|overhaul.*|.*servic.*|replace.*",
    "inspection": ".*insp.*",
    "upkeep": "upkeep|greas.*|lub.*|clean.*",
    "alarm": ".*alarm.*|.*error.*|warning.*",
    "retirement": "retire.*|scrap.*|decomm.*|dispos.*",
}
STATUSES = {
    "cancelled": ".*(cancel|void|reject|duplicate).*",
    "pending": "(not|incomplete|partial|un|tobe).*|.*(not|pend|wait|hold|plan|sched|progress).*",
    "done": ".*(complete|closed|done|finished|repaired|teco).*",
}
LOG = ".*(event|order|maint|fail|break|repair|servic|alarm|error|inspect|burst|leak).*"
CONTEXT = ".*(load|speed|rpm|setting|ambient|duty).*"
USAGE = "(run|running|operating)?(hours|hrs)|runtime|usage|distance|km|miles|cycles"
FUTURE = "rul|ttf|remaining.*|.*tofail.*|label|target"
ATTRIBUTE = (
    "(pipe|shape|rated|nominal)?(size|diameter|length|material|power|capacity|rating|fluid"
    "|voltage|manufacturer)(kw|hp|mm|m|in|ft|bytes|gb|tb)?"
)
_FLAG = "(is|has|machine)?(fails?|failed|failure|broken|breakdown)(flag)?"


def plain(name: str) -> str:
    """A name's letters and digits alone."""
    return re.sub(r"\W", "", tables.fold(name))


def is_like(pattern: str, name: str) -> bool:
    """Whether one of the patterns above describes a name."""
    return bool(re.fullmatch(pattern, plain(name)))


def meaning(patterns: dict[str, str], name: str) -> str | None:
    """The first of `patterns` that describes a name."""
    return next((key for key, pattern in patterns.items() if is_like(pattern, name)), None)


def find_columns(table: Table) -> dict[str, str]:
    """The table's name for each of our columns that it seems to have."""
    theirs = {plain(name): name for name in reversed(table.frame.columns)}
    found = {ours: [theirs[n] for n in names if n in theirs] for ours, names in COLUMNS.items()}
    found["flag"] = [name for name in table.frame.columns if _is_flag(table, name)]
    found["component"] = [name for name in found["component"] if name not in found["flag"]]
    return {ours: names[0] for ours, names in found.items() if names}


def shared_start(names: list[str]) -> str:
    """The characters that all the names begin with."""
    return commonprefix(names)  # noqa: RUF071 These are no paths.


def is_numeric(cells: pl.Series) -> bool:
    """Whether a fair share of the cells look like numbers, however they are spelled."""
    text = cells.drop_nulls().head(1000).cast(pl.String, strict=False).drop_nulls()
    return 4 * text.str.contains(r"^\s*[-+]?[\d.,' ]+([eE][-+]?\d+)?$").sum() > len(text)


def _is_flag(table: Table, name: str) -> bool:
    if not is_like(_FLAG, name):
        return False
    cells = table.text(name, required=False).drop_nulls()
    return len(cells) > 0 and not read_flags(cells).has_nulls()
