# %% [markdown]
# # Which settings should I try next?
#
# When each trial is expensive, model the trials so far and go where the model expects a gain. Here
# Branin's function stands in for the experiment. It has three equal minima, which we put at zero.

# %%
import math

import matplotlib.pyplot as plt

from jaxprob import bayesopt, plots

space = {"x": bayesopt.Real(-5, 10), "y": bayesopt.Real(0, 15)}


def experiment(params):
    x, y = params["x"], params["y"]
    valley = y - 5.1 * (x / math.tau) ** 2 + 5 * x / math.pi - 6
    return valley**2 + (10 - 2.5 / math.tau) * (1 + math.cos(x))


result = bayesopt.minimize(experiment, space, budget=30, seed=0)
result

# %%
ax = plots.bayesopt.convergence(result)

# %% [markdown]
# The first six trials are spread out. After that the search alternates between refining the best
# region and looking where it knows least, which is why some late trials are poor.
#
# ## What it learned
#
# The map is the model's picture of the function, with most trials in the valley. The slice runs
# through the best trial, and its band shows where the model is guessing. Its dots are all the
# trials, so those at another `y` lie off the line.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plots.bayesopt.surrogate(result, "x", "y", ax=left)
plots.bayesopt.surrogate(result, "x", ax=right)
plt.show()

# %% [markdown]
# ## When you run the trials yourself
#
# `Optimizer` suggests points, here three to run side by side. Report each with `tell`.

# %%
optimizer = bayesopt.Optimizer(space, warm_start=result)
optimizer.ask_batch(3)

# %% [markdown]
# If the objective is noisy, pass `noisy=True`, or the luckiest trial will pass for the best. More,
# with constraints, failures and Optuna: [Bayesian optimisation](../docs/bayesopt.md).
