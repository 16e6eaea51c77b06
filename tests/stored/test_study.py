import shutil
from pathlib import Path

import pytest

from jaxprob import bayesopt
from tests.stored.study import SPACE, objective


def test_a_study_of_the_first_release_goes_on(tmp_path):
    path = shutil.copy(Path(__file__).with_name("study-0.1.0.npz"), tmp_path)
    with pytest.raises(ValueError, match="was saved with objectives"):
        bayesopt.Optimizer(SPACE, objectives={"a": "min", "b": "max"}, path=path)
    before = bayesopt.Optimizer(SPACE, path=path).trials
    assert [trial.state for trial in before] == ["complete"] * 9 + ["pending"]
    after = bayesopt.minimize(objective, SPACE, 11, path=path).trials
    assert [trial.params for trial in after[:10]] == [trial.params for trial in before]
    assert [trial.value for trial in after] == [objective(trial.params) for trial in after]
