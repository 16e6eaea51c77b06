"""What each policy costs in closed loop: python -m benchmarks.fleet_closed_loop [FIRST_SEED].

Every policy takes over the same fleets after 78 weeks of history, and meets the same luck. The
default sees only that history. Each rival's threshold is tuned on the very runs that score it.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxprob.fleet.timeline import build_timeline
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.harness import print_table
from jaxprob import fleet
from jaxprob.fleet.simulation import policies, run_policy

YEARS, FLEETS, RATIOS = 4, 2, (5, 10, 30)
SPANS = np.array([3.0, 7.0, 21.0, 60.0])[:, None, None]


def remember(means, excess, renewed):
    return jnp.where(renewed[:, None], 0, means + (excess - means) / SPANS)


def features(means, state, age):
    rolling = jnp.concatenate([state.excess, *means, *(means[:-1] - means[1:])], axis=1)
    return jnp.column_stack([rolling, jnp.nan_to_num(state.stress), age])


def boosted(model, data):
    """Regularised boosting on rolling means of the same cleaned readings, evaluated in JAX."""
    timeline = build_timeline(data, data.moment(None), model.health.row_rules)
    means, rows = jnp.zeros((len(SPANS), data.assets.height, 2)), []
    for t, (state, _) in enumerate(model.health.follow(timeline)):
        means = remember(means, state.excess, timeline.renewed[t])
        rows.append(features(means, state, timeline.age[t]))
    x, y = np.concatenate(rows[:-8]), (timeline.lives().steps_to_failure[1:-7] < 7).ravel()
    trees = HistGradientBoostingClassifier(
        learning_rate=0.05, max_iter=120, max_depth=3, min_samples_leaf=100, l2_regularization=30,
        max_features=0.5, early_stopping=False, random_state=0,
    ).fit(x, y)  # fmt: skip
    nodes = np.stack([np.resize(tree.nodes, 15) for (tree,) in trees._predictors])
    column = {name: jnp.asarray(nodes[name].astype(float)) for name in nodes.dtype.names}

    def risk(x):
        tree, at = jnp.arange(len(nodes)), jnp.zeros((len(x), len(nodes)), int)
        for _ in range(3):
            node = {name: values[tree, at] for name, values in column.items()}
            value = jnp.take_along_axis(x, node["feature_idx"].astype(int), axis=1)
            child = jnp.where(value <= node["num_threshold"], node["left"], node["right"])
            at = jnp.where(node["is_leaf"] > 0, at, child.astype(int))
        return jax.nn.sigmoid(column["value"][tree, at].sum(1) + trees._baseline_prediction.item())

    np.testing.assert_allclose(risk(x[::500]), trees.predict_proba(x[::500])[:, 1], atol=0.01)

    def build(threshold):
        def policy(memory, day):
            (before, means), health, idle = memory, model.health, jnp.zeros_like(day.failed)
            readings = policies.daily_means(health, day)
            seen = health.step(before, readings, day.failed, idle)[0]
            x = features(remember(means, seen.excess, day.failed), seen, day.age)
            chosen = policies.is_sunday(day) & (risk(x) > threshold)
            after = health.step(before, readings, day.failed | chosen, idle)[0]
            return (after, remember(means, after.excess, day.failed | chosen)), chosen

        return policy, (state, means)

    return build


def trial(process, seed):
    """Failures and services a year, for each policy and each of its settings."""
    history = fleet.simulate(seed=seed, weeks=78, process=process)
    with tempfile.TemporaryDirectory() as folder:
        history.write(folder)
        data = fleet.load(folder)
    model = fleet.fit(data)
    weekly, risk_above = policies.weekly(model, data), policies.risk_above(model, data)

    def counts(build, settings):
        @jax.jit
        def run(setting):
            world = history.plant, history.world
            _, past = run_policy(
                jax.random.key(seed), *world, *build(setting), num_days=364 * YEARS
            )
            return jnp.array([past.seen.failed.sum(), past.serviced.sum()]) / YEARS

        return np.array([run(float(setting)) for setting in settings])

    def planned(ratio):
        costs = data.config.costs.model_copy(update={"service": 1, "failure": ratio})
        priced = replace(data, config=data.config.model_copy(update={"costs": costs}))
        choose = policies.as_planned(model, priced)
        return counts(lambda _: weekly(choose), [0])[0]

    return {
        "default": np.array([planned(ratio) for ratio in RATIOS]),
        "one-week rule": counts(lambda p: weekly(risk_above(p)), [1 / r for r in RATIOS]),
        "best interval": counts(policies.fixed_interval, [90, 130, 180, 250, 350, 500, 1e9]),
        "best alarm": counts(
            lambda level: weekly(lambda state, _: state.excess[:, 0] > level),
            [1.5, 2, 2.5, 3, 4, 5],
        ),
        "best boosting": counts(
            boosted(model, data), [0.005, 0.007, 0.01, 0.014, 0.02, 0.03, 0.05]
        ),
    }


def main(first_seed=0):
    rows = []
    for process in ("crack", "shocks"):
        counts = defaultdict(float)
        for seed in range(int(first_seed), int(first_seed) + FLEETS):
            for name, result in trial(process, seed).items():
                counts[name] += result / FLEETS
        for i, ratio in enumerate(RATIOS):
            costs = {name: result @ [ratio, 1] for name, result in counts.items()}
            best = {k: round(c.min() if "best" in k else c[i]) for k, c in costs.items()}
            rows.append({"damage": process, "failure / service": ratio} | best)
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
