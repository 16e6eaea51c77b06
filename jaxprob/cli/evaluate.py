"""`jaxprob evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, echo

from jaxprob._outputs import Kind, require_replaceable, write_outputs

_REPEAT = "Repeat it for several models in a file."
_CLASSES = f"column, or the start of one for each class. {_REPEAT}"


def _column(help: str, *names: str, **options: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Columns", **options)


def evaluate(
    files: Annotated[
        list[Path], Argument(help="CSV, JSON Lines, Parquet, xlsx or npz files of the same rows.")
    ],
    out: Annotated[Path, Option(help="The report to write.")] = Path("evaluation.html"),
    by: Annotated[str | None, Option(help="Slice the results by this column.")] = None,
    cluster: Annotated[str | None, Option(help="The column that groups related rows.")] = None,
    label: Annotated[str | None, _column("The outcomes.")] = None,
    prob: Annotated[list[str] | None, _column(f"A probability {_CLASSES}")] = None,
    logit: Annotated[list[str] | None, _column(f"A logit {_CLASSES}")] = None,
    confidence: Annotated[str | None, _column("The predicted label's probability.")] = None,
    pred: Annotated[list[str] | None, _column(f"Predicted labels or numbers. {_REPEAT}")] = None,
    std: Annotated[str | None, _column("The standard deviations of normal predictions.")] = None,
    lower: Annotated[str | None, _column("The lower ends of intervals.")] = None,
    upper: Annotated[str | None, _column("Their upper ends.")] = None,
    score: Annotated[list[str] | None, _column(f"Each item's pass, or score. {_REPEAT}")] = None,
    model: Annotated[str | None, _column("The model's name, in a file with several.")] = None,
    weight: Annotated[str | None, _column("Sample weights.")] = None,
    id_column: Annotated[str | None, _column("What matches rows; a,b for two.", "--id")] = None,
    positive: Annotated[
        str | None, Option(help="The label that a single column forecasts.")
    ] = None,
    coverage: Annotated[
        float | None, Option(min=0.01, max=0.9999, help="The share that intervals should hold.")
    ] = None,
    kind: Annotated[
        Literal["labels", "numbers"] | None, Option(help="What predicted whole numbers are.")
    ] = None,
    lower_is_better: Annotated[
        bool, Option("--lower-is-better", help="For the scores of items.")
    ] = False,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None,
    level: Annotated[float, Option(min=0.5, max=0.999, help="The confidence level.")] = 0.95,
    bins: Annotated[int | None, Option(min=1, max=1000, help="Equal-width bins for ECE.")] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Fixes tests and folds.")] = 0,
) -> None:
    """Score files of predictions with intervals, compare them, and check their calibration.

    A classifier's file has `label` and `prob`, or a column for each class, such as `prob_cat`.
    Hard labels and regressions have `y_true` and `y_pred`, with `std`, `lower` and `upper`, or
    quantiles such as `q10` if there are any. Marks for items have `question_id`, and `correct` or
    `score`.
    """
    if out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out must name an .html file; got {out}")
    repairs_file = out.with_suffix(".repairs.npz")
    require_replaceable({out: "evaluation", repairs_file: "repairs"})

    from jaxprob import storage
    from jaxprob.evaluation import Columns, compare, read_predictions
    from jaxprob.report.evaluation import evaluation_page

    columns = Columns(
        label=label,
        probs=prob or (),
        logits=logit or (),
        positive=positive,
        weight=weight,
        id=id_column,
        decimal=decimal,
        confidence=confidence,
        preds=pred or (),
        std=std,
        lower=lower,
        upper=upper,
        coverage=coverage,
        kind=kind,
        scores=score or (),
        lower_is_better=lower_is_better,
        model=model,
        cluster=cluster,
        by=by,
    )
    comparison = compare(read_predictions(files, columns), level=level, num_bins=bins, seed=seed)
    page = evaluation_page(comparison, repairs_file=repairs_file)
    outputs: dict[Path, tuple[Kind, bytes]] = {out: ("evaluation", page.encode())}
    # An earlier run's repairs must not stand beside this run's page.
    if comparison.repaired or repairs_file.exists():
        outputs[repairs_file] = "repairs", storage.dumps(comparison.repairs)
    write_outputs(outputs)
    echo(f"{comparison}\n\nWrote {' and '.join(map(str, outputs))}")
