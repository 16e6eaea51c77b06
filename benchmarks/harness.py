"""What the benchmarks share: outside data, timing, peers' environments and tables."""

import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"


def best_time(call, repeats=5):
    """Seconds for the first call and for the best later one. `call` must wait for its result."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:])


def peer_python(name, *requirements, python="3.13"):
    """The interpreter of an environment under .peers/, made on first use."""
    folder = ROOT / ".peers" / name
    interpreter, installed = folder / "bin" / "python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text().split() != list(requirements):
        uv = shutil.which("uv") or ROOT / ".tools" / "bin" / "uv"
        make = [uv, "venv", "--no-project", "--clear", "--seed", "--python", python, folder]
        subprocess.run(make, check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *requirements], check=True)
        installed.write_text("\n".join(requirements))
    return interpreter


def print_table(rows):
    """Print a list of dicts as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    for line in lines:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in line)
        print("|", " | ".join(cells), "|")
