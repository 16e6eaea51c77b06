from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from typer.testing import CliRunner

from jaxprob.cli import app

SPACE = """
batch = 3
[parameters]
temperature = { low = 60, high = 120, step = 5 }
a = { low = 0, high = 1, step = 0.05 }
b = { low = 0, high = 1, step = 0.05 }
solvent = { choices = ["water", "=<b>oil"] }
salt = { low = 0.01, high = 1, log = true, when = { solvent = "water" } }
[objectives]
yield = "max"
[limits]
impurity = { high = 2 }
[[constraints]]
sum = ["a", "b"]
low = 1
high = 1
"""
HEADER = ["Notes", "Temperature", "A", "B", "Solvent", "Salt", "Yield", "Impurity"]
ROWS = [
    ["first", 60, 0.5, 0.5, "water", 0.25, 31.5, 0.5],
    ["", 90, 0.25, 0.75, " Water ", 0.5, 62.25, 1.5],
    ["", 120, 0.75, 0.25, "=<b>oil", "n/a", 70.5, 3.5],
    ["too hot", 140, 0.5, 0.5, "water", 0.1, 99.5, 1.5],
    ["", 115, 1, 0, "water", 0.02, "Failed", ""],
    ["", 70, 0, 1, "water", 0.05, "", ""],
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "space.toml").write_text(SPACE)
    (tmp_path / "results.csv").write_text(as_text(ROWS))
    return tmp_path


def as_text(rows, separator=","):
    return "\n".join(separator.join(map(str, row)) for row in [HEADER, *rows])


def suggest(*arguments):
    return CliRunner().invoke(app, ["suggest", "space.toml", *arguments], catch_exceptions=False)


def test_rounds_at_the_bench_find_the_best_within_the_limit():
    done = pl.DataFrame()
    for turn in range(9):
        suggest(*["done.csv"] * bool(turn))
        batch = pl.read_csv(
            "next.csv", schema_overrides=dict.fromkeys(["a", "b", "salt"], pl.Float64)
        )
        assert ((batch["a"] + batch["b"]).round(9) == 1).all()
        assert (batch["salt"].is_null() == (batch["solvent"] == "'=<b>oil")).all()
        worth = (
            pl.col("temperature") - 100 * (pl.col("a") - 0.3) ** 2 - 20 * pl.col("salt").is_null()
        )
        measured = batch.with_columns(worth.alias("yield"), impurity=pl.col("temperature") / 51)
        (done := pl.concat([done, measured])).write_csv("done.csv")
    assert done.filter(pl.col("impurity") <= 2)["yield"].max() > 99.5


def test_every_row_is_accounted_for_and_text_stays_text(folder):
    said = suggest("results.csv").output
    assert "4 results so far. The best yield is 62.25, at temperature 90" in said
    for meaning, row in {
        "keeps clear of them": 7,
        "neighbourhood": 6,
        "best": 5,
        "limit": 4,
    }.items():
        assert f"{meaning}: results.csv, row {row}." in said
    assert "not used: Notes." in said
    assert pl.read_csv("next.csv").columns == HEADER
    assert "<b>" not in (folder / "next.html").read_text()
    assert (folder / "results.csv").read_text() == as_text(ROWS)


def test_a_workbook_and_a_continental_export_give_the_same_batch(folder):
    (folder / "euro.csv").write_text("My runs\n\n" + as_text(ROWS, ";").replace(".", ","), "cp1252")
    with xlsxwriter.Workbook("book.xlsx", {"strings_to_formulas": False}) as book:
        for rows in (ROWS[:2], ROWS[2:]):
            sheet = book.add_worksheet()
            for number, row in enumerate([HEADER, *rows]):
                sheet.write_row(number, 0, row)
    batches = set()
    for name in ("results.csv", "euro.csv", "book.xlsx"):
        suggest(name)
        batches.add((folder / "next.csv").read_text())
    assert len(batches) == 1


def test_nothing_that_a_person_typed_is_replaced(folder):
    with pytest.raises(ValueError, match="is being read"):
        suggest("results.csv", "--out", "results.csv")
    with pytest.raises(FileExistsError, match="not this command's own"):
        suggest("--out", "results.csv")
    suggest()
    typed = (folder / "next.csv").read_text().replace(",,\n", ",50,1\n")
    (folder / "next.csv").write_text(typed)
    with pytest.raises(FileExistsError, match="has changed"):
        suggest("results.csv")
    assert "7 results" in suggest("results.csv", "next.csv", "--out", "third.csv").output
    assert (folder / "next.csv").read_text() == typed
    assert (folder / "results.csv").read_text() == as_text(ROWS)


def test_trade_offs_in_a_pool_that_the_sheet_names_by_key(folder):
    sizes = np.arange(1, 21)
    pl.DataFrame({"name": [f"L{n}" for n in sizes], "size": sizes}).write_csv("ligands.csv")
    (folder / "space.toml").write_text(
        '[pool]\nfile = "ligands.csv"\nkey = "name"\n[objectives]\ngain = "Maximise"\ncost = "min"'
    )
    tried = np.array([1, 4, 8, 12, 16, 20])
    columns = {"gain": 100 - (tried - 10) ** 2, "cost": tried}
    pl.DataFrame({"name": [f"l{n}" for n in tried]} | columns).write_csv("results.csv")
    assert "every count: 3." in suggest("results.csv", "--batch", "2").output
    assert set(pl.read_csv("next.csv")["name"]) <= {f"L{n}" for n in (2, 3, 5, 6, 7, 9, 10, 11)}
    assert (folder / "next.html").read_text().count("<img") == 2


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("results.csv", "31.5", "n.d.", "row 2: Yield 'n.d.' is not a number"),
        ("results.csv", " Water ", "wine", "row 3: Solvent 'wine' is not one of"),
        ("results.csv", "first,60", "first,", "row 2: temperature .* the cell is empty"),
        ("results.csv", "too hot", "Total", "row 5: Notes 'Total' is not a run"),
        ("results.csv", "Impurity", "Purity", "no column 'impurity'"),
        ("space.toml", "step = 5", "stepp = 5", "parameters.temperature.stepp: no such setting"),
        ("space.toml", '"max"', '"most"', "objectives.yield: .*'min' or 'max'"),
        ("space.toml", "low = 1\nhigh = 1", "low = 3", "space.toml: no point"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(folder, file, old, new, cause):
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        suggest("results.csv")
    assert not (folder / "next.csv").exists()


def test_the_manuals_example_gives_a_first_batch(folder):
    page = Path(__file__).parents[2] / "docs" / "suggest.md"
    (folder / "space.toml").write_text(page.read_text().split("```toml")[1].split("```")[0])
    suggest()
    batch = pl.read_csv("next.csv")
    assert (batch["water"] + batch["ethanol"]).to_list() == [100] * 4
