import pickle
import subprocess
import sys

import numpy as np
import pytest

optuna = pytest.importorskip("optuna")

from benchmarks.bayesopt import hard_cases  # noqa: E402
from jaxprob.bayesopt import Linear  # noqa: E402
from jaxprob.bayesopt._proposer import Proposer  # noqa: E402
from jaxprob.bayesopt.optuna import CLAIM, Sampler  # noqa: E402


def mixed(trial):
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    share = trial.suggest_float("share", 0.1, 0.7, step=0.1)
    width = trial.suggest_int("width", 16, 128, step=16)
    kind = trial.suggest_categorical("kind", ["plain", None])
    trial.suggest_int("fixed", 3, 3)
    if kind == "plain":
        trial.suggest_float("only_for_plain", 0, 1)
    return -((np.log10(rate) + 3) ** 2) - (share - 0.3) ** 2 - (width / 32 - 3) ** 2 - bool(kind)


def test_maximises_over_every_kind_of_distribution():
    study = optuna.create_study(sampler=Sampler(), direction="maximize")
    study.optimize(mixed, n_trials=20)
    study.sampler = pickle.loads(pickle.dumps(study.sampler))
    study.optimize(mixed, n_trials=15)
    assert study.best_value > -0.02


def test_learns_from_failures():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return -x if x <= 0.8 else np.nan

    study = optuna.create_study(sampler=Sampler())
    study.optimize(objective, n_trials=25)
    assert study.best_value < -0.79
    assert sum(trial.params["x"] > 0.85 for trial in study.trials[10:]) <= 1


def test_constraints_and_pruned_trials():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(x, 0)
        if x > 0.7:
            raise optuna.TrialPruned
        trial.set_constraint("floor", 0.3 - x)
        return x

    study = optuna.create_study(sampler=Sampler())
    study.optimize(objective, n_trials=15)
    assert study.best_value == pytest.approx(0.3, abs=0.005)
    assert sum(trial.params["x"] > 0.7 for trial in study.trials[6:]) <= 2


def test_no_repeats_until_the_space_is_exhausted(caplog):
    study = optuna.create_study(sampler=Sampler())
    study.optimize(lambda trial: (trial.suggest_int("n", 0, 11) - 7) ** 2, n_trials=13)
    assert len({trial.params["n"] for trial in study.trials[:12]}) == 12
    assert "Every point has been tried" in caplog.text


def test_several_objectives_with_a_constraint():
    def objective(trial):
        x, y = (trial.suggest_float(name, 0, 1) for name in "xy")
        trial.set_constraint("cap", x - 0.6)
        return x + (y - 0.3) ** 2, np.sqrt(x)

    study = optuna.create_study(sampler=Sampler(), directions=["minimize", "maximize"])
    study.optimize(objective, 22)
    front = np.array([list(trial.params.values()) for trial in study.best_trials])
    assert len(front) >= 10
    assert np.median(np.abs(front[:, 1] - 0.3)) < 0.03
    assert 0.55 < front[:, 0].max() <= 0.6
    with pytest.raises(ValueError, match="1 to 4 objectives"):
        optuna.create_study(sampler=Sampler(), directions=["minimize"] * 5).ask().suggest_int(
            "n", 0, 1
        )


def test_every_trial_is_a_mixture_even_the_first_and_repeats():
    def objective(trial):
        shares = [trial.suggest_float(name, 0, 1, step=0.25) for name in "abc"]
        return float(np.sum(np.subtract(shares, [0.25, 0.75, 0]) ** 2))

    whole = [Linear(dict.fromkeys("abc", 1), low=1, high=1)]
    ranges = dict.fromkeys("abc", optuna.distributions.FloatDistribution(0, 1, step=0.25))
    sampler = pickle.loads(pickle.dumps(Sampler(subject_to=whole, search_space=ranges)))
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, 17)
    assert {sum(trial.params.values()) for trial in study.trials} == {1}
    assert len({tuple(trial.params.values()) for trial in study.trials[:15]}) == 15
    with pytest.raises(ValueError, match="search_space must give"):
        Sampler(subject_to=whole)


def test_descriptors_and_known_noise():
    table = np.random.default_rng(0).normal(size=(300, 2)) @ np.random.default_rng(1).normal(
        size=(2, 80)
    )
    losses = np.sum((table - table[17]) ** 2, axis=1)

    def objective(trial):
        trial.set_user_attr("noise_std", 0.5)
        return losses[trial.suggest_categorical("molecule", range(300))]

    study = optuna.create_study(sampler=Sampler(descriptors={"molecule": table}))
    study.optimize(objective, 16)
    assert study.best_value <= np.sort(losses)[1]


WORKER = """
import sys, optuna
from jaxprob.bayesopt.optuna import Sampler
def objective(trial):
    trial.set_user_attr("worker", sys.argv[2])
    return (trial.suggest_float("x", 0, 1) - 0.7) ** 2 + (trial.suggest_float("y", 0, 1) - 0.2) ** 2
optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.load_study(study_name="shared", storage=sys.argv[1], sampler=Sampler())
study.optimize(objective, 10)
"""


def test_two_worker_processes_share_one_storage_and_one_seed(tmp_path):
    storage = optuna.storages.RDBStorage(url := f"sqlite:///{tmp_path}/studies.db")
    study = optuna.create_study(study_name="shared", storage=storage)
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, url, name]) for name in "ab"]
    assert [worker.wait() for worker in workers] == [0, 0]
    trials, best = study.trials, study.best_value
    storage.remove_session()
    storage.engine.dispose()
    assert sorted(trial.user_attrs["worker"] for trial in trials) == ["a"] * 10 + ["b"] * 10
    assert len({tuple(trial.params.values()) for trial in trials}) == 20
    assert best < 1e-3


def test_a_point_is_given_up_however_often_a_rival_claims_the_same_one(monkeypatch):
    study = optuna.create_study(sampler=Sampler())
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 1)
    rival, propose, claimed = study.ask(), Proposer.propose, []

    def propose_in_step(*args):
        row, gain = propose(*args)
        if len(claimed) < 4:
            claimed.append(row[0])
            study._storage.set_trial_system_attr(rival._trial_id, CLAIM, {"x": row[0]})
        return row, gain

    monkeypatch.setattr(Proposer, "propose", propose_in_step)
    chosen = study.ask().suggest_float("x", 0, 1)
    assert len(claimed) == 4
    assert abs(chosen - claimed[-1]) > 1e-3


@pytest.mark.parametrize("name", ["three_families", "nested", "widened"])
def test_parameters_that_come_and_go_or_change_their_range_are_searched(name):
    study = optuna.create_study(sampler=Sampler(seed=11))
    study.optimize(getattr(hard_cases, name), 45)
    assert study.best_value < 0.01


@pytest.mark.parametrize("slack", [None, -np.inf, -1e100])
def test_a_constraint_that_is_unset_or_vastly_negative_is_met(slack):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if x > 0.7 or slack is not None:
            trial.set_constraint("limit", x - 0.7 if x > 0.7 else slack)
        return (x - 0.3) ** 2

    study = optuna.create_study(sampler=Sampler())
    study.optimize(objective, 12)
    assert study.best_value < 1e-5


def test_vast_whole_numbers_and_no_seed():
    def objective(trial):
        return (trial.suggest_int("vast", 0, 2**63 - 1) / 2**63 - 1) ** 2

    study = optuna.create_study(sampler=Sampler())
    study.optimize(objective, 10)
    assert study.best_value < 1e-4
    firsts = {
        optuna.create_study(sampler=Sampler(None)).ask().suggest_float("x", 0, 1) for _ in "ab"
    }
    assert len(firsts) == 2
