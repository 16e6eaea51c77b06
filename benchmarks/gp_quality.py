"""GPs on large real tables beside GPyTorch and GPJax: `python -m benchmarks.gp_quality`.

Each fit runs in a fresh process on one core, and is timed by CPU, compiling included. Neither peer
has a default training loop, so each gets a usual one for stochastic variational GPs, with a
Matern 5/2 kernel, a length scale for each column, and standardised inputs. Their runs are cached.
The arguments `outliers` and `million` run those checks instead.
"""

import json
import os
import resource
import subprocess
import sys
import time

import numpy as np

from benchmarks.harness import DATA, ROOT, peer_python, print_table

FOLDER = ROOT / ".peers" / "gp-runs"
TABLES = {
    "Elec2 price rises": "bernoulli",
    "RAND doctor visits": "poisson",
    "bike rentals": "poisson",
    "Elec2 demand": "gaussian",
}


def write_tables():
    import polars as pl
    from statsmodels.datasets import randhie

    market = pl.read_csv(DATA / "drift_elec2" / "elec2.csv.gz", infer_schema_length=None)
    visits, bikes = randhie.load_pandas(), np.load(DATA / "cqr_regression" / "bike.npz")
    columns = [
        (market.drop("class"), market["class"]),
        (visits.exog, visits.endog),
        (bikes["X"], bikes["y"]),
        (market.drop("nswdemand"), market["nswdemand"]),
    ]
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, (x, y) in zip(TABLES, columns, strict=True):
        np.savez(FOLDER / f"{name}.npz", x=np.asarray(x, float), y=np.asarray(y, float).ravel())


def split(name, seed=0):
    """A random four fifths to fit, and the rest. Inputs, and real targets, are standardised."""
    table = np.load(FOLDER / f"{name}.npz")
    x, y = table["x"], table["y"]
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
    x = (x - x[train].mean(0)) / np.maximum(x[train].std(0), 1e-9)
    if TABLES[name] == "gaussian":
        y = (y - y[train].mean()) / y[train].std()
    return x[train], y[train], x[test], y[test]


def peer_scores(likelihood, y, mean, variance, noise):
    """Log predictive densities from a peer's latent moments, on a fine grid where need be."""
    from scipy import special, stats

    if likelihood == "gaussian":
        return stats.norm.logpdf(y, mean, np.sqrt(variance + noise))
    if likelihood == "bernoulli":
        return special.log_ndtr((2 * y - 1) * mean / np.sqrt(1 + variance))
    z = np.linspace(-12, 12, 1201)[:, None]
    terms = stats.poisson.logpmf(y, np.exp(mean + np.sqrt(variance) * z))
    return special.logsumexp(terms + stats.norm.logpdf(z), axis=0) + np.log(0.02)


def with_jaxprob(likelihood, x, y, new):
    from jaxprob import gp

    yield
    yield gp.fit(x, y, likelihood=likelihood).predict(new).log_prob


def with_gpytorch(likelihood, x, y, new):
    """500 inducing points, and 600 steps of Adam on batches of 1,024."""
    import gpytorch
    import torch
    from gpytorch import kernels, likelihoods, variational

    class Poisson(likelihoods._OneDimensionalLikelihood):
        def forward(self, f):
            return torch.distributions.Poisson(f.exp())

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self, z):
            q = variational.CholeskyVariationalDistribution(len(z))
            super().__init__(variational.VariationalStrategy(self, z, q))
            self.level = gpytorch.means.ConstantMean()
            self.kernel = kernels.ScaleKernel(kernels.MaternKernel(ard_num_dims=z.shape[1]))

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    torch.optim.Adam([torch.zeros(1)])  # Its first use imports much of PyTorch.
    yield
    torch.manual_seed(0)
    x, y, new = (torch.tensor(a, dtype=torch.float32) for a in (x, y, new))
    kinds = {
        "gaussian": likelihoods.GaussianLikelihood,
        "bernoulli": likelihoods.BernoulliLikelihood,
        "poisson": Poisson,
    }
    model, observation = Model(x[:500].clone()), kinds[likelihood]()
    if likelihood == "poisson":
        model.level.constant.data.fill_(y.mean().log())
    bound = gpytorch.mlls.VariationalELBO(observation, model, num_data=len(y))
    adam = torch.optim.Adam([*model.parameters(), *observation.parameters()], lr=0.01)
    for _ in range(600):
        rows = torch.randint(len(y), (1024,))
        adam.zero_grad()
        (-bound(model(x[rows]), y[rows])).backward()
        adam.step()
    model.eval()
    with torch.no_grad():
        parts = [model(block) for block in new.split(1024)]
        moments = np.hstack([[part.mean.numpy(), part.variance.numpy()] for part in parts])
    noise = observation.noise.item() if likelihood == "gaussian" else 0
    yield lambda y: peer_scores(likelihood, y, *moments.astype(float), noise)


def with_gpjax(likelihood, x, y, new):
    """128 inducing points, and 3,000 steps of Adam on batches of 128."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import gpjax as gpx
    import jax.numpy as jnp
    import optax
    import paramax

    yield
    kinds = {"gaussian": "Gaussian", "bernoulli": "Bernoulli", "poisson": "Poisson"}
    level = np.log(y.mean()) if likelihood == "poisson" else 0.0
    prior = gpx.gps.Prior(
        mean_function=gpx.mean_functions.Constant(gpx.parameters.Real(jnp.array(level))),
        kernel=gpx.kernels.Matern52(lengthscale=jnp.ones(x.shape[1])),
    )
    model = prior * getattr(gpx.likelihoods, kinds[likelihood])()
    q, _ = gpx.fit(
        model=gpx.variational_families.WhitenedVariationalGaussian(model, jnp.array(x[:128])),
        objective=lambda q, data: -gpx.objectives.elbo(q, data),
        train_data=gpx.Dataset(jnp.array(x), jnp.array(y)[:, None]),
        optim=optax.adam(optax.warmup_cosine_decay_schedule(0.0, 0.02, 75, 2000, 0.001)),
        num_iters=3000,
        batch_size=128,
        verbose=False,
    )
    q = paramax.unwrap(q)

    def moments(row):
        found = q.predict(row[None])
        return jnp.stack([found.mean[0], found.variance[0]])

    mean, variance = np.asarray(jax.jit(jax.vmap(moments))(new)).T
    noise = float(q.model.likelihood.obs_stddev) ** 2 if likelihood == "gaussian" else 0
    yield lambda y: peer_scores(likelihood, y, mean, variance, noise)


def measure(library, name, seed=0):
    """Each library's generator pauses once, after its imports, and then gives a scorer."""
    x, y, new, truth = split(name, seed)
    run = {"jaxprob": with_jaxprob, "GPyTorch": with_gpytorch, "GPJax": with_gpjax}[library]
    steps = run(TABLES[name], x, y, new)
    next(steps)
    start = time.process_time()
    score = next(steps)
    seconds = time.process_time() - start
    return {"nll": -float(np.mean(score(truth))), "seconds": seconds}


def result(library, name):
    path = FOLDER / f"{library} {name}.json"
    if library == "jaxprob" or not path.exists():
        environment = {"GPyTorch": "bayesopt", "GPJax": "gpjax"}.get(library)
        python = peer_python(environment) if environment else sys.executable
        command = ["taskset", "-c", "1", python, "-m", "benchmarks.gp_quality", library, name]
        uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        path.write_bytes(subprocess.check_output(command, cwd=ROOT, env=uncached))
    return json.loads(path.read_text())


def outliers():
    """The held-out error when 8 of the targets have a slipped decimal point."""
    from jaxprob import gp

    rng = np.random.default_rng(0)
    table = np.load(DATA / "uci_regression" / "yacht.npz")
    train, test = table["train_idx"][0], table["test_idx"][0]
    x, y = table["X"], table["y"].ravel()
    slipped = y[train] * np.where(rng.permutation(len(train)) < 8, 10, 1)
    for name, targets in {"clean": y[train], "slipped": slipped}.items():
        for likelihood in ("gaussian", "student_t"):
            errors = (
                gp.fit(x[train], targets, likelihood=likelihood).predict(x[test]).mean - y[test]
            )
            print(f"Yacht, {name}, {likelihood}: RMSE {np.sqrt(np.mean(errors**2)):.3g}")


def million():
    """A million rows of five columns, with noise of 0.3."""
    from jaxprob import gp

    rng = np.random.default_rng(0)
    x = rng.random((1_010_000, 5))
    truth = np.sin(6 * x[:, 0]) * x[:, 1] + np.cos(3 * x[:, 2])
    start = time.process_time()
    fitted = gp.fit(x[10_000:], truth[10_000:] + 0.3 * rng.normal(size=10**6))
    error = np.std(fitted.predict(x[:10_000]).mean - truth[:10_000])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.process_time() - start:.0f} s, {peak:.2f} GiB, error in the function {error:.2g}")


if __name__ == "__main__":
    if sys.argv[1:] in (["outliers"], ["million"]):
        {"outliers": outliers, "million": million}[sys.argv[1]]()
    elif sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        write_tables()
        rows = [{"table": name, "likelihood": kind} for name, kind in TABLES.items()]
        for row in rows:
            for library in ("GPyTorch", "GPJax", "jaxprob"):
                found = result(library, row["table"])
                row[library] = f"{found['nll']:.4f} in {found['seconds']:.0f} s"
        print_table(rows)
