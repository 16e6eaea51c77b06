"""Check every kernel on this machine's accelerator, then time it: python -m benchmarks.accelerator.

Results in float32 on the default device are compared with those of a CPU in float64, in a process
of its own. A kernel that draws random numbers draws others in float64, so its reference is float32.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, print_table

TOLERANCE = 1e-3
"""Of a result's largest entry. Products at an accelerator's default precision would exceed it."""


def results(precise):
    """Each call's float arrays, or the name of a package that it needs and this machine lacks."""
    import jax

    from benchmarks import catalogue
    from jaxprob.statespace import hmm, kalman

    long = np.random.default_rng(0).normal(size=(100_000, 2)).astype("f")
    calls = catalogue.kernels() | {
        "long HMM": lambda y: hmm.smooth([0.5] * 2, 0.9 * np.eye(2) + 0.05, long.astype(y.dtype)),
        "long Kalman": lambda y: kalman.smooth(catalogue.TREND, long[:, 0].astype(y.dtype)),
    }

    def kernel(call, arrays):
        return jax.jit(partial(call))(*catalogue.arguments(call, arrays))

    def model(name, arrays):
        slope, values = catalogue.density_and_slope(name, arrays)
        return slope(values)

    jobs = {name: partial(kernel, call) for name, call in calls.items()}
    jobs |= {f"models.{name}": partial(model, name) for name in catalogue.MODELS}
    found = {}
    for name, job in jobs.items():
        wide = precise and not (name in calls and "key" in catalogue.required(calls[name]))
        try:
            with jax.enable_x64(wide):
                leaves = jax.tree.leaves(job(catalogue.inputs(np.float64 if wide else np.float32)))
            found[name] = [
                np.asarray(x) for x in leaves if jax.dtypes.issubdtype(x.dtype, np.floating)
            ]
        except ModuleNotFoundError as error:
            found[name] = error.name
    return str(jax.devices()[0].device_kind), found


def in_a_process(kind, **environment):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.accelerator", kind, path := Path(folder, kind)]
        subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)
        return pickle.loads(path.read_bytes())


def error(ours, reference):
    """The largest difference in any array, over that array's largest entry or 1."""
    worst = 0.0
    for got, wanted in zip(ours, reference, strict=True):
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        gap = np.nan_to_num(np.abs(got[~same] - wanted[~same]), nan=np.inf).max(initial=0)
        worst = max(worst, gap / np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
    return float(worst)


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The peers need the card too.
    device, ours = in_a_process("device")
    reference = in_a_process("reference", JAX_PLATFORMS="cpu")[1]
    skipped = {name: lacks for name, lacks in ours.items() if isinstance(lacks, str)}
    errors = {name: error(ours[name], reference[name]) for name in ours.keys() - skipped}
    print(f"Checked {len(errors)} calls on {device}. Left out for want of a package: {skipped}")
    worst = sorted(errors, key=errors.get, reverse=True)
    print_table([{"call": name, "error": errors[name]} for name in worst[:12]])
    subprocess.run([sys.executable, "-m", "benchmarks.speed", "accelerator"], cwd=ROOT, check=True)
    if wrong := [name for name in worst if errors[name] > TOLERANCE]:
        sys.exit(f"Beyond {TOLERANCE}: {', '.join(wrong)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        Path(sys.argv[2]).write_bytes(pickle.dumps(results(precise=sys.argv[1] == "reference")))
    else:
        main()
