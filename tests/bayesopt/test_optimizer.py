import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from jaxprob import storage
from jaxprob.bayesopt import (
    Categorical,
    Integer,
    Optimizer,
    Real,
    SpaceExhaustedError,
    minimize,
)
from jaxprob.bayesopt._history import History
from jaxprob.bayesopt._objectives import Objectives
from jaxprob.bayesopt._trials import Trial

SQUARE = {"x": Real(0, 1), "y": Real(0, 1)}


def hills(p):
    return np.sin(7 * p["x"]) * np.cos(5 * p["y"]) + p["x"]


def advance(optimizer, count, objective=hills):
    for _ in range(count):
        params = optimizer.ask()
        optimizer.tell(params, objective(params))
    return optimizer


def gaps(batch):
    return pdist([list(params.values()) for params in batch])


@pytest.mark.parametrize("told", [0, 8, 14])
def test_pending_points_are_diverse(told):
    optimizer = advance(Optimizer(SQUARE), told)
    batch = [optimizer.ask() for _ in range(4)]
    assert gaps(batch).min() >= 0.02
    assert optimizer.pending == batch
    for params in reversed(batch):
        optimizer.tell({name: round(value, 6) for name, value in params.items()}, jnp.ones(1))
    assert not optimizer.pending


@pytest.mark.parametrize("last", [1.0, np.nan, 2.0])
def test_equal_values_or_a_nan_do_not_poison_the_model(last):
    optimizer = advance(Optimizer(SQUARE), 5, lambda p: 1.0)
    advance(optimizer, 1, lambda p: last)
    batch = [trial.params for trial in advance(optimizer, 6, lambda p: 1.0).trials]
    assert gaps(batch).min() > 1e-3


def test_growing_data_compile_nothing_more(caplog):
    optimizer = advance(Optimizer(SQUARE), 7)
    with jax.log_compiles():
        advance(optimizer, 30)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_a_long_study_is_modelled_by_its_best_and_latest_trials():
    trials = [Trial({}, "complete", float(i)) for i in range(2000)]
    kept = History.of(np.zeros((2000, 1)), trials, Objectives(None)).capped()
    assert kept.losses[:, 0].tolist() == [*range(256), *range(1744, 2000)]


def test_predictions_cover_the_truth_and_change_nothing():
    looked, untouched = (advance(Optimizer(SQUARE, maximize=True), 25) for _ in range(2))
    points = [{"x": x, "y": y} for x, y in np.random.default_rng(0).random((200, 2))]
    estimate, truth = looked.predict(points), np.array([hills(p) for p in points])
    assert np.mean((estimate.low < truth) & (truth < estimate.high)) > 0.8
    assert np.corrcoef(estimate.median, truth)[0, 1] > 0.9
    assert looked.ask() == untouched.ask()


def test_a_saved_study_resumes_with_its_pending_trials_and_the_same_suggestion(tmp_path):
    space = SQUARE | {"f": Categorical([np.sin, lambda x: x])}
    first = advance(Optimizer(space, path=tmp_path / "study.npz"), 13)
    waiting = first.ask()
    second = Optimizer(space, path=tmp_path / "study.npz")
    assert second.pending == [waiting]
    assert second.ask() == first.ask()


KILLED = """
import os, signal, sys
from jaxprob.bayesopt import Real, minimize
calls = []
def objective(p):
    calls.append(p)
    if len(calls) == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return p["x"] * p["y"]
minimize(objective, {"x": Real(0, 1), "y": Real(0, 1)}, 12, path=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_study_ends_as_an_unbroken_one_does(tmp_path):
    path, calls = tmp_path / "study.npz", []
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL

    def objective(p):
        calls.append(p)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return p["x"] * p["y"]

    with pytest.raises(KeyboardInterrupt):
        minimize(objective, SQUARE, 12, path=path)
    resumed = minimize(objective, SQUARE, 12, path=path)
    assert len(calls) == 9
    assert resumed.table().equals(minimize(objective, SQUARE, 12).table())


def test_a_file_from_another_study_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "study.npz"
    best = advance(Optimizer(SQUARE, path=path), 2).result().best_params
    with pytest.raises(ValueError, match="was saved with space"):
        Optimizer({"x": Real(0, 2), "y": Real(0, 1)}, path=path)
    with pytest.raises(ValueError, match="was saved with maximize"):
        Optimizer(SQUARE, maximize=True, path=path)
    assert Optimizer(dict(reversed(SQUARE.items())), path=path).result().best_params == best
    storage.save(path, [1, 2])
    with pytest.raises(ValueError, match="other than a study"):
        Optimizer(SQUARE, path=path)
    path.write_text("notes")
    with pytest.raises(ValueError, match="damaged"):
        Optimizer(SQUARE, path=path)
    assert path.read_text() == "notes"


def test_a_discarded_point_can_be_suggested_again():
    optimizer = Optimizer({"n": Integer(1, 2)})
    first, _ = optimizer.ask_batch(2)
    with pytest.raises(SpaceExhaustedError):
        optimizer.ask()
    optimizer.discard(first)
    assert optimizer.ask() == first


def test_a_run_that_diverges_is_over():
    optimizer = Optimizer(SQUARE)
    params = optimizer.ask()
    assert not optimizer.report(params, 1.0)
    assert optimizer.report(params, np.nan)
    assert optimizer.trials[0].state == "failed"


def test_a_bad_tell_is_named_and_loses_nothing():
    optimizer = advance(Optimizer(SQUARE | {"n": Integer(1, 3)}), 1)
    params = optimizer.ask()
    for arguments, message in [
        ((params | {"x": 1.5}, 0), "x must be a number from 0 to 1; got 1.5"),
        ((params | {"n": 1.5}, 0), "n must be a whole number"),
        (({"x": 0.5}, 0), r"dict of \['x', 'y', 'n'\]"),
        ((params, "good"), "value must hold real numbers"),
        ((params, [1, 2]), "value must be one number"),
        ((params, 0, [1.0]), "earlier trials had 0 constraint"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.tell(*arguments)
    assert optimizer.pending == [params]
