"""Fits of simulated data, and a use of each.

Run with a release first on the path, this writes `results-VERSION.npz` beside itself.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxprob
from jaxprob import bootstrap, calibration, conformal, deep, gp, likelihood, models, storage
from jaxprob.statespace import hmm, kalman

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
Y = X @ [1.0, -1.0] + 0.3 * rng.normal(size=30)
LABELS = (Y + rng.normal(size=30) > 0).astype(int)
PROBS = np.round(1 / (1 + np.exp(-2 * Y)), 1)
SERIES = (Y + np.repeat([0, 6], 15))[None, :, None]


def network(weights, x):
    return jnp.tanh(x) @ weights


def fits():
    key, brief = jax.random.key(0), deep.Training(40)
    small = {"hidden": (2,), "num_members": 10, "training": brief}
    own = {"likelihood": "gaussian", "training": brief}
    return {
        "temperature": calibration.fit_temperature(PROBS, LABELS, from_probs=True),
        "isotonic": calibration.fit_isotonic(PROBS, LABELS, from_probs=True),
        "chosen": calibration.fit(PROBS, LABELS, from_probs=True),
        "sets": conformal.fit_sets(PROBS, LABELS),
        "intervals": conformal.fit_intervals(X[:, 0], Y),
        "shift": conformal.fit_covariate_shift(X, X + 0.5),
        "gp": gp.fit(X, Y, gp.Linear() + gp.Matern()),
        "regressor": deep.fit_regressor(key, X, Y, **small),
        "classifier": deep.fit_classifier(key, X, LABELS, **small),
        "network": deep.fit_network(key, network, np.zeros(2), X, Y, **own).detach(),
        "laplace": deep.fit_laplace_features(X, Y, likelihood="gaussian"),
        "hmm": hmm.fit(key, SERIES, 2),
        "kalman": kalman.fit_local_level(Y),
        "linear": models.fit_linear_regression(X, Y),
        "survival": models.kaplan_meier(np.exp(Y), LABELS),
        "normal": likelihood.fit_normal(Y),
        "bootstrap": bootstrap.interval(key, Y, num_resamples=200),
    }


USES = {
    **dict.fromkeys(["temperature", "isotonic", "chosen", "sets"], lambda fit: fit.predict(PROBS)),
    **dict.fromkeys(["intervals", "survival"], lambda fit: fit.predict(np.abs(Y))),
    **dict.fromkeys(
        ["gp", "regressor", "laplace", "linear"], lambda fit: fit.predict(X + 1).variance
    ),
    "shift": lambda fit: fit.predict(X),
    "classifier": lambda fit: fit.predict(X).probs,
    "network": lambda fit: fit.attach(network, np.zeros(2)).predict(X).mean,
    "hmm": lambda fit: fit.predict(SERIES),
    "kalman": lambda fit: fit.predict(Y, 3).means,
    "normal": lambda fit: fit.mean,
    "bootstrap": lambda fit: fit.low,
}

if __name__ == "__main__":
    stored = {name: (fit, np.asarray(USES[name](fit))) for name, fit in fits().items()}
    storage.save(Path(__file__).with_name(f"results-{jaxprob.__version__}.npz"), stored)
