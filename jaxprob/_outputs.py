"""What the commands write. They replace only their own files, and only while those are unchanged.

Each folder has a hidden ledger, with the checksum, the kind and the name of every file written
there. It is only ever added to, so neither a crash nor two commands at once can spoil it.
"""

import hashlib
import re
import zipfile
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from jaxprob._files import target_of, write_together

type Kind = Literal[
    "plan",
    "forecasts",
    "report",
    "evaluation",
    "model",
    "simulation",
    "outlook",
    "repairs",
    "batch",
    "advice",
]

LEDGER = ".jaxprob-outputs"
_PLAN = (
    rb"asset,as_of,p_fail,action,health,life_mean,life_low,life_high,expected_saving,reason,"
    rb"model,station,age,down,p_wear,p_model(,p_action,p_service)?\n"
    rb"(.+,(wait|service|inspect),.+,(true|false)(,[-+.\deE]*)+\n)*+"
)
_PAGE = rb"(?s)<!doctype html>\n.{,400}default-src 'none'.{,99}<title>%b.*</body>\n</html>"
# Release 0.1.0 kept no ledger, so its files are known only by their form.
_RELEASED_FORMS: dict[Kind, bytes] = {
    "plan": _PLAN,
    "forecasts": _PLAN,
    "report": _PAGE % b"Service plan for",
    "evaluation": _PAGE % b"Model (evaluation|comparison)",
    "simulation": (
        rb"asset,model,station,installed\n(P\d+,M\d,S\d+,[-\d]+\n)++"
        rb"|asset,time,event\n(P\d+,[-\d]+T23:30:00,(failure|service)\n)*+"
        rb"|asset,as_of,p_true\n(P\d+,[-\d]+,[-.\de]+\n)++"
        rb'|horizon = "7d"\n\n\[sensors]\ncondition = \["vibration", "temperature"]\n'
        rb'context = \["load"]\n\n\[costs]\nservice = 1000\nfailure = 10000\n'
    ),
}


def require_replaceable(files: Mapping[Path, Kind]) -> None:
    """Refuse, before any long work, what `write_outputs` would refuse after it."""
    for path, kind in files.items():
        _needs_a_copy(path, kind)


def write_outputs(files: Mapping[Path, tuple[Kind, bytes]]) -> None:
    """Write all of these files or none.

    Raises:
        FileExistsError: If one is there that we did not write as that kind, or that has changed.
    """
    contents = {path: content for path, (_, content) in files.items()}
    for path, (kind, content) in files.items():
        same = target_of(path).exists() and path.read_bytes() == content
        if not same and _needs_a_copy(path, kind):
            spare = (path.with_name(f"{path.name}.{n}.bak") for n in count(1))
            contents[next(name for name in spare if not name.exists())] = path.read_bytes()
    for path, (kind, content) in files.items():
        target = target_of(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if (entry := _entry(target, kind, content)) not in _ledger(target):
            with target.with_name(LEDGER).open("a", encoding="ascii") as ledger:
                ledger.write(f"\n{' '.join(entry)}")
    write_together(contents)


def _entry(target: Path, kind: Kind, content: bytes) -> list[str]:
    return [hashlib.sha256(content).hexdigest(), kind, quote(bytes(Path(target.name)))]


def _ledger(target: Path) -> list[list[str]]:
    ledger = target.with_name(LEDGER)
    lines = ledger.read_text("ascii", "replace").splitlines() if ledger.exists() else []
    return [entry for line in lines if len(entry := line.split()) == 3]


def _needs_a_copy(path: Path, kind: Kind) -> bool:
    """Whether the file only looks like ours, so that a change to it would have gone unseen."""
    target = target_of(path)
    if not target.exists() or not (content := target.read_bytes()):
        return False
    checksum, _, name = _entry(target, kind, content)
    ledger = _ledger(target)
    if [checksum, kind, name] in ledger:
        return False
    kinds = {own_kind for _, own_kind, own_name in ledger if own_name == name}
    if not kinds and _has_released_form(target, kind, content):
        return True
    cause = "has changed since it was written" if kind in kinds else "is not this command's own"
    raise FileExistsError(f"{path} {cause}, so it is left as it is; move it, or write elsewhere")


def _has_released_form(target: Path, kind: Kind, content: bytes) -> bool:
    if kind == "model":
        return zipfile.is_zipfile(target) and b'{"record": "fleet.FleetModel"' in content
    if kind == "simulation" and content.startswith(b"PAR1"):
        import polars as pl

        schema = pl.read_parquet_schema(target)
        sensors = dict.fromkeys(["vibration", "temperature", "load"], pl.Float32)
        others = {name: dtype for name, dtype in schema.items() if name != "asset"}
        return schema.get("asset") == pl.Enum and others == {"time": pl.Datetime("ms")} | sensors
    return kind in _RELEASED_FORMS and bool(re.fullmatch(_RELEASED_FORMS[kind], content))
