"""Time one library on one job, in a fresh process: `worker JOB LIBRARY FOLDER SIZE...`."""

import json
import os
import pickle
import re
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import best_time
from benchmarks.speed.job import jobs_in

BATCH = 32


def peak_megabytes():
    # getrusage would count the parent's memory too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def waited(call):
    jax = sys.modules.get("jax")
    return (lambda *args: jax.block_until_ready(call(*args))) if jax else call


def measure(job, call):
    call, start = waited(call), time.perf_counter()
    result = call()
    first, answered = time.perf_counter() - start, time.time()
    if "ONLY_FIRST_CALL" in os.environ:
        return {"answered": answered}
    warm = job.seconds(call)
    figures = {"first": first, "answered": answered, "warm": warm, "answer": job.answer(result)}
    return figures | {"megabytes": peak_megabytes()}


def other_interfaces(job, data, smallest):
    """Warm seconds on JAX input, under jit, and for each member of a vmap."""
    import jax

    where = [i for i, x in enumerate(data) if isinstance(x, np.ndarray)]
    arrays = jax.block_until_ready([jax.numpy.asarray(data[i]) for i in where])

    def on(*given):
        return job.jaxprob(
            *(dict(zip(where, given, strict=True)).get(*pair) for pair in enumerate(data))
        )

    def traced(transform, inputs):
        call = waited(transform(lambda *given: on(*given)()))
        call(*inputs)
        return best_time(lambda: call(*inputs))

    seconds = {}
    if "JAX" in job.interfaces:
        (call := waited(on(*arrays)))()
        seconds["JAX"] = job.seconds(call)
    if "jit" in job.interfaces and smallest:
        seconds["jit"] = traced(jax.jit, arrays)
    if "vmap" in job.interfaces and smallest:
        batch = [jax.numpy.stack([x] * BATCH) for x in arrays]
        seconds["vmap"] = traced(lambda f: jax.jit(jax.vmap(f)), batch) / BATCH
    if job.memory_bound:
        seconds["pass"] = best_time(lambda: max(data[i].max() for i in where))
    return seconds


def main(name, library, folder, *indices):
    job, rows = jobs_in(name.split(".")[0])[name](), []
    for index in indices:
        data = pickle.loads(Path(folder, index).read_bytes())
        rows.append(measure(job, getattr(job, library)(*data)))
    # Last, so that peak memory and first calls are those of one interface.
    if library == "jaxprob" and "ONLY_FIRST_CALL" not in os.environ:
        for index, row in zip(indices[: len(job.sizes)], rows, strict=False):
            data = pickle.loads(Path(folder, index).read_bytes())
            row["interfaces"] = other_interfaces(job, data, smallest=index == "0")
    Path(folder, "result").write_text(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
