"""Write a first fleet.toml from what a folder's tables hold."""

import json
import re
from pathlib import Path

import polars as pl

from jaxprob import tables
from jaxprob._files import PathLike
from jaxprob.fleet.data.logs import KINDS
from jaxprob.fleet.data.roster import Roster
from jaxprob.fleet.data.survey import Guess, is_numeric, plain, survey
from jaxprob.tables import InputError

_CONTEXT = "load|speed|setting|ambient|duty"
_CODES = {
    "failure": "cm|em|bd|brk.*|.*fail.*|break.*|corrective.*|emergency.*",
    "service": "pm|maint.*|preventive.*|preventative.*|overhaul.*|service.*",
    "inspection": "insp.*",
    "upkeep": "upkeep|greas.*|lub.*|clean.*",
    "alarm": "alarm.*|error.*|warning.*",
    "retirement": "retire.*|scrap.*|decomm.*|dispos.*",
}
_SEPARATORS = r"._/:|\\"
_TEMPLATE = """\
# A first guess, from the names of the files and columns. Correct it, then run
# `jaxprob fleet check`.
horizon = {horizon}

[costs]  # Placeholders: put in your own, in any one currency.
service = 1000
failure = 10000  # All that a failure costs, its repair included.
"""


def starting_config(folder: PathLike) -> str:
    """The text of a fleet.toml, with the files, columns, sensors and work codes that were found."""
    if not (path := Path(folder)).is_dir():
        raise InputError(f"{path}: no such folder")
    guesses = survey(path)
    assets, sensors, events = (
        [guess for guess in guesses if guess.role == role]
        for role in ("assets", "sensors", "events")
    )
    listed = _cells(assets[0], "asset") if assets else pl.Series(dtype=pl.String)
    counted = any(map(_counts_time, [*sensors[:1], *events]))
    sections = [
        _TEMPLATE.format(horizon="30  # Time here is a plain number." if counted else '"7d"'),
        _place("[assets]", assets[0]) if assets else _not_found("assets"),
        *(_sensors(guess, listed) for guess in sensors[:1]),
        *([_events(guess, listed) for guess in events] or [_not_found("events")]),
    ]
    return "\n".join(sections)


def _toml(value: str | list[str]) -> str:
    if isinstance(value, str) and "\\" in value and "'" not in value:
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)


def _cells(guess: Guess, ours: str) -> pl.Series:
    """The distinct text in one of our columns, if the table has it."""
    if ours not in guess.columns:
        return pl.Series(dtype=pl.String)
    cells = guess.table.text(guess.columns[ours], required=False)
    return cells.drop_nulls().unique(maintain_order=True)


def _counts_time(guess: Guess) -> bool:
    return bool((_cells(guess, "time").cast(pl.Float64, strict=False) < 15_000).any())


def _not_found(role: str) -> str:
    return (
        f"# No {role} table was found. Name it, and its columns:\n"
        f'# [{role}]\n# file = "name.xlsx"\n# columns = {{ asset = "Machine ID" }}\n'
    )


def _place(heading: str, guess: Guess) -> str:
    names: dict[str, str | list[str]] = dict(guess.columns)
    day = guess.columns.get("time", "")
    if "date" in day.lower() and (hour := guess.table.find(day.lower().replace("date", "time"))):
        names["time"] = [day, hour]
    pairs = [f"{ours} = {_toml(name)}" for ours, name in names.items() if plain(str(name)) != ours]
    columns = f"columns = {{ {', '.join(pairs)} }}\n" if pairs else ""
    file = "" if guess.named else f"file = {_toml(guess.path.name)}\n"
    return f"{heading}\n{file}{columns}"


def _unlisted(names: pl.Series, listed: pl.Series) -> str:
    strangers = names.filter(Roster(listed).find(names).is_null()).to_list()
    if not strangers or listed.is_empty():
        return ""
    examples = _toml(strangers[:5])
    return f"# skip_unlisted = true  # If these are no part of the fleet: {examples}\n"


def _sensors(guess: Guess, listed: pl.Series) -> str:
    taken = {*guess.columns.values(), guess.table.find("date")}
    names = [c.name for c in guess.table.frame if c.name not in taken and is_numeric(c)]
    if {"tag", "value"} <= guess.columns.keys():
        names = _cells(guess, "tag").to_list()
    rule = _unlisted(_cells(guess, "asset"), listed)
    if "asset" not in guess.columns:
        names, rule = _from_tags(names, listed)
    context = [name for name in names if re.search(_CONTEXT, name.lower())]
    condition = [name for name in names if name not in context]
    return (
        f"{_place('[sensors]', guess)}{rule}condition = {_toml(condition)}  # Show health.\n"
        f"context = {_toml(context)}  # Move the readings without being damage.\n"
    )


def _from_tags(tags: list[str], listed: pl.Series) -> tuple[list[str], str]:
    """The sensors that follow an asset's name, and a pattern if something comes before it."""
    known, prefixes, sensors = {name.casefold() for name in listed}, set(), []
    for tag in tags:
        cuts = [match.span() for match in re.finditer(rf"[{_SEPARATORS} -]+", tag)]
        spans = [(start, *cut) for start in (0, *(end for _, end in cuts)) for cut in cuts[::-1]]
        if span := next((s for s in spans if tag[s[0] : s[1]].casefold() in known), None):
            prefixes.add(tag[: span[0]])
            sensors.append(tag[span[2] :])
    names = list(dict.fromkeys(sensors or [re.split(f"[{_SEPARATORS}]", t)[-1] for t in tags]))
    if not any(prefixes):
        return names, ""
    before, after = ("|".join(map(re.escape, sorted(words))) for words in (prefixes, names))
    pattern = rf"(?:{before})(?P<asset>.+?)[{_SEPARATORS} -]+(?P<sensor>{after})"
    return names, f"tag_pattern = {_toml(pattern)}\n"


def _events(guess: Guess, listed: pl.Series) -> str:
    section = _place("[[events]]", guess) + _unlisted(_cells(guess, "asset"), listed)
    if "event" not in guess.columns:
        kind = "failure" if re.search("fail|break", guess.path.name.lower()) else "service"
        return f'{section}event = "{kind}"  # What every row is: {", ".join(KINDS)}.\n'
    codes = sorted(code for code in _cells(guess, "event") if tables.fold(code) not in KINDS)[:200]
    if not codes:
        return section
    lists: dict[str, list[str]] = {kind: [] for kind in (*KINDS, "ignore", "")}
    for code in codes:
        lists[next((k for k in KINDS if re.fullmatch(_CODES[k], plain(code))), "")].append(code)
    rest = f" Sort these in too: {_toml(left)}" if (left := lists.pop("")) else ""
    return f"{section}[events.codes]  # A failure or a service renews the asset.{rest}\n" + "".join(
        f"{kind} = {_toml(own)}\n" for kind, own in lists.items()
    )
