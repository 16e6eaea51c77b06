"""Scores against scikit-learn, SciPy and statsmodels, and the coverage of their intervals."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, stats
from scipy.special import comb, expit
from sklearn import datasets, ensemble, linear_model, metrics, model_selection

from jaxprob.evaluation import Labels, Predictions, Regression, Scores, compare, read_predictions


def test_regressions_of_concrete_strength(shared_data):
    data = np.load(shared_data("uci_regression") / "concrete.npz")
    x, y = data["X"], data["y"].ravel().astype(float)
    mean = model_selection.cross_val_predict(linear_model.LinearRegression(), x, y).astype(float)
    std, levels = np.full(len(y), 7.0), (0.1, 0.5, 0.9)
    quantiles = {p: mean + 12 * stats.norm.ppf(p) for p in levels}
    found = compare(
        [Regression("normal", y, mean, std), Regression("wide", y, quantiles=quantiles)]
    )
    scores = found.ranking.scores
    pinball = np.mean([metrics.mean_pinball_loss(y, quantiles[p], alpha=p) for p in levels])
    grid = np.linspace(-60, 160, 4401)[:, None]
    crps = integrate.trapezoid(
        (stats.norm.cdf(grid, mean, std) - (grid >= y)) ** 2, dx=0.05, axis=0
    )
    assert (found.criterion, scores["wide"]["pinball loss"].value) == (
        "pinball loss",
        pytest.approx(pinball),
    )
    expected = {
        "CRPS": crps.mean(),
        "log loss": -stats.norm.logpdf(y, mean, std).mean(),
        "RMSE": metrics.root_mean_squared_error(y, mean),
        "MAE": metrics.mean_absolute_error(y, mean),
    }
    assert {n: scores["normal"][n].value for n in expected} == pytest.approx(expected, 1e-3)
    bca = stats.bootstrap((y - mean,), lambda e, axis: np.sqrt((e**2).mean(axis)), rng=0)
    assert scores["normal"]["RMSE"][1:] == pytest.approx(bca.confidence_interval, 5e-3)
    assert "normal is off by more than chance: inside the 50% interval" in repr(found)


def test_the_interval_score_is_winklers():
    y, low, high = np.array([0.0, 3, -2]), np.full(3, -1.0), np.full(3, 1.0)
    (model,) = compare([Regression("a", y, quantiles={0.1: low, 0.9: high})]).models
    assert model.scores["interval score"].value == pytest.approx(2 + 10 * (2 + 1) / 3)
    with pytest.raises(ValueError, match="no proper score"):
        compare([Regression(name, y, interval=(low, high)) for name in "ab"])


def test_gsm8k_as_published(shared_data):
    models = read_predictions([shared_data("llm_gsm8k_per_item") / "correct.csv.gz"])
    found = compare(models)
    for model, passes in zip(found.models, (742, 515, 458, 286), strict=True):
        exact = stats.binomtest(passes, 1319).proportion_ci()
        assert model.scores["pass rate"] == pytest.approx((passes / 1319, *exact))
    gaps = (models[1].scores - models[3].scores).ravel()
    paired = stats.ttest_1samp(gaps, 0).confidence_interval(1 - 0.05 / 6)
    assert found.differences[models[1].name]["pass rate"][1:] == pytest.approx(paired, abs=1e-3)


def test_the_forest_wins_on_the_digits_once_repaired():
    x, y = datasets.load_digits(return_X_y=True)
    x, new_x, y, new_y = model_selection.train_test_split(x / 4, y, test_size=0.5, random_state=0)
    classifiers = {
        "logistic": linear_model.LogisticRegression(max_iter=500),
        "forest": ensemble.ExtraTreesClassifier(60, random_state=0),
    }
    fitted = {name: model.fit(x, y) for name, model in classifiers.items()}
    found = compare([Predictions(n, m.predict_proba(new_x), new_y) for n, m in fitted.items()])
    assert (found.ranking.leader, found.repaired.leader) == ("logistic", "forest")
    assert f"Keep forest with its {found.repairs['forest'].method} repair" in repr(found)

    said = fitted["logistic"].predict(new_x)
    (model,) = compare([Labels("logistic", said, new_y)]).models
    assert model.scores["macro F1"].value == pytest.approx(
        metrics.f1_score(new_y, said, average="macro")
    )
    precisions = [check.found.value for check in model.checks if "precision" in check.name]
    assert precisions == pytest.approx(metrics.precision_score(new_y, said, average=None))


def test_clusters_and_slices_match_statsmodels():
    rng = np.random.default_rng(0)
    clusters = np.arange(600) // 6
    marks, slices = rng.normal(size=100)[clusters] + rng.normal(size=600), clusters % 2
    found = compare([Scores("a", marks, clusters=clusters, slices=slices)])
    for ranking, rows in (found.ranking, slices >= 0), (found.slices["1"], slices == 1):
        fit = sm.OLS(marks[rows], np.ones(rows.sum())).fit(
            cov_type="cluster", cov_kwds={"groups": clusters[rows]}, use_t=True
        )
        value, low, high = ranking.scores["a"]["mean score"]
        assert (value, high - low) == pytest.approx((fit.params[0], np.ptp(fit.conf_int())), 0.01)


def test_pass_at_k_and_a_slice_where_the_ranking_turns():
    passes = np.array([[1, 0, 0, 0], [0, 0, np.nan, np.nan], [1, 1, 0, np.nan]])
    expected = np.mean([1 - comb(3, 2) / comb(4, 2), 0, 1])
    assert compare([Scores("a", passes)]).models[0].scores["pass@2"].value == pytest.approx(
        expected
    )
    hard = np.arange(200) < 40
    found = compare([Scores("a", ~hard, slices=np.where(hard, "hard", "easy")), Scores("b", hard)])
    assert "In the slice hard, b beats a by more than chance." in repr(found)


def covered(trial, count=400):
    rng = np.random.default_rng(0)
    return np.mean([trial(rng) for _ in range(count)], axis=0)


def test_intervals_cover_with_uneven_clusters_and_repeated_samples():
    clusters = np.repeat(np.arange(30), np.arange(30) % 7 + 2)

    def trial(rng):
        ease = rng.normal(size=30)[clusters] + rng.normal(size=len(clusters))
        a, b = (rng.random((len(ease), 3)) < expit(slope * ease)[:, None] for slope in (1, 3))
        found = compare([Scores("a", a, clusters=clusters), Scores("b", b)])
        (gap,) = found.differences.values()
        return not found.ranking.scores["a"]["pass rate"].excludes(0.5), not gap[
            "pass rate"
        ].excludes(0)

    assert covered(trial).min() > 0.925


def test_intervals_cover_for_skewed_errors_and_for_f1():
    def trial(rng):
        mean, y = rng.normal(size=200), rng.choice(3, 200, p=[0.6, 0.3, 0.1])
        (model,) = compare([Regression("a", mean + rng.laplace(size=200), mean)]).models
        said = np.where(rng.random(200) < 0.7, y, rng.choice(3, 200, p=[0.6, 0.3, 0.1]))
        f1 = compare([Labels("a", said, y)]).models[0].scores["macro F1"]
        missed = model.scores["RMSE"].excludes(2**0.5), model.scores["MAE"].excludes(1)
        return *missed, f1.excludes(0.8), any(check.failed for check in model.checks)

    assert covered(trial).max() < 0.08


def test_as_many_rows_as_are_asked_for_settle_a_tie_four_times_in_five():
    rng = np.random.default_rng(0)

    def ranking(gaps):
        return compare([Scores("a", gaps), Scores("b", 0 * gaps)]).ranking

    (more,) = ranking(0.1 + stats.zscore(rng.normal(size=100))).more_needed.values()
    settled = covered(lambda rng: not ranking(rng.normal(0.1, 1, 100 + int(more))).more_needed)
    assert settled == pytest.approx(0.8, abs=0.06)


def test_clusters_raise_no_false_alarm_about_calibration():
    def trial(rng):
        probs, clusters = rng.random(24), np.arange(96) // 4
        model = Predictions("a", probs[clusters], (rng.random(24) < probs)[clusters])
        return [
            compare([Predictions(**vars(model) | {"clusters": own})]).models[0].p_value <= 0.05
            for own in (clusters, None)
        ]

    clustered, naive = covered(trial, 60)
    assert clustered <= 0.1 < 0.4 < naive
