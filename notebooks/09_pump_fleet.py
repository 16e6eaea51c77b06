# %% [markdown]
# # Which pumps should we service this week?
#
# A fleet is a folder of three tables: assets, hourly sensor readings and the maintenance log. This
# one is simulated. A service costs 1,000 and a failure 10,000.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import polars as pl

from jaxprob import fleet, plots, report

pl.Config(fmt_str_lengths=200, float_precision=3)
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
fleet.simulate(num_assets=100, num_stations=10, weeks=90, process="shocks").write(folder)
data = fleet.load(folder)
data

# %% [markdown]
# ## From sensors to a list
#
# `run` learns what wear looks like from the failures, fits the risk, checks itself and plans.

# %%
review = fleet.run(data)
review

# %% [markdown]
# Behind each line is a filter that follows the pump's wear through the noise, once load and season
# are taken out. These are the first two pumps in the plan. Some failures give no warning, so their
# risk is judged from age, model and station.

# %%
_, axes = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
for ax, asset in zip(axes, review.plan["asset"], strict=False):
    plots.fleet.history(review, asset, ax=ax).set_xlabel(asset)

# %% [markdown]
# ## Why stop there?
#
# A pump is listed while servicing it now is cheaper in the long run than deciding again next week.
# Past the red dot, each further service wastes more life than it removes risk.

# %%
ax = plots.fleet.cost_curve(review)

# %% [markdown]
# ## Should we believe it?
#
# A model fitted without the last quarter of the history forecast each of its weeks. A lower log
# loss is better, and `caught` counts the failures among each forecast's riskiest 5%.

# %%
review.backtest.scores

# %%
pl.DataFrame(review.checks)

# %% [markdown]
# The planner's page has all of this. Open `output/fleet.html`.

# %%
Path("output").mkdir(exist_ok=True)
_ = Path("output/fleet.html").write_text(report.fleet_page(review), encoding="utf-8")

# %% [markdown]
# ## Every week after
#
# `update` takes in the new rows, refits when that is due, logs each decision and watches for drift.
# Here it replays the last three weeks, in which the simulated crew did not follow its advice.

# %%
for monday in ("2025-09-08", "2025-09-15", "2025-09-22"):
    week = fleet.update(folder, folder / "log.sqlite", as_of=monday)
    print(monday, "service", week.plan.filter(action="service")["asset"].to_list())
pl.DataFrame(week.checks)

# %% [markdown]
# More: [the planner](../docs/fleet.md), [your own data](../docs/fleet-data.md),
# [weekly operation](../docs/fleet-operation.md).
