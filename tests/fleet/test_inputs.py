"""Components, attributes, statuses, stray dates and fleets that lack a table."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from jaxprob import fleet
from jaxprob.fleet.config import Config, parse_config
from jaxprob.fleet.data import strays

DAY = 86_400
COSTS = "\n[costs]\nservice = 1\nfailure = 10\n"
SENSORS = "[sensors]\ncondition = 'x'\n"
LOG = "asset,time,event"


@pytest.fixture
def load(tmp_path):
    """Load two assets. In a table, a bar ends a row."""

    def written(settings="", **files):
        (tmp_path / "fleet.toml").write_text(settings + COSTS)
        for name, text in ({"assets": "asset|A|B", "events": LOG} | files).items():
            if text is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / f"{name}.csv").write_text(text.replace("|", "\n"))
        return fleet.load(tmp_path)

    return written


def days(count, start=date(2024, 1, 1), step=1):
    return [start + timedelta(step * n) for n in range(count)]


def readings(count=100):
    return "asset,time,x|" + "|".join(f"{a},{d},{d.day}" for a in "AB" for d in days(count))


def test_components_and_codes_have_one_spelling_that_later_rows_cannot_change(load):
    log = (
        f"{LOG},component,code|A,1,failure,Drive  End,9|A,2,alarm,,e 1|B,3,Alarm,,E  1|B,4,upkeep,,"
    )
    settings = "horizon = 7\n[components.Drive_End]\nservice = 5\n[components.sael]\n"
    data = load(settings, events=log + "|A,50,service,DRIVE_END,|A,51,service,DriveEnd,")
    assert data.events.drop("asset", "time").rows() == [
        ("failure", "drive end", None),
        ("alarm", None, "E 1"),
        *[("service", "drive end", None)] * 2,
        ("alarm", None, "E 1"),
        ("upkeep", None, None),
    ]
    assert data.config.components["drive end"].service == 5
    assert "Suspect: fleet.toml has [components.sael], but the log never" in repr(data)


@pytest.mark.parametrize(
    ("after", "kept"), [("renewed", [None, "b"]), ("repaired", [None, "a", "b"])]
)
def test_only_a_failures_own_repair_is_merged_into_it(load, after, kept):
    log = f"{LOG},component|A,1,failure,a|A,1.5,service,a|A,1.5,service,b|A,1.5,service,"
    data = load(f"horizon = 7\nafter_failure = '{after}'", events=log)
    assert data.events.filter(event="service")["component"].to_list() == kept


def test_retirement_is_the_earlier_date_and_the_future_is_hidden(load):
    log = f"{LOG}|A,30,retirement|B,900,retirement|B,9,failure"
    data = load("horizon = 7\nlog_start = 2", assets="asset,retired|A,40|B,20|C,", events=log)
    assert data.assets["retired"].to_list() == [30, 20, None]
    assert data.before(30).assets["retired"].to_list() == [None, 20, None]
    assert (data.moment(None), data.start, data.events.height) == (10, 2, 1)


def test_what_registers_and_logs_write_for_nothing(load):
    register = "asset,retired|A,9999-12-31|B,2024-02-01|C,no"
    log = f"{LOG},component|A,2024-01-05,service,N/A|A,2024-01-09,service,All"
    data = load(SENSORS, assets=register, sensors=readings(), events=log)
    assert data.assets["retired"].is_null().to_list() == [True, False, True]
    assert data.events["component"].to_list() == [None, None]
    assert "Suspect: 1 asset sent readings well after retiring: B." in repr(data)
    numbered = "horizon = 7\n" + SENSORS
    with pytest.raises(fleet.InputError, match="row 3: retired '1' must be the date"):
        load(numbered, assets="asset,retired|A,0|B,1")


def test_attributes_follow_their_assets_and_the_other_columns_are_named(load):
    register = "asset;kW;fluid;paint|B;1,5;Oil;red|A;n/a;oil;red|C;20;;red|B;1,5;Oil;red"
    settings = "[assets]\nattributes = ['power', 'fluid']\ncolumns = {power = 'kW'}\n"
    data = load(
        settings + SENSORS + "usage = 'hours'",
        assets=register,
        sensors="asset,time,hours,x,flow|A,2024-01-01,8,1,2",
        events=f"{LOG},Cost",
        events_2023=LOG,
    )
    assert data.attributes.rows() == [(None, "Oil"), (1.5, "Oil"), (20, None)]
    assert data.sensors.frame().columns[2:] == ["x", "hours"]
    for note in (
        "assets table: paint.",
        "sensors table: flow.",
        "events table: Cost.",
        "events_2023",
    ):
        assert note in repr(data)
    with pytest.raises(
        fleet.InputError, match="row 6: asset 'C' is listed again with another power"
    ):
        load(settings + SENSORS, assets=register + "|C;21;;red")


def orders(*statuses, column="status"):
    rows = (f"A,2024-01-0{n + 1},service,{status}" for n, status in enumerate(statuses))
    return "|".join([f"{LOG},{column}", *rows])


@pytest.mark.parametrize("status", ["Not started", "Overdue", "Deferred", "On-hold", "WMATL"])
def test_work_that_is_not_done_renews_nothing(load, status):
    assert load(events=orders("Closed", status, "COMP")).events.height == 2


@pytest.mark.parametrize("status", ["Cancelled - duplicate", "REL NMAT PRC", ""])
def test_an_unknown_status_is_refused_until_it_is_classified(load, status):
    log = orders("Closed", status, "COMP")
    with pytest.raises(fleet.InputError, match=rf"row 3.*list each of \['{status}'\] under done"):
        load(events=log)
    assert load(f"[events]\npending = '{status}'", events=log).events.height == 2
    assert load(f"[events]\ndone = ['{status}', 'closed', 'comp']", events=log).events.height == 3


def test_a_status_under_another_name_is_not_overlooked(load):
    log = orders("Closed", "Overdue", column="WO State")
    with pytest.raises(fleet.InputError, match="'WO State' says that some orders were not done"):
        load(events=log)
    assert load("[events]\ncolumns = {status = 'WO State'}", events=log).events.height == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[events]\ncolumns = {state = 'State'}", "columns has 'state', which is none of"),
        ("[assets]\ncolumns = {instaled = 'Built'}", "'instaled'"),
        (SENSORS + "columns = {y = 'VT'}", "'y'"),
        ("[assets]\nname_pattern = '(?P<aset>.+)'", "'aset'"),
        ("[events.codes]\nfalure = 'CM'", "falure"),
        ("[components.seal]\nservise = 1", "components.seal.servise: no such setting"),
        ("[crue]\nlead_time = '1d'", "crue: no such setting"),
        ("[model]\nlevel = 5", "model.level: no such setting"),
        ("[assets]\ncolumns = {model = ['Make', 'Type']}", "only a time may have two"),
        ("[events.codes]\nfailure = 'CM'\nservice = 'cm'", "two meanings"),
        ("calendar = false", "calendar is not a setting"),
        ("log_start = 'spring'", "log_start: the time 'spring'"),
    ],
)
def test_a_misspelt_setting_is_refused(load, settings, message):
    with pytest.raises(fleet.InputError, match=message):
        load(settings)


@pytest.mark.parametrize(
    ("settings", "files", "place"),
    [
        (SENSORS, {"sensors": readings() + "|A,2024-07-08,1"}, "sensors.csv, row 202"),
        (SENSORS, {"sensors": readings() + "|A,2024-04-20,1"}, "sensors.csv, row 202"),
        (SENSORS, {"sensors": readings(), "events": f"{LOG}|A,2024-07-08,service"}, "events.csv, row 2"),
        ("", {"events": "|".join([LOG, *(f"A,{d},failure" for d in days(50, step=2)), "B,2024-07-08,failure"])}, "events.csv, row 52"),
        ("", {"events": "|".join([LOG, *(f"A,{d},failure" for d in days(50, step=2))]), "assets": "asset,installed|A,|B,2024-07-08"}, "installation of B"),
    ],
)  # fmt: skip
def test_a_stray_date_ahead_is_refused_unless_vouched_for(load, settings, files, place):
    with pytest.raises(fleet.InputError, match=f"{place}: time .* days after all the others"):
        load(settings, **files)
    assert load("trust_until = 2024-07-09\n" + settings, **files).assets.height == 2


def test_a_log_may_outlast_its_feed(load):
    log = "|".join(
        [LOG, *(f"A,2024-{month}-20,failure" for month in ("04", "06", "07", "08", "12"))]
    )
    assert load(SENSORS, sensors=readings(), events=log).events.height == 5


def test_honest_logs_are_seldom_taken_for_stray_dates():
    config = Config(calendar=False, horizon=1, period=1, costs={"service": 1, "failure": 2})
    none = fleet.Readings.of(pl.DataFrame(schema={"asset": pl.UInt32, "time": pl.Float64}))
    rng, refused = np.random.default_rng(0), 0
    for _ in range(100):
        for times in (rng.uniform(0, 500, 100), 60 * rng.weibull(2, 100)):
            events = pl.DataFrame({"time": times}).with_columns(source=pl.lit("log"), row=1)
            try:
                strays.check_events(config, events, none)
            except fleet.InputError:
                refused += 1
    assert refused <= 3


def test_old_pipes_over_decades_get_a_period_that_fits(load):
    register = "asset,installed|" + "|".join(f"{n},1889-06-01" for n in range(15_903))
    log = "|".join([LOG, *(f"7,{d},failure" for d in days(139, date(1985, 1, 1), 100))])
    data = load(assets=register, events=log)
    assert (data.config.period, data.config.horizon_periods) == (7 * DAY, 1)
    with pytest.raises(fleet.InputError, match="past the limits of 20,000 periods and 50,000,000"):
        load("period = '1d'", assets=register, events=log)


def test_a_file_for_each_asset_with_a_failure_flag_and_no_register(load):
    def rows(model, flags):
        return "time,x,model,broken|" + "|".join(
            f"{t},{t},{model},{f}" for t, f in enumerate(flags)
        )

    files = "file = 'unit_*.csv'\nname_pattern = 'unit_(?P<asset>.+)'\n"
    data = load(
        f"horizon = 7\n[assets]\nlisted = false\n{SENSORS}{files}"
        f"[events]\n{files}event = 'failure'\ncolumns = {{flag = 'broken'}}",
        assets=None,
        events=None,
        unit_A=rows("M1", "0011001"),
        unit_B=rows("M2", "0000"),
    )
    assert data.assets.select("asset", "model").rows() == [("A", "M1"), ("B", "M2")]
    assert data.events.select("asset", "time").rows() == [(0, 2), (0, 6)]
    assert (len(data.sensors), "Not " in repr(data)) == (11, False)


def test_hive_partitions_give_the_asset(load, tmp_path):
    for asset in "AB":
        (folder := tmp_path / f"sensors/asset={asset}/2025-01.parquet").mkdir(parents=True)
        pl.DataFrame({"time": [1, 2], "x": ord(asset)}).write_parquet(folder / "0.parquet")
    rows = load("horizon = 7\n" + SENSORS).sensors.frame().rows()
    assert rows == [(0, 1, 65), (0, 2, 65), (1, 1, 66), (1, 2, 66)]


def test_a_log_with_a_sheet_for_each_year_and_an_error_in_a_cost(load, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"date_1904": True}) as book:
        day, hour = (book.add_format({"num_format": form}) for form in ("dd/mm/yy", "hh:mm"))
        for year in (2024, 2025):
            sheet = book.add_worksheet(str(year))
            sheet.write_row(0, 0, ["asset", "event", "date", "time"])
            sheet.write_row(1, 0, ["A", "failure"])
            sheet.write(1, 2, date(year, 3, 4), day)
            sheet.write(1, 3, (5 * 60 + 6) / 1440, hour)
        sheet = book.add_worksheet("Register")
        sheet.write_row(0, 0, ["asset", "service_cost"])
        sheet.write(1, 0, "A")
        sheet.write_formula(1, 1, "=NA()", None, "#N/A")
    data = load("[events]\nfile = 'book.xlsx'")
    said = list(map(data.config.clock.say, data.events["time"]))
    assert said == ["2024-03-04 05:06:00", "2025-03-04 05:06:00"]
    assert "sheet 'Register' of book.xlsx" in repr(data)
    with pytest.raises(fleet.InputError, match="'Register', row 2: service_cost '#N/A' is not a"):
        load("[assets]\nfile = 'book.xlsx'")


@pytest.mark.parametrize(
    ("name", "failures"),
    [("field/kitchener_mains", 1949), ("field/liver_pbc", 140), ("parts_fleet", 421)],
)
def test_outside_fleets_load(shared_data, name, failures):
    assert fleet.load(shared_data(name)).events.filter(event="failure").height == failures


def test_the_manuals_settings_are_valid(shared_data):
    docs = Path(__file__).parents[2] / "docs"
    shown = (docs / "fleet-data.md").read_text().split("```toml\n")[1].split("```")[0]
    assert parse_config(shown, "the manual").components["seal"].service == 400
    drives = shared_data("field/as_exported/drives")
    assert fleet.load(drives, config=docs / "examples/backblaze.toml").events.height == 15
