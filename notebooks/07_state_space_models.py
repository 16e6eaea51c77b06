# %% [markdown]
# # What is going on behind these noisy readings?
#
# ## A state that jumps
#
# Twenty machines switch among three regimes, and we see only each day's count of alarms. A hidden
# Markov model learns the regimes without labels. The true rates are 1, 5 and 12.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxprob import plots
from jaxprob.statespace import hmm, kalman

key = jax.random.key(0)
moves = np.array([[0.94, 0.05, 0.01], [0.04, 0.92, 0.04], [0.02, 0.06, 0.92]])
world = hmm.HMM(np.full(3, 1 / 3), moves, hmm.Poisson(np.array([[1.0], [5.0], [12.0]])))
_, alarms = world.sample(key, (20, 150))  # (series, time, features)

fitted = hmm.fit(key, alarms, num_states=3, emission="poisson")
fitted.means.ravel()

# %% [markdown]
# The colours are the regimes' probabilities for one machine. The *filter* knows only the days so
# far, so it wavers at each odd count. The *smoother* has hindsight and is cleaner. Decide with the
# first and explain with the second: a backtest on smoothed states cheats.

# %%
_, (top, bottom) = plt.subplots(2, figsize=(9, 5), layout="constrained")
plots.statespace.regimes(alarms[0], fitted.filter(alarms).probs[0], ax=top)
plots.statespace.regimes(alarms[0], fitted.smooth(alarms).probs[0], ax=bottom)
top.set(xlabel="", ylabel="Alarms; filtered")
bottom.set(xlabel="Day", ylabel="Alarms; smoothed")
plt.show()

# %% [markdown]
# ## A state that drifts
#
# A level wanders with variance 1 a step, and is read with noise of variance 9. The sensor is off
# for 30 steps, which NaN marks. The Kalman fit estimates both variances.

# %%
_, readings = kalman.sample(key, kalman.local_level(1.0, 9.0, initial_variance=1.0), (250,))
readings = readings.at[120:150].set(np.nan)
level = kalman.fit_local_level(readings).model
level.transition_cov.item(), level.emission_cov.item()

# %% [markdown]
# In the gap the filter's doubt grows until the next reading. The smoother knows both ends, so its
# doubt is greatest in the middle.

# %%
_, axes = plt.subplots(2, figsize=(9, 5), sharey=True, layout="constrained")
for ax, method in zip(axes, (kalman.filter, kalman.smooth), strict=True):
    state = method(level, readings)
    plots.statespace.track(readings, state.means, state.covs, ax=ax).set_ylabel(method.__name__)

# %% [markdown]
# More, with particle filters and online steps: [state-space models](../docs/statespace.md).
