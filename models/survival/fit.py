"""Survival by hospital, with late entry and a covariate that changes: python fit.py [REPORT]."""

import sys
import tomllib
from pathlib import Path

import numpy as np

from jaxprob import inference, models
from jaxprob.report import compare_models

config = tomllib.loads(Path(__file__).with_name("model.toml").read_text())
truth, count, rng = config["truth"], config["data"]["patients"], np.random.default_rng(0)

# Replace this block by your own rows. A patient who relapses has two: before, and after.
hospital = rng.integers(config["data"]["hospitals"], size=count)
frailty = rng.normal(0, truth["hospital_spread"], hospital.max() + 1)[hospital]
entry = rng.uniform(0, 1, count)
relapse, end = entry + rng.exponential(3, count), entry + rng.uniform(1, 4, count)


def death(since, stress):
    """An age at death, given survival until `since`."""
    needed = rng.exponential(size=count) * np.exp(2 - frailty - stress)
    return (since ** truth["shape"] + needed) ** (1 / truth["shape"])


early, late = death(entry, 0), death(relapse, truth["relapse"])
relapsed = np.flatnonzero(relapse < np.minimum(early, end))
patient = np.append(np.arange(count), relapsed)
start = np.append(entry, relapse[relapsed])
limit = np.append(np.minimum(relapse, end), end[relapsed])
life = np.append(early, late[relapsed])

spells = models.spells(
    np.minimum(life, limit),
    life <= limit,
    start=start,
    covariates={"relapsed": np.arange(len(patient)) >= count},
    groups={"hospital": hospital[patient]},
)
fits, checks = {}, {}
for name, model in {
    "Weibull": models.weibull_survival,
    "flexible": models.flexible_survival,
}.items():
    fits[name] = inference.fit(model, spells, **config["fit"])
    copies = inference.simulate(model, spells, posterior=fits[name])
    checks[name] = inference.check(copies, failed=spells.failed, start=start, limits=limit)
    slope = fits[name].posterior["slope"].sel(covariate="relapsed")
    print(f"{name}: relapse {slope.mean():.2f} ± {slope.std():.2f} (truth {truth['relapse']})")
print(inference.compare(fits, groups=patient))
if sys.argv[1:]:
    compare_models(fits, sys.argv[1], groups=patient, checks=checks)
