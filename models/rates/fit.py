"""Fraud cases for each transaction, pooled by region: python fit.py."""

import tomllib
from pathlib import Path

import numpy as np

from jaxprob import inference, models

config = tomllib.loads(Path(__file__).with_name("model.toml").read_text())
truth, count, rng = config["truth"], config["data"]["shops"], np.random.default_rng(0)

# Replace this block by your own rows.
region, online = rng.integers(config["data"]["regions"], size=count), rng.random(count) < 0.4
transactions = rng.lognormal(8, 1, count)
stress = rng.normal(0, truth["region_spread"], region.max() + 1)[region] + truth["online"] * online
own = rng.gamma(truth["concentration"], 1 / truth["concentration"], count)
cases = rng.poisson(1e-3 * transactions * np.exp(stress) * own)

args = models.design({"online": online}, {"region": region}), transactions, cases
candidates = {"Poisson": models.poisson_rates, "negative binomial": models.negative_binomial_rates}
fits = {name: inference.fit(model, *args, **config["fit"]) for name, model in candidates.items()}
for name, model in candidates.items():
    slope = fits[name].posterior["slope"].sel(covariate="online")
    print(f"{name}: online {slope.mean():.2f} ± {slope.std():.2f} (truth {truth['online']})")
    copies = inference.simulate(model, *args, posterior=fits[name])
    print(inference.check(copies, {"share of zeros": lambda y: np.mean(y == 0)}))
print(inference.compare(fits))
