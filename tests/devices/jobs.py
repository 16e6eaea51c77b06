"""Jobs that can be spread, run in a process of their own: `jobs.py [PORT RANK]`.

Each is run on one device and on all of them. Alone, the process has three CPU devices; with a
port, it is one of two processes that have one each.
"""

import json
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from jaxprob import bootstrap, deep, devices, inference
from jaxprob.statespace import hmm, kalman, particle

rng = np.random.default_rng(0)
READINGS = (rng.normal(size=(7, 60, 1)) + 4 * (np.arange(60) // 15 % 2)[:, None]).astype("f")
READINGS[2, 40:] = np.nan
X = rng.normal(size=(301, 2)).astype("f")
Y = (X @ [1.0, -2.0] + rng.normal(size=301)).astype("f")
WALK = particle.ParticleModel(
    lambda key, count, _: jax.random.normal(key, (count,)),
    lambda key, x, _: x + jax.random.normal(key, x.shape),
    lambda y, x, _: -0.5 * (y - x) ** 2,
)


def regression(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 3).expand([2]).to_event())
    numpyro.sample("y", dist.Normal(x @ slope), obs=y)


def posterior(**options):
    fitted = inference.fit(regression, X, Y, num_samples=40, quiet=True, **options)
    return fitted.posterior["slope"].to_numpy()


def replicates():
    def experiment(key):
        sample = jax.random.normal(key, (30,))
        return bootstrap.interval(key, sample, method="percentile", num_resamples=200).high

    return devices.spread(experiment)(jax.random.split(jax.random.key(0), 6))


def hmm_fit():
    return hmm.fit(jax.random.key(0), READINGS, 2, num_restarts=1).means


def hmm_filter():
    model = hmm.HMM(
        [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hmm.Gaussian(np.c_[[0, 4.0]], np.ones((2, 1)))
    )
    return model.smooth(READINGS).probs


def kalman_filter():
    return kalman.filter(kalman.local_level(0.5, 1.0), READINGS).means


def kalman_fit():
    start = kalman.local_level(0.5, 1.0)
    return kalman.fit(start, READINGS, em_iters=5, max_iters=0).model.emission_cov


def particle_filter():
    return particle.filter(jax.random.key(0), WALK, READINGS[:, :8, 0], num_particles=50).means


def chains():
    return posterior(num_warmup=0)[:, :3]  # Rounding soon parts longer chains.


def svi():
    return posterior(method="svi", max_steps=100)


def svi_batches():
    return posterior(method="svi", max_steps=100, batch_size=100)


def ensemble():
    def start(key):
        return jax.random.normal(key, (2,))

    options = {"likelihood": "gaussian", "training": deep.Training(40)}
    return deep.fit_ensemble(jax.random.key(0), lambda w, x: x @ w, start, X, Y, **options).weights


PROGRAMS = set()


def keep_programs(event, *_, **__):
    """Hold on to each program as it is compiled, so that none is collected before it is counted."""
    if "backend_compile" in event:
        PROGRAMS.update(jax.local_devices()[0].client.live_executables())


def spread_programs():
    return sum("num_partitions=" in p.hlo_modules()[0].to_string()[:5000] for p in PROGRAMS)


def compare(job):
    """The largest difference, and how many programs were compiled for several devices."""
    with devices.use(jax.local_devices()[:1]):
        alone = np.asarray(job())
    before = spread_programs()
    with devices.use(jax.devices()):
        together = np.asarray(job())
    gap = float(np.abs(together - alone).max() / np.abs(alone).max())
    return {"gap": gap, "spread": spread_programs() - before}


if __name__ == "__main__":
    jobs = [replicates, hmm_fit, hmm_filter, chains, svi, ensemble]
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(sys.argv[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    else:
        jax.config.update("jax_num_cpu_devices", 3)
        jobs += [kalman_filter, kalman_fit, particle_filter, svi_batches]
    jax.monitoring.register_event_duration_secs_listener(keep_programs)
    print(json.dumps({job.__name__: compare(job) for job in jobs}))
