import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxprob import deep, storage
from jaxprob.deep._columns import fit_encoder

KEY, SMALL = jax.random.key(0), {"hidden": (16, 16), "num_members": 10}
GRID = np.linspace(-1.8, 1.8, 20)


def regressor(count):
    """Fitted in awkward units: both axes are offset by a billion."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, count)
    y = np.sin(2 * x) + (0.25 + 0.1 * x) * rng.normal(size=count)
    return deep.fit_regressor(KEY, 1e9 + x, 1e9 + 10 * y, **SMALL)


@pytest.fixture(scope="module")
def fitted():
    return regressor(1500)


def test_the_mean_and_the_noise_are_found_in_the_targets_units(fitted):
    prediction = fitted.predict(1e9 + GRID)
    np.testing.assert_allclose(prediction.mean - 1e9, 10 * np.sin(2 * GRID), atol=1.2)
    np.testing.assert_allclose(np.sqrt(prediction.aleatoric), 2.5 + GRID, rtol=0.25)
    assert fitted.converged


def test_the_density_has_the_stated_variance(fitted):
    prediction, steps = fitted.predict(np.full(4001, 1e9)), np.linspace(-100, 100, 4001)
    density = np.exp(prediction.log_prob(prediction.mean + steps))
    assert np.trapezoid(density, steps) == pytest.approx(1, abs=1e-3)
    assert np.trapezoid(density * steps**2, steps) == pytest.approx(prediction.variance[0], 0.02)


def test_epistemic_rises_away_from_the_data_and_shrinks_with_more(fitted):
    near, far = (fitted.predict(1e9 + x).epistemic.mean() for x in (GRID, GRID + 7))
    assert far > 10 * near
    assert regressor(100).predict(1e9 + GRID).epistemic.mean() > 3 * near


def test_it_is_saved_whole(fitted):
    loaded = storage.loads(storage.dumps(fitted))
    np.testing.assert_array_equal(loaded.predict(1e9 + GRID).std, fitted.predict(1e9 + GRID).std)


def test_a_classifier_takes_text_gaps_and_columns_in_any_order():
    rng = np.random.default_rng(0)
    size, kind = rng.normal(size=1000), rng.choice(["old", "new"], 1000)
    size[rng.uniform(size=1000) < 0.1] = np.nan
    probs = 1 / (1 + np.exp(-np.nan_to_num(2 * size, nan=2) - 2 * (kind == "old")))
    y = np.where(rng.uniform(size=1000) < probs, "worn", "sound")
    frame = pl.DataFrame({"size": size, "kind": kind, "constant": 1.0}).fill_nan(None)
    model = storage.loads(storage.dumps(deep.fit_classifier(KEY, frame, y, **SMALL)))
    prediction = model.predict(
        pd.DataFrame({"constant": 1, "kind": np.char.upper(kind), "size": size})
    )
    assert prediction.classes == ("sound", "worn")
    assert np.abs(prediction.probs[:, 1] - probs).mean() < 0.04
    assert deep.evaluate(prediction, y).accuracy == pytest.approx(np.mean(prediction.labels == y))
    with pytest.raises(ValueError, match="seen in training"):
        prediction.log_prob(["broken"] * 1000)
    with pytest.raises(ValueError, match=r"lacks the columns \['size'\]"):
        model.predict(frame.drop("size"))


def test_the_encoding_is_the_same_under_jit():
    x = np.random.default_rng(0).normal(size=(30, 2))
    encoder = fit_encoder(x)
    np.testing.assert_allclose(jax.jit(lambda e, x: e(x))(encoder, x), encoder(x), atol=1e-3)
    with pytest.raises(ValueError, match="had none in training; see row 1"):
        encoder([[0, 0], [None, 0]])
    with pytest.raises(ValueError, match="2 column"):
        encoder([0.0, 1.0])


COUNT = np.arange(20.0)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (COUNT[:5], COUNT[:5], "need 10 rows"),
        (COUNT, 0 * COUNT, "one value throughout"),
        (COUNT, np.where(COUNT == 3, np.nan, COUNT), "y must be finite; see row 3"),
        (np.where(COUNT == 3, np.inf, COUNT), COUNT, "infinite; see row 3"),
        (pl.DataFrame({"id": COUNT.astype(str)}), COUNT, "'id' is text with 20 different"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=20)}), COUNT, "'day' of x must hold"),
        (["n/a", *range(19)] * 3, np.tile(COUNT, 3), r"numbers as text.*n/a"),
        (COUNT, np.c_[COUNT, COUNT], "one value a row"),
    ],
)
def test_bad_tables_are_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        deep.fit_regressor(KEY, x, y)


def test_a_quantity_is_not_taken_for_classes():
    with pytest.raises(ValueError, match="use fit_regressor"):
        deep.fit_classifier(KEY, COUNT, COUNT)


def test_the_band_widens_until_it_covers_a_line_beyond_the_data():
    rng = np.random.default_rng(0)
    x, far = rng.uniform(-2, 2, 300), np.array([-10, -3, 2.5, 3, 6])
    fitted = deep.fit_regressor(jax.random.key(0), x, 2 * x + 0.1 * rng.normal(size=300))
    low, high = fitted.predict(far).interval(0.9)
    assert ((low < 2 * far) & (2 * far < high)).all()
    assert fitted.predict(np.linspace(-1.9, 1.9, 5)).std.max() < 0.15
