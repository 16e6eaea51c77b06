"""A stochastic volatility filter beside `particles`: python -m benchmarks.particle_speed.

Both resample systematically when the effective size halves, and collect means and variances.
"""

import json
import subprocess
import sys

import numpy as np

from benchmarks.harness import ROOT, best_time, peer_python, print_table

SERIES, STEPS, PARTICLES = 200, 100, 1000
MEMORY, SHOCK = 0.95, 0.3
SPREAD = SHOCK / np.sqrt(1 - MEMORY**2)


def returns():
    rng = np.random.default_rng(0)
    states = [rng.normal(0, SPREAD, SERIES)]
    while len(states) < STEPS:
        states.append(rng.normal(MEMORY * states[-1], SHOCK))
    return rng.normal(0, np.exp(np.transpose(states) / 2))


def jaxprob(data):
    import jax
    import jax.numpy as jnp

    from jaxprob.statespace import particle

    model = particle.ParticleModel(
        lambda key, count, _: SPREAD * jax.random.normal(key, (count,)),
        lambda key, x, _: MEMORY * x + SHOCK * jax.random.normal(key, x.shape),
        lambda y, x, _: jax.scipy.stats.norm.logpdf(y, 0, jnp.exp(x / 2)),
    )
    key = jax.random.key(0)
    return lambda: np.asarray(
        particle.filter(key, model, data, num_particles=PARTICLES).log_likelihood
    )


def particles(data):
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
        run = SMC(fk=Volatility(series), N=PARTICLES, collect=[Moments()])
        run.run()
        return run.logLt

    return lambda: np.array([score(series) for series in data])


def main():
    if sys.argv[1:]:
        call = globals()[sys.argv[1]](returns())
        return print(json.dumps([*best_time(call, repeats=2), float(call().mean())]))
    rows, peer = [], peer_python("particles", "particles", python="3.11")
    for library, python in {"jaxprob": sys.executable, "particles": peer}.items():
        command = [python, "-m", "benchmarks.particle_speed", library]
        first, best, score = json.loads(subprocess.check_output(command, cwd=ROOT))
        times = {"first call, ms": 1e3 * first, "ms": 1e3 * best}
        rows.append({"library": library, **times, "mean score": f"{score:.2f}"})
    return print_table(rows)


if __name__ == "__main__":
    main()
