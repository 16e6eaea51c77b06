"""A comparison of models, from their predictions, as one self-contained page."""

from functools import partial

from matplotlib.axes import Axes

from jaxprob.calibration import ReliabilityCurve
from jaxprob.evaluation import Comparison, findings
from jaxprob.plots.calibration import reliability_diagram
from jaxprob.report.page import picture, render


def evaluation_page(comparison: Comparison) -> str:
    """The self-contained HTML page for a result of `evaluation.compare`."""
    figures = []
    for model in comparison.models:
        figures.append((model.name, _diagram({"": model.curve}, comparison.rare)))
        if model.repair and model.repair.method != "none":
            both = {"before": model.repair.before, "after": model.repair.after}
            caption = f"{model.name}, repaired by {model.repair.method}, on the held-out half"
            figures.append((caption, _diagram(both, comparison.rare)))
    return render(
        "evaluation.html",
        comparison=comparison,
        scope=findings.scope(comparison),
        verdict=findings.verdict(comparison),
        cautions=findings.cautions(comparison),
        tables=findings.tables(comparison),
        figures=figures,
    )


def _diagram(curves: dict[str, ReliabilityCurve], log: bool) -> str:
    def draw(ax: Axes) -> None:
        one = partial(reliability_diagram, ax=ax, log=log, counts=len(curves) == 1)
        for label, curve in curves.items():
            one(curve, label=label)

    return picture(draw, size=(4.6, 4.6))
