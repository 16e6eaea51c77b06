# %% [markdown]
# # Which of my models should I believe?
#
# We follow 400 bearings at 12 sites for up to five years, and those still running then are
# *censored*. Load shortens life and the sites differ. The question is which of that the data show.

# %%
import arviz as az
import matplotlib.pyplot as plt
import numpy as np

from jaxprob import inference, models, plots, report

rng = np.random.default_rng(0)
site = rng.choice(12, 400, p=np.arange(1, 13) ** 2 / 650)  # Site 0 is tiny, and 11 is large.
load, harshness = rng.normal(size=400), rng.normal(0, 0.7, 12)
life = 5 * (rng.exponential(size=400) / np.exp(0.5 * load + harshness[site])) ** (1 / 2)
years, failed = np.minimum(life, 5), life < 5

# %% [markdown]
# Three Weibull models, each fitted by NUTS. A fit that should not be trusted logs a warning.

# %%
data = {
    "age": models.spells(years, failed),
    "age + load": models.spells(years, failed, covariates={"load": load}),
    "age + load + site": models.spells(
        years, failed, covariates={"load": load}, groups={"site": site}
    ),
}
fits = {name: inference.fit(models.weibull_survival, spells) for name, spells in data.items()}
full = fits["age + load + site"]
az.summary(full, var_names=["shape", "slope", "site_spread"], kind="stats", ci_prob=0.9)

# %% [markdown]
# The true values are 2, 0.5 and 0.7. The sites' effects are *partially pooled*: a site with few
# bearings is pulled towards zero and keeps a wide interval, and a site not yet seen has the widest.

# %%
ax = plots.posterior.effects(full, "site_effect")

# %% [markdown]
# ## Which predicts best?
#
# PSIS-LOO estimates how well each model would predict a bearing that it had not seen. `compare`
# names a winner only if the lead is more than chance.

# %%
comparison = inference.compare(fits)
plots.posterior.elpd_differences(comparison)
comparison

# %% [markdown]
# ## Is the best one any good?
#
# A ranking cannot say. Data sets simulated from the fit, and censored like the real one, should
# look like it. Here the observed statistics fall among the simulated ones.

# %%
copies = inference.simulate(models.weibull_survival, data["age + load + site"], posterior=full)
check = inference.check(copies, failed=failed, limits=np.full(400, 5))
_, axes = plt.subplots(1, len(check.observed), figsize=(11, 2.8), layout="constrained")
for ax, statistic in zip(axes, check.observed, strict=True):
    plots.posterior.predictive_check(check, statistic, ax=ax)

# %% [markdown]
# This puts it all on one page to send to someone. Open `output/models.html`.

# %%
_ = report.compare_models(fits, "output/models.html", checks={"age + load + site": check})

# %% [markdown]
# More: [models](../docs/models.md), [fitting and comparing](../docs/inference.md).
