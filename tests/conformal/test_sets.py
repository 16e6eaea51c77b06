import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jaxprob import conformal, storage

KEY = jax.random.key(0)


def draw(*shape, sharpness=1.5):
    rng = np.random.default_rng(0)
    logits = sharpness * rng.normal(size=shape)
    return softmax(logits, axis=-1), (logits + rng.gumbel(size=shape)).argmax(axis=-1)


def sorted_scores(probs, penalty):
    """The published score of every label, with and without its own mass, by sorting."""
    places = np.argsort(np.argsort(-probs))
    through = np.take_along_axis(np.cumsum(-np.sort(-probs), axis=1), places, axis=1)
    return through + penalty * np.maximum(places - 1, 0) - [0 * probs, probs]


@pytest.mark.parametrize("classes", [2, 40, 700])
def test_sets_equal_the_sorted_definition(classes):
    probs, labels = draw(599, classes)
    for name, penalty in [("aps", 0), ("raps", 0.01)]:
        through, before = sorted_scores(probs, penalty)
        options = {"alpha": 0.3, "score": name, "penalty": penalty, "free_labels": 2}
        tight = conformal.fit_sets(probs[:199], labels[:199], tight=True, **options)
        plain = conformal.fit_sets(probs[:199], labels[:199], **options)
        least, most = (np.sort(s[np.arange(199), labels[:199]])[139] for s in (before, through))
        assert tight.threshold.value + 1 == pytest.approx(least, abs=1e-5)
        assert least < plain.threshold.value + 1 < most
        limit = float(plain.threshold.value) + 1
        clear = abs(before[199:] - limit) > 1e-5
        sets = np.asarray(plain.predict(probs[199:]))
        np.testing.assert_array_equal(sets[clear], (before[199:] < limit)[clear])


def test_randomised_sets_cover_evenly_when_the_probabilities_are_right():
    probs, labels = draw(20_000, 40, sharpness=3)
    fitted = conformal.fit_sets(probs[:5000], labels[:5000], score="aps", key=KEY)
    easy = probs[5000:].max(axis=1) > 0.6
    report = conformal.evaluate_sets(fitted.predict(probs[5000:]), labels[5000:], groups=easy)
    np.testing.assert_allclose(report.by_group.rate, 0.9, atol=0.015)


def test_randomising_breaks_ties_between_equal_rows():
    fitted = conformal.fit_sets([[1, 0, 0]] * 199, [0] * 199, score="aps", key=KEY)
    rates = fitted.predict([[1, 0, 0]] * 20_000).mean(axis=0)
    np.testing.assert_allclose(rates, [0.9, 0, 0], atol=0.01)


def test_each_score_has_its_promised_coverage():
    def experiment(key, probs, labels):
        methods = {
            "lac": {},
            "aps randomised": {"score": "aps", "key": key},
            "raps randomised": {"score": "raps", "key": key},
            "aps tight": {"score": "aps", "tight": True},
            "aps": {"score": "aps"},
        }
        return {
            name: conformal.fit_sets(probs[:29], labels[:29], **options).predict(probs[29:])
            for name, options in methods.items()
        }

    probs, labels = draw(3000, 59, 6)
    sets = jax.device_get(jax.jit(jax.vmap(experiment))(jax.random.split(KEY, 3000), probs, labels))
    rates = {k: np.take_along_axis(v, labels[:, 29:, None], 2).mean() for k, v in sets.items()}
    assert rates.pop("aps") > 0.9
    np.testing.assert_allclose(list(rates.values()), 0.9, atol=0.005)
    assert np.all(sets["aps randomised"] <= sets["aps"])


def test_classwise_sets_cover_a_rare_class():
    rng = np.random.default_rng(0)
    labels = (rng.random((400, 1000)) < 0.1).astype(int)
    probs = 1 / (1 + 9 * np.exp(-1.5 * (rng.normal(1.5 * labels) - 0.75)))

    def experiment(p, y):
        fits = (conformal.fit_sets(p[:500], y[:500], by_class=flag) for flag in (False, True))
        return [conformal.evaluate_sets(f.predict(p[500:]), y[500:]).by_class.rate for f in fits]

    pooled, classwise = np.mean(jax.jit(jax.vmap(experiment))(probs, labels), axis=1)
    assert pooled[1] < 0.5
    assert np.all((classwise > 0.895) & (classwise < 0.92))


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_one_hot_models(score):
    labels = np.arange(30) % 3
    right = conformal.fit_sets(np.eye(3)[labels], labels, score=score)
    assert right.predict([[1, 0, 0]]).tolist() == [[True, False, False]]
    often_wrong = conformal.fit_sets(np.eye(3)[labels], np.sort(labels), score=score)
    assert often_wrong.predict([[1, 0, 0]]).all()


def test_empty_sets_are_reported_or_forbidden():
    data = [[0.9, 0.05, 0.05]] * 20, [0] * 20
    test = [[0.4, 0.3, 0.3], [0.9, 0.05, 0.05]]
    sets = conformal.fit_sets(*data).predict(test)
    assert conformal.evaluate_sets(sets, [0, 0]).empty_rate == 0.5
    filled = conformal.fit_sets(*data, allow_empty=False).predict(test)
    assert filled.tolist() == [[True, False, False]] * 2


def test_labels_map_to_columns_in_the_order_given():
    data = [[0.8, 0.1, 0.1]] * 10 + [[0.1, 0.8, 0.1]] * 10, ["z"] * 10 + ["b"] * 10
    fitted = conformal.fit_sets(*data, classes=["z", "b", "c"])
    assert fitted.predict([[0.1, 0.1, 0.8]]).tolist() == [[False, False, True]]
    with pytest.warns(conformal.InfiniteBoundWarning, match="too few in class 'c'"):
        fitted = conformal.fit_sets(*data, classes=["z", "b", "c"], by_class=True)
    assert fitted.predict([[0.8, 0.1, 0.1]]).tolist() == [[True, False, True]]


def test_a_tiny_group_gets_every_label_and_a_warning():
    groups = ["big"] * 20 + ["tiny"] * 5
    with pytest.warns(conformal.InfiniteBoundWarning, match="group 'tiny'"):
        fitted = conformal.fit_sets([0.9] * 25, [True] * 25, groups=groups)
    assert fitted.predict([0.9] * 2, groups=["big", "tiny"]).tolist() == [[0, 1], [1, 1]]


def test_randomised_sets_repeat_under_jit_and_after_saving(tmp_path):
    probs, labels = draw(200, 5)
    fitted = conformal.fit_sets(probs, labels, [0.1, 0.3], "raps", key=KEY)
    storage.save(tmp_path / "fit.npz", fitted)
    sets = fitted.predict(probs)
    assert sets.shape == (2, 200, 5)
    assert repr(fitted).startswith("LabelSets(raps, randomised, 5 classes, Threshold(")
    assert np.all(sets[1] <= sets[0])
    np.testing.assert_array_equal(jax.jit(storage.load(tmp_path / "fit.npz").predict)(probs), sets)
    assert np.any(fitted.predict(probs, key=jax.random.key(1)) != sets)


def test_rows_predicted_one_at_a_time_are_randomised_independently():
    probs, labels = draw(8000, 3, sharpness=4)
    fitted = conformal.fit_sets(probs[:4000], labels[:4000], score="aps", key=KEY)
    sets = np.asarray(jax.vmap(fitted.predict)(probs[4000:]))
    assert sets[np.arange(4000), labels[4000:]].mean() == pytest.approx(0.9, abs=0.02)


def test_bad_traced_input_gives_a_nan_threshold_and_no_labels():
    fitted = jax.jit(conformal.fit_sets)(jnp.full((20, 2), 0.5), jnp.full(20, 7))
    assert np.isnan(fitted.threshold.value)
    assert not fitted.predict([[0.5, 0.5]]).any()


def test_it_lowers_for_accelerators(lower_for_accelerators):
    def sets(probs, labels):
        return conformal.fit_sets(probs, labels, score="raps", key=KEY).predict(probs)

    assert "callback" not in lower_for_accelerators(sets, *draw(50, 40))


@pytest.mark.parametrize("name", ["lenet-5-cifar-10", "densenet-bc-100-cifar-100"])
def test_coverage_on_real_networks(name, shared_data):
    with np.load(shared_data("probs_netcal") / f"{name}.npz") as data:
        probs, labels = data["probs"], data["labels"]
    fitted = conformal.fit_sets(probs[:5000], labels[:5000], score="aps", key=KEY)
    covered = np.asarray(fitted.predict(probs[5000:]))[np.arange(5000), labels[5000:]]
    low, high = conformal.coverage_band(5000, 5000, level=0.999)
    assert low <= covered.mean() <= high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probs": [[2.0, -1.0]] * 20}, "not NaN or logits"),
        ({"probs": [[0.5, 0.5]] * 19 + [[np.nan, 1]]}, "see row 19"),
        ({"labels": [0] * 19 + [2]}, "among 0, 1; see row 19"),
        ({"labels": [-1] * 20}, "among 0, 1"),
        ({"labels": [0.5] * 20}, "among 0, 1"),
        ({"labels": np.zeros((20, 1), int)}, "rows must match"),
        ({"classes": ["a", "a"]}, "each of the 2 columns once"),
        ({"score": "top"}, "lac, aps or raps"),
        ({"score": "raps", "penalty": -1}, "penalty"),
        ({"class_weights": [1, 1, 1]}, "each of the 2 classes"),
        ({"by_class": True, "groups": [0] * 20}, "not both"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        conformal.fit_sets(**{"probs": [[0.5, 0.5]] * 20, "labels": [0] * 20} | options)
