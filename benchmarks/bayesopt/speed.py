"""Time beside Optuna's GPSampler and BoTorch: `python -m benchmarks.bayesopt.speed`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from benchmarks.bayesopt import peer_interpreter
from benchmarks.harness import ROOT, print_table


def run(library, job, count, **environment):
    """Seconds for a whole process, and for each job in it."""
    python = sys.executable if library == "jaxprob" else peer_interpreter()
    if library != "jaxprob":
        environment["OMP_NUM_THREADS"] = "1"  # As Optuna advises; it is faster for both peers.
    command = [python, "-m", "benchmarks.bayesopt.timings", library, job, str(count)]
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, check=True, capture_output=True
    )
    return time.perf_counter() - start, json.loads(done.stdout)


def whole(library, **environment):
    return median(run(library, "studies", 1, **environment)[0] for _ in range(3))


def warm(library, job, count):
    return median(run(library, job, count + 1)[1][1:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        cache = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        run("jaxprob", "studies", 1, **cache)
        cached = whole("jaxprob", **cache)
    process = whole("Optuna")
    jobs = {
        "80 trials of Hartmann-6, warm": (
            warm("Optuna", "studies", 3),
            warm("jaxprob", "studies", 3),
        ),
        "the same as a whole process, disk cache": (process, cached),
        "the same as a whole process, no cache": (process, whole("jaxprob")),
        "one suggestion at 100 points": (
            warm("BoTorch", "suggestions", 9),
            warm("jaxprob", "suggestions", 9),
        ),
    }
    print_table(
        [
            {"job": job, "peer (s)": peer, "jaxprob (s)": own, "ratio": peer / own}
            for job, (peer, own) in jobs.items()
        ]
    )
