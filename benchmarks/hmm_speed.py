"""One EM step of a Gaussian HMM beside hmmlearn and dynamax: python -m benchmarks.hmm_speed.

A step's time is the gap between a long and a short fit, over the extra steps, for every library.
"""

import subprocess
import sys

import numpy as np

from benchmarks.harness import ROOT, best_time, peer_python, print_table

SERIES, STEPS, STATES, SHORT, LONG = 200, 8760, 3, 2, 6
MEANS = np.array([[0.0, 0.0], [1.5, 1.0], [3.0, 2.5]])
TRANSITION = 0.01 + 0.97 * np.eye(STATES)


def readings():
    rng = np.random.default_rng(0)
    state = np.cumsum(rng.random((SERIES, STEPS)) < 0.02, axis=1) % STATES
    return (MEANS[state] + rng.normal(size=(SERIES, STEPS, 2))).astype(np.float32)


def ours(data, **options):
    import jax

    from jaxprob.statespace import hmm

    key = jax.random.key(0)
    return lambda steps: jax.block_until_ready(
        hmm.fit(key, data, STATES, max_iters=steps, tol=0, num_restarts=1, **options)
    )


def hmmlearn(data):
    from hmmlearn.hmm import GaussianHMM

    rows = data.reshape(-1, 2).astype(float)

    def fit(steps):
        model = GaussianHMM(STATES, n_iter=steps, tol=-np.inf, init_params="")
        model.implementation = "scaling"  # Three times faster than its default.
        model.startprob_, model.transmat_ = np.ones(STATES) / STATES, TRANSITION
        model.means_, model.covars_ = MEANS + 0.3, np.ones((STATES, 2))
        model.fit(rows, [STEPS] * SERIES)

    return fit


def dynamax(data):
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    model, data = DiagonalGaussianHMM(STATES, 2), jax.numpy.asarray(data)
    params, props = model.initialize(jax.random.key(0), emission_means=MEANS + 0.3)
    # Jitted from outside, since fit_em would otherwise compile again on every call.
    fit = jax.jit(
        lambda p, y, n: model.fit_em(p, props, y, num_iters=n, verbose=False), static_argnums=2
    )
    return lambda steps: jax.block_until_ready(fit(params, data, steps))


def step_time(fit):
    short, long = (best_time(lambda n=n: fit(n), repeats=3)[1] for n in (SHORT, LONG))
    return (long - short) / (LONG - SHORT)


def main():
    data = readings()
    if sys.argv[1:] == ["dynamax"]:
        return print(step_time(dynamax(data)))
    command = [peer_python("dynamax", "dynamax", "scipy"), "-m", "benchmarks.hmm_speed", "dynamax"]
    seconds = {
        "jaxprob": step_time(ours(data)),
        "jaxprob, left to right": step_time(ours(data, left_to_right=True)),
        "hmmlearn": step_time(hmmlearn(data)),
        "dynamax": float(subprocess.check_output(command, cwd=ROOT, text=True)),
    }
    peer = min(seconds["hmmlearn"], seconds["dynamax"])
    return print_table(
        [
            {"EM step": k, "ms": 1e3 * s, "speed over the best peer": peer / s}
            for k, s in seconds.items()
        ]
    )


if __name__ == "__main__":
    main()
