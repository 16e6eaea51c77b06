import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxprob import gp, storage

rng = np.random.default_rng(0)
HEAT, CODES = rng.uniform(0, 6, 60), rng.integers(0, 3, 60)
BASES = np.array(["a", "b", "c"])[CODES].tolist()
Y = np.sin(HEAT) + np.array([0, 2, -1])[CODES] + 0.05 * rng.normal(size=60)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_has_no_order_and_a_new_label_is_in_doubt(frame):
    fitted = storage.loads(storage.dumps(gp.fit(frame({"base": BASES, "heat": HEAT}), Y)))
    found = fitted.predict(frame({"heat": [2.0] * 4, "base": ["c", "a", "b", "new"]}))
    np.testing.assert_allclose(found.mean[:3], np.sin(2) + np.array([-1, 0, 2]), atol=0.1)
    assert found.epistemic[3] > 100 * found.epistemic[:3].max()
    with pytest.raises(ValueError, match="row 1"):
        fitted.predict(frame({"heat": [2.0] * 2, "base": ["c", None]}))


def test_a_given_kernel_is_multiplied_by_one_for_the_text():
    table = pd.DataFrame({"base": pd.Categorical(CODES), "heat": HEAT})
    found = gp.log_likelihood(gp.RBF(2.0), table, Y, noise_variance=0.1)
    differ = CODES[:, None] != CODES
    covariance = np.exp(-((HEAT[:, None] - HEAT) ** 2) / 8 - differ / 2) + 0.1 * np.eye(60)
    distance = Y @ np.linalg.solve(covariance, Y)
    assert found == pytest.approx(-(distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)
    with pytest.raises(ValueError, match="would put in an order"):
        gp.fit(table, Y, gp.RBF(dims=(0, 1)))


def test_a_typing_error_does_not_turn_numbers_into_labels():
    with pytest.raises(ValueError, match="holds numbers, but also \\['n/a'\\]"):
        gp.fit(pd.DataFrame({"heat": [*map(str, HEAT[1:]), "n/a"]}), Y)


def test_fixed_values_stay_and_the_rest_are_fitted():
    y = np.sin(HEAT) + 0.05 * rng.normal(size=60)
    kernel = gp.Periodic(1.0, period=6.5) + gp.RBF(3.0, 0.5)
    found = gp.fit(HEAT, y, kernel, fixed=["period", "right.lengthscale"]).posterior.kernel
    assert (found.left.period, found.right.lengthscale) == (6.5, 3.0)
    assert found.left.lengthscale != 1
    assert found.right.variance != 0.5
    known = {"noise_variance": 0.01, "prior_mean": 0.2}
    held = gp.fit(HEAT, y, gp.RBF(1.0, 2.0), fixed=["lengthscale", "variance"], **known)
    assert held.log_likelihood == pytest.approx(
        gp.log_likelihood(gp.RBF(1.0, 2.0), HEAT, y, **known)
    )
