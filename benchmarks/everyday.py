"""Time comparison, refits, survival, forecasting and networks with state beside their peers.

    taskset -c 0 python -m benchmarks.everyday [JOB ...]

Figures are CPU seconds: of the first call, and the best of the later ones. Each contender returns
one number that shows whether it did the same work. Each environment runs in a process of its own.
"""

import json
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np

from benchmarks.harness import DATA, ROOT, peer_python, print_table

CONTENDERS = {}


def contender(library, *jobs, environment=None):
    """Register a function that sets a job up, and returns the call to time."""

    def register(setup):
        CONTENDERS.update({(job, library): (environment, partial(setup, job)) for job in jobs})
        return setup

    return register


def table(name):
    import pandas as pd

    return pd.read_csv(DATA / name)


def series(job):
    from statsmodels import datasets

    if job == "structural-nile":
        return datasets.nile.load_pandas().data.volume.to_numpy(), None
    if job == "structural-co2":
        return datasets.co2.load_pandas().data.co2.resample("MS").mean().to_numpy(), None
    if job == "structural-co2-weekly":
        return datasets.co2.load_pandas().data.co2.to_numpy(), None
    data = datasets.macrodata.load_pandas().data
    if job == "switching":
        return 100 * np.diff(np.log(data.realgdp.to_numpy())), None
    return data.infl.to_numpy(), data[["tbilrate", "unemp"]].to_numpy()


STRUCTURES = {
    "structural-nile": ({"slope": False}, {"level": "llevel"}),
    "structural-co2": ({"seasons": [12]}, {"level": "lltrend", "freq_seasonal": [{"period": 12}]}),
    "structural-co2-weekly": (
        {"seasons": {52.18: 4}},
        {"level": "lltrend", "freq_seasonal": [{"period": 52.18, "harmonics": 4}]},
    ),
    "structural-ar": ({"slope": False, "arma": (2, 0)}, {"level": "rwalk", "autoregressive": 2}),
}


@contender("jaxprob", *STRUCTURES)
def structural(job):
    from jaxprob.statespace import kalman

    y, x = series(job)
    return lambda: kalman.fit_structural(y, regressors=x, **STRUCTURES[job][0]).variances["level"]


@contender("statsmodels", *STRUCTURES)
def unobserved_components(job):
    from statsmodels.tsa.api import UnobservedComponents

    y, x = series(job)
    model = partial(UnobservedComponents, y, exog=x, mle_regression=False, **STRUCTURES[job][1])
    place = model().param_names.index("sigma2.level")
    return lambda: model().fit(disp=0, return_params=True)[place]


@contender("jaxprob", "switching")
def switching(job):
    import jax

    from jaxprob.statespace import hmm

    y, key = series(job)[0], jax.random.key(0)
    return lambda: hmm.fit_autoregression(key, y, 2, 2).log_likelihood


@contender("statsmodels", "switching")
def markov_regression(job):
    from statsmodels.tsa.api import MarkovRegression

    y, _ = series(job)
    model = MarkovRegression(y[2:], 2, exog=np.c_[y[1:-1], y[:-2]], switching_variance=True)
    return lambda: model.loglike(model.fit(return_params=True))


def pendulum():
    import jax.numpy as jnp

    def swing(x):
        return jnp.stack([x[0] + 0.05 * x[1], x[1] - 0.25 * jnp.sin(x[0] + 0.05 * x[1])])

    noise = np.random.default_rng(0).normal(0, 0.2, (200, 500, 1))
    y = (0.4 * np.cos(0.11 * np.arange(500))[:, None] + noise).astype("f")
    first, shocks = np.array([0.4, 0], "f"), np.diag(np.array([1e-4, 0.01], "f"))
    return y, (first, shocks, swing, shocks, lambda x: jnp.sin(x[:1]), np.array([[0.04]], "f"))


@contender("jaxprob", "extended", "unscented")
def nonlinear(job):
    from jaxprob.statespace import kalman

    y, fields = pendulum()
    run = partial(getattr(kalman, f"{job}_filter"), kalman.NonlinearGaussian(*fields), y)
    return lambda: np.mean(np.asarray(run().log_likelihood))


@contender("dynamax", "extended", "unscented", environment="dynamax")
def dynamax(job):
    import jax
    from dynamax import nonlinear_gaussian_ssm as ssm

    y, fields = pendulum()
    options = [ssm.UKFHyperParams(1.0, 2, 1)] * (job == "unscented")
    one, params = (
        getattr(ssm, f"{job}_kalman_filter"),
        ssm.ParamsNLGSSM(
            *jax.tree.map(lambda x: x if callable(x) else jax.numpy.asarray(x), fields)
        ),
    )
    run = jax.jit(jax.vmap(lambda own: one(params, own, *options)))
    return lambda: np.mean(np.asarray(run(y).marginal_loglik).reshape(len(y), -1)[:, -1])


def lifetimes(job):
    """A frame of covariates, and the times as `survival.fit` takes them."""
    if job == "weibull-insulators":
        frame = table("relife_grid_assets/insulator_string.csv")
        times = {"stop": frame.time, "failed": frame.event, "start": frame.entry}
        return frame[["pHCl", "pH2SO4", "HNO3"]], times
    frame = table("classic/rossi.csv")
    times = {"stop": frame.week, "failed": frame.arrest}
    if job == "weibull-intervals":  # As if the men had been looked up every four weeks.
        found = 4 * np.ceil(frame.week / 4)
        times |= {"stop": found, "last_working": found - 4}
    return frame.drop(columns=["week", "arrest"]), times


WEIBULLS = "weibull-rossi", "weibull-intervals", "weibull-insulators"


@contender("jaxprob", *WEIBULLS)
def weibull(job):
    from jaxprob import survival

    frame, times = lifetimes(job)
    fit = partial(survival.fit, covariates=frame, model="weibull", **times)
    return lambda: fit().predict(frame[:10], [50]).survival.estimate.mean()


@contender("lifelines", *WEIBULLS, environment="survival")
def weibull_aft(job):
    from lifelines import WeibullAFTFitter

    frame, times = lifetimes(job)

    def fit():
        if "last_working" not in times:
            entry = "start" if "start" in times else None
            return WeibullAFTFitter().fit(frame.assign(**times), "stop", "failed", entry_col=entry)
        failed = times["failed"] == 1
        low = np.where(failed, times["last_working"], times["stop"]).clip(1e-9)
        bounds = frame.assign(low=low, high=np.where(failed, times["stop"], np.inf))
        return WeibullAFTFitter().fit_interval_censoring(bounds, "low", "high")

    return lambda: fit().predict_survival_function(frame[:10], [50]).to_numpy().mean()


def titan():
    frame = table("titan_gpu/gc_summary_loc.csv.gz").query("years > 0")
    risk = frame.cage.to_numpy() + np.random.default_rng(0).normal(size=len(frame))
    times = np.linspace(0.5, 4, 50)
    guess = np.exp(-np.outer(np.exp(risk), times) / 100)
    return frame.years.to_numpy(), frame.dead.to_numpy(bool), risk, guess, times


@contender("jaxprob", "concordance", "brier")
def scores(job):
    from jaxprob import survival

    stop, failed, risk, guess, times = titan()
    if job == "brier":
        return lambda: survival.brier_score(stop, failed, guess, times).mean()
    return lambda: survival.concordance(stop, failed, risk)


@contender("lifelines", "concordance", environment="survival")
def concordance_index(_):
    from lifelines import utils

    stop, failed, risk, *_ = titan()
    return lambda: utils.concordance_index(stop, -risk, failed)


@contender("scikit-survival", "brier", environment="survival")
def brier_score(_):
    from sksurv import metrics, util

    stop, failed, _, guess, times = titan()
    y = util.Surv.from_arrays(failed, stop)
    return lambda: metrics.brier_score(y, y, guess, times)[1].mean()


def roaches():
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    def model(x, offset, y, kept=True):
        weights = numpyro.sample("weights", dist.Normal(0, 1).expand([4]).to_event())
        spread = numpyro.sample("spread", dist.LogNormal())
        counts = dist.NegativeBinomial2(jnp.exp(x @ weights + offset), spread)
        numpyro.sample("y", counts.mask(kept), obs=y)

    frame = table("psis_loo/roaches.csv")
    x = np.c_[np.ones(len(frame)), frame.roach1 / 100, frame.treatment, frame.senior]
    return model, (x, np.log(frame.exposure2.to_numpy()), frame.y.to_numpy())


@contender("jaxprob", "5-fold")
def folds(_):
    from jaxprob import inference

    model, data = roaches()
    fit = inference.fit(model, *data, num_samples=200, quiet=True)
    options = {"posterior": fit, "leave_out": "folds", "num_folds": 5, "target_accept": 0.8}
    return lambda: inference.cross_validate(model, *data, num_samples=500, **options).elpd


@contender("numpyro", "5-fold")
def numpyro_folds(_):
    """The whole of each refit is compiled once, which is the quickest that NumPyro can do."""
    import jax
    from numpyro import infer

    model, data = roaches()
    fold = np.random.default_rng(0).permutation(len(data[0])) % 5

    @jax.jit
    def held_out(key, kept):
        mcmc = infer.MCMC(infer.NUTS(model), num_warmup=200, num_samples=500, progress_bar=False)
        mcmc.run(key, *data, kept)
        return infer.log_likelihood(model, mcmc.get_samples(), *data)["y"]

    def elpd(k):
        terms = np.vstack([held_out(jax.random.key(chain), fold != k) for chain in range(2)])
        return np.log(np.exp(terms[:, fold == k].astype(float)).mean(axis=0)).sum()

    return lambda: sum(map(elpd, range(5)))


def marks():
    return table("llm_gsm8k_per_item/correct.csv.gz").to_numpy()[:, 1:].T


@contender("jaxprob", "gsm8k")
def gsm8k(_):
    from jaxprob import evaluation

    models = [evaluation.Scores(str(i), own) for i, own in enumerate(marks())]
    return lambda: evaluation.compare(models).models[0].scores["pass rate"].low


@contender("scipy", "gsm8k")
def bootstrapped(_):
    from scipy import stats

    rows = np.vstack([found := marks(), found[:3] - found[3]])
    run = partial(stats.bootstrap, (rows,), np.mean, axis=1, n_resamples=2000, method="percentile")
    return lambda: run().confidence_interval.low[3]


def batch_norm_network():
    import equinox as eqx
    import jax

    class Net(eqx.Module):
        layers: list

        def __init__(self, key):
            first, last = jax.random.split(key)
            norm = eqx.nn.BatchNorm(32, "batch", mode="batch")
            self.layers = [
                eqx.nn.Linear(8, 32, key=first),
                norm,
                eqx.nn.Linear(32, "scalar", key=last),
            ]

        def __call__(self, x, state):
            hidden, state = self.layers[1](self.layers[0](x), state)
            return self.layers[2](jax.nn.relu(hidden)), state

    def apply(pair, x):
        return jax.vmap(pair[0], (0, None), (0, None), axis_name="batch")(x, pair[1])

    data = np.load(DATA / "uci_regression/concrete.npz")
    x, y = ((a - a.mean(0)) / a.std(0) for a in (data["X"], data["y"].ravel()))
    return eqx.nn.make_with_state(Net), apply, x.astype("f"), y.astype("f")


@contender("jaxprob", "batch-norm")
def ensemble(_):
    import jax

    from jaxprob import deep

    init, apply, x, y = batch_norm_network()
    options = {"likelihood": "gaussian", "training": deep.Training(1000)}
    fit = partial(deep.fit_ensemble, jax.random.key(0), apply, init, x, y, **options)
    return lambda: np.std(fit().predict(x).mean - y)


@contender("equinox", "batch-norm")
def compiled_steps(_):
    """The loop of Equinox's own example of state: one compiled step at a time."""
    import equinox as eqx
    import jax
    import optax

    (init, apply, x, y), adam = batch_norm_network(), optax.adam(5e-3)

    @eqx.filter_jit
    def step(model, state, moments, x, y):
        def loss(model):
            outputs, new = apply((model, state), x)
            return ((outputs - y) ** 2).mean(), new

        grads, state = eqx.filter_grad(loss, has_aux=True)(model)
        updates, moments = adam.update(grads, moments)
        return eqx.apply_updates(model, updates), state, moments

    def member(seed):
        model, state = init(jax.random.key(seed))
        moments = adam.init(eqx.filter(model, eqx.is_inexact_array))
        for rows in np.random.default_rng(seed).integers(len(x), size=(1000, 128)):
            model, state, moments = step(model, state, moments, x[rows], y[rows])
        return apply((eqx.nn.inference_mode(model), state), x)[0]

    return lambda: np.std(np.mean([member(seed) for seed in range(5)], axis=0) - y)


def measure(setup):
    call, seconds = setup(), []
    while len(seconds) < 2 or (sum(seconds[1:]) < 0.5 and len(seconds) < 20):
        began = time.process_time()
        answer = float(call())
        seconds.append(time.process_time() - began)
    return {"first": seconds[0], "warm": min(seconds[1:]), "answer": f"{answer:.6g}"}


def work(environment, *jobs):
    warnings.simplefilter("ignore")
    for (job, library), (own, setup) in CONTENDERS.items():
        if str(own) == environment and job in jobs:
            print(json.dumps({"job": job, "library": library} | measure(setup)), flush=True)


def main(*jobs):
    jobs, rows = jobs or list(dict.fromkeys(job for job, _ in CONTENDERS)), []
    for environment in {own for (job, _), (own, _) in CONTENDERS.items() if job in jobs}:
        python = peer_python(environment) if environment else sys.executable
        command = [python, "-m", "benchmarks.everyday", "--work", str(environment), *jobs]
        rows += map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    ours = {row["job"]: row["warm"] for row in rows if row["library"] == "jaxprob"}
    rows.sort(key=lambda row: (jobs.index(row["job"]), row["library"] != "jaxprob"))
    print_table([row | {"over ours": row["warm"] / ours[row["job"]]} for row in rows])


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main(*sys.argv[1:])
