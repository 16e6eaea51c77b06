import os
import subprocess
import sys

SCRIPT = """
import jax, numpy as np
from jaxprob import bootstrap, devices

def replicates(key):
    data = np.linspace(0, 1, 40) ** 2
    return bootstrap.interval(key, data, num_resamples=100, method="basic").replicates

keys = jax.random.split(jax.random.key(0), 2)
batch = devices.spread(replicates)(keys)
with devices.use(jax.devices()):
    shared = replicates(keys[1])
assert len(shared.devices()) == 3
np.testing.assert_allclose(shared, batch[1], rtol=1e-6)
"""


def test_resamples_are_the_same_however_they_are_spread():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
