"""Write a first fleet.toml from what a folder's tables hold. All the guessing is here."""

from pathlib import Path

from jaxprob._files import PathLike
from jaxprob.fleet.config import parse_config
from jaxprob.fleet.data.loading import read_fleet
from jaxprob.fleet.data.starter import history
from jaxprob.fleet.data.starter.sections import Sections
from jaxprob.fleet.data.starter.survey import survey
from jaxprob.tables import InputError

DOUBT = "# Doubt: "
_HEADING = """\
# A first guess, from the names of the files and columns. Correct it, then run
# `jaxprob fleet check`.
"""
_COSTS = """\
[costs]  # Placeholders: put in your own, in any one currency.
service = 1000
failure = 10000  # All that a failure costs, its repair included.
"""


def starting_config(folder: PathLike) -> str:
    """Guess a fleet's settings from its files.

    Args:
        folder: Holds the tables, as they were exported.

    Returns:
        The text of a fleet.toml, with the files, columns, sensors, work codes and statuses that
        were found. The guesses that most need a look head it, on lines that start `# Doubt:`.
    """
    if not (path := Path(folder)).is_dir():
        raise InputError(f"{path}: no such folder")
    doubts: list[str] = []
    guesses = survey(path, doubts)
    body = "\n".join([_COSTS, *Sections(guesses, doubts).written()])
    top = history.time_settings(guesses, doubts)
    try:
        data = read_fleet(path, parse_config(f"{top}\n{body}", "fleet.toml"))
    except InputError as error:
        doubts.append(f"these settings do not yet read the fleet. {error}")
    else:
        top += history.after_failure(data, doubts)
    said = "".join(f"{DOUBT}{' '.join(doubt.split())}\n" for doubt in doubts)
    return f"{_HEADING}{said}\n{top}\n{body}"
