# %% [markdown]
# # When my model says 90%, is it right 90% of the time?
#
# Naive Bayes counts correlated features as separate evidence, which makes it too sure of itself. We
# train it on one third of the rows, repair it on the second, and judge it on the third.

# %%
import jax
import numpy as np
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

from jaxprob import bootstrap, calibration, plots

key = jax.random.key(0)
x, y = make_classification(12_000, 30, n_informative=4, n_redundant=20, random_state=0)
train, held, test = np.split(np.arange(12_000), 3)
probs = GaussianNB().fit(x[train], y[train]).predict_proba(x)[:, 1]

ax = plots.calibration.reliability_diagram(calibration.reliability_curve(probs[test], y[test], 10))

# %% [markdown]
# Honest forecasts would follow the dashed line. These are too extreme at both ends, and the bars
# show that most of them are at the ends.
#
# The ECE is the mean gap from the line. Even honest forecasts show some gap, so the test compares
# this one with outcomes simulated from the forecasts themselves. It is far above that noise floor.

# %%
calibration.calibration_test(key, probs[test], y[test])

# %% [markdown]
# ## Repair it
#
# `fit` tries several repairs by cross-validation, and keeps the simplest that is about as good as
# any. It would leave an honest model alone.

# %%
repair = calibration.fit(probs[held], y[held], from_probs=True)
repaired = repair.predict(probs[test])
repair

# %%
ax = plots.calibration.reliability_diagram(calibration.reliability_curve(repaired, y[test], 10))

# %% [markdown]
# The points now follow the line, and the ECE is about what chance alone would give. The Brier score
# falls too, with an interval well clear of zero:

# %%
before, after = (calibration.brier_score(p, y[test], per_row=True) for p in (probs[test], repaired))
bootstrap.difference(key, after, before)

# %% [markdown]
# A repair holds for data like those it was fitted on. `calibration.drift_monitor` tells you when
# that stops. More: [calibration](../docs/calibration.md).
