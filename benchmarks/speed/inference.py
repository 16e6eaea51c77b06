"""NUTS on `models.flexible_hazard`, and a check of its fit.

Every library samples the same posterior from the same rows: 4 chains of 1,000 draws on all cores,
with its own default warm-up.
"""

import os
import time
from itertools import count

import numpy as np

from benchmarks.speed.job import Job, peer

LEVELS = {"model": 5, "station": 40}
SITES = ["log_rate", "age_power", "bend"]
SITES += [f"{factor}_{part}" for factor in LEVELS for part in ("spread", "effect")]


def hazard_arguments(ages, knots, rate, events, groups):
    from jaxprob import models

    none = np.zeros((len(ages), 0))
    return models.Exposure(ages, none, none, groups), knots, rate, events


class Nuts(Job):
    """NUTS on a hierarchical hazard, for each 1,000 effective draws: pumps x weeks."""

    sizes = (45, 30), (200, 78)
    targets = (((200, 78), 3),)
    interfaces, tolerance = ("NumPy",), 0.1

    def data(self, rng, pumps, weeks):
        from jaxprob import models

        groups = {f: np.repeat(rng.permutation(pumps) % n, weeks) for f, n in LEVELS.items()}
        stress = sum(rng.normal(0, 0.3, n)[groups[f]] for f, n in LEVELS.items())
        stress, age = stress.reshape(pumps, weeks), rng.uniform(0, 60, pumps)
        ages, failed = np.zeros_like(stress), np.zeros_like(stress, bool)
        for week in range(weeks):
            ages[:, week] = age
            failed[:, week] = rng.random(pumps) < 0.006 * (1 + age / 40) * np.exp(stress[:, week])
            age = np.where(failed[:, week], 0, age + 1)
        ages, failed = ages.ravel(), failed.ravel()
        spells = models.spells(ages + 1, failed, start=ages, groups=groups, num_knots=8)
        arrays = models.age_basis(ages + 0.5, spells.knots), spells.knots, spells.typical_rate
        return *map(np.asarray, arrays), failed.astype(int), groups

    def answer(self, draws):
        return float(np.mean(draws["station_spread"]))

    def seconds(self, sample):
        """Over the lowest bulk effective sample size of any parameter, in two runs."""
        import arviz as az

        seconds = effective = 0
        for _ in range(2):
            start = time.perf_counter()
            draws = sample()
            seconds += time.perf_counter() - start
            table = np.concatenate(
                [np.reshape(np.asarray(draws[n]), (4, 1000, -1)) for n in SITES], -1
            )
            effective += min(float(az.ess(column)) for column in np.moveaxis(table, -1, 0))
        return 1000 * seconds / effective

    def jaxprob(self, *rows):
        from jaxprob import inference, models

        args, seeds = hazard_arguments(*rows), count()
        options = {"levels": LEVELS, "log_likelihood": False, "quiet": True}
        return lambda: (
            inference.fit(models.flexible_hazard, *args, seed=next(seeds), **options).posterior
        )

    @peer()
    def numpyro(self, *rows):
        import jax
        from numpyro.infer import MCMC, NUTS

        if not jax.config.jax_num_cpu_devices > 0:
            jax.config.update("jax_num_cpu_devices", min(os.cpu_count(), 2))
        from jaxprob import models

        def chain(key):
            kernel = NUTS(models.flexible_hazard)
            run = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
            run.run(key, *hazard_arguments(*rows), levels=LEVELS)
            return run.get_samples()

        # Compiled once, where MCMC.run would compile on every call.
        chains, seeds = jax.pmap(lambda pair: jax.lax.map(chain, pair)), count()
        return lambda: chains(jax.random.split(jax.random.key(next(seeds)), (2, 2)))

    @peer("nutpie")
    def nutpie(self, ages, knots, rate, events, groups):
        import nutpie
        import pymc as pm

        log_age = np.log(np.maximum(knots, knots[1] / 3))
        with pm.Model() as model:
            walk = 0.4 * pm.Normal("bend", shape=len(log_age)).cumsum()
            shape = pm.Normal("age_power", 0, 0.7) * (log_age - log_age.mean()) + walk - walk.mean()
            baseline = pm.math.exp(pm.Normal("log_rate", np.log(rate), 2) + shape)
            stress = 0
            for factor, count in LEVELS.items():
                effect = pm.HalfNormal(f"{factor}_spread", 0.3) * pm.Normal(
                    f"{factor}_z", shape=count
                )
                stress += pm.Deterministic(f"{factor}_effect", effect)[groups[factor]]
            mean = pm.math.exp(stress) * (ages.astype(float) @ baseline)
            pm.Poisson("events", mean, observed=events)
        compiled = nutpie.compile_pymc_model(model)
        options, seeds = {"chains": 4, "draws": 1000, "progress_bar": False}, count(1)
        return lambda: nutpie.sample(compiled, seed=next(seeds), **options).posterior
