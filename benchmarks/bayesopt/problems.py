"""The test problems, in NumPy alone so that the peers' environment can import them.

A space maps each name to `("real" | "log" | "int", low, high)` or `("choice", options)`.
"""

import csv
import gzip
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.harness import DATA


class Function(NamedTuple):
    space: dict
    regret: Callable  # The noise-free value above the minimum, from a list of parameter values.
    budget: int
    noise: float = 0.0


class Table(NamedTuple):
    space: dict
    rows: list
    losses: np.ndarray
    budget: int
    batch: int = 1


def branin(x):
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10 - 5 / (4 * np.pi)


def goldstein_price(x):
    a, b = x
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a * a - 14 * b + 6 * a * b + 3 * b * b)
    second = 18 - 32 * a + 12 * a * a + 48 * b - 36 * a * b + 27 * b * b
    return first * (30 + (2 * a - 3 * b) ** 2 * second) - 3


def _wells(x, widths, centres):
    distances = (np.array(widths) * (x - 1e-4 * np.array(centres)) ** 2).sum(axis=1)
    return np.array([1, 1.2, 3, 3.2]) @ np.exp(-distances)


def hartmann3(x):
    widths = [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    return 3.86277978733 - _wells(x, widths, centres)


def hartmann6(x):
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return 3.32236801142 - _wells(x, widths, centres)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ackley(x):
    ripple = np.exp(np.mean(np.cos(2 * np.pi * x)))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - ripple


def levy(x):
    w = x / 4
    inner = np.sum(w[:-1] ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    return np.sin(np.pi * w[0]) ** 2 + inner + w[-1] ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def tuning(values):
    """Shaped like a network's validation loss: the best rate depends on the other choices."""
    rate, dropout, momentum, depth, solver, activation = values
    best_rate, solver_cost = {"sgd": (-1.3, 0.1), "adam": (-3.2, 0), "rms": (-3.8, 0.25)}[solver]
    cost = solver_cost + {"relu": 0.08, "tanh": 0.4, "gelu": 0, "elu": 0.2}[activation]
    miss = np.log10(rate) - best_rate + 0.1 * (depth - 9)
    shape = 2 * (dropout - 0.02 * depth) ** 2 + (momentum - 0.8) ** 2 + np.log(depth / 9) ** 2 / 4
    return cost + np.log1p(miss**2) + shape


def on_box(function, bounds, budget, *, shift=0.0, noise=0.0):
    space = {f"x{i}": ("real", low, high) for i, (low, high) in enumerate(bounds)}
    return Function(space, lambda x: float(function(np.array(x) - shift)), budget, noise)


def functions(seed):
    """Functions whose minimum is at the origin are moved by 20% to 70% of the half-width."""
    rng = np.random.default_rng([seed, 1])

    def moved(function, size, half, budget):
        shift = half * rng.uniform(0.2, 0.7, size) * rng.choice([-1, 1], size)
        return on_box(function, [(-half, half)] * size, budget, shift=shift)

    rotation = np.linalg.qr(rng.normal(size=(24, 24)))[0]
    active = rng.permutation(50)[:3]
    mixed = {
        "rate": ("log", 1e-5, 1.0),
        "dropout": ("real", 0.0, 0.8),
        "momentum": ("real", 0.0, 1.0),
        "depth": ("int", 1, 12),
        "solver": ("choice", ["sgd", "adam", "rms"]),
        "activation": ("choice", ["relu", "tanh", "gelu", "elu"]),
    }
    return {
        "Branin-2": on_box(branin, [(-5, 10), (0, 15)], 30),
        "Goldstein-Price-2": on_box(goldstein_price, [(-2, 2)] * 2, 35),
        "noisy Hartmann-3": on_box(hartmann3, [(0, 1)] * 3, 40, noise=0.1),
        "Rosenbrock-4": on_box(rosenbrock, [(-5, 10)] * 4, 50),
        "Ackley-5": moved(ackley, 5, 32.768, 50),
        "Hartmann-6": on_box(hartmann6, [(0, 1)] * 6, 60),
        "mixed tuning-6": Function(mixed, tuning, 30),
        "Levy-10": moved(levy, 10, 10, 50),
        "rotated ellipsoid-24": moved(
            lambda x: np.logspace(0, 2, 24) @ (rotation @ x) ** 2, 24, 5, 40
        ),
        "Hartmann-3 in 50": on_box(lambda x: hartmann3(x[active]), [(0, 1)] * 50, 40),
    }


def _table(file, kinds, outcome, sign, budget, batch=1):
    """Read a table, averaging the distinct outcomes of repeated rows as the authors do."""
    outcomes = {}
    with gzip.open(DATA / file, "rt") as text:
        for line in csv.DictReader(text):
            row = tuple(line[n] if k == "choice" else float(line[n]) for n, k in kinds.items())
            outcomes.setdefault(row, set()).add(float(line[outcome]))
    space = {
        name: (kind, sorted(set(column))) if kind == "choice" else (kind, min(column), max(column))
        for (name, kind), column in zip(kinds.items(), zip(*outcomes, strict=True), strict=True)
    }
    losses = np.array([sign * np.mean(sorted(values)) for values in outcomes.values()])
    return Table(space, list(outcomes), losses, budget, batch)


def tables():
    reaction = dict.fromkeys(["Base_SMILES", "Ligand_SMILES", "Solvent_SMILES"], "choice")
    reaction |= {"Concentration": "real", "Temp_C": "real"}
    barrel = dict.fromkeys(["n", "theta", "r", "t"], "real")
    blend = {f"{part} content (%)": "real" for part in ["P3HT", "D1", "D2", "D6", "D8"]}
    lda = {"kappa": "real", "tau": "log", "batch_size": "log"}
    svm = {"C": "log", "alpha": "log", "epsilon": "log"}
    return {
        "direct arylation": _table(
            "bo_reactions/direct_arylation.csv.gz", reaction, "yield", -1, 30, batch=5
        ),
        "crossed barrel": _table(
            "bo_materials/crossed_barrel.csv.gz", barrel, "toughness", -1, 100
        ),
        "P3HT": _table("bo_materials/p3ht.csv.gz", blend, "Conductivity (measured) (S/cm)", -1, 40),
        "LDA": _table("bo_snoek_grids/lda.csv.gz", lda, "perplexity", 1, 25),
        "SVM": _table("bo_snoek_grids/svm.csv.gz", svm, "error", 1, 25),
    }


def observed(problem, seed):
    """A noisy objective of a list of values, and the list that records each call's true regret."""
    rng, regrets = np.random.default_rng([seed, 2]), []

    def objective(values):
        regrets.append(float(problem.regret(values)))
        return regrets[-1] + problem.noise * rng.normal()

    return objective, regrets
