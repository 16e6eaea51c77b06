import os
import shutil
from pathlib import Path

import pytest

from jaxprob import fleet
from jaxprob._files import atomic_write, write_together
from jaxprob._outputs import LEDGER, write_outputs

RELEASED_PLAN = Path(__file__).parent / "fleet/released/weekly_plan.csv"


def write_one(files):
    for path, content in files.items():
        with atomic_write(path) as file:
            file.write(content)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")
@pytest.mark.parametrize("write", [write_one, write_together])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, write):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    write({link: b"new"})
    assert (link.is_symlink(), private.read_bytes()) == (True, b"new")
    assert private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("locked", ["a", "b", "c"])
def test_files_are_replaced_together_or_not_at_all(tmp_path, monkeypatch, locked):
    def refusing(source, target):
        if target.name == locked:
            raise PermissionError("it is open in a spreadsheet")
        return replace(source, target)

    write_together({tmp_path / "a": b"old", tmp_path / "c": b"old"})
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(PermissionError):
        write_together({tmp_path / name: b"new" for name in "abc"})
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"a": b"old", "c": b"old"}


def test_only_our_own_unchanged_file_of_the_same_kind_is_replaced(tmp_path):
    plan, report = tmp_path / "plan.csv", tmp_path / "report.html"
    for week in (b"1", b"2"):
        write_outputs({report: ("report", week), plan: ("plan", week)})
    with pytest.raises(FileExistsError, match="is not this command's own"):
        write_outputs({plan: ("forecasts", b"3")})
    plan.write_bytes(b"2, with my notes")
    with pytest.raises(FileExistsError, match=r"plan\.csv has changed"):
        write_outputs({report: ("report", b"3"), plan: ("plan", b"3")})
    assert (plan.read_bytes(), report.read_bytes()) == (b"2, with my notes", b"2")


def test_a_plan_of_the_released_version_is_replaced_and_a_copy_kept(tmp_path):
    plan = shutil.copy(RELEASED_PLAN, tmp_path / "plan.csv")
    write_outputs({plan: ("plan", b"new")})
    assert (tmp_path / "plan.csv.1.bak").read_bytes() == RELEASED_PLAN.read_bytes()
    (noted := tmp_path / "noted.csv").write_bytes(RELEASED_PLAN.read_bytes() + b"Call Ann\n")
    with pytest.raises(FileExistsError):
        write_outputs({noted: ("plan", b"new")})


@pytest.mark.parametrize("released", [False, True])
def test_no_command_overwrites_a_fleets_files(tmp_path, command, released):
    def simulate(seed):
        return command("fleet", "simulate", folder, "--assets", 5, "--weeks", 9, "--seed", seed)[0]

    folder = tmp_path / "fleet"
    assert simulate(0) == 0
    if released:  # The same files, without the ledger.
        (folder / LEDGER).unlink()
    first = fleet.load(folder).sensors.frame()
    assert simulate(1) == 0
    assert not fleet.load(folder).sensors.frame().equals(first)
    events = folder / "events.csv"
    for words in (["plan", "--model", "m.npz"], ["fit"]):
        assert "not this command's own" in command("fleet", *words, folder, "--out", events)[0]
    if released:
        (folder / LEDGER).unlink()
    events.write_text(mine := "asset,time,event\nP1,2024-01-09,failure\n")
    assert "events.csv" in simulate(2)
    assert events.read_text() == mine
