"""Held-out log loss of every repair on public data: `python -m benchmarks.calibration.quality`."""

import json
import subprocess
from functools import partial

import numpy as np

from benchmarks.calibration.datasets import held_out_loss, real_sets
from benchmarks.harness import ROOT, peer_python, print_table
from jaxprob import calibration


def repair(fit, probs, labels, new):
    return fit(np.log(probs), labels).predict(np.log(new))


def peer_losses():
    """These take many minutes, so they are kept beside the peers' environment."""
    kept = ROOT / ".peers" / "calibration-quality.json"
    if not kept.exists():
        command = [peer_python("calibration"), "-m", "benchmarks.calibration.peers", kept]
        subprocess.run(command, cwd=ROOT, check=True)
    return json.loads(kept.read_text())


if __name__ == "__main__":
    sets = real_sets()
    methods = {"no repair": lambda probs, labels, new: new}
    for name in ("fit", "fit_temperature", "fit_spline", "fit_vector", "fit_isotonic"):
        methods[f"jaxprob {name}"] = partial(repair, getattr(calibration, name))
    losses = {
        method: {name: held_out_loss(calibrate, *data) for name, data in sets.items()}
        for method, calibrate in methods.items()
    } | peer_losses()
    rows = [
        {"method": method, "mean": f"{np.mean(list(by_set.values())):.4f}"}
        | {name: f"{by_set[name]:.4f}".replace("nan", "not run") for name in sets}
        for method, by_set in losses.items()
    ]
    print_table(sorted(rows, key=lambda row: row["mean"]))
