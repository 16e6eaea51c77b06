import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprob import calibration, storage


def test_a_fitted_result_predicts_the_same_after_loading(tmp_path):
    logits = np.array([[2.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
    fitted = calibration.fit_temperature(logits, [0, 1, 1])
    storage.save(tmp_path / "fit", fitted)
    loaded = storage.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.predict(logits), fitted.predict(logits))


def test_containers_keys_and_strided_arrays_survive(tmp_path):
    matrix = np.arange(6.0).reshape(2, 3).T + 1e9
    value = {1: (matrix, [None, "a", np.inf]), "key": jax.random.key(3), "x": jnp.ones(2)}
    storage.save(tmp_path / "v", value)
    loaded = storage.load(tmp_path / "v")
    np.testing.assert_array_equal(loaded[1][0], matrix, strict=True)
    assert loaded[1][1] == [None, "a", np.inf]
    assert loaded["key"] == value["key"]
    assert isinstance(loaded["x"], jax.Array)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.save(tmp_path / "v", 1)
    with pytest.raises(TypeError, match="cannot save"):
        storage.save(tmp_path / "v", [np.ones(2), print])
    assert storage.load(tmp_path / "v") == 1
    assert len(list(tmp_path.iterdir())) == 1


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("hello")
    np.savez(tmp_path / "foreign.npz", x=np.ones(2))
    np.savez(tmp_path / "newer.npz", manifest=json.dumps({"version": 99}).encode())
    for name, message in [
        ("text", "damaged"),
        ("foreign.npz", "not saved by"),
        ("newer.npz", "99"),
    ]:
        with pytest.raises(ValueError, match=message):
            storage.load(tmp_path / name)
