"""NUTS on a hierarchical hazard model.

Every library samples the same posterior from the same rows: 4 chains of 1,000 draws on all cores,
with its own default warm-up.
"""

import time
from functools import partial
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


def plain_hazard(ages, knots, rate, events, groups):
    """The same model, as one would write it in NumPyro alone."""
    import jax.numpy as jnp
    from numpyro import deterministic, distributions, sample

    normal, log_age = distributions.Normal, np.log(np.maximum(knots, knots[1] / 3))
    walk = 0.4 * sample("bend", normal().expand([len(knots)])).cumsum()
    shape = sample("age_power", normal(0, 0.7)) * (log_age - log_age.mean()) + walk - walk.mean()
    baseline, stress = jnp.exp(sample("log_rate", normal(np.log(rate), 2)) + shape), 0
    for factor, size in LEVELS.items():
        spread = sample(f"{factor}_spread", distributions.HalfNormal(0.3))
        effect = spread * sample(f"{factor}_z", normal().expand([size]))
        stress += deterministic(f"{factor}_effect", effect)[groups[factor]]
    sample("events", distributions.Poisson(jnp.exp(stress) * (ages @ baseline)), obs=events)


def with_numpyro(model):
    """Chains on two cores, or together on an accelerator. `MCMC.run` would compile every time."""
    import jax
    from numpyro.infer import MCMC, NUTS

    def chain(key):
        run = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
        run.run(key)
        return run.get_samples()

    on_cpu, seeds = jax.default_backend() == "cpu", count()
    chains = jax.pmap(partial(jax.lax.map, chain)) if on_cpu else jax.jit(jax.vmap(jax.vmap(chain)))
    return lambda: chains(jax.random.split(jax.random.key(next(seeds)), (2, 2)))


class Nuts(Job):
    """NUTS on a hierarchical hazard, 1,000 effective draws: pumps x weeks."""

    sizes = (80, 30), (200, 78)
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
        basis, events, groups = self.rows(spells)
        arrays = map(np.asarray, (basis, spells.knots, spells.typical_rate, events))
        return *arrays, {factor: np.asarray(codes) for factor, codes in groups.items()}

    def rows(self, spells):
        from jaxprob import models

        middle = (spells.start + spells.stop) / 2
        return (
            models.age_basis(middle, spells.knots),
            spells.failed.astype(int),
            spells.design.groups,
        )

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

    @peer(JAX_NUM_CPU_DEVICES="2")
    def numpyro(self, *rows):
        return with_numpyro(partial(plain_hazard, *rows))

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
            for factor, size in LEVELS.items():
                effect = pm.HalfNormal(f"{factor}_spread", 0.3) * pm.Normal(
                    f"{factor}_z", shape=size
                )
                stress += pm.Deterministic(f"{factor}_effect", effect)[groups[factor]]
            mean = pm.math.exp(stress) * (ages.astype(float) @ baseline)
            pm.Poisson("events", mean, observed=events)
        compiled = nutpie.compile_pymc_model(model)
        options, seeds = {"chains": 4, "draws": 1000, "progress_bar": False}, count(1)
        return lambda: nutpie.sample(compiled, seed=next(seeds), **options).posterior


class SameModel(Nuts):
    """NUTS on the hazard, with NumPyro's sampler given our model."""

    sizes, targets, nutpie = ((200, 78),), (), None

    @peer(JAX_NUM_CPU_DEVICES="2")
    def numpyro(self, *rows):
        from jaxprob import models

        return with_numpyro(
            partial(models.flexible_hazard, *hazard_arguments(*rows), levels=LEVELS)
        )


class Merged(Nuts):
    """NUTS on the hazard, with every library given `models.merged_exposure`'s rows."""

    sizes, targets = ((200, 78),), ()

    def rows(self, spells):
        from jaxprob import models

        merged = models.merged_exposure(spells)
        return merged["exposure"].ages, merged["events"], merged["exposure"].groups


class Loo(Job):
    """PSIS-LOO, which calls ArviZ's smoothing: draws x rows."""

    sizes, interfaces, grows = ((1000, 50), (4000, 2000)), ("NumPy",), 1

    def data(self, rng, draws, rows):
        means = rng.normal(0, rows**-0.5, (4, draws // 4, 1))
        return means, (-0.5 * (rng.normal(size=rows) - means) ** 2).astype(np.float32)

    def tree(self, means, terms):
        import arviz as az

        return az, az.from_dict({"posterior": {"mean": means}, "log_likelihood": {"y": terms}})

    def jaxprob(self, *data):
        from jaxprob import inference

        _, tree = self.tree(*data)
        return lambda: inference.loo(tree).elpd

    @peer()
    def arviz(self, *data):
        az, tree = self.tree(*data)
        return lambda: az.loo(tree).elpd


class Diagnose(Loo):
    """R-hat and effective sizes, which call ArviZ's: draws x parameters."""

    sizes, grows = ((1000, 5), (4000, 400)), None

    def data(self, rng, draws, parameters):
        return (rng.standard_normal((4, draws // 4, parameters), np.float32),) * 2

    def jaxprob(self, *data):
        from jaxprob import inference

        _, tree = self.tree(*data)
        return lambda: ((found := inference.diagnose(tree)).rhat, found.ess)

    @peer()
    def arviz(self, *data):
        az, tree = self.tree(*data)
        return lambda: (az.rhat(tree)["mean"].max(), az.ess(tree)["mean"].min())
