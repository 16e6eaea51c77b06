"""The saved form of a study: plain values and arrays, in the project's one storage format."""

from typing import Any

import numpy as np

from jaxprob import storage
from jaxprob._files import PathLike
from jaxprob.bayesopt._cube import Rows
from jaxprob.bayesopt._space import Space
from jaxprob.bayesopt._trials import Trial

VERSION = 2
"""Version 1 had one objective and no conditions, and its trials lack fields that have defaults."""

type Memory = dict[str, tuple[Rows, int]]


def save(
    path: PathLike, settings: dict[str, Any], rows: Rows, trials: list[Trial], memory: Memory
) -> None:
    """Write atomically. Parameters go as rows of numbers, so choices may be any objects."""
    fields = [{k: v for k, v in vars(trial).items() if k != "params"} for trial in trials]
    study = {"study": VERSION, "settings": settings, "rows": rows, "trials": fields}
    # As NumPy arrays they stay float64 when they are loaded.
    fits = {name: (np.asarray(values), count) for name, (values, count) in memory.items()}
    storage.save(path, study | {"memory": fits})


def load(
    path: PathLike, settings: dict[str, Any], space: Space
) -> tuple[Rows, list[Trial], Memory]:
    """Read a study, refusing one whose trials would mean something else under `settings`."""
    study = storage.load(path)
    if not isinstance(study, dict) or "study" not in study:
        raise ValueError(f"{path} holds something other than a study")
    if study["study"] > VERSION:
        raise ValueError(f"{path} is a study from a newer release; upgrade jaxprob")
    for name, saved in ({"objectives": None, "conditions": {}} | study["settings"]).items():
        if saved != settings[name]:
            raise ValueError(
                f"{path} was saved with {name} {saved}, not {settings[name]}. Use another path; "
                "warm_start can carry the trials over"
            )
    # The same space may list its parameters in another order.
    order = [list(study["settings"]["space"]).index(name) for name in space.parameters]
    rows = study["rows"][:, order]
    pairs = zip(rows, study["trials"], strict=True)
    return rows, [Trial(space.decode(row), **fields) for row, fields in pairs], study["memory"]
