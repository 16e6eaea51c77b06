"""A bootstrap particle filter for stochastic volatility."""

import numpy as np

from benchmarks.speed.job import Job, peer

MEMORY, SHOCK = 0.95, 0.3
SPREAD = SHOCK / np.sqrt(1 - MEMORY**2)


class Filter(Job):
    """Particle filter: series x steps x particles.

    All resample systematically when the effective size halves.
    """

    sizes = (1, 50, 200), (1, 150, 30_000), (200, 100, 1000)
    targets = (((200, 100, 1000), 3),)
    tolerance, grows = 0.02, 0

    def data(self, rng, series, steps, count):
        states = [rng.normal(0, SPREAD, series)]
        while len(states) < steps:
            states.append(rng.normal(MEMORY * states[-1], SHOCK))
        return rng.normal(0, np.exp(np.transpose(states) / 2)), count

    def jaxprob(self, data, count):
        import jax
        import jax.numpy as jnp

        from jaxprob.statespace import particle

        model = particle.ParticleModel(
            lambda key, count, _: SPREAD * jax.random.normal(key, (count,)),
            lambda key, x, _: MEMORY * x + SHOCK * jax.random.normal(key, x.shape),
            lambda y, x, _: jax.scipy.stats.norm.logpdf(y, 0, jnp.exp(x / 2)),
        )
        key = jax.random.key(0)
        return lambda: particle.filter(key, model, data, num_particles=count).log_likelihood

    @peer("particles")
    def particles(self, data, count):
        from particles import SMC, FeynmanKac
        from particles.collectors import Moments

        rng = np.random.default_rng(1)

        class Volatility(FeynmanKac):
            """In plain NumPy, which is faster than the library's own distributions."""

            def __init__(self, series):
                self.series, self.T = series, len(series)

            def M0(self, count):  # noqa: N802
                return SPREAD * rng.standard_normal(count)

            def M(self, t, x):  # noqa: N802
                return MEMORY * x + SHOCK * rng.standard_normal(len(x))

            def logG(self, t, before, x):  # noqa: N802
                return -0.5 * (np.log(2 * np.pi) + x + self.series[t] ** 2 * np.exp(-x))

        def score(series):
            run = SMC(fk=Volatility(series), N=count, collect=[Moments()])
            run.run()
            return run.logLt

        return lambda: np.array([score(series) for series in data])

    @peer("cuthbert")
    def cuthbert(self, data, count):
        import cuthbert
        import jax
        import jax.numpy as jnp
        from cuthbert.smc.particle_filter import build_filter
        from cuthbertlib.resampling import adaptive, systematic

        built = build_filter(
            lambda key: SPREAD * jax.random.normal(key),
            lambda key, x, _: MEMORY * x + SHOCK * jax.random.normal(key),
            lambda _, x, y: jax.scipy.stats.norm.logpdf(y, 0, jnp.exp(x / 2)),
            count,
            adaptive.ess_decorator(systematic.resampling, 0.5),
        )

        def score(series):
            (first, rest), returns = series
            states = cuthbert.filter(built, returns, built.init_prepare(key=first), key=rest)
            return states.log_normalizing_constant[-1]

        # In turn, which lets a series skip resampling, is faster than under vmap.
        run = jax.jit(lambda keys, data: jax.lax.map(score, (keys, data)))
        keys, data = jax.random.split(jax.random.key(0), (len(data), 2)), jnp.asarray(data)
        return lambda: run(keys, data)
