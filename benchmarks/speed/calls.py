"""Every public function on a small input: `python -m benchmarks.speed.calls`.

It shows what a call costs beyond its work: checks, dispatch, and any compiling that is repeated.
"""

import time
import warnings
from functools import partial

import jax

from benchmarks import catalogue
from benchmarks.harness import best_time, print_table


def measure():
    """One row a function, in milliseconds, the slowest warm call first."""
    arrays, kernels, compiled = catalogue.inputs(), catalogue.kernels(), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiled.append(event) if "backend_compile" in event else None
    )

    def timed(call, *args):
        def wait():
            jax.block_until_ready(call(*args))

        start = time.perf_counter()
        wait()
        first, before = time.perf_counter() - start, len(compiled)
        return 1e3 * first, 1e3 * best_time(wait, budget=0.03), len(compiled) > before

    def row(name, call):
        args = catalogue.arguments(call, arrays)
        first, eager, again = timed(call, *args)
        jit = timed(jax.jit(partial(call)), *jax.device_put(args))[1] if name in kernels else ""
        figures = {"first call, ms": first, "eager, ms": eager, "jit, ms": jit}
        return {"function": f"`{name}`", **figures, "compiles again": "yes" * again}

    with warnings.catch_warnings(action="ignore"):
        rows = [row(*entry) for entry in (kernels | catalogue.DRIVERS).items()]
        rows += [row(*entry) for entry in catalogue.after_a_fit(arrays).items()]
    untimed = catalogue.public_functions().keys() - {row["function"].strip("`") for row in rows}
    assert untimed == {f"models.{name}" for name in catalogue.MODELS}, untimed
    return sorted(rows, key=lambda row: -row["eager, ms"])


if __name__ == "__main__":
    print_table(measure())
