"""A comparison of Bayesian fits, as one self-contained page."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from xarray import DataTree

from jaxprob import inference
from jaxprob._arrays import ArrayLike
from jaxprob._files import PathLike, atomic_write
from jaxprob.plots import posterior as plots
from jaxprob.report.page import picture, render

_MOST_ELEMENTS, _MOST_ROWS = 12, 60
_INFLUENCE = "Influence of each unit: scores under the dashed line are reliable"


def compare_models(
    fits: Mapping[str, DataTree],
    path: PathLike,
    *,
    groups: ArrayLike | None = None,
    site: str | None = None,
    checks: Mapping[str, inference.PredictiveCheck] | None = None,
    scores: Mapping[str, inference.Loo] | None = None,
    title: str = "Model comparison",
) -> inference.Comparison:
    """Run `inference.compare`, write its HTML report to `path`, and return its result.

    Args:
        fits: As for `inference.compare`, and so are `groups` and `site`.
        path: The file to write.
        groups: Labels of the rows to leave out together.
        site: The observed site to score.
        checks: Predictive checks to show, by the name of their fit.
        scores: Results of `inference.cross_validate`, likewise, to use in place of PSIS-LOO.
        title: The page's heading.
    """
    checks = checks or {}
    if unknown := checks.keys() - fits.keys():
        raise ValueError(f"checks names {sorted(unknown)}; the fits are {list(fits)}")
    found = inference.compare(fits, groups=groups, site=site, scores=scores)

    def figures(name: str) -> dict[str, str]:
        score = found.loo[name]
        drawn = (
            {_INFLUENCE: partial(plots.pareto_k, score)} if score.method == "leave-one-out" else {}
        )
        for statistic in checks[name].observed if name in checks else ():
            verdict = "not reproduced" if statistic in checks[name].misfits else "reproduced"
            drawn[f"{statistic}: {verdict}"] = partial(
                plots.predictive_check, checks[name], statistic
            )
        return {caption: _picture(draw, 2.5) for caption, draw in drawn.items()}

    html = render(
        "comparison.html",
        title=title,
        found=found,
        leader=next(iter(found.loo.values())),
        ranking=_picture(partial(plots.elpd_differences, found), 0.9 + 0.35 * len(fits)),
        figures={name: figures(name) for name in fits},
        parameters={name: _parameters(tree) for name, tree in fits.items()},
    )
    with atomic_write(path) as file:
        file.write(html.encode())
    return found


def _picture(draw: partial[Any], height: float) -> str:
    return picture(lambda ax: draw(ax=ax), (5.2, height))


def _label(coordinate: Any) -> str:
    """A knot's age, say, without its last ten digits."""
    if not isinstance(coordinate, float):
        return str(coordinate)
    return f"{coordinate:.0f}" if 1000 <= abs(coordinate) < 1e15 else f"{coordinate:.3g}"


def _parameters(tree: DataTree) -> list[tuple[str, list[float]]]:
    """The mean, standard deviation and 90% interval of each element of the smaller sites."""
    rows = []
    for name, site in tree["posterior"].dataset.transpose("chain", "draw", ...).items():
        if (size := np.prod(site.shape[2:])) > _MOST_ELEMENTS or size == 0:
            continue
        for index in np.ndindex(site.shape[2:]):
            draws = site.to_numpy()[(..., *index)].astype(float)
            place = ", ".join(
                _label(site[dim].item(i)) for dim, i in zip(site.dims[2:], index, strict=True)
            )
            summary = [draws.mean(), draws.std(), *np.quantile(draws, [0.05, 0.95])]
            rows.append((f"{name}[{place}]" if place else str(name), summary))
    return rows[:_MOST_ROWS]
