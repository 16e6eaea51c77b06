import subprocess
import sys


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    )


def test_the_package_and_the_command_line_load_nothing_heavy():
    loaded = python("import sys, jaxprob.cli; print(*sys.modules)").stdout.split()
    assert not {"jax", "numpy", "polars"} & set(loaded)


def test_kernels_need_few_packages_and_change_no_global_state():
    script = """
import sys
sys.modules.update(dict.fromkeys(["arviz", "blackjax", "polars", "pydantic", "matplotlib"]))
import jax, numpyro, optax, jaxprob
before = dict(jax.config.values)
for name in "likelihood bootstrap calibration conformal decision gp deep bayesopt models".split():
    getattr(jaxprob, name)
from jaxprob.statespace import hmm, kalman, particle, wear
print(before == jax.config.values, len(jax.live_arrays()))
"""
    assert python(script).stdout.split() == ["True", "0"]
