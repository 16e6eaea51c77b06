"""`jaxprob suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from jaxprob._outputs import require_replaceable, write_outputs


def suggest(
    space: Annotated[Path, Argument(help="A TOML file of the parameters and objectives.")],
    results: Annotated[
        list[Path] | None, Argument(help="CSV, xlsx or Parquet files of the runs so far.")
    ] = None,
    batch: Annotated[int | None, Option(min=1, max=384, help="How many runs to suggest.")] = None,
    out: Annotated[
        Path, Option(help="The batch to write. Its report goes beside it, as .html.")
    ] = Path("next.csv"),
    seed: Annotated[int, Option(min=0, help="Another seed gives another, equally good batch.")] = 0,
) -> None:
    """Suggest the next experiments from the results so far, which are only ever read.

    The results need a column for each parameter and each objective. Leave an outcome blank while
    its run is under way, and write `failed` if it gave none. The smallest TOML file is:

    \b
        [parameters]
        temperature = { low = 60, high = 120, step = 5 }
        solvent = { choices = ["water", "ethanol"] }
        [objectives]
        yield = "max"
    """  # noqa: D301
    if out.suffix.lower() != ".csv":
        raise ValueError(f"--out must name a .csv file; got {out}")
    page, sheets = out.with_suffix(".html"), results or []
    _require_apart(out, sheets)
    require_replaceable({out: "batch", page: "advice"})

    from jaxprob import tables
    from jaxprob.report.suggestions import suggestions_page, summary
    from jaxprob.suggest import advise

    advice = advise(space, sheets, batch=batch, seed=seed)
    _require_apart(out, advice.inputs)
    table, report = tables.csv_bytes(advice.sheet), suggestions_page(advice).encode()
    write_outputs({out: ("batch", table), page: ("advice", report)})
    echo(f"{summary(advice)}\n\nWrote {out} and {page}")


def _require_apart(out: Path, inputs: list[Path]) -> None:
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise ValueError(f"{out} is being read, so it is left as it is; name another file in --out")
