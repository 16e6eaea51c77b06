"""`jaxprob evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from jaxprob._outputs import require_replaceable, write_outputs

_MODEL_HELP = "column, or the start of one for each class. Repeat it for several models in a file."


def evaluate(
    files: Annotated[
        list[Path], Argument(help="CSV, Parquet, xlsx or npz files of the same rows.")
    ],
    out: Annotated[Path, Option(help="The report to write.")] = Path("evaluation.html"),
    label: Annotated[str | None, Option(help="The column of outcomes.")] = None,
    prob: Annotated[list[str] | None, Option(help=f"A probability {_MODEL_HELP}")] = None,
    logit: Annotated[list[str] | None, Option(help=f"A logit {_MODEL_HELP}")] = None,
    confidence: Annotated[
        str | None, Option(help="The column of the predicted label's probability.")
    ] = None,
    positive: Annotated[
        str | None, Option(help="The label that a single column forecasts.")
    ] = None,
    weight: Annotated[str | None, Option(help="The column of sample weights.")] = None,
    id_column: Annotated[str | None, Option("--id", help="The column that matches rows.")] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None,
    level: Annotated[float, Option(min=0.5, max=0.999, help="The confidence level.")] = 0.95,
    bins: Annotated[int | None, Option(min=1, max=1000, help="Equal-width bins for ECE.")] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Fixes resamples and splits.")] = 0,
) -> None:
    """Score files of predictions with intervals, compare them, and find the best repair.

    A file needs a column `label` and either `prob`, the probability of a 1, or one column for each
    class, such as `prob_cat` and `prob_dog`. Logits go in `logit` columns. An npz holds `labels`
    and `probs` or `logits`.
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out must name an .html file; got {out}")
    require_replaceable({out: "evaluation"})

    from jaxprob.evaluation import Columns, compare, read_predictions
    from jaxprob.report.evaluation import evaluation_page

    columns = Columns(
        label, prob or (), logit or (), positive, weight, id_column, decimal, confidence
    )
    comparison = compare(read_predictions(files, columns), level=level, num_bins=bins, seed=seed)
    write_outputs({out: ("evaluation", evaluation_page(comparison).encode())})
    echo(f"{comparison}\n\nWrote {out}")
