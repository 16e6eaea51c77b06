"""What the benchmarks share: outside data, timing, peers' environments and tables."""

import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
TORCH = "torch==2.13.0"
ENVIRONMENTS = {
    "bayesopt": ("3.11", TORCH, "botorch", "optuna", "greenlet"),
    "calibration": (
        *("3.11", TORCH, "netcal==1.4.0", "probmetrics==1.3.0", "relplot==1.0.3"),
        *("scikit-learn", "torchmetrics", "numba"),
    ),
    "conformal": ("3.13", "mapie==1.6.*", "crepes==0.9.*"),
    "deep": ("3.11", TORCH, "laplace-torch", "transformers", "scikit-learn"),
    "dynamax": ("3.13", "dynamax", "scipy"),
    "cuthbert": ("3.13", "cuthbert", "scipy", "numpy<2.5"),
    "gpjax": ("3.13", "gpjax"),
    "nutpie": ("3.13", "pymc", "nutpie"),
    "particles": ("3.11", "particles"),
    "statespace": ("3.13", "statsmodels", "lifelines"),
    "survival": ("3.13", "lifelines", "scikit-survival"),
    "tinygp": ("3.13", "tinygp", "scipy"),
}
"""Each peer environment's Python version and requirements."""


def best_time(call, budget=0.5):
    """The best of the calls that fit in `budget` seconds, or of three if they fit in five times it.

    `call` must wait for its result.
    """
    seconds = []
    while sum(seconds) < budget * (5 if len(seconds) < 3 else 1) and len(seconds) < 200:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def peer_python(name):
    """The interpreter of one of the `ENVIRONMENTS`, made under .peers/ on first use."""
    python, *requirements = ENVIRONMENTS[name]
    folder = ROOT / ".peers" / name
    interpreter, installed = folder / "bin" / "python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text().split() != requirements:
        uv = shutil.which("uv") or ROOT / ".tools" / "bin" / "uv"
        make = [uv, "venv", "--no-project", "--clear", "--seed", "--python", python, folder]
        subprocess.run(make, check=True)
        pip = [interpreter, "-m", "pip", "-q"]
        subprocess.run([*pip, "install", *requirements], check=True)
        # It comes with laplace-torch, and cannot be imported beside PyTorch's CPU build.
        subprocess.run([*pip, "uninstall", "-y", "torchvision"], check=True)
        installed.write_text("\n".join(requirements))
    return interpreter


def markdown(rows):
    """A list of dicts as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    cells = ([f"{c:.4g}" if isinstance(c, float) else str(c) for c in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def print_table(rows):
    print(markdown(rows))
