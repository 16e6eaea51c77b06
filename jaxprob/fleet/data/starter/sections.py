"""The sections of a starting fleet.toml for the register, the readings and each log."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from jaxprob import tables
from jaxprob.fleet.config import Events
from jaxprob.fleet.data.logs import KINDS
from jaxprob.fleet.data.roster import Roster
from jaxprob.fleet.data.starter import names
from jaxprob.fleet.data.starter.survey import DATE_IN_NAME, Guess

_SEPARATORS = r"._/:|\\"
_MOST_CODES = 200
# So many unlisted assets are no typing mistakes: the register holds only those still in use.
_MANY_UNLISTED = 5
_NO_LOG = """\
# No events table was found. Name it, and its columns:
# [events]
# file = "name.xlsx"
# columns = { asset = "Machine ID" }
"""


@dataclass
class Sections:
    """Writes the sections, and adds to `doubts` as it goes."""

    guesses: list[Guess]
    doubts: list[str]

    def written(self) -> list[str]:
        """Every section, in order."""
        logs, readings = self._having("events"), self._having("sensors")
        sections = [self._assets(), *map(self._sensors, readings), *map(self._events, logs)]
        for guess in (guess for guess in readings if "flag" in guess.columns):
            flag = guess.columns["flag"]
            if logs:
                self.doubts.append(f"{flag} marks failures, and is left out since there is a log.")
            else:
                self.doubts.append(f"a 1 in {flag} is a failure at the time of its row.")
                place = self._place("[[events]]", guess, ("asset", "time", "flag"), borrowed=True)
                return [*sections, f'{place}event = "failure"\n']
        return sections if logs else [*sections, _NO_LOG]

    def _having(self, role: str) -> list[Guess]:
        return [guess for guess in self.guesses if guess.role == role]

    def _known_assets(self) -> pl.Series:
        """The register's names or, with none, the logs'."""
        own = [guess.cells("asset") for guess in self._having("assets") or self._having("events")]
        return pl.concat([pl.Series([], dtype=pl.String), *own]).unique(maintain_order=True)

    def _place(
        self, heading: str, guess: Guess, wanted: tuple[str, ...] = (), borrowed: bool = False
    ) -> str:
        """The lines that say where a table is, and what it calls the `wanted` columns, or all."""
        columns: dict[str, str | list[str]] = {
            ours: name for ours, name in guess.columns.items() if ours in wanted or not wanted
        }
        day = guess.columns.get("time", "").lower()
        if "date" in day and (hour := guess.table.find(day.replace("date", "time"))):
            columns["time"] = [guess.columns["time"], hour]
        settings = {
            "file": None if guess.named and not borrowed else guess.source.setting(),
            "sheet": list(guess.source.sheets),
            "name_pattern": self._name_pattern(guess),
        }
        lines = "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items() if value)
        return f"{heading}\n{lines}{_columns(columns)}"

    def _name_pattern(self, guess: Guess) -> str | None:
        """For a file a day that has no time in it, or a file an asset that does not name it."""
        stems = [tables.stem(file) for file in guess.source.files]
        if guess.role == "assets" or len(stems) < 2:
            return None
        if all(re.search(DATE_IN_NAME, stem) for stem in stems):
            return None if "time" in guess.columns else f".*?(?P<time>{DATE_IN_NAME}).*"
        if guess.columns.keys() & {"asset", "tag"}:
            return None
        known = self._known_assets()
        if _after_assets(guess.others(), known):
            return None
        shared = names.shared_start(stems), names.shared_start([stem[::-1] for stem in stems])[::-1]
        words = re.sub(r"[^\W_]*$", "", shared[0]), re.sub(r"^[^\W_]*", "", shared[1])
        affixes = [
            ("", ""),
            (words[0], ""),
            ("", words[1]),
            words,
            (shared[0].rstrip("0123456789"), words[1]),
        ]

        def matches(pair: tuple[str, str]) -> int:
            own = pl.Series([stem.removeprefix(pair[0]).removesuffix(pair[1]) for stem in stems])
            return Roster(known).find(own).count()

        start, end = max(affixes, key=matches)
        return f"{re.escape(start)}(?P<asset>.+){re.escape(end)}"

    def _assets(self) -> str:
        if registers := self._having("assets"):
            (guess,) = registers
            others = [name for name in guess.others() if not names.is_like(".*cost", name)]
            return self._place("[assets]", guess) + self._attributes(others)
        self.doubts.append(
            "no register was found, so the assets are those in the readings and the log. Any that "
            "appear in neither are missing, which makes risks too high."
        )
        section = "[assets]\nlisted = false\n"
        for guess in self._having("sensors"):
            section += _columns(_register_columns(guess)) + self._attributes(_constant(guess))
        return section

    def _attributes(self, columns: list[str]) -> str:
        chosen = [name for name in columns if names.is_like(names.ATTRIBUTE, name)]
        lines = f"attributes = {_toml(chosen)}\n" if chosen else ""
        if chosen:
            self.doubts.append(f"the attributes {', '.join(chosen)} were known before any failure.")
        if rest := [name for name in columns if name not in chosen]:
            lines += f"# These could be attributes, unless they hold the future: {_toml(rest)}\n"
        return lines

    def _unlisted(self, guess: Guess) -> str:
        if not self._having("assets"):
            return ""
        own = guess.cells("asset")
        strangers = own.filter(Roster(self._known_assets()).find(own).is_null()).to_list()
        if not strangers:
            return ""
        skip = _MANY_UNLISTED <= len(strangers) < len(own) / 2
        self.doubts.append(
            f"{len(strangers):,} assets in {guess.source.name} are not in the register"
            + (", and are passed over." if skip else "; see skip_unlisted.")
        )
        line = (
            f"skip_unlisted = true  # If these are no part of the fleet: {_toml(strangers[:5])}\n"
        )
        return line if skip else f"# {line}"

    def _sensors(self, guess: Guess) -> str:
        place = self._place("[sensors]", guess, ("asset", "time", "tag", "value", "quality"))
        lent = (
            []
            if self._having("assets")
            else [*_register_columns(guess).values(), *_constant(guess)]
        )
        found = [
            n for n in guess.others() if n not in lent and names.is_numeric(guess.table.raw(n))
        ]
        if {"tag", "value"} <= guess.columns.keys():
            found = guess.cells("tag").to_list()
        rule = self._unlisted(guess)
        if "asset" not in guess.columns and not self._name_pattern(guess):
            found, rule = _from_tags(found, self._known_assets())
        if future := [name for name in found if names.is_like(names.FUTURE, name)]:
            self.doubts.append(f"{', '.join(future)} may hold the future, and is no sensor.")
        usage = next((name for name in found if _is_usage(guess, name)), None)
        found = [name for name in found if name != usage and name not in future]
        context = [name for name in found if names.is_like(names.CONTEXT, name)]
        condition = [name for name in found if name not in context]
        if usage:
            self.doubts.append(f"{usage} is the amount of use in each row.")
        return (
            f"{place}{rule}condition = {_toml(condition)}  # Show health.\n"
            f"context = {_toml(context)}  # Move the readings without being damage.\n"
            + (f"usage = {_toml(usage)}\n" if usage else "")
        )

    def _events(self, guess: Guess) -> str:
        kind = names.meaning(names.EVENTS, guess.source.name)
        codes = [code for code in guess.cells("event") if tables.fold(code) not in KINDS]
        # In a file of failures, a type that is no kind of work says how the asset failed.
        is_work = [names.meaning(names.EVENTS, code) for code in guess.cells("event")]
        if kind in ("failure", "alarm") and not any(is_work):
            guess = replace(guess, columns={k: v for k, v in guess.columns.items() if k != "event"})
        section = self._place("[[events]]", guess) + self._unlisted(guess) + self._statuses(guess)
        if "event" not in guess.columns:
            kind = "failure" if "flag" in guess.columns else kind or "service"
            self.doubts.append(f"every event in {guess.source.name} is of one kind: {kind}.")
            return f'{section}event = "{kind}"  # What every row is: {", ".join(KINDS)}.\n'
        if not codes:
            return section
        lists, rest = self._sorted(codes, names.EVENTS, f"work codes in {guess.source.name}")
        lists["ignore"] = []
        lines = "".join(f"{key} = {_toml(own)}\n" for key, own in lists.items())
        return f"{section}[events.codes]  # A failure or a service renews the asset.\n{rest}{lines}"

    def _statuses(self, guess: Guess) -> str:
        usual = Events()
        words = [word for word in guess.cells("status") if tables.fold(word) not in usual.statuses]
        if not words or names.meaning(names.EVENTS, guess.source.name) == "alarm":
            return ""
        lists, rest = self._sorted(words, names.STATUSES, f"statuses in {guess.source.name}")
        return rest + "".join(
            f"{key} = {_toml([*own, *getattr(usual, key)])}\n" for key, own in lists.items() if own
        )

    def _sorted(
        self, words: list[str], patterns: dict[str, str], what: str
    ) -> tuple[dict[str, list[str]], str]:
        """The words by their likely meaning, and a comment that lists those with none."""
        meanings = {word: names.meaning(patterns, word) for word in sorted(words)[:_MOST_CODES]}
        if guessed := [f"{word} means {key}" for word, key in meanings.items() if key]:
            self.doubts.append(f"of the {what}, {', '.join(guessed)}.")
        if left := [word for word, key in meanings.items() if not key]:
            self.doubts.append(f"the meaning of these {what} must be given: {', '.join(left)}.")
        lists = {key: [word for word in meanings if meanings[word] == key] for key in patterns}
        return lists, f"# Sort these in too: {_toml(left)}\n" if left else ""


def _toml(value: str | list[str]) -> str:
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)


def _columns(columns: Mapping[str, str | list[str]]) -> str:
    """The line that names those columns that would not be found without it."""
    pairs = [
        f"{ours} = {_toml(name)}"
        for ours, name in columns.items()
        if ours == "flag" or tables.fold(str(name)) != ours
    ]
    return f"columns = {{ {', '.join(pairs)} }}\n" if pairs else ""


def _register_columns(readings: Guess) -> dict[str, str]:
    found = names.find_columns(readings.table)
    return {ours: found[ours] for ours in ("model", "station", "installed") if ours in found}


def _constant(readings: Guess) -> list[str]:
    """The columns of readings that are named like an attribute, and are fixed for each asset."""
    if "asset" not in readings.columns:
        return []
    by_asset = readings.table.frame.group_by(readings.columns["asset"])
    named = [name for name in readings.others() if names.is_like(names.ATTRIBUTE, name)]
    counts = by_asset.agg(pl.col(name).drop_nulls().n_unique() for name in named)
    repeats = counts.height < readings.table.frame.height
    return [name for name in named if repeats and (counts[name] <= 1).all()]


def _is_usage(readings: Guess, name: str) -> bool:
    """An amount of use goes up and down. A meter, which only rises, is left as a sensor."""
    if not names.is_like(names.USAGE, name) or not readings.table.find(name):
        return False
    rows = readings.table.frame.select(
        asset=readings.columns.get("asset") or pl.lit(0),
        amount=pl.col(name).cast(pl.Float64, strict=False),
    )
    steps = rows.select(pl.col("amount").diff().over("asset")).to_series()
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return 4 * min(rises, falls) >= max(rises, falls)


def _after_assets(tags: list[str], listed: pl.Series) -> list[tuple[str, str]]:
    """For each tag that holds an asset's name, what comes before that and the sensor after it."""
    known, found = {name.casefold() for name in listed}, []
    for tag in tags:
        cuts = [match.span() for match in re.finditer(rf"[{_SEPARATORS} -]+", tag)]
        spans = [(start, *cut) for start in (0, *(end for _, end in cuts)) for cut in cuts[::-1]]
        if span := next((s for s in spans if tag[s[0] : s[1]].casefold() in known), None):
            found.append((tag[: span[0]], tag[span[2] :]))
    return found


def _from_tags(tags: list[str], listed: pl.Series) -> tuple[list[str], str]:
    """The sensors that follow an asset's name, and a pattern if something comes before it."""
    found = _after_assets(tags, listed) or [("", re.split(f"[{_SEPARATORS}]", t)[-1]) for t in tags]
    prefixes, sensors = {start for start, _ in found}, list(dict.fromkeys(s for _, s in found))
    if not any(prefixes):
        return sensors, ""
    before, after = ("|".join(map(re.escape, sorted(words))) for words in (prefixes, sensors))
    pattern = rf"(?:{before})(?P<asset>.+?)[{_SEPARATORS} -]+(?P<sensor>{after})"
    return sensors, f"tag_pattern = {_toml(pattern)}\n"
