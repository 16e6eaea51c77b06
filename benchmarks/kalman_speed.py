"""A local trend's likelihood beside dynamax and statsmodels: python -m benchmarks.kalman_speed."""

import json
import subprocess
import sys

import numpy as np

from benchmarks.harness import ROOT, best_time, peer_python, print_table

SERIES, STEPS = 200, 8760
SHOCKS, NOISE, PRIOR = np.array([0.1, 1e-6]), 1.0, 10.0
MOVE = np.array([[1.0, 1.0], [0.0, 1.0]])


def readings(gaps):
    rng = np.random.default_rng(0)
    level = rng.normal(0, SHOCKS[0] ** 0.5, (SERIES, STEPS)).cumsum(1)
    seen = np.where(rng.random(level.shape) < gaps, np.nan, level + rng.normal(size=level.shape))
    return seen.astype(np.float32)


def jaxprob(data):
    import jax.numpy as jnp

    from jaxprob.statespace import kalman

    model, data = kalman.local_trend(*SHOCKS, NOISE, initial_variance=PRIOR), jnp.asarray(data)
    return lambda: np.asarray(kalman.log_likelihood(model, data))


def dynamax(data):
    import jax
    import jax.numpy as jnp
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    arrays = np.zeros(2), PRIOR * np.eye(2), MOVE, np.diag(SHOCKS), np.eye(1, 2), NOISE * np.eye(1)
    params, data = make_lgssm_params(*map(jnp.asarray, arrays)), jnp.asarray(data[..., None])
    score = jax.jit(jax.vmap(lambda p, y: lgssm_filter(p, y).marginal_loglik, (None, 0)))
    return lambda: np.asarray(score(params, data))


def statsmodels(data):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    built = [UnobservedComponents(series.astype(float), "lltrend") for series in data]
    for model in built:
        model.ssm.initialize_known(np.zeros(2), PRIOR * np.eye(2))
        model.loglikelihood_burn = 0
    return lambda: np.array([model.loglike([NOISE, *SHOCKS]) for model in built])


def measure(library, gaps):
    call = globals()[library](readings(float(gaps)))
    return *best_time(call, repeats=2 if library == "statsmodels" else 9), float(call().mean())


def main():
    if sys.argv[1:]:
        return print(json.dumps(measure(*sys.argv[1:])))
    pythons = {
        "jaxprob": sys.executable,
        "dynamax": peer_python("dynamax", "dynamax", "scipy"),
        "statsmodels": peer_python("statespace", "statsmodels", "lifelines"),
    }
    rows = []
    for gaps in ("0", "0.1"):
        for library, python in pythons.items():
            command = [python, "-m", "benchmarks.kalman_speed", library, gaps]
            first, best, score = json.loads(subprocess.check_output(command, cwd=ROOT))
            times = {"first call, ms": 1e3 * first, "ms": 1e3 * best}
            rows.append({"gaps": gaps, "library": library, **times, "mean score": f"{score:.2f}"})
    return print_table(rows)


if __name__ == "__main__":
    main()
