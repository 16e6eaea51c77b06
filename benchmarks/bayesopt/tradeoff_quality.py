"""Several objectives, mixtures and conditions: `python -m benchmarks.bayesopt.tradeoff_quality`.

The parts are `fronts`, `mixtures` and `conditions`. The peers take about 12 minutes, once. Times
are CPU times, so run it on one core: `taskset -c 1`.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np
from scipy import stats

from benchmarks.bayesopt import cached_run, tradeoffs
from benchmarks.harness import ROOT, peer_python, print_table
from jaxprob import bayesopt

SEEDS = range(3)


def peer_runs(peer, name):
    paths = [cached_run(peer, name, seed) for seed in SEEDS]
    if not all(path.exists() for path in paths):
        module = "benchmarks.bayesopt.tradeoff_peers"
        command = [peer_python("bayesopt"), "-m", module, str(len(SEEDS))]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return [json.loads(path.read_text()) for path in paths]


def study(objective, problem, seed, **options):
    """Our points, and the seconds for each suggestion that a model made."""
    space = {f"x{i}": bayesopt.Real(0, 1) for i in range(problem.size)}
    start = time.process_time()
    result = bayesopt.minimize(
        lambda p: objective(np.array(list(p.values()))), space, problem.budget, seed, **options
    )
    guided = sum(not np.isnan(trial.expected_improvement) for trial in result.trials)
    points = [list(trial.params.values()) for trial in result.trials]
    return {"points": points, "seconds": (time.process_time() - start) / guided}


def our_front(problem, seed, *, told=False):
    names = [f"f{i}" for i in range(len(problem.reference))]

    def objective(x):
        values = dict(zip(names, problem.objectives(x), strict=True))
        return values, [problem.constraint(x)] if problem.constraint else []

    reference = dict(zip(names, problem.reference, strict=True)) if told else None
    directions = dict.fromkeys(names, "min")
    return study(objective, problem, seed, objectives=directions, reference=reference)


def our_mixture(problem, seed):
    whole = bayesopt.Linear({f"x{i}": 1 for i in range(problem.size)}, low=1, high=1)
    return study(problem.regret, problem, seed, subject_to=[whole])


def print_with_mean(rows):
    print_table(rows)
    for column in ("ratio", "with the reference"):
        if column in rows[0]:
            print(f"Geometric mean, {column}: {stats.gmean([row[column] for row in rows]):.3g}")


def fronts():
    """The mean share of the true hypervolume that is missed, and the median time."""
    quality, speed = [], []
    for name, problem in tradeoffs.tradeoffs().items():
        runs = {peer: peer_runs(peer, name) for peer in ("Optuna", "BoTorch")}
        runs["jaxprob"] = [our_front(problem, seed) for seed in SEEDS]
        missed = {
            who: np.mean([tradeoffs.shortfall(problem, run["points"]) for run in own])
            for who, own in runs.items()
        }
        times = {who: 1e3 * np.median([r["seconds"] for r in own]) for who, own in runs.items()}
        for rows, found in ((quality, missed), (speed, times)):
            ratio = found["jaxprob"] / min(found["Optuna"], found["BoTorch"])
            rows.append({"problem": name} | found | {"ratio": ratio})
        told = [our_front(problem, seed, told=True)["points"] for seed in SEEDS]
        informed = np.mean([tradeoffs.shortfall(problem, points) for points in told])
        quality[-1]["with the reference"] = informed / min(missed["Optuna"], missed["BoTorch"])
        speed[-1]["first study"] = 1e3 * runs["jaxprob"][0]["seconds"]
    print_with_mean(quality)
    print_with_mean(speed)


def mixtures():
    """The mean regret."""
    rows = []
    for name in tradeoffs.mixtures(0):
        problems = [tradeoffs.mixtures(seed)[name] for seed in SEEDS]
        runs = {"BoTorch": peer_runs("BoTorch", name), "jaxprob": map(our_mixture, problems, SEEDS)}
        regrets = {
            who: np.mean(
                [
                    min(map(problem.regret, np.array(run["points"])))
                    for problem, run in zip(problems, own, strict=True)
                ]
            )
            for who, own in runs.items()
        }
        rows.append(
            {"mixture": name} | regrets | {"ratio": regrets["jaxprob"] / regrets["BoTorch"]}
        )
    print_with_mean(rows)


def conditions(seeds=range(5), budget=50):
    """The median regret, with each space declared by `when`."""
    import optuna

    from benchmarks.bayesopt import hard_cases

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for objective, space in hard_cases.DECLARED.items():
        regrets = {"TPE": [], "jaxprob": []}
        for seed in seeds:
            peer = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
            peer.optimize(objective, budget)
            regrets["TPE"].append(peer.best_value)
            result = bayesopt.minimize(
                lambda p, f=objective: f(optuna.trial.FixedTrial(p)), space, budget, seed
            )
            regrets["jaxprob"].append(result.best_value)
        medians = {who: np.median(values) for who, values in regrets.items()}
        ratio = medians["jaxprob"] / medians["TPE"]
        rows.append({"space": objective.__name__} | medians | {"ratio": ratio})
    print_table(rows)


if __name__ == "__main__":
    for part in (fronts, mixtures, conditions):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
