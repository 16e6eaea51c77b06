# %% [markdown]
# # Which patients should be referred?
#
# The pump planner's pattern suits other problems too: estimate a risk, check it, turn it into an
# action by its costs, and measure the result.
#
# The data are Wolberg, Street and Mangasarian's 569 breast masses from Wisconsin, which come with
# scikit-learn. We keep four weak measurements so that there is doubt to manage. The costs are made
# up, and this is no clinical advice.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

from jaxprob import bootstrap, calibration, conformal, decision, plots
from jaxprob.sklearn import CalibratedClassifier, ConformalClassifier

masses = load_breast_cancer(as_frame=True)
features = masses.data[["mean texture", "worst texture", "mean concavity", "worst compactness"]]
diagnosis = masses.target_names[masses.target]
x, new_x, y, new_y = train_test_split(features, diagnosis, test_size=0.4, random_state=0)
malignant = new_y == "malignant"

# %% [markdown]
# ## A risk, and a check
#
# The wrapper repairs the model's probabilities on out-of-fold predictions.

# %%
model = CalibratedClassifier(GaussianNB()).fit(x, y)
risk = model.predict_proba(new_x)[:, 1]  # The columns are model.classes_: benign, malignant.
raw_risk = model.estimator_.predict_proba(new_x)[:, 1]

ax = plots.calibration.reliability_diagram(
    calibration.reliability_curve(raw_risk, malignant, 5), label="raw", counts=False
)
ax = plots.calibration.reliability_diagram(
    calibration.reliability_curve(risk, malignant, 5), label="repaired", ax=ax
)

# %% [markdown]
# The raw model is too sure at both ends: those that it calls safe are malignant more often than it
# says. The middle bins hold few patients, as their long bars show.
#
# ## A decision
#
# Say that a referral costs 1, and a missed cancer 10. It then pays to act from a risk of 10%, long
# before "malignant" is the likelier label. That rule is only as good as the risks that it is given.

# %%
actions = {
    "the likelier label": risk > 0.5,
    "everyone": np.ones_like(malignant),
    "by raw risk": decision.one_step_saving(raw_risk, action_cost=1, event_cost=10) > 0,
    "by repaired risk": decision.one_step_saving(risk, action_cost=1, event_cost=10) > 0,
}
costs = {name: np.where(refer, 1.0, 10.0 * malignant) for name, refer in actions.items()}

key = jax.random.key(0)
ax = plots.bootstrap.intervals({name: bootstrap.interval(key, c) for name, c in costs.items()})
ax.set_xlabel("Cost for each new patient, with 95% interval")
bootstrap.difference(key, costs["by repaired risk"], costs["the likelier label"])

# %% [markdown]
# The paired difference is below zero: acting on the costs beats acting on the likelier label.
#
# ## A guarantee, in place of costs
#
# If no one will name the costs, ask for sets of labels that hold the truth for 95% of *each* class.
# A set with both labels means "cannot tell".

# %%
cautious = ConformalClassifier(GaussianNB(), alpha=0.05, by_class=True, holdout=0.5).fit(x, y)
report = conformal.evaluate_sets(cautious.predict_set(new_x), new_y, classes=cautious.classes_)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
plots.conformal.coverage(report.by_class, 0.05, xlabel="True diagnosis", ax=left)
plots.conformal.set_sizes(report.by_size, ax=right)
plt.show()

# %% [markdown]
# The promise is an average over calibration sets, and with so few patients one set can be several
# points off. It also holds only for patients like these.
# More: [scikit-learn](../docs/sklearn.md), [decisions](../docs/decision.md).
