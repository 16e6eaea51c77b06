"""Plots of an optimisation study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxprob.bayesopt import Categorical, Integer, Optimizer, Pool, Result, Trial
from jaxprob.bayesopt._parameters import Parameter, identity
from jaxprob.plots._style import BLUE, GREY, ORANGE, RED, legend_above, styled


def convergence(result: Result, *, ax: Axes | None = None) -> Axes:
    """Each trial's value and the best so far. Trials with no value are marked along the top.

    With several objectives, it is the hypervolume so far.
    """
    ax, trials = styled(ax), result.trials
    numbers = np.arange(1, len(trials) + 1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(result.objectives or ()) > 1:
        ax.step(numbers, result.hypervolume_so_far(), where="post", color=BLUE)
        ax.set(xlabel="Trial", ylabel="Hypervolume")
        return ax
    values = np.array([trial.value for trial in trials])
    feasible = np.array([trial.feasible for trial in trials], bool)
    infeasible = ~feasible & np.isfinite(values)
    ax.step(numbers, result.best_so_far, where="post", color=BLUE, label="best so far")
    ax.plot(numbers[feasible], values[feasible], "o", ms=3.5, color=GREY, label="trial")
    if infeasible.any():
        style: dict[str, Any] = {"ms": 4, "color": ORANGE, "mfc": "none", "label": "infeasible"}
        ax.plot(numbers[infeasible], values[infeasible], "o", **style)
    for state, marker, colour in (("failed", "x", RED), ("stopped", "v", ORANGE)):
        if at := [n for n, trial in zip(numbers, trials, strict=True) if trial.state == state]:
            style = {"color": colour, "label": state, "transform": ax.get_xaxis_transform()}
            ax.plot(at, [1] * len(at), marker, ms=4, clip_on=False, **style)
    known = values[np.isfinite(values)]
    if not result.maximize and len(known) and 0 < 100 * known.min() < known.max():
        ax.set_yscale("log")
    ax.set_xlabel("Trial")
    ax.set_ylabel(next(iter(result.objectives or ["Objective"])), parse_math=False)
    return legend_above(ax)


def pareto_front(
    result: Result, x: str | None = None, y: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The trials by two objectives, with the front marked, and coloured by a third if there is one.

    `x` and `y` name the objectives for the axes; by default they are the first two.
    """
    directions = dict(result.objectives or {})
    chosen = [name for name in (x, y) if name is not None]
    if len(directions) < 2 or not set(chosen) <= set(directions) or len(set(chosen)) < len(chosen):
        raise ValueError(f"name two of a study's objectives; it has {list(directions)}")
    rest = [name for name in directions if name not in chosen]
    names = [rest.pop(0) if name is None else name for name in (x, y)] + rest
    ax, done = styled(ax), [trial for trial in result.trials if trial.state == "complete"]

    def places(trials: Sequence[Trial]) -> Any:
        return np.reshape([[t.values[name] for name in names] for t in trials], (-1, len(names))).T

    def title(name: str) -> str:
        return f"{name} ({'higher' if directions[name] == 'max' else 'lower'} is better)"

    ax.plot(*places([t for t in done if t.feasible])[:2], "o", ms=3.5, color=GREY, label="trial")
    if infeasible := [trial for trial in done if not trial.feasible]:
        ax.plot(*places(infeasible)[:2], "o", ms=4, color=ORANGE, mfc="none", label="infeasible")
    front = places(result.pareto_front)
    style: dict[str, Any] = {"s": 42, "zorder": 3, "edgecolors": "white", "label": "Pareto front"}
    if rest:
        dots = ax.scatter(front[0], front[1], c=front[2], **style)
        ax.figure.colorbar(dots, ax=ax).set_label(title(names[2]), parse_math=False)
    else:
        corners: Any = "post" if directions[names[0]] == "min" else "pre"
        ax.step(*front[:, front[0].argsort()], where=corners, color=BLUE, lw=1)
        ax.scatter(*front, color=BLUE, **style)
    ax.set_xlabel(title(names[0]), parse_math=False)
    ax.set_ylabel(title(names[1]), parse_math=False)
    return legend_above(ax)


def surrogate(result: Result, x: str, y: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The model along one parameter or over two, with the others held at the best trial.

    The dots are all complete trials, wherever their other parameters lie.
    """
    parameters = result.space.parameters() if isinstance(result.space, Pool) else result.space
    names = [x] if y is None else [x, y]
    if not set(names) <= set(parameters) or x == y:
        raise ValueError(f"name one or two of {list(parameters)}; got {names}")
    if (best := result.best_params) is None:
        raise ValueError("the study has no feasible trial that is best, to draw a slice through")
    if not set(names) <= set(best) or any(
        n in (p.when or ()) for p in parameters.values() for n in names
    ):
        raise ValueError("name parameters that the best trial has, and that open no others")
    ax = styled(ax)
    maximize = result.maximize and result.objectives is None
    model = Optimizer(
        result.space, maximize=maximize, objectives=result.objectives, warm_start=result
    )
    done = [t for t in result.trials if t.state == "complete" and set(names) <= set(t.params)]

    def places(name: str, values: list[Any]) -> list[Any]:
        parameter = parameters[name]
        if not isinstance(parameter, Categorical):
            return values
        positions = parameter.positions()
        return [positions[identity(value)] for value in values]

    grids = [_grid(parameters[name], 200 if y is None else 40) for name in names]
    lines = [places(name, grid) for name, grid in zip(names, grids, strict=True)]
    tried = [places(name, [trial.params[name] for trial in done]) for name in names]
    star = [places(name, [best[name]]) for name in names]
    if y is None:
        estimate = model.predict([best | {x: value} for value in grids[0]])
        if isinstance(parameters[x], Categorical):
            errors = [estimate.median - estimate.low, estimate.high - estimate.median]
            ax.errorbar(lines[0], estimate.median, errors, fmt="_", ms=14, label="model, 95%")
        else:
            ax.plot(lines[0], estimate.median, color=BLUE, label="model")
            ax.fill_between(lines[0], estimate.low, estimate.high, alpha=0.2, lw=0, label="95%")
        tried.append([trial.value for trial in done])
        star.append([result.best_value])
        ax.set_ylabel("Objective")
    else:
        estimate = model.predict([best | {x: a, y: b} for b in grids[1] for a in grids[0]])
        colours = "viridis" if result.maximize else "viridis_r"
        mesh = ax.pcolormesh(*lines, estimate.median.reshape(len(grids[1]), -1), cmap=colours)
        ax.figure.colorbar(mesh, ax=ax, label="Modelled objective")
    ax.plot(*tried, "o", ms=4, color=GREY, mec="white", mew=0.5, label="trial", clip_on=False)
    ax.plot(*star, "*", ms=12, color=RED, mec="white", mew=0.5, label="best", clip_on=False)
    for letter, name in zip("xy", names, strict=False):
        _label(ax, letter, name, parameters[name])
    return legend_above(ax)


def _grid(parameter: Parameter, size: int) -> list[Any]:
    if isinstance(parameter, Categorical):
        return list(parameter.choices)
    ends = parameter.low, parameter.high
    values = np.geomspace(*ends, size) if parameter.log else np.linspace(*ends, size)
    return list(np.unique(values.round()) if isinstance(parameter, Integer) else values)


def _label(ax: Axes, letter: str, name: str, parameter: Parameter) -> None:
    axis: Any = ax.xaxis if letter == "x" else ax.yaxis
    axis.set_label_text(name, parse_math=False)
    if isinstance(parameter, Categorical):
        ax.set(**{f"{letter}lim": (-0.5, len(parameter.choices) - 0.5)})
        labels = list(map(str, parameter.choices))
        axis.set_ticks(range(len(labels)), labels, parse_math=False)
    elif parameter.log:
        ax.set(**{f"{letter}scale": "log"})
    elif isinstance(parameter, Integer):
        axis.set_major_locator(MaxNLocator(integer=True))
