"""Search quality beside the peers, over 10 seeds: `python -m benchmarks.bayesopt.quality [PART]`.

The parts are `functions`, `tables` and `strategies`. The peers take about 25 minutes, once.
"""

import json
import os
import subprocess
import sys

import numpy as np

from benchmarks.bayesopt import cached_run, ours, problems
from benchmarks.harness import ROOT, peer_python, print_table

SEEDS, PEERS = range(10), ("Optuna", "BoTorch")
FLOOR = 0.01
"""Ratios are floored here for the second mean, so that no one function can carry it."""


def peer_traces(peer, name):
    paths = [cached_run(peer, name, seed) for seed in SEEDS]
    if not all(path.exists() for path in paths):
        command = [peer_python("bayesopt"), "-m", "benchmarks.bayesopt.peers", str(len(SEEDS))]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return [json.loads(path.read_text())["trace"] for path in paths]


def median_regret(traces):
    return float(np.median([min(trace) for trace in traces]))


def our_regret(name, seeds=SEEDS, **options):
    return median_regret(ours.on_function(problems.functions(s)[name], s, **options) for s in seeds)


def functions():
    rows = []
    for name, problem in problems.functions(0).items():
        peers = {peer: median_regret(peer_traces(peer, name)) for peer in PEERS}
        own = our_regret(name)
        ratio = own / min(peers.values())
        rows.append(
            {"function": name, "trials": problem.budget, **peers, "jaxprob": own, "ratio": ratio}
        )
    print_table(rows)
    for floor in (0, FLOOR):
        logs = np.log([max(row["ratio"], floor) for row in rows])
        print(f"Geometric mean of the ratios, floored at {floor}: {np.exp(logs.mean()):.3g}")


def tables():
    """Regret is scaled so that the best row is 0 and the median row is 1."""
    final, running, published = [], [], []
    for name, table in problems.tables().items():
        runs = {peer: peer_traces(peer, name) for peer in PEERS}
        runs["jaxprob"] = [ours.on_table(table, seed) for seed in SEEDS]
        losses, best = {k: table.losses[np.array(v)] for k, v in runs.items()}, table.losses.min()
        regrets = {
            k: (np.minimum.accumulate(v, axis=1) - best) / (np.median(table.losses) - best)
            for k, v in losses.items()
        }
        final.append({"final regret": name} | {k: v[:, -1].mean() for k, v in regrets.items()})
        running.append(
            {"mean from trial 10": name} | {k: v[:, 9:].mean() for k, v in regrets.items()}
        )
        if name == "direct arylation":
            yields = {k: -v.min(axis=1).mean() for k, v in losses.items()}
            published.append({"measure": "arylation, best yield", "published": 97.5} | yields)
        if name == "crossed barrel":
            found = {
                k: (v <= np.sort(table.losses)[29]).sum(axis=1).mean() for k, v in losses.items()
            }
            published.append({"measure": "barrel, of the top 30", "published": 17.7} | found)
    for rows in (final, running):
        title, *methods = rows[0]
        print_table([*rows, {title: "mean"} | {m: np.mean([r[m] for r in rows]) for m in methods}])
    print_table(published)


def strategies():
    names = ["auto", "global", "trust_region", "additive", "embedding"]
    wide = [name for name, problem in problems.functions(0).items() if len(problem.space) > 20]
    print_table(
        [{"function": n} | {s: our_regret(n, range(5), strategy=s) for s in names} for n in wide]
    )


if __name__ == "__main__":
    parts = {"functions": functions, "tables": tables, "strategies": strategies}
    for part in sys.argv[1:] or parts:
        parts[part]()
