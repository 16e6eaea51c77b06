# %% [markdown]
# # Would more data help?
#
# *Aleatoric* uncertainty is noise, which more data would not remove. *Epistemic* uncertainty is
# ignorance of the curve, which they would. A Gaussian process keeps the two apart.
#
# These readings have noise of 0.3, and none was taken between 4 and 7.

# %%
import matplotlib.pyplot as plt
import numpy as np

from jaxprob import gp, plots

rng = np.random.default_rng(0)
x = rng.uniform(0, 4, 300) + 7 * (np.arange(300) % 2)
y = np.sin(1.3 * x) + 0.3 * rng.normal(size=300)
grid = np.linspace(0, 11, 200)

fits = {count: gp.fit(x[:count], y[:count]) for count in (20, 300)}
_, axes = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
for ax, (count, fit) in zip(axes, fits.items(), strict=True):
    plots.gp.uncertainty_bands(grid, fit.predict(grid), data=(x[:count], y[:count]), ax=ax)
    ax.set_xlabel(f"Input, with {count} readings")

# %% [markdown]
# Among the readings the blue, epistemic band closes up, while the orange band for a new observation
# stays as wide as the noise. In the gap the doubt is mostly epistemic, and more readings elsewhere
# leave much of it.
#
# Here are the standard deviations among the readings, at 2, and in the gap, at 5.5:

# %%
for count, fit in fits.items():
    epistemic = np.sqrt(fit.predict([2.0, 5.5]).epistemic)
    aleatoric = np.sqrt(fit.posterior.noise_variance).mean()
    print(f"{count:3} readings: aleatoric {aleatoric:.2f}, epistemic {epistemic.round(2)}")

# %% [markdown]
# ## Measure where the doubt is
#
# Six readings in the gap do more for it than the 280 others did.

# %%
extra = np.linspace(4.3, 6.7, 6)
filled = np.append(x[:20], extra), np.append(y[:20], np.sin(1.3 * extra) + rng.normal(0, 0.3, 6))
fit = gp.fit(*filled)
plots.gp.uncertainty_bands(grid, fit.predict(grid), data=filled)
print("epistemic in the gap:", np.sqrt(fit.predict([5.5]).epistemic).round(2))

# %% [markdown]
# So where epistemic uncertainty dominates, gather data. Where noise dominates, only a better sensor
# or a new feature helps. `deep`, `inference.predict` and `models.fit_linear_regression` make the
# same split. More: [Gaussian processes](../docs/gp.md).
