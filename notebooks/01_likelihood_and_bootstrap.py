# %% [markdown]
# # How sure can I be of one number?
#
# A model passes 44 of 50 test cases. The likelihood says which pass rates fit that, and the
# bootstrap gives an interval for this or any other statistic.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

from jaxprob import bootstrap, likelihood, plots

key, rng = jax.random.key(0), np.random.default_rng(0)
passed = np.arange(50) < 44
likelihood.fit_bernoulli(passed)

# %% [markdown]
# The estimate is the peak of the log likelihood. Ten times the data, at the same rate, put the peak
# in the same place and make it sharper.

# %%
rates = np.linspace(0.65, 0.99, 200)
for data in (passed, np.tile(passed, 10)):
    curve = jax.vmap(likelihood.bernoulli, (None, 0))(data, rates)
    plt.plot(rates, curve - curve.max(), label=f"{len(data)} cases")
plt.gca().set(xlabel="Pass rate", ylabel="Log likelihood, less its peak", ylim=(-8, 0.5))
plt.legend()
plt.show()

# %% [markdown]
# ## When there is no formula
#
# Response times are skewed, so the estimate plus or minus two standard errors would mislead. The
# bootstrap resamples the rows, and its interval reaches further on the side of the long tail.

# %%
seconds = rng.lognormal(0, 1, 60)
mean = bootstrap.interval(key, seconds, jnp.mean)
plots.bootstrap.replicates(mean).set_xlabel("Mean response time, seconds")
mean

# %% [markdown]
# ## Is the new model better?
#
# Two models answer the same 300 questions, and mostly find the same ones hard. Their own intervals
# overlap.

# %%
difficulty = rng.normal(size=300)
old = difficulty + 0.2 * rng.normal(size=300) < 0.5
new = difficulty + 0.2 * rng.normal(size=300) < 0.7
accuracies = {"old": bootstrap.interval(key, old), "new": bootstrap.interval(key, new)}
plots.bootstrap.intervals(accuracies).set_xlabel("Accuracy, with 95% interval")
plt.show()

# %% [markdown]
# Resampling the questions for both models together cancels what they share. The interval for the
# difference excludes zero: the new model is better.

# %%
gain = bootstrap.difference(key, new, old)
plots.bootstrap.replicates(gain).set_xlabel("Gain in accuracy")
gain

# %% [markdown]
# Rows must be independent. If several come from one patient or prompt, pass `clusters=`.
# More: [likelihood](../docs/likelihood.md), [bootstrap](../docs/bootstrap.md).
