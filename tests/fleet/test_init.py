"""`fleet init` on folders as other programs export them."""

import shutil
from datetime import date, timedelta

import pytest
import xlsxwriter

from jaxprob import fleet

DAYS = [date(2024, 1, 13) + timedelta(n) for n in range(6)]


@pytest.fixture
def init(tmp_path, command):
    """Write files, in which a bar ends a row. Return what `init` says, and the fleet it reads."""

    def run(files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text.replace("|", "\n"))
        status, said = command("fleet", "init", folder)
        assert status == 0
        return said, fleet.load(folder)

    (folder := tmp_path / "export").mkdir()
    return run


def happened(data):
    say = data.config.clock.say
    return [(asset, say(time), *rest) for asset, time, *rest in data.named(data.events).rows()]


@pytest.mark.parametrize("dated", [True, False])
def test_a_file_a_day_with_a_failure_flag_and_no_register(init, tmp_path, dated):
    def rows(number, day):
        header = "date," * dated + "Serial Number,model,capacity_bytes,failure,smart_5,empty,RUL"
        running = [unit for unit in range(2, 9) if unit >= number]
        lines = (
            f"{day}," * dated + f"Z{u},ST,{u}000,{u == number:d},{number},,{u - number}"
            for u in running
        )
        return "|".join([header, *lines])

    said, data = init({f"{day}.csv": rows(n, day) for n, day in enumerate(DAYS)})
    assert (data.config.sensors.names, data.config.after_failure) == (("smart_5",), "retired")
    assert happened(data) == [(f"Z{n}", str(DAYS[n]), "failure", None, None) for n in range(2, 6)]
    assert data.attributes["capacity_bytes"].to_list() == list(range(2000, 9000, 1000))
    for doubt in ("no register was found", "a 1 in failure is", "RUL may hold the future"):
        assert f"Doubt: {doubt}" in said
    (tmp_path / "export/2025-01-01.csv").write_text(rows(8, "2025-01-01").replace("|", "\n"))
    (tmp_path / "export/plan.csv").write_text("asset,as_of\n")
    with pytest.raises(fleet.InputError, match=r"2025-01-01\.csv, row 2"):
        fleet.load(tmp_path / "export")  # Next year's file is found, and the plan is not.


@pytest.mark.parametrize("register", [True, False])
def test_a_file_an_asset(init, register):
    readings = "Timestamp,vib,Run Hours|" + "|".join(f"{d},{d.day},{d.day % 2}" for d in DAYS)
    files = {f"log_{name}.csv": readings for name in ("East", "West", "P7")}
    files["Work orders.csv"] = (
        "Equipment,Date,Type,Part,State|East,2024-01-14,Breakdown,Seal,Work finished|"
        "West,2024-01-15,Greasing,,Closed|West,2024-01-16,PM,,Awaiting parts"
    )
    files |= (
        {"Pumps.csv": "Pump,Site,Removal Date|East,a,|West,a,|P7,b,2024-02-01"} if register else {}
    )
    said, data = init(files)
    assert (data.assets["asset"].to_list(), len(data.sensors)) == (["East", "P7", "West"], 18)
    assert (data.config.sensors.usage, data.assets["retired"].count()) == ("Run Hours", register)
    assert happened(data) == [
        ("East", "2024-01-14", "failure", "seal", None),
        ("West", "2024-01-15", "upkeep", None, None),
    ]
    assert "Awaiting parts means pending, Work finished means done" in said


def test_a_register_and_a_break_log_that_share_only_their_values(init):
    mains = (f"{n},{500 + n},{n % 7},150,1889/06/01" for n in range(40))
    dates = [date(1980, 5, 1), *(date(1997, 1, 1) + timedelta(30 * n) for n in range(99))]
    breaks = (f"{900 + n},{day},LEAK,{n % 7},{500 + n % 46}" for n, day in enumerate(dates))
    said, data = init(
        {
            "Mains.csv": "|".join(["OBJECTID,MAINID,ROADID,PIPE_SIZE,INSTALLATION_DATE", *mains]),
            "Breaks.csv": "|".join(["OBJECTID,FOUND_DATE,BREAK_TYPE,ROADID,FEATURE", *breaks]),
        }
    )
    config = data.config
    assert (config.log_start, config.after_failure) == ("1997-01-01", "repaired")
    assert (data.assets["asset"][0], data.events.height, data.attributes.columns) == (
        "500",
        88,
        ["PIPE_SIZE"],
    )
    assert "6 assets in Breaks.csv are not in the register, and are passed over" in said


def test_one_workbook_with_a_sheet_for_each_table(init, tmp_path):
    sheets = {
        "Pumps": [["Pump", "Model"], ["A", "x"], ["B", "y"]],
        "Readings": [["Pump", "Time", "vib"], ["A", "2024-01-13", 1], ["B", "2024-01-14", 2]],
        "Failures": [["Pump", "Time"], ["A", "2024-01-13"]],
    }
    with xlsxwriter.Workbook(tmp_path / "export/Plant.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    _, data = init({})
    assert (data.assets["model"].to_list(), len(data.sensors)) == (["x", "y"], 2)
    assert happened(data) == [("A", "2024-01-13", "failure", None, None)]


@pytest.mark.parametrize(
    ("name", "assets", "failures", "after"),
    [("drives", 60, 15, "retired"), ("mains", 469, 376, "repaired")],
)
def test_real_exports_reach_a_plan(shared_data, tmp_path, command, name, assets, failures, after):
    (folder := tmp_path / name).mkdir()
    for file in shared_data(f"field/as_exported/{name}").iterdir():
        shutil.copyfile(file, folder / file.name)
    assert command("fleet", "init", folder)[0] == 0
    data = fleet.load(folder)
    assert (data.assets.height, data.config.after_failure) == (assets, after)
    assert data.events.height == pytest.approx(failures, abs=3)  # A few breaks are listed twice.
    assert fleet.plan(fleet.fit(data), data)["p_fail"].is_between(0, 1).all()
