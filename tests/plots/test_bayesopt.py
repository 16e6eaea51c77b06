import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxprob.bayesopt import Categorical, Optimizer, Real
from jaxprob.plots import bayesopt as plots

SPACE = {"rate": Real(1e-4, 1, log=True), "$kind$": Categorical(["$a_$", "b"])}


@pytest.fixture(scope="module")
def result():
    optimizer = Optimizer(SPACE)
    for rate in np.geomspace(1e-4, 1, 9):
        for cost, kind in enumerate(["$a_$", "b"]):
            optimizer.tell({"rate": rate, "$kind$": kind}, (np.log10(rate) + 3) ** 2 + cost)
    return optimizer.result()


def test_convergence_marks_each_kind_of_trial():
    outcomes = [(3, [0]), (1, [1]), (None,), (2, [-1])]
    told = [({"x": i / 4}, *outcome) for i, outcome in enumerate(outcomes)]
    result = Optimizer({"x": Real(0, 1)}, warm_start=told).result()
    lines = {line.get_label(): line for line in plots.convergence(result, ax=Figure().gca()).lines}
    assert lines["best so far"].get_ydata().tolist() == [3, 3, 3, 2]
    assert list(lines["infeasible"].get_xdata()) == [2]
    assert list(lines["failed"].get_xdata()) == [3]


def test_a_slice_follows_the_objective(result):
    ax = plots.surrogate(result, "rate", ax=Figure().gca())
    rate, modelled = ax.lines[0].get_data()
    np.testing.assert_allclose(modelled, (np.log10(rate) + 3) ** 2, atol=0.05)
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize("names", [("$kind$",), ("$kind$", "rate")])
def test_categories_are_labelled_as_plain_text(result, names):
    ax = plots.surrogate(result, *names, ax=Figure().gca())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$a_$", "b"]
    with pytest.raises(ValueError, match="name one or two of"):
        plots.surrogate(result, "depth")
