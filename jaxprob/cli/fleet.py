"""`jaxprob demo` and the `jaxprob fleet` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import jaxprob
from jaxprob._files import write_together
from jaxprob._outputs import Kind, require_replaceable, write_outputs

if TYPE_CHECKING:
    from jaxprob.fleet import FleetData, Processes, Review

app = typer.Typer(
    help="Decide what to service, from a fleet's sensors and log.", no_args_is_help=True
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The fleet's tables and fleet.toml.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="A fleet.toml kept elsewhere.")]
AsOf = Annotated[str | None, Option(metavar="TIME", help="Use only earlier rows.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="Same seed, same result.")]
OutFolder = Annotated[Path, Option(metavar="DIR", file_okay=False, help="The folder to write to.")]
Coordinator = Annotated[
    str | None, Option(metavar="ADDRESS:PORT", help="Of process 0, to share the work with others.")
]
Count = Annotated[int, Option(metavar="N", help="How many processes share the work.")]
Index = Annotated[int, Option(metavar="I", help="Which this one is. Only process 0 writes.")]


def demo(out: OutFolder = Path("demo"), seed: Seed = 0) -> None:
    """Simulate 200 pumps at 40 stations, then plan their week and write the report."""
    require_replaceable(_review_files(out) | {out / "model.npz": "model"})
    simulate(out / "fleet", seed)
    run(out / "fleet", out, None, seed)


@app.command()
def simulate(
    folder: Annotated[Path, Argument(metavar="DIR", file_okay=False, help="A new folder.")],
    seed: Seed = 0,
    assets: Annotated[int, Option(metavar="N", help="How many pumps, five to a station.")] = 200,
    weeks: Annotated[int, Option(metavar="N", help="How long a history.")] = 104,
    components: Annotated[
        str | None, Option(metavar="N|NAMES", help="How many parts, or names such as bearing,seal.")
    ] = None,
) -> None:
    """Write a simulated pump fleet, with the true risks beside it."""
    parts = components and (int(components) if _is_count(components) else components.split(","))
    history = jaxprob.fleet.simulate(
        seed=seed,
        num_assets=assets,
        num_stations=-(-assets // 5),
        weeks=weeks,
        components=parts or None,
    )
    history.write(folder)
    typer.echo(history)


@app.command()
def init(folder: Folder) -> None:
    """Write a starting fleet.toml from what the tables hold, and say which guesses are in doubt."""
    if (path := folder / "fleet.toml").exists(follow_symlinks=False):
        raise FileExistsError(f"{path} is already there")
    from jaxprob.fleet.data.starter import DOUBT, starting_config

    write_together({path: (settings := starting_config(folder)).encode()})
    for line in settings.splitlines():
        if line.startswith(DOUBT):
            typer.echo(line.removeprefix("# "))
    typer.echo(f"Wrote {path}. Correct its guesses and costs, then run `jaxprob fleet check`.")


@app.command()
def check(folder: Folder, config: Config = None) -> None:
    """Say what was read, dropped, masked and suspected."""
    typer.echo(data := jaxprob.fleet.load(folder, config=config))
    if data.sensors or data.events.height:
        from jaxprob.fleet.features import fit_tracker
        from jaxprob.fleet.features.masking import describe_masking

        for note in describe_masking(data, *fit_tracker(data, data.moment(None))):
            typer.echo(note)


@app.command()
def run(
    folder: Folder,
    out: OutFolder,
    config: Config = None,
    seed: Seed = 0,
    coordinator: Coordinator = None,
    processes: Count = 1,
    process: Index = 0,
) -> None:
    """Fit, check, backtest and plan: writes plan.csv, report.html and model.npz."""
    require_replaceable(_review_files(out) | {out / "model.npz": "model"})
    with _shared(folder, config, coordinator, processes, process) as data:
        review = jaxprob.fleet.run(data, seed=seed)
    _publish(review, out, with_model=True)


@app.command()
def fit(
    folder: Folder,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    until: AsOf = None,
    config: Config = None,
    seed: Seed = 0,
    coordinator: Coordinator = None,
    processes: Count = 1,
    process: Index = 0,
) -> None:
    """Learn a model and save it. A fit that does not converge is an error."""
    out = out / "model.npz" if out.is_dir() else out
    require_replaceable({out: "model"})
    with _shared(folder, config, coordinator, processes, process) as data:
        model = jaxprob.fleet.fit(data, until, seed)
        model.require_usable(data.config)
    write_outputs({out: ("model", jaxprob.storage.dumps(model))})
    typer.echo(f"{model}\nWrote {out}")


@app.command()
def plan(
    folder: Folder,
    model: Annotated[Path, Option(metavar="FILE", help="From `fleet fit`.")],
    out: Annotated[Path, Option(metavar="FILE", dir_okay=False, help="The CSV to write.")],
    as_of: AsOf = None,
    config: Config = None,
) -> None:
    """Decide what to service, with a saved model."""
    require_replaceable({out: "plan"})
    from jaxprob.fleet.policy.alerts import headlines
    from jaxprob.fleet.review import describe_plan

    fitted = jaxprob.fleet.load_model(model)
    planned = jaxprob.fleet.plan(fitted, _load(folder, config), as_of)
    write_outputs({out: ("plan", jaxprob.tables.csv_bytes(planned))})
    troubles = [*headlines(planned), *fitted.doubts, *fitted.corrections]
    typer.echo(f"{describe_plan(planned, troubles)}\nWrote {out}")


@app.command()
def outlook(
    folder: Folder,
    out: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="A CSV to write.")
    ] = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="By default, fit one.")] = None,
    horizons: Annotated[int, Option(metavar="N", min=1, max=1000, help="How far ahead.")] = 13,
    policy: Annotated[Literal["plan", "none"], Option(help="none: service nothing.")] = "plan",
    by: Annotated[Literal["station", "model"] | None, Option(help="Totals for each.")] = None,
    budget: Annotated[
        float | None, Option(metavar="COST", min=0, help="Rank replacements within this instead.")
    ] = None,
    as_of: AsOf = None,
    config: Config = None,
    seed: Seed = 0,
) -> None:
    """Failures, services, spares and cost in the coming horizons, and what the crew's size does."""
    require_replaceable({out: "outlook"} if out else {})
    from jaxprob.fleet import digest

    data = _load(folder, config)
    fitted = jaxprob.fleet.load_model(model) if model else jaxprob.fleet.fit(data, as_of, seed)
    if budget is None:
        table, text = digest.outlook(fitted, data, horizons, policy, as_of, by, seed)
    else:
        table = jaxprob.fleet.replacements(fitted, data, budget, horizons=horizons, as_of=as_of)
        text = digest.describe_replacements(table, data.config, horizons)
    typer.echo(text)
    if out:
        write_outputs({out: ("outlook", jaxprob.tables.csv_bytes(table))})
        typer.echo(f"Wrote {out}")


@app.command()
def backtest(
    folder: Folder,
    start: Annotated[str, Option(metavar="TIME", help="The first forecast.")],
    out: OutFolder,
    step: Annotated[str | None, Option(metavar="LENGTH", help="By default, the horizon.")] = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="Use this, and never refit.")] = None,
    config: Config = None,
    seed: Seed = 0,
    coordinator: Coordinator = None,
    processes: Count = 1,
    process: Index = 0,
) -> None:
    """Forecast each step of the past from earlier rows only: writes forecasts.csv."""
    file = out / "forecasts.csv"
    require_replaceable({file: "forecasts"})
    with _shared(folder, config, coordinator, processes, process) as data:
        fixed = jaxprob.fleet.load_model(model) if model else None
        result = jaxprob.fleet.backtest(data, start, step=step, model=fixed, seed=seed)
    write_outputs({file: ("forecasts", jaxprob.tables.csv_bytes(result.forecasts))})
    typer.echo(f"{result}\nWrote {file}")


@app.command()
def update(
    folder: Folder,
    out: OutFolder,
    as_of: AsOf = None,
    config: Config = None,
    seed: Seed = 0,
    accept_changes: Annotated[
        bool,
        Option("--accept-changes", help="The assets or history differ from the log's on purpose."),
    ] = False,
) -> None:
    """The weekly run: refit if due, then write plan.csv, report.html and log.sqlite."""
    require_replaceable(_review_files(out))
    log = out / "log.sqlite"
    review = jaxprob.fleet.update(
        folder, log, as_of=as_of, config=config, seed=seed, accept_changes=accept_changes
    )
    _warn(review.data)
    _publish(review, out)


@app.command()
def undo(
    log: Annotated[Path, Argument(help="The log.sqlite from `fleet update`, or its folder.")],
) -> None:
    """Take back the last weekly plan, and any model that was fitted for it."""
    as_of = jaxprob.fleet.undo(log / "log.sqlite" if log.is_dir() else log)
    typer.echo(
        f"Took back the plan for {as_of}. plan.csv and report.html still show it, until the next "
        "`jaxprob fleet update`."
    )


@app.command()
def effects(
    folder: Folder,
    log: Annotated[Path, Option(metavar="FILE", help="The log.sqlite from `fleet update`.")],
    margin: Annotated[float, Option(metavar="COST", help="Value servicing above this saving.")] = 0,
    config: Config = None,
) -> None:
    """Estimate from the log what a service achieves, and what another threshold would cost."""
    typer.echo(jaxprob.fleet.effects(_load(folder, config), log, margin=margin))


@app.command()
def tune(
    folder: Folder,
    model: Annotated[Path | None, Option(metavar="FILE", help="By default, fit one.")] = None,
    budget: Annotated[int, Option(metavar="N", min=5, max=500, help="Rules to try.")] = 25,
    config: Config = None,
    seed: Seed = 0,
) -> None:
    """Tune alert thresholds and an inspection schedule on draws from the fitted model."""
    data = _load(folder, config)
    fitted = jaxprob.fleet.load_model(model) if model else jaxprob.fleet.fit(data, seed=seed)
    typer.echo(jaxprob.fleet.tune(fitted, data, budget=budget, seed=seed))


def _is_count(text: str) -> bool:
    return text.strip().lstrip("+-").isdecimal()


@contextmanager
def _shared(
    folder: Path, config: Path | None, coordinator: str | None, processes: int, process: int
) -> Iterator["FleetData"]:
    """The fleet, shared with any other processes. Only the first goes on after the block."""
    with jaxprob.fleet.connect(coordinator, processes, process) as joined:
        yield _load(folder, config, joined)
    if joined.index:
        raise typer.Exit


def _load(folder: Path, config: Path | None, processes: "Processes | None" = None) -> "FleetData":
    data: FleetData = jaxprob.fleet.load(folder, config=config, processes=processes)
    _warn(data)
    return data


def _warn(data: "FleetData") -> None:
    for note in data.notes:
        if note.startswith("Suspect") and not data.sensors.processes.index:
            typer.echo(note, err=True)


def _review_files(out: Path) -> dict[Path, Kind]:
    return {out / "plan.csv": "plan", out / "report.html": "report"}


def _publish(review: "Review", out: Path, *, with_model: bool = False) -> None:
    from jaxprob.report.fleet import fleet_page

    files: dict[Path, tuple[Kind, bytes]] = {
        out / "plan.csv": ("plan", jaxprob.tables.csv_bytes(review.plan)),
        out / "report.html": ("report", fleet_page(review).encode()),
    }
    if with_model:
        files[out / "model.npz"] = "model", jaxprob.storage.dumps(review.model)
    write_outputs(files)
    typer.echo(f"{review}\nWrote {out / 'plan.csv'} and {out / 'report.html'}")
