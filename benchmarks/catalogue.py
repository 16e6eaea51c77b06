"""One small call of every public function, for exporting, timing and checking on other devices.

A call names its inputs by its parameters. Where a function's own parameters already name inputs,
it needs no entry below.
"""

import inspect
from functools import partial
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.handlers import seed, substitute, trace
from numpyro.infer import init_to_feasible
from numpyro.infer.util import log_density

from jaxprob import (
    bayesopt,
    bootstrap,
    calibration,
    conformal,
    decision,
    deep,
    gp,
    likelihood,
    models,
    survival,
)
from jaxprob.statespace import hmm, kalman, particle

MODULES = (
    *("likelihood", "bootstrap", "calibration", "conformal", "decision", "gp", "deep"),
    *("statespace.hmm", "statespace.kalman", "statespace.particle"),
    *("bayesopt", "models", "survival", "inference"),
)
ROWS = 200


def inputs(dtype=np.float32):
    """Arrays by name. They hold the same numbers in either precision."""
    rng = np.random.default_rng(0)
    x, logits, noise = (rng.normal(size=(ROWS, *shape)) for shape in ((3,), (12,), ()))
    mean, std = x @ [1.0, -1.0, 0.5], rng.uniform(0.5, 1.5, ROWS)
    probs = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    targets, chance, moves = mean + std * noise, rng.uniform(0.2, 0.8, ROWS), rng.random((12, 12))
    named = {
        "x features": x,
        "test_features": x + 0.3,
        "few_x": x[:40],
        "few_y": targets[:40],
        "logits test_logits": logits,
        "stacked_logits": logits.reshape(4, -1, 12),
        "sets": probs > 0.05,
        "folds": np.arange(ROWS) % 20,
        "probs test_probs": probs,
        "log_probs log_likelihoods": np.log(probs),
        "labels tokens": (logits + rng.gumbel(size=logits.shape)).argmax(1),
        "mean predictions test_predictions location a": mean,
        "std scale rate weights uncertainty unfamiliar exposure": std,
        "targets data y outcomes b": targets,
        "scores test_scores losses familiar times": np.abs(noise),
        "lower": mean - std,
        "upper": mean + std,
        "means": mean + rng.normal(size=(20, ROWS)),
        "samples": mean[:, None] + rng.normal(size=(ROWS, 20)),
        "stds": np.tile(std, (20, 1)),
        "prob propensities policy risk confidence": chance,
        "acted covered correct errors failed": rng.random(ROWS) < chance,
        "counts": rng.poisson(std),
        "successes": np.array(3),
        "odds log_rates": mean,
        "variance": np.array(0.5),
        "best": np.array(0.0),
        "initial": probs[0],
        "evidence": np.log(probs[0]),
        "series": targets.reshape(20, -1),
        "answers": logits.argmax(1).reshape(-1, 5),
        "surviving": 0.97 * moves / moves.sum(1, keepdims=True),
        "transition": moves / moves.sum(1, keepdims=True),
        "observations": x.reshape(4, -1, 3) + 3 * (np.arange(ROWS // 4) // 10 % 2)[:, None],
    }
    single = {k: v.astype("f").astype(dtype) if v.dtype == float else v for k, v in named.items()}
    arrays = {name: value for names, value in single.items() for name in names.split()}
    return arrays | {"key": jax.random.key(0)}


def normal(params, data):
    return jax.scipy.stats.norm.logpdf(data, params[0], jnp.exp(params[1]))


def bowl(params):
    return (params["x"] - 0.3) ** 2


def well(point):
    return -jnp.sum((point - 0.3) ** 2, axis=-1)


def hidden_layer(weights, x):
    return jnp.tanh(x @ weights[:3])


def network(weights, x, key=None):
    hidden = hidden_layer(weights, x)
    return (hidden if key is None else deep.dropout(key, hidden, 0.1)) @ weights[3]


def weights_from(key):
    return jax.random.normal(key, (4, 8)) / 2


def gp_posterior(x, y):
    return gp.condition(gp.Matern(), x, y, noise_variance=0.5)


def with_predictions(module, name, new):
    """Fit, and predict for the input named `new`."""

    def call(*args):
        return getattr(module, name)(*args[: len(needed)]).predict(args[names.index(new)])

    needed = required(getattr(module, name))
    names = needed + [new] * (new not in needed)
    call.__signature__ = inspect.Signature(list(map(_parameter, names)))
    return call


def _parameter(name):
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY)


def required(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]


TREND = kalman.local_trend(0.1, 0.01, 1.0, initial_variance=10.0)
WALK = particle.ParticleModel(
    lambda key, count, _: jax.random.normal(key, (count,)),
    lambda key, x, _: x + jax.random.normal(key, x.shape),
    lambda y, x, _: -0.5 * (y - x) ** 2,
)
SWAY = kalman.NonlinearGaussian([0.0], [1.0], jnp.sin, [0.5], lambda x: x + x**3 / 9, [1.0])
BRIEF = deep.Training(200)
LINE = {"x": bayesopt.Real(0, 1)}
REPAIRS = "histogram", "isotonic", "matrix", "spline", "temperature", "vector"

KERNELS = {
    "likelihood.bernoulli": lambda correct, prob: likelihood.bernoulli(correct, prob),
    "likelihood.categorical": lambda labels, probs: likelihood.categorical(labels, probs),
    "likelihood.poisson": lambda counts, rate: likelihood.poisson(counts, rate),
    "likelihood.poisson_loss": lambda log_rates, counts: likelihood.poisson_loss(log_rates, counts),
    "likelihood.fit": lambda data: likelihood.fit(normal, np.zeros(2, "f"), data),
    "likelihood.fit_bernoulli": lambda correct: likelihood.fit_bernoulli(correct),
    "likelihood.fit_categorical": lambda labels: likelihood.fit_categorical(labels, 12),
    "likelihood.fit_poisson": lambda counts: likelihood.fit_poisson(counts),
    "bootstrap.proportion_interval": lambda successes: bootstrap.proportion_interval(successes, 50),
    **{
        f"calibration.fit_{r}": with_predictions(calibration, f"fit_{r}", "test_logits")
        for r in REPAIRS
    },
    "calibration.fit_beta": lambda odds, correct: calibration.fit_beta(odds, correct).predict(odds),
    "calibration.fit_platt": lambda odds, correct: calibration.fit_platt(odds, correct).predict(
        odds
    ),
    "calibration.drift_monitor": lambda probs, labels: calibration.drift_monitor().update(
        probs, labels
    ),
    "conformal.adaptive_step": lambda scores, best: conformal.adaptive_step(
        conformal.adaptive_init(scores), best
    ),
    "conformal.tracking_step": lambda scores, best: conformal.tracking_step(
        conformal.tracking_init(scores), best
    ),
    "conformal.run_stream": lambda scores: conformal.run_stream(
        conformal.tracking_init(scores), scores
    ),
    "conformal.evaluate_sets": lambda sets, labels: conformal.evaluate_sets(sets, labels),
    "conformal.fit_covariate_shift": with_predictions(
        conformal, "fit_covariate_shift", "test_features"
    ),
    "conformal.fit_intervals": with_predictions(conformal, "fit_intervals", "test_predictions"),
    "conformal.fit_sets": with_predictions(conformal, "fit_sets", "test_probs"),
    "conformal.fit_cv_plus": lambda mean, y, folds, samples: conformal.fit_cv_plus(
        mean, y, folds, num_folds=20
    ).predict(samples),
    "conformal.fit_lifetime_bounds": lambda std, times: conformal.fit_lifetime_bounds(
        std, times
    ).predict(std),
    "decision.one_step_saving": lambda risk: decision.one_step_saving(
        risk, action_cost=1, event_cost=9
    ),
    "decision.optimal_replacement": lambda initial, surviving: decision.optimal_replacement(
        initial, surviving, np.ones(50), replace_cost=1, failure_cost=9
    ),
    "decision.value_of_looking": lambda logits, probs: decision.value_of_looking(logits, probs),
    "gp.condition": lambda x, y, test_features: gp_posterior(x, y).predict(test_features),
    "gp.log_likelihood": lambda x, y: gp.log_likelihood(gp.Matern(), x, y, noise_variance=0.5),
    "gp.fit": lambda few_x, few_y, test_features: gp.fit(few_x, few_y).predict(test_features),
    "deep.dropout": lambda key, x: deep.dropout(key, x, 0.1),
    "deep.from_logits": lambda stacked_logits: deep.from_logits(stacked_logits),
    "deep.token_scores": lambda logits, tokens: deep.token_scores(logits, tokens),
    "deep.fit_laplace_features": lambda x, labels, test_features: deep.fit_laplace_features(
        x, labels, likelihood="categorical", num_classes=12
    ).predict(test_features),
    "hmm.fit": lambda key, observations: hmm.fit(key, observations, 2, "full_gaussian"),
    "hmm.forecast": lambda transition, probs: hmm.forecast(transition, probs, 5),
    "hmm.sample": lambda key, initial, transition: hmm.sample(key, initial, transition, (ROWS,)),
    "hmm.step": lambda initial, transition, evidence: hmm.step(
        initial, transition, hmm.init(initial), evidence
    ),
    "kalman.filter": lambda y: kalman.filter(TREND, y),
    "kalman.smooth": lambda y: kalman.smooth(TREND, y),
    "kalman.log_likelihood": lambda y: kalman.log_likelihood(TREND, y),
    "kalman.fit": lambda y: kalman.fit(TREND, y, learn=["emission", "emission_cov"]).log_likelihood,
    "kalman.forecast": lambda y: kalman.forecast(TREND, kalman.filter(TREND, y).last, 5),
    "kalman.extended_filter": lambda y: kalman.extended_filter(SWAY, y),
    "kalman.unscented_filter": lambda y: kalman.unscented_filter(SWAY, y),
    "kalman.init": lambda: kalman.init(TREND),
    "kalman.step": lambda best: kalman.step(TREND, kalman.init(TREND), best),
    "kalman.sample": lambda key: kalman.sample(key, TREND, (ROWS,)),
    "kalman.local_level": lambda variance: kalman.local_level(variance, 1.0),
    "kalman.local_trend": lambda variance: kalman.local_trend(variance, 0.1, 1.0),
    "particle.filter": lambda key, series: particle.filter(key, WALK, series, num_particles=99),
    "particle.init": lambda key: particle.init(key, WALK),
    "particle.step": lambda key, best: particle.step(WALK, particle.init(key, WALK), best),
    "bayesopt.maximize_acquisition": lambda key: bayesopt.maximize_acquisition(
        key, well, np.zeros(2), np.ones(2)
    ),
    "bayesopt.minimize_compiled": lambda key: (
        bayesopt.minimize_compiled(key, bowl, LINE, budget=10).best_value
    ),
    "bayesopt.thompson_sample": lambda key, x, y, test_features: bayesopt.thompson_sample(
        key, gp_posterior(x, y)
    )(test_features),
    "models.age_basis": lambda times: models.age_basis(times, jnp.arange(4.0)),
    "models.fit_linear_regression": with_predictions(
        models, "fit_linear_regression", "test_features"
    ),
}
"""These run under `jit`."""


def design(x, labels):
    return models.design(dict(zip("abcd", [*x.T, x[:, 0] ** 2], strict=True)), {"site": labels})


def spells(x, times, failed):
    return models.spells(times, failed, covariates={"dose": x[:, 0]}, groups={"site": x[:, 1] > 0})


MODELS = {
    "flexible_hazard": lambda x, times, failed: models.merged_exposure(spells(x, times, failed)),
    "stacked_hazard": lambda x, times, failed: stacked(x, times, failed),
    "flexible_survival": lambda x, times, failed: {"spells": spells(x, times, failed)},
    "weibull_survival": lambda x, times, failed: {"spells": spells(x, times, failed)},
    "gamma_rates": lambda exposure, counts: {"exposure": exposure, "counts": counts},
    "hidden_markov": lambda observations: {"observations": observations, "num_states": 9},
    "linear_regression": lambda x, labels, y: {"design": design(x, labels), "targets": y},
    **dict.fromkeys(
        ["poisson_rates", "negative_binomial_rates"],
        lambda x, labels, std, counts: {
            "design": design(x, labels),
            "exposure": std,
            "counts": counts,
        },
    ),
}
"""Each NumPyro model's arguments."""


def additive_hazard(x, times, failed, test_features):
    model = models.fit_additive_survival(x, times, failed).model
    return model.cumulative_hazard(test_features, [model.reach / 4])


def stacked(x, times, failed):
    given = models.merged_exposure(spells(x, times, failed))
    events = np.asarray(given.pop("events"))
    rows = {"forecasts": np.full((len(events), 2), 0.1, "f"), "weights": np.ones(len(events), "f")}
    return given | rows | {"failed": events > 0}


def density_and_slope(name, arrays):
    """A compiled gradient of a model's log density, and values to apply it to."""
    model = partial(getattr(models, name), **run(MODELS[name], arrays))

    def typical():
        sites = (
            trace(substitute(seed(model, 0), substitute_fn=init_to_feasible)).get_trace().values()
        )
        return {
            s["name"]: s["value"] for s in sites if s["type"] == "sample" and not s["is_observed"]
        }

    drawn = jax.jit(typical)()
    values = jax.tree.map(lambda x: np.asarray(x, arrays["x"].dtype), drawn)
    return jax.jit(jax.value_and_grad(lambda values: log_density(model, (), {}, values)[0])), values


def trained(fit, start):
    def call(key, x, y, test_features):
        first = weights_from if start == "function" else weights_from(key)
        options = {"likelihood": "gaussian", "training": BRIEF}
        return fit(key, network, first, x, y, **options).predict(test_features)

    return call


def posterior(x, labels, y, **options):
    from jaxprob import inference

    return inference.fit(models.linear_regression, design(x, labels), y, quiet=True, **options)


DRIVERS = {
    **{
        f"deep.fit_{n}": trained(getattr(deep, f"fit_{n}"), "function")
        for n in ("ensemble", "sgmcmc")
    },
    **{
        f"deep.fit_{n}": trained(getattr(deep, f"fit_{n}"), "weights")
        for n in ("network", "dropout", "swag", "variational")
    },
    "deep.mc_dropout": lambda key, x, y, test_features: deep.mc_dropout(
        key, network, weights_from(key), x, y, likelihood="gaussian"
    ).predict(test_features),
    "deep.confidence_report": deep.confidence_report,
    "deep.fit_regressor": lambda key, x, y, test_features: deep.fit_regressor(
        key, x, y, training=BRIEF
    ).predict(test_features),
    "deep.fit_classifier": lambda key, x, correct, test_features: deep.fit_classifier(
        key, x, correct, training=BRIEF
    ).predict(test_features),
    "deep.fit_laplace": lambda key, x, y, test_features: deep.fit_laplace(
        hidden_layer, weights_from(key), x, y, likelihood="gaussian"
    ).predict(test_features),
    "deep.evaluate": lambda means, stds, y: deep.evaluate(deep.from_regressions(means, stds), y),
    "deep.fit_deferral": lambda uncertainty, errors: deep.fit_deferral(uncertainty, errors, 0.7),
    "deep.parse_confidence": lambda: deep.parse_confidence(["Confidence: 90%", "7/10"] * 100),
    "deep.self_consistency": deep.self_consistency,
    "calibration.fit": with_predictions(calibration, "fit", "test_logits"),
    "conformal.coverage_band": lambda: conformal.coverage_band(500, 1500),
    "kalman.fit_local_level": lambda y: kalman.fit_local_level(y),
    "kalman.fit_local_trend": lambda y: kalman.fit_local_trend(y),
    "kalman.fit_structural": lambda y: kalman.fit_structural(y, seasons=[4]).predict(y, 5).means,
    "hmm.fit_autoregression": lambda key, y: hmm.fit_autoregression(key, y).log_likelihood,
    "survival.fit": lambda risk, times, failed: survival.fit(
        times, failed, covariates={"dose": risk}, model="weibull"
    ).predict({"dose": [0.3, 0.7]}),
    "survival.concordance": lambda times, failed, risk: survival.concordance(times, failed, risk),
    "survival.brier_score": lambda times, failed, risk: survival.brier_score(
        times, failed, np.asanyarray(risk)[:, None], [np.asarray(times, float).mean()]
    ),
    "bayesopt.minimize": lambda: bayesopt.minimize(bowl, LINE, budget=15),
    "models.design": design,
    "models.spells": spells,
    "models.merged_exposure": MODELS["flexible_hazard"],
    "models.fit_additive_survival": additive_hazard,
    "models.kaplan_meier": lambda times, failed: models.kaplan_meier(times, failed),
    "models.hidden_markov_init": lambda key, observations: models.hidden_markov_init(
        hmm.fit(key, observations, 2)
    ),
    "inference.fit": posterior,
}
"""These are driven from the host, around compiled programs."""


def after_a_fit(arrays):
    """The calls of `inference` that take a fit."""
    from jaxprob import inference

    fit, svi = (run(partial(posterior, method=m), arrays) for m in ("nuts", "svi"))
    model = models.linear_regression, run(design, arrays), arrays["y"]
    copies = inference.simulate(*model, posterior=fit)
    return {
        "inference.diagnose": lambda: inference.diagnose(fit),
        "inference.loo": lambda: inference.loo(fit),
        "inference.compare": lambda: inference.compare({"nuts": fit, "svi": svi}),
        "inference.simulate": lambda: inference.simulate(*model, posterior=fit),
        "inference.predict": lambda: inference.predict(*model, posterior=fit),
        "inference.cross_validate": lambda: inference.cross_validate(
            *model, posterior=fit, leave_out="folds", num_folds=2
        ),
        "inference.prior_sensitivity": lambda: inference.prior_sensitivity(fit),
        "inference.simulation_calibration": lambda: inference.simulation_calibration(
            *model, num_simulations=20
        ),
        "inference.check": lambda: inference.check(copies),
    }


def public_functions(modules=MODULES):
    """By short name, such as `hmm.filter`."""
    return {
        f"{module.__name__.rpartition('.')[2]}.{name}": member
        for module in (import_module(f"jaxprob.{name}") for name in modules)
        for name in module.__all__
        if callable(member := getattr(module, name)) and not inspect.isclass(member)
    }


def kernels():
    """A call of every public function that runs under `jit`."""
    others = DRIVERS.keys() | {f"models.{name}" for name in MODELS}
    found = public_functions(MODULES[:-1]) | KERNELS
    return {name: call for name, call in found.items() if name not in others}


def arguments(call, arrays):
    return [arrays[name] for name in required(call)]


def run(call, arrays):
    return call(*arguments(call, arrays))
