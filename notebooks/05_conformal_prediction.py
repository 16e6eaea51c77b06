# %% [markdown]
# # Can I get an interval that is right 90% of the time, from any model?
#
# Yes, if you hold some rows out and new rows are like them. Conformal prediction measures the
# model's errors on those rows, and assumes nothing about the model.

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from jaxprob import conformal, plots

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, (4500, 1))
y = 3 * np.sin(x[:, 0]) + (0.3 + 0.2 * x[:, 0]) * rng.normal(size=4500)
train, held, test = np.split(np.arange(4500), 3)

mean, low, high = (
    GradientBoostingRegressor(loss="quantile", alpha=q, random_state=0)
    .fit(x[train], y[train])
    .predict(x)
    for q in (0.5, 0.05, 0.95)
)
constant = conformal.fit_intervals(mean[held], y[held], alpha=0.1)
adaptive = conformal.fit_quantile_intervals(low[held], high[held], y[held], alpha=0.1)
bounds = {
    "around the median": constant.predict(mean[test]),
    "around two quantiles": adaptive.predict(low[test], high[test]),
}

_, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for ax, (name, bound) in zip(axes, bounds.items(), strict=True):
    plots.conformal.intervals(x[test, 0], *bound, y[test], ax=ax).set_xlabel(f"x; intervals {name}")

# %% [markdown]
# ## 90% of what?
#
# Both cover about 90% of all rows, which is all that is promised. The constant width gets there by
# covering nearly everything on the left and too little on the right. Correcting two predicted
# quantiles spreads the misses more evenly. `groups=` in the fit would guarantee each region.

# %%
region = np.array(["0 to 3", "3 to 7", "7 to 10"])[np.digitize(x[test, 0], [3, 7])]
_, axes = plt.subplots(1, 2, figsize=(10, 3.4), sharey=True, layout="constrained")
for ax, (name, bound) in zip(axes, bounds.items(), strict=True):
    report = conformal.evaluate_intervals(*bound, y[test], groups=region)
    plots.conformal.coverage(report.by_group, xlabel=f"Intervals {name}", ax=ax)

# %% [markdown]
# ## When new rows are different
#
# If the errors grow over time, the promise is void and a fixed width covers less and less. With
# feedback after each step, quantile tracking holds the long-run rate whatever happens.

# %%
errors = np.abs(y - mean)
drifting = errors[test] * np.linspace(1, 3, 1500)
_, steps = conformal.run_stream(conformal.tracking_init(errors[held], alpha=0.1), drifting)
fixed = drifting <= conformal.quantile(errors[held], alpha=0.1)

ax = plots.conformal.rolling_coverage(fixed, window=200, label="fixed width")
ax = plots.conformal.rolling_coverage(steps, window=200, label="tracking", ax=ax)

# %% [markdown]
# For a classifier the same idea gives sets of labels: see the clinical notebook, and
# [conformal prediction](../docs/conformal.md).
