"""Calibration beside its peers: `python -m benchmarks.calibration.speed [JOB...]`."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp

from benchmarks.calibration.datasets import PEERS, simulate, softmax
from benchmarks.harness import ROOT, best_time, peer_python, print_table
from jaxprob import calibration


def ask_peers(job):
    python = peer_python("calibration", *PEERS, python="3.11")
    command = [python, "-m", "benchmarks.calibration.peers", job]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(json.loads(line) for line in lines.splitlines() if line.startswith("["))


def row(job, call, peers, repeats=5):
    first, warm = best_time(lambda: jax.block_until_ready(call()), repeats)
    return {
        "job": job,
        "first call, ms": 1000 * first,
        "warm, ms": 1000 * warm,
        "peers, ms": ", ".join(f"{name} {1000 * seconds:.0f}" for name, seconds in peers.items()),
        "against the fastest": f"{min(peers.values()) / warm:.1f}x",
    }


def on_both_inputs(job, function, scores, labels, peers, repeats):
    placed = jnp.asarray(scores), jnp.asarray(labels)
    yield row(f"{job}, NumPy input", lambda: function(scores, labels), peers, repeats)
    yield row(f"{job}, JAX input", lambda: function(*placed), peers, repeats)


def temperature(peers):
    logits, labels = simulate((25_000, 1000), spread=3)
    job = "temperature, 25,000 x 1,000"
    return on_both_inputs(job, calibration.fit_temperature, logits, labels, peers, 5)


def ece(peers):
    logits, labels = simulate((25_000, 1000), spread=3)
    return on_both_inputs(
        "ECE, 25,000 x 1,000", calibration.ece, softmax(logits), labels, peers, 20
    )


def replicates(peers):
    @jax.jit
    @jax.vmap
    def experiment(logits, labels):
        fitted = calibration.fit_temperature(logits[:500], labels[:500])
        return calibration.ece(fitted.predict(logits[500:]), labels[500:])

    batch = simulate((1000, 1000, 5))
    yield row("1,000 replicates of fit and ECE, 500 + 500 x 5", lambda: experiment(*batch), peers)


def events(peers):
    logits, labels = simulate((1_000_000, 2))
    probs = softmax(logits)[:, 1]
    jobs = {
        "log loss": lambda: calibration.log_loss(probs, labels),
        "Brier score": lambda: calibration.brier_score(probs, labels),
        "reliability curve": lambda: calibration.reliability_curve(probs, labels),
        "equal-mass curve": lambda: calibration.reliability_curve(probs, labels, bins="mass"),
        "smooth ECE": lambda: calibration.smooth_ece(probs, labels),
        "Platt": lambda: calibration.fit_platt(logits, labels),
        "isotonic": lambda: calibration.fit_isotonic(logits, labels),
    }
    for job, call in jobs.items():
        peer = "relplot" if job == "smooth ECE" else "scikit-learn"
        yield row(f"{job}, a million events", call, {peer: peers[job]})


if __name__ == "__main__":
    names = sys.argv[1:] or ["temperature", "ece", "replicates", "events"]
    print_table([line for name in names for line in globals()[name](ask_peers(name))])
