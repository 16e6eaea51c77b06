# %% [markdown]
# # Does my network know when it does not know?
#
# `fit_regressor` trains an ensemble whose members also predict the noise. Here the noise grows to
# the right, and there are no data beyond -2 and 2.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from jaxprob import deep, plots

key, rng = jax.random.key(0), np.random.default_rng(0)
x = rng.uniform(-2, 2, 400)
y = np.sin(2 * x) + (0.25 + 0.1 * x) * rng.normal(size=400)
grid = np.linspace(-4, 4, 300)

regressor = deep.fit_regressor(key, x, y)
ax = plots.deep.uncertainty_bands(grid, regressor.predict(grid), data=(x, y))
ax.plot(grid, np.sin(2 * grid), "k--", linewidth=0.8)
plt.show()

# %% [markdown]
# Among the data the band follows the noise. Beyond them the epistemic part grows with the distance,
# fast enough to hold the true curve, dashed. It allows for a trend, and not for a jump.
#
# ## Digits that it has never seen
#
# A classifier learns the digits 0 to 6, and then also meets 7, 8 and 9.

# %%
images, digits = load_digits(return_X_y=True)
train, held, test = np.array_split(rng.permutation(np.flatnonzero(digits < 7)), 3)
classifier = deep.fit_classifier(key, images[train], digits[train])
familiar, strange = classifier.predict(images[test]), classifier.predict(images[digits >= 7])
print(f"accuracy on 0 to 6: {deep.evaluate(familiar, digits[test]).accuracy:.1%}")

# %% [markdown]
# It must call each strange image something, but its entropy is higher, and that flags most of them.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.hist([familiar.entropy, strange.entropy], 20, density=True, label=["0 to 6", "7, 8 and 9"])
left.set(xlabel="Entropy, nats", ylabel="Density")
left.legend()
ax = plots.deep.roc_curve(deep.ood_detection(familiar.entropy, strange.entropy), ax=right)

# %% [markdown]
# ## Pass the doubtful ones to a person
#
# On a mixture of both kinds, `fit_deferral` finds how many images the network can answer while
# keeping its error under 5%, with 90% confidence. The dotted line is what a perfect sense of doubt
# would give.

# %%
mixed = np.append(held, np.flatnonzero(digits >= 7)[::4])
seen = classifier.predict(images[mixed])
wrong = seen.labels != digits[mixed]
deferral = deep.fit_deferral(seen.entropy, wrong, target_error=0.05)
plots.deep.risk_coverage_curve(deep.risk_coverage(seen.entropy, wrong), deferral=deferral)
deferral

# %% [markdown]
# For a network of your own there are ensembles, Laplace, dropout and more:
# [neural networks](../docs/deep.md).
