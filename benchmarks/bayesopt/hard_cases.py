"""Noise, penalties and conditional spaces: `python -m benchmarks.bayesopt.hard_cases [PART]`."""

import sys

import numpy as np
import optuna

from benchmarks.bayesopt import ours, problems
from jaxprob import bayesopt
from jaxprob.bayesopt import Categorical, Integer, Real
from jaxprob.bayesopt.optuna import Sampler


def noisy_study(space, truth, noise, seed):
    """The best value's error in units of the noise, whether its interval covers, and its truth."""
    rng, optimizer = np.random.default_rng(seed), bayesopt.Optimizer(space, seed, noisy=True)
    for _ in range(10):
        for params in optimizer.ask_batch(5):
            optimizer.tell(params, truth(params) + noise * rng.normal())
    result = optimizer.result()
    estimate, true = optimizer.predict([result.best_params]), truth(result.best_params)
    return (result.best_value - true) / noise, estimate.low[0] <= true <= estimate.high[0], true


def noise(seeds=range(200, 220)):
    cases = []
    for name, levels in {"direct arylation": (5, 15), "crossed barrel": (3,)}.items():
        table = problems.tables()[name]
        pool = bayesopt.Pool([dict(zip(table.space, row, strict=True)) for row in table.rows])
        losses = dict(zip(table.rows, table.losses, strict=True))
        cases += [(name, pool, lambda p, at=losses: at[tuple(p.values())], x) for x in levels]
    for name, levels in {"Branin-2": (5,), "noisy Hartmann-3": (0.1, 0.5)}.items():
        problem = problems.functions(0)[name]
        space = ours.space_of(problem)
        cases += [(name, space, lambda p, f=problem: f.regret([*p.values()]), x) for x in levels]
    wide = problems.functions(0)["Goldstein-Price-2"]
    cases += [("Goldstein-Price-2", ours.space_of(wide), lambda p: wide.regret([*p.values()]), 5)]
    for name, space, truth, level in cases:
        runs = [noisy_study(space, truth, level, seed) for seed in seeds]
        bias, covered, true = np.mean(runs, axis=0)
        print(f"{name}, noise {level}: bias {bias:.2f} sd, {covered:.0%} covered, true {true:.3g}")


def penalties(seeds=6):
    space = {"x": bayesopt.Real(-2, 2), "y": bayesopt.Real(-2, 2)}
    for penalty in (np.nan, 1e3, 1e4, 1e6, 1e100):

        def bowl(p, penalty=penalty):
            invalid = p["x"] + p["y"] > 1.2 or p["x"] < -1.5
            return penalty if invalid else (p["x"] - 0.5) ** 2 + (p["y"] + 0.3) ** 2

        bests = [bayesopt.minimize(bowl, space, 25, seed).best_value for seed in range(seeds)]
        print(f"penalty {penalty:g}: median best {np.median(bests):.2g}, worst {max(bests):.2g}")


def three_families(trial):
    """Each family has its own parameters, and the best has the most."""
    family = trial.suggest_categorical("family", ["a", "b", "c"])
    size, floor = {"a": (1, 2.0), "b": (2, 1.0), "c": (3, 0.0)}[family]
    x = [trial.suggest_float(f"{family}{i}", -3, 3) for i in range(size)]
    return floor + sum((value - 1 + i) ** 2 for i, value in enumerate(x))


def layers(trial):
    """A width for each layer, a shared rate, and a momentum for one optimiser."""
    depth = trial.suggest_int("depth", 1, 3)
    widths = np.log2([trial.suggest_int(f"width{i}", 4, 256, log=True) for i in range(depth)])
    loss = abs(depth - 2) / 2 + np.mean((widths - [6, 4, 5][:depth]) ** 2) / 4
    loss += (np.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) + 3) ** 2 / 2
    if trial.suggest_categorical("optimiser", ["adam", "sgd"]) == "sgd":
        return loss + 5 * (trial.suggest_float("momentum", 0, 1) - 0.8) ** 2
    return loss + 0.3


def nested(trial):
    """A choice that opens another choice, which opens a number."""
    if trial.suggest_categorical("model", ["forest", "svm"]) == "forest":
        return 0.5 + (trial.suggest_int("depth", 1, 30) - 12) ** 2 / 100
    loss = (np.log10(trial.suggest_float("C", 1e-3, 1e3, log=True)) - 1) ** 2 / 3
    if trial.suggest_categorical("kernel", ["linear", "rbf"]) == "linear":
        return loss + 0.8
    return loss + (np.log10(trial.suggest_float("gamma", 1e-4, 10, log=True)) + 2) ** 2 / 2


DECLARED = {
    three_families: {"family": Categorical(["a", "b", "c"])}
    | {n: Real(-3, 3, when={"family": n[0]}) for n in ("a0", "b0", "b1", "c0", "c1", "c2")},
    layers: {
        "depth": Integer(1, 3),
        **{f"width{i}": Integer(4, 256, True, when={"depth": range(i + 1, 4)}) for i in range(3)},
        "rate": Real(1e-5, 1, log=True),
        "optimiser": Categorical(["adam", "sgd"]),
        "momentum": Real(0, 1, when={"optimiser": "sgd"}),
    },
    nested: {
        "model": Categorical(["forest", "svm"]),
        "depth": Integer(1, 30, when={"model": "forest"}),
        "C": Real(1e-3, 1e3, log=True, when={"model": "svm"}),
        "kernel": Categorical(["linear", "rbf"], when={"model": "svm"}),
        "gamma": Real(1e-4, 10, log=True, when={"kernel": "rbf"}),
    },
}
"""The same spaces, for `bayesopt.minimize`."""


def widened(trial):
    """The range grows after 15 trials, as when a study is resumed."""
    high = 1 if trial.number < 15 else 5
    return sum((trial.suggest_float(name, -high, high) - 2.5) ** 2 for name in "xyz")


def conditional(seeds=10):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for objective in (three_families, layers, nested, widened):
        for kind in (Sampler, optuna.samplers.TPESampler):
            bests = []
            for seed in range(seeds):
                study = optuna.create_study(sampler=kind(seed=seed))
                study.optimize(objective, 50)
                bests.append(study.best_value)
            median, mean = np.median(bests), np.mean(bests)
            print(f"{objective.__name__}, {kind.__name__}: median {median:.2g}, mean {mean:.2g}")


if __name__ == "__main__":
    for part in (noise, penalties, conditional):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
