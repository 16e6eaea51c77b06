"""How many regimes does demand have? python fit.py."""

import tomllib
from pathlib import Path

import jax
import numpy as np

from jaxprob import inference, models
from jaxprob.statespace import hmm

config = tomllib.loads(Path(__file__).with_name("model.toml").read_text())
truth, key = {name: np.array(x) for name, x in config["truth"].items()}, jax.random.key(0)

# Replace this block by your own (series, time, features) array, with NaN for gaps.
emission = hmm.Gaussian(truth["means"], truth["variances"])
world = hmm.HMM(truth["initial"], truth["transition"], emission)
_, demand = world.sample(key, (config["data"]["series"], config["data"]["steps"]))

fits = {}
for states in config["num_states"]:
    em = hmm.fit(key, demand, num_states=states)
    start = models.hidden_markov_init(em)
    fit = inference.fit(
        models.hidden_markov, demand, num_states=states, init=start, **config["fit"]
    )
    fits[f"{states} states"], means = fit, fit.posterior["means"].isel(feature=0)
    print(f"{states} states: EM", em.means[:, 0].round(2))
    print("  posterior", *(f"{x.mean():.2f} ± {x.std():.2f}" for x in means.T), sep="  ")
print(inference.compare(fits))
