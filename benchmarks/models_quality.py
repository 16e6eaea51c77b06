"""The models against published answers, and simulation-based calibration of the survival models.

python -m benchmarks.models_quality. A gap is in combined Monte Carlo standard errors.
"""

import json

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import polars as pl
from numpyro.infer import log_likelihood
from scipy import stats

from benchmarks.harness import DATA, print_table
from jaxprob import inference, models


def table(name):
    return pl.read_csv(DATA / "classic" / f"{name}.csv", infer_schema_length=None)


def against(draws, mean, error):
    """Our mean, the published one, and their gap, given the published Monte Carlo error."""
    draws = np.asarray(draws, float)
    return draws.mean(), mean, (draws.mean() - mean) / np.hypot(az.mcse(draws), error)


def posteriordb(name):
    """The data, and a comparison with the reference's 10,000 draws."""
    stem = DATA / "posteriordb" / name
    summary = pl.read_csv(f"{stem}.summary.csv").rows_by_key("param", named=True, unique=True)

    def gaps(sites):
        return {n: against(x, summary[n]["mean"], summary[n]["sd"] / 100) for n, x in sites.items()}

    return json.loads(stem.with_suffix(".data.json").read_text()), gaps


def eight_schools():
    data, gaps = posteriordb("eight_schools-eight_schools_noncentered")
    priors = {"intercept": dist.Normal(0.0, 5.0), "school_spread": dist.HalfCauchy(5.0)}
    schools = models.design(groups={"school": range(8)})
    y, noise = np.array(data["y"], float), np.array(data["sigma"], float)
    fit = inference.fit(
        models.linear_regression, schools, y, noise=noise, priors=priors, target_accept=0.95
    )
    p = fit.posterior
    thetas = {f"theta[{i + 1}]": p["intercept"] + p["school_effect"][..., i] for i in range(8)}
    return gaps({"mu": p["intercept"], "tau": p["school_spread"], **thetas})


def two_state_hmm(y):
    means = numpyro.sample(
        "mu", dist.ImproperUniform(dist.constraints.positive_ordered_vector, (), (2,))
    )
    numpyro.factor("prior", dist.Normal(jnp.array([3.0, 10.0])).log_prob(means).sum())
    rows = numpyro.sample("theta", dist.Dirichlet(jnp.ones((2, 2))).to_event())
    series = models.HiddenMarkov(
        jnp.full(2, 0.5), rows, dist.Normal(means), y.shape, structure="dense"
    )
    numpyro.sample("y", series, obs=y)


def hmm_example():
    data, gaps = posteriordb("hmm_example-hmm_example")
    p = inference.fit(two_state_hmm, data["y"], init={"mu": [3, 10]}).posterior
    sites = {f"mu[{i + 1}]": p["mu"][..., i] for i in range(2)}
    return gaps(sites | {f"theta{i + 1}[{i + 1}]": p["theta"][..., i, i] for i in range(2)})


def pumps():
    """Against the exact posterior, by quadrature."""
    rows, priors = table("pumps"), {"alpha": dist.Exponential(1.0), "beta": dist.Gamma(0.1, 1.0)}
    p = inference.fit(models.gamma_rates, rows["t"], rows["x"], priors=priors).posterior
    rates = [0.0598, 0.1018, 0.0892, 0.1158, 0.6013, 0.6094, 0.8925, 0.8925, 1.5863, 1.9898]
    gaps = {
        f"theta[{i + 1}]": against(p["rate"][..., i], rate, 5e-5) for i, rate in enumerate(rates)
    }
    return {
        "alpha": against(p["alpha"], 0.6972, 5e-5),
        "beta": against(p["beta"], 0.9268, 5e-5),
        **gaps,
    }


def bugs_spells(rows, covariates, groups=None):
    return models.spells(
        rows["t"].fill_null(rows["t.cen"]),
        rows["t"].is_not_null(),
        covariates=covariates,
        groups=groups,
    )


VAGUE = {"level": dist.Normal(0.0, 30.0), "coefficient": dist.Normal(0.0, 30.0)}


def mice():
    """Where BUGS gives no error, 1,000 effective draws are assumed."""
    rows = table("mice")
    data = bugs_spells(rows, {f"group {g}": rows["group"] == g for g in (2, 3, 4)})
    p = inference.fit(
        models.weibull_survival, data, priors=VAGUE | {"shape": dist.Uniform(0.1, 10.0)}
    ).posterior
    published = zip(data.design.names, [-1.135, -0.3474, 0.3228], strict=True)
    gaps = {name: against(p["slope"].sel(covariate=name), x, 0.011) for name, x in published}
    return {"r": against(p["shape"], 2.951, 0.018), **gaps}


def kidney():
    rows = table("kidney")
    diseases = {f"disease {d}": rows["disease"] == d for d in (2, 3, 4)}
    data = bugs_spells(
        rows, {"age": rows["age"], "sex": rows["sex"], **diseases}, rows.select("patient")
    )
    spread = dist.TransformedDistribution(
        dist.Gamma(1e-3, 1e-3), dist.transforms.PowerTransform(-0.5)
    )
    priors = VAGUE | {"shape": dist.Gamma(1.0, 1e-3), "patient_spread": spread}
    init = {"shape": 1.0, "patient_spread": 0.5}
    p = inference.fit(
        models.weibull_survival, data, priors=priors, init=init, num_samples=2000
    ).posterior
    slopes = [(0.003459, 0.0005), (-2.053, 0.022), (0.1652, 0.019), (0.693, 0.019), (-1.193, 0.028)]
    return {
        "alpha": against(-p["shape"] * p["log_scale"], -4.826, 0.051),
        "r": against(p["shape"], 1.274, 0.012),
        "sigma": against(p["patient_spread"], 0.7332, 0.023),
        **{
            n: against(p["slope"].sel(covariate=n), *x)
            for n, x in zip(data.design.names, slopes, strict=True)
        },
    }


POSTERIORS = [eight_schools, hmm_example, pumps, mice, kidney]

ROSSI = {
    "fin": 0.272,
    "age": 0.041,
    "race": -0.225,
    "wexp": 0.107,
    "mar": 0.311,
    "paro": 0.059,
    "prio": -0.066,
}
# Time, event, its code, then the published coefficients, intercept, shape and log likelihood.
MAXIMA = {
    "lung": (
        "time",
        "status",
        2,
        {"ph.ecog": -0.3557319, "sex": 0.4013684},
        5.8195907,
        1 / 0.7310495,
        -1133.1,
    ),
    "capacitor": (
        "time",
        "status",
        1,
        {"temperature": -0.02890466, "voltage": -0.00591082},
        13.40701688,
        1 / 0.3638092,
        -244.2,
    ),
    "rossi": ("week", "arrest", 1, ROSSI, 3.990, np.exp(0.339), -679.917),
}


def maximum(name):
    """Spells, the published estimate by site, and the log likelihood there: ours, then theirs."""
    time, event, code, ratios, intercept, shape, published = MAXIMA[name]
    rows = table(name).drop_nulls(list(ratios))
    data = models.spells(rows[time], rows[event] == code, covariates=rows.select(list(ratios)))
    ratios = np.array(list(ratios.values()))
    level = shape * (np.log(data.time_scale) - intercept - ratios @ data.design.centres)
    point = {"level": level, "shape": shape, "coefficient": -shape * ratios * data.design.scales}
    ours = log_likelihood(models.weibull_survival, point, data, batch_ndims=0)["stop"].sum()
    return (
        data,
        {"log_time_ratio": ratios, "log_scale": intercept, "shape": shape},
        float(ours),
        published,
    )


def roaches():
    rows = pl.read_csv(DATA / "psis_loo" / "roaches.csv")
    args = models.design(rows.select("roach1", "treatment", "senior")), rows["exposure2"], rows["y"]
    both = {"Poisson": models.poisson_rates, "negative binomial": models.negative_binomial_rates}
    return inference.compare({name: inference.fit(model, *args) for name, model in both.items()})


PRIORS = {"coefficient": dist.Normal(0.0, 0.5), "ward_spread": dist.HalfNormal(0.5)}
OWN_PRIORS = {
    models.weibull_survival: {"level": dist.Normal(0.0, 0.5), "shape": dist.LogNormal(0.3, 0.3)},
    models.flexible_survival: {"log_rate": dist.Normal(-0.5, 0.5)},
}


def calibration(model, replicates, forget_entry=False):
    """p-values for uniform ranks of the truth, over 60 units with late entry and censoring."""
    rng, priors = np.random.default_rng(0), PRIORS | OWN_PRIORS[model]
    start = rng.uniform(0, 1.5, 60) * (rng.random(60) < 0.6)
    limit = start + rng.uniform(0.5, 3, 60)
    columns = {"covariates": {"dose": rng.normal(size=60)}, "groups": {"ward": np.arange(60) % 4}}
    frame = models.spells(limit, np.ones(60), start=start, num_knots=5, **columns)
    worlds = inference.simulate(model, frame, priors=priors, num_samples=replicates)
    ranks = {name: [] for name in priors}
    for i, life in enumerate(worlds.prior_predictive["stop"].to_numpy()[0]):
        stop = np.clip(life, start + 1e-6, limit)
        data = models.spells(
            stop, life <= limit, start=None if forget_entry else start, like=frame, **columns
        )
        options = {"num_chains": 1, "num_warmup": 100, "num_samples": 100, "log_likelihood": False}
        fit = inference.fit(model, data, priors=priors, seed=i, quiet=True, **options)
        for name in priors:
            below = np.sum(
                fit.posterior[name].to_numpy()[0, ::5] < worlds.prior[name].to_numpy()[0, i]
            )
            ranks[name].append((below + rng.random()) / 21)
    return {name: float(stats.kstest(shares, "uniform").pvalue) for name, shares in ranks.items()}


def main():
    rows = []
    for study in POSTERIORS:
        gaps = study()
        first, (ours, published, _) = next(iter(gaps.items()))
        worst = max(abs(gap) for *_, gap in gaps.values())
        rows.append(
            {
                "study": study.__name__,
                "parameter": first,
                "ours": ours,
                "published": published,
                "parameters": len(gaps),
                "worst gap": worst,
            }
        )
    print_table(rows)
    rows = []
    for name in MAXIMA:
        data, estimate, ours, published = maximum(name)
        p = inference.fit(models.weibull_survival, data).posterior.dataset
        centre, spread = p.median(["chain", "draw"]), p.std(["chain", "draw"])
        worst = max(float(abs((centre[n] - x) / spread[n]).max()) for n, x in estimate.items())
        rows.append(
            {
                "data": name,
                "log likelihood": f"{ours:.3f}",
                "published": str(published),
                "furthest median, in posterior sd": worst,
            }
        )
    print_table(rows)
    print(roaches())
    for model in OWN_PRIORS:
        print(model.__name__, calibration(model, 500))
    print("ignoring late entry", calibration(models.weibull_survival, 200, forget_entry=True))


if __name__ == "__main__":
    main()
