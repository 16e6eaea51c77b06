# %% [markdown]
# # What happens over a thousand repeats?
#
# Conformal sets cover 90% on average, but you will calibrate only once. How far off can that one
# time be? Write the experiment for one random key, then let JAX run a thousand.

# %%
import time
from functools import partial

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

from jaxprob import bootstrap, calibration, conformal, devices, plots


def experiment(key, size):
    """Repair an overconfident classifier, calibrate sets on `size` more rows, and test both."""
    logit_key, label_key = jax.random.split(key)
    honest = 1.5 * jax.random.normal(logit_key, (1500 + size, 5))
    labels, logits = jax.random.categorical(label_key, honest), 2.5 * honest
    first, test, held = slice(500), slice(500, 1500), slice(1500, None)

    repair = calibration.fit_temperature(logits[first], labels[first])
    probs = repair.predict(logits)
    sets = conformal.fit_sets(probs[held], labels[held], alpha=0.1).predict(probs[test])
    return {
        "temperature": repair.temperature,
        "ece": calibration.ece(probs[test], labels[test]),
        "coverage": conformal.evaluate_sets(sets, labels[test]).coverage.rate,
    }


# %% [markdown]
# `vmap` adds the axis of replicates, and `jit` compiles them into one program. The first call pays
# for compiling, and later calls with the same shapes do not.

# %%
keys = jax.random.split(jax.random.key(0), 1000)
run = jax.jit(jax.vmap(partial(experiment, size=49)))
for call in ("first", "second"):
    start = time.perf_counter()
    small = jax.block_until_ready(run(keys))
    print(f"{call} call: {time.perf_counter() - start:.2f} s")

# %% [markdown]
# `devices.spread` is the same, and also shares the replicates among all the GPUs or TPUs present.

# %%
large = devices.spread(partial(experiment, size=499))(keys)
ax = plots.conformal.coverage_histogram(small["coverage"], label="49 rows")
ax = plots.conformal.coverage_histogram(large["coverage"], label="499 rows", ax=ax)

# %% [markdown]
# Both average 90%, but with 49 rows one calibration can easily cover only 83%. Theory gives the
# range that holds 95% of the repeats, and the experiment agrees:

# %%
for size, found in ((49, small), (499, large)):
    low, high = jnp.quantile(found["coverage"], jnp.array([0.025, 0.975]))
    print(f"{size} rows: {low:.3f} to {high:.3f}; theory", conformal.coverage_band(size, 1000))

# %% [markdown]
# ## The experiment's own error
#
# The replicates are independent rows, so the bootstrap says how well a thousand pin down a mean.
# The true temperature is 2.5, and a replicate that misses it by more tends to have a higher ECE.

# %%
plt.scatter(large["temperature"], large["ece"], s=6, alpha=0.5)
plt.gca().set(xlabel="Temperature fitted on 500 rows", ylabel="ECE on 1,000 new rows")
bootstrap.interval(jax.random.key(1), large["temperature"])

# %% [markdown]
# Under `jit` a bad value cannot raise. It gives NaN for its own replicate and leaves the others
# alone, so look for NaN before you average. More: [devices](../docs/devices.md).
