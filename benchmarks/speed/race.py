"""Run a job's contenders one after another, on the same data."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, peer_python


def run(name, library, python, folder, count, **environment):
    """One row a size. The first has the seconds from launch to its first answer."""
    command = [python, "-m", "benchmarks.speed.worker", name, library, folder]
    launched = time.time()
    subprocess.run(
        [*command, *map(str, range(count))],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    rows = json.loads(Path(folder, "result").read_text())
    rows[0]["process"] = rows[0]["answered"] - launched
    return rows


def race(name, job, *, peers=True, growth=True):
    """Every library's rows. Ours have one more, ten times the last size, if the job grows."""
    sizes = list(job.sizes)
    if growth and job.grows is not None:
        sizes.append(tuple(n * 10 if i == job.grows else n for i, n in enumerate(sizes[-1])))
    with tempfile.TemporaryDirectory() as folder:
        for index, size in enumerate(sizes):
            data = job().data(np.random.default_rng(index), *size)
            Path(folder, str(index)).write_bytes(pickle.dumps(data))
        cache = {
            "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        rows = {"jaxprob": run(name, "jaxprob", sys.executable, folder, len(sizes), **cache)}
        again = run(name, "jaxprob", sys.executable, folder, 1, ONLY_FIRST_CALL="1", **cache)
        rows["jaxprob"][0]["cached process"] = again[0]["process"]
        for library, method in job.peers().items() if peers else ():
            python = peer_python(method.environment) if method.environment else sys.executable
            rows[library] = run(name, library, python, folder, len(job.sizes), **method.variables)
    return rows
