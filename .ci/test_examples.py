"""The examples that are too slow for `make test`. `.ci/installed` runs them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    import jupytext
    from jupyter_client import AsyncKernelManager
    from nbclient import NotebookClient

    monkeypatch.chdir(tmp_path)
    notebook = jupytext.read(path)
    kernel = AsyncKernelManager(transport="ipc")  # Files, so that no port can be taken first.
    NotebookClient(notebook, kernel, startup_timeout=600).execute(cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*/fit.py")), ids=lambda p: p.parent.name)
def test_model_script(path, tmp_path):
    assert subprocess.check_output([sys.executable, path], cwd=tmp_path)


def test_commands_in_the_manual(tmp_path):
    from jaxprob import fleet

    history = fleet.simulate(seed=1, num_assets=40, num_stations=4, weeks=70, process="shocks")
    history.write(tmp_path / "my-fleet")
    # `effects` needs a past plan in the log, and `init` a folder with no settings.
    earlier = shlex.split("jaxprob fleet update my-fleet --out weekly --as-of 2025-04-21")
    subprocess.run(earlier, cwd=tmp_path, check=True)
    (tmp_path / "my-fleet/fleet.toml").unlink()
    rng = np.random.default_rng(0)
    labels = rng.random(500) < (probs := rng.random(500))
    rows = np.column_stack([labels, probs])
    np.savetxt(tmp_path / "boosting.csv", rows, "%g", ",", header="label,prob", comments="")
    np.savez(tmp_path / "network.npz", labels=labels, probs=probs**2)
    (tmp_path / "space.toml").write_text(
        '[parameters]\nheat = { low = 60, high = 120 }\n[objectives]\nyield = "max"\n'
    )
    pl.DataFrame({"heat": [70, 90], "yield": [3, 5]}).write_excel(tmp_path / "results.xlsx")

    # In this order a fleet is set up before it is used.
    pages = sorted(ROOT.glob("docs/*.md"), key=lambda page: (page.stem != "fleet-data", page.stem))
    text = "\n".join(page.read_text() for page in [*pages, ROOT / "README.md"])
    shell = "\n".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    # A launch on a cluster names other machines, so it is never run. The tests use loopback.
    lines = re.findall(r"^jaxprob (?!.*(?:--coordinator|--process|\\$)).*", shell, re.MULTILINE)
    commands = dict.fromkeys(tuple(shlex.split(line, comments=True)) for line in lines)
    assert commands
    for command in commands:
        subprocess.run(command, cwd=tmp_path, check=True)
