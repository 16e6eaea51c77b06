"""NUTS on `flexible_hazard`, beside nutpie and NumPyro: python -m benchmarks.nuts_speed [LIBRARY].

200 pumps of 5 models at 40 stations, for 78 weeks. Every library samples the same posterior from
the same rows: 4 chains of 1,000 draws on all cores, with its own default warm-up. The figure is
the lowest bulk effective sample size a second, with compilation left out. "merged" rows are the
same data after `models.merged_exposure`.
"""

import json
import os
import subprocess
import sys
import time

import arviz as az
import numpy as np

from benchmarks.harness import ROOT, peer_python, print_table

PUMPS, WEEKS, LEVELS = 200, 78, {"model": 5, "station": 40}
SITES = [
    "log_rate",
    "age_power",
    "bend",
    *(f"{f}_{s}" for f in LEVELS for s in ("spread", "effect")),
]
FILE = ROOT / ".peers" / "nuts-rows.npz"


def write_rows():
    from jaxprob import models

    rng = np.random.default_rng(0)
    groups = {f: np.repeat(rng.permutation(PUMPS) % n, WEEKS) for f, n in LEVELS.items()}
    stress = sum(rng.normal(0, 0.3, n)[groups[f]] for f, n in LEVELS.items()).reshape(PUMPS, WEEKS)
    ages, failed, age = (
        np.zeros_like(stress),
        np.zeros_like(stress, bool),
        rng.uniform(0, 60, PUMPS),
    )
    for week in range(WEEKS):
        ages[:, week] = age
        failed[:, week] = rng.random(PUMPS) < 0.006 * (1 + age / 40) * np.exp(stress[:, week])
        age = np.where(failed[:, week], 0, age + 1)
    spells = models.spells(
        ages.ravel() + 1, failed.ravel(), start=ages.ravel(), groups=groups, num_knots=8
    )
    merged = models.merged_exposure(spells)
    weekly = {
        "ages": models.age_basis(ages.ravel() + 0.5, spells.knots),
        "events": failed.ravel().astype(int),
        **groups,
    }
    small = {
        "ages": merged["exposure"].ages,
        "events": merged["events"],
        **merged["exposure"].groups,
    }
    arrays = {
        f"{kind} {name}": x
        for kind, rows in {"weekly": weekly, "merged": small}.items()
        for name, x in rows.items()
    }
    FILE.parent.mkdir(exist_ok=True)
    np.savez(FILE, knots=spells.knots, rate=spells.typical_rate, **arrays)


def hazard_arguments(rows):
    from jaxprob import models

    none = np.zeros((len(rows["ages"]), 0))
    exposure = models.Exposure(rows["ages"], none, none, {f: rows[f] for f in LEVELS})
    return exposure, rows["knots"], rows["rate"], rows["events"]


def jaxprob(rows, **options):
    from jaxprob import inference, models

    def sample(seed, draws):
        args = hazard_arguments(rows)
        return inference.fit(
            models.flexible_hazard,
            *args,
            levels=LEVELS,
            seed=seed,
            num_samples=draws,
            num_warmup=min(draws, 300),
            log_likelihood=False,
            quiet=True,
            **options,
        ).posterior

    sample(0, 1)
    return lambda seed: sample(seed, 1000)


def jaxprob_at_peers_acceptance(rows):
    return jaxprob(rows, target_accept=0.8)


def numpyro(rows):
    import jax
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_num_cpu_devices", os.cpu_count())
    from jaxprob import models

    def chain(key):
        run = MCMC(
            NUTS(models.flexible_hazard), num_warmup=500, num_samples=1000, progress_bar=False
        )
        run.run(key, *hazard_arguments(rows), levels=LEVELS)
        return run.get_samples()

    def keys(seed):
        return jax.random.split(jax.random.key(seed), (2, 2))

    compiled = jax.pmap(lambda pair: jax.lax.map(chain, pair)).lower(keys(0)).compile()

    def sample(seed):
        draws = jax.device_get(compiled(keys(seed)))
        return {name: x.reshape(4, *x.shape[2:]) for name, x in draws.items()}

    return sample


def nutpie(rows):
    import nutpie
    import pymc as pm

    log_age = np.log(np.maximum(rows["knots"], rows["knots"][1] / 3))
    with pm.Model() as model:
        walk = 0.4 * pm.Normal("bend", shape=len(log_age)).cumsum()
        shape = pm.Normal("age_power", 0, 0.7) * (log_age - log_age.mean()) + walk - walk.mean()
        baseline = pm.math.exp(pm.Normal("log_rate", np.log(rows["rate"]), 2) + shape)
        stress = 0
        for factor, count in LEVELS.items():
            effect = pm.HalfNormal(f"{factor}_spread", 0.3) * pm.Normal(f"{factor}_z", shape=count)
            stress += pm.Deterministic(f"{factor}_effect", effect)[rows[factor]]
        mean = pm.math.exp(stress) * (rows["ages"].astype(float) @ baseline)
        pm.Poisson("events", mean, observed=rows["events"])
    compiled = nutpie.compile_pymc_model(model)
    return lambda seed: (
        nutpie.sample(compiled, chains=4, draws=1000, seed=seed, progress_bar=False).posterior
    )


def measure(library, kind):
    saved = np.load(FILE)
    rows = {name.removeprefix(f"{kind} "): x for name, x in saved.items()}
    began = time.perf_counter()
    sample = globals()[library](rows)
    setup, seconds, sizes = time.perf_counter() - began, [], []
    for seed in (1, 2, 3):
        began = time.perf_counter()
        draws = sample(seed)
        seconds.append(time.perf_counter() - began)
        columns = np.concatenate(
            [np.reshape(np.asarray(draws[n]), (4, 1000, -1)) for n in SITES], -1
        )
        sizes.append(min(float(az.ess(column)) for column in np.moveaxis(columns, -1, 0)))
    return {
        "rows": f"{len(rows['ages']):,} {kind}",
        "library": library,
        "setup, s": setup,
        "sampling, s": np.mean(seconds),
        "lowest ESS": np.mean(sizes),
        "ESS a second": sum(sizes) / sum(seconds),
        "station spread": float(np.mean(draws["station_spread"])),
    }


def main():
    if sys.argv[1:2] == ["--measure"]:
        return print(json.dumps(measure(*sys.argv[2:])))
    write_rows()
    results = []
    for kind in ("weekly", "merged"):
        for library in sys.argv[1:] or [
            "jaxprob",
            "jaxprob_at_peers_acceptance",
            "nutpie",
            "numpyro",
        ]:
            python = (
                peer_python("nutpie", "pymc", "nutpie") if library == "nutpie" else sys.executable
            )
            command = [python, "-m", "benchmarks.nuts_speed", "--measure", library, kind]
            results.append(json.loads(subprocess.check_output(command, cwd=ROOT)))
    return print_table(results)


if __name__ == "__main__":
    main()
