import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import BayesianRidge, LogisticRegression

from benchmarks.deep.laplace_peer import problem
from jaxprob import deep, storage
from jaxprob.deep import fit_laplace_features as fit


def test_function_variance_and_noise_are_named_apart():
    fitted = fit(
        np.ones((100, 1)),
        np.zeros(100),
        likelihood="gaussian",
        prior_precision=1,
        noise=1,
        intercept=False,
    )
    new = fitted.predict([[1.0]])
    expected = 1 / 101, 1, 102 / 101
    np.testing.assert_allclose(
        np.r_[new.epistemic, new.aleatoric, new.variance], expected, rtol=1e-6
    )


def test_it_equals_bayesian_linear_regression(dtype):
    x, y, _, new = problem(100, 5, 1, dtype=np.float64)
    ridge = BayesianRidge(
        fit_intercept=False, tol=1e-10, alpha_1=0, alpha_2=0, lambda_1=0, lambda_2=0
    )
    mean = ridge.fit(x, y).predict(new)
    fitted = fit(x, y, likelihood="gaussian", intercept=False)
    prediction = fitted.predict(new)
    assert fitted.converged
    assert fitted.prior_precision == pytest.approx(ridge.lambda_, rel=1e-4)
    np.testing.assert_allclose(prediction.mean, mean, atol=1e-4)
    np.testing.assert_allclose(prediction.epistemic, np.diag(new @ ridge.sigma_ @ new.T), rtol=1e-4)
    np.testing.assert_allclose(prediction.aleatoric, 1 / ridge.alpha_, rtol=1e-4)
    marginal = stats.multivariate_normal(cov=x @ x.T / ridge.lambda_ + np.eye(100) / ridge.alpha_)
    assert fitted.log_evidence == pytest.approx(marginal.logpdf(y), abs=1e-4)


def test_units_and_offsets_do_not_matter():
    x, y, _, new = problem(100, 5, 1, dtype=np.float64)
    plain = fit(x, y, likelihood="gaussian").predict(new)
    moved = fit(1e3 * x + 1e9, 10 * y + 1e9, likelihood="gaussian").predict(1e3 * new + 1e9)
    np.testing.assert_allclose((moved.mean - 1e9) / 10, plain.mean, atol=1e-4)
    np.testing.assert_allclose(moved.epistemic / 100, plain.epistemic, rtol=1e-3)


def test_the_full_form_inverts_the_true_hessian():
    x, y, head, new = problem(300, 10, 4)
    design, new_design = (np.c_[rows, np.ones(len(rows))] for rows in (x, new))
    mode, probs = np.vstack(head), special.softmax(x @ head[0] + head[1], axis=1)
    hessian = sum(
        np.kron(np.outer(f, f), np.diag(p) - np.outer(p, p))
        for f, p in zip(design, probs, strict=True)
    )

    def cost(log_precision):
        ratio = np.eye(44) + hessian / np.exp(log_precision)
        return np.exp(log_precision) * np.sum(mode**2) + np.linalg.slogdet(ratio)[1]

    precision = np.exp(optimize.minimize_scalar(cost).x)
    covariance = np.linalg.inv(hessian + precision * np.eye(44)).reshape(11, 4, 11, 4)
    fitted = fit(x, y, likelihood="categorical", head=head)
    assert fitted.prior_precision == pytest.approx(precision, rel=1e-3)
    expected = np.einsum("ni,iajb,nj->nab", new_design, covariance, new_design)
    np.testing.assert_allclose(fitted.output_covariance(new), expected, atol=1e-3)


@pytest.mark.parametrize("structure", ["full", "kron", "kron-diagonal"])
def test_predictions_average_over_the_logits_covariance(structure):
    x, y, head, new = problem(300, 10, 4)
    fitted = fit(
        x,
        y,
        likelihood="categorical",
        head=head,
        structure=structure,
        num_samples=2000,
        sharpen=False,
    )
    new, rng = 2 * new[:3], np.random.default_rng(0)
    rows = zip(
        new @ head[0] + head[1], np.asarray(fitted.output_covariance(new), float), strict=True
    )
    draws = np.stack(
        [rng.multivariate_normal(*row, 20_000, check_valid="ignore") for row in rows], 1
    )
    probs, prediction = special.softmax(draws, axis=2), fitted.predict(new)
    np.testing.assert_allclose(prediction.probs, probs.mean(axis=0), atol=0.02)
    information = stats.entropy(probs, probs.mean(axis=0), axis=2).mean(axis=0)
    np.testing.assert_allclose(prediction.epistemic, information, atol=0.02)


def test_the_factored_form_is_exact_where_all_rows_have_the_same_probabilities():
    x, y, (weight, bias), new = problem(300, 10, 4)
    fits = (
        fit(x, y, likelihood="categorical", head=(0 * weight, bias), structure=s, num_samples=2000)
        for s in ("full", "kron")
    )
    np.testing.assert_allclose(*(f.output_covariance(new) for f in fits), atol=1e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_fitted_head_is_penalised_logistic_regression(classes):
    x, y, *_ = problem(300, 10, classes)
    fitted = fit(x, y, likelihood="categorical", intercept=False)
    reference = LogisticRegression(
        alpha=float(fitted.prior_precision), fit_intercept=False, tol=1e-8
    )
    assert fitted.converged
    np.testing.assert_allclose(fitted.coefficients[:-1].T, reference.fit(x, y).coef_, atol=0.03)


def test_sharpening_brings_separable_classes_near_the_exact_posterior():
    x = np.linspace(-2, 2, 40)[:, None]
    slopes = np.linspace(-20, 60, 2000)
    posterior = special.softmax(special.log_expit(np.abs(x) * slopes).sum(0) - 0.01 * slopes**2 / 2)
    exact_miss = special.expit(-0.5 * slopes) @ posterior
    options = {"likelihood": "categorical", "prior_precision": 0.01, "intercept": False}
    fitted = fit(x, x[:, 0] > 0, num_samples=2000, **options)
    sharp, plain = (
        f.predict([[0.5]]).probs[0, 0] for f in (fitted, fitted.replace(sharpening=1.0))
    )
    assert abs(sharp - exact_miss) < abs(plain - exact_miss) / 3


def test_thousands_of_classes_take_little_memory():
    x, y, head, new = problem(100, 128, 3100)
    fitted = fit(x, y, likelihood="categorical", head=head, num_samples=10)
    assert len(storage.dumps(fitted)) < 4e6
    program = jax.jit(deep.Laplace.predict).lower(fitted, new).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e7
    assert (program(fitted, new).epistemic > 0).all()
    with pytest.raises(ValueError, match="kron"):
        fit(x, y, likelihood="categorical", head=head, structure="full")


def test_validation_rows_correct_the_noise_of_an_overfitted_head():
    x, y, head, _ = problem(600, 5, 1)
    exact = (x @ head[0] + head[1])[:100, 0]
    fitted = fit(x[:100], exact, likelihood="gaussian", head=head, validation=(x[100:], y[100:]))
    assert fitted.predict(x).variance.mean() == pytest.approx(1, abs=0.15)


def test_a_fit_compiles_at_full_precision(lower_for_accelerators):
    x, y, _, new = problem(100, 5, 1)

    def std(x, y):
        return fit(x, y, likelihood="gaussian").predict(new).std

    both = jax.jit(jax.vmap(std, (None, 0)))(x, jnp.stack([y, y * np.nan]))
    np.testing.assert_allclose(both[0], std(x, y), rtol=1e-3)
    assert np.isnan(both[1]).all()
    assert "HIGHEST" in lower_for_accelerators(std, x, y)


def test_bad_input_is_named():
    x, y, (weight, bias), _ = problem(20, 5, 3)
    for options, message in [
        ({"head": (weight.T, bias)}, "Transpose"),
        ({"head": (weight[:, :2], None)}, "from 0 to 1"),
        ({"prior_precision": 0}, "positive"),
        ({"noise": 1}, "gaussian"),
        ({"structure": "diag"}, "structure"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(x, y, likelihood="categorical", **options)
