"""A comparison of models, from their predictions, as one self-contained page."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

from jaxprob._files import PathLike
from jaxprob.calibration import ReliabilityCurve
from jaxprob.evaluation import Assessment, Comparison, findings
from jaxprob.plots import evaluation as plots
from jaxprob.plots.calibration import reliability_diagram
from jaxprob.report.page import picture, render

_MOST_BARS = 40


def evaluation_page(comparison: Comparison, *, repairs_file: PathLike | None = None) -> str:
    """The self-contained HTML page for a comparison.

    Args:
        comparison: From `evaluation.compare`.
        repairs_file: Where `storage.save` has put `comparison.repairs`, for the page's code to
            load. Without it, that code takes them from `comparison`.

    Returns:
        The page's text.
    """
    return render(
        "evaluation.html",
        comparison=comparison,
        scope=findings.scope(comparison),
        verdict=findings.verdict(comparison),
        cautions=findings.cautions(comparison),
        tables=findings.tables(comparison),
        code=_repair_code(comparison, repairs_file),
        figures=_figures(comparison),
    )


def _figures(comparison: Comparison) -> dict[str, list[tuple[str, str]]]:
    """Captions and pictures, by the table that they follow."""
    criterion, models = comparison.criterion, comparison.models
    better = f"{'higher' if comparison.higher_is_better else 'lower'} is better"
    figures = {
        "calibration": [f for model in models for f in _diagrams(model, comparison.rare)],
        "checks": [f for model in models for f in _regression_figures(model)],
    }
    for table, ranking in ("differences", comparison.ranking), ("repaired", comparison.repaired):
        if ranking and ranking.differences:
            scores = {name: by[criterion] for name, by in ranking.scores.items()}
            gaps = {name: by[criterion] for name, by in ranking.differences.items()}
            figures[table] = [
                (f"Each model's {criterion}: {better}", _bars(scores, criterion, False)),
                (f"Each minus {ranking.leader}: grey is a tie", _bars(gaps, "difference", True)),
            ]
    if 0 < len(comparison.slices) <= _MOST_BARS:
        figures["slices"] = list(_slice_figures(comparison))
    return figures


def _bars(estimates: plots.Intervals, label: str, zero: bool) -> str:
    draw = partial(plots.intervals, estimates, label, zero=zero)
    return picture(draw, (5.2, 0.9 + 0.3 * len(estimates)))


def _slice_figures(comparison: Comparison) -> Iterator[tuple[str, str]]:
    criterion, best = comparison.criterion, comparison.ranking.leader
    scores = {name: own.scores[best][criterion] for name, own in comparison.slices.items()}
    yield f"{best}: {criterion} by slice", _bars(scores, criterion, False)
    for rival in comparison.differences:
        gaps = {name: own.differences[rival][criterion] for name, own in comparison.slices.items()}
        yield f"{rival} minus {best}: grey is a tie", _bars(gaps, criterion, True)


def _regression_figures(model: Assessment) -> Iterator[tuple[str, str]]:
    if any(0 < (check.promised or 0) < 1 for check in model.checks):
        size = 5.2, 0.9 + 0.3 * len(model.checks)
        yield f"{model.name}: coverage", picture(partial(plots.coverage, model), size)
    if len(model.trend) > 1:
        yield f"{model.name}: mean error", picture(partial(plots.trend, model), (5.2, 2.6))


def _diagrams(model: Assessment, log: bool) -> Iterator[tuple[str, str]]:
    if model.curve is not None:
        yield model.name, _diagram({"": model.curve}, log)
    if model.repair and model.repair.method != "none":
        both = {"before": model.repair.before, "after": model.repair.after}
        yield f"{model.name}, repaired by {model.repair.method}", _diagram(both, log)


def _diagram(curves: dict[str, ReliabilityCurve], log: bool) -> str:
    def draw(ax: Axes) -> None:
        one = partial(reliability_diagram, ax=ax, log=log, counts=len(curves) == 1)
        for label, curve in curves.items():
            one(curve, label=label)

    return picture(draw, size=(4.6, 4.6))


def _repair_code(comparison: Comparison, file: PathLike | None) -> str:
    """Python that applies the repair of the best model that has one."""
    order = comparison.repaired.scores if comparison.repaired else ()
    name = next((name for name in order if comparison.repairs[name].method != "none"), None)
    if name is None:
        return ""
    columns = next(model.columns for model in comparison.models if model.name == name)
    example = "[0.2, 0.9]"
    if count := comparison.num_classes:
        example = f"[[1 / {count}] * {count}]"
    shown = [*columns[:3], "...", columns[-1]] if len(columns) > 12 else columns
    # As literals, so that no name can end a line or a string.
    lines = [f"repair = comparison.repairs[{name!r}]"]
    if file is not None:
        load = f"storage.load({Path(file).as_posix()!r})"
        lines = ["from jaxprob import storage", "", f"repair = {load}[{name!r}]"]
    lines += [f"# New probabilities, as from {', '.join(map(repr, shown))}:"] * bool(shown)
    return "\n".join([*lines, f"probs = {example}", "repaired = repair.predict(probs)"])
