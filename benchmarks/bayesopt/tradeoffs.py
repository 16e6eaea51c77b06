"""Problems with several objectives, and mixtures, in NumPy alone. All are minimised on [0, 1]."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.bayesopt.problems import branin, hartmann6


class Tradeoff(NamedTuple):
    objectives: Callable
    size: int
    reference: tuple
    best: float  # The hypervolume of the true front.
    constraint: Callable | None = None
    budget: int = 30


class Mixture(NamedTuple):
    regret: Callable  # Of shares that sum to 1.
    size: int
    budget: int = 25


def branin_currin(x):
    first, second = x[0], max(x[1], 1e-12)
    ratio = np.polyval([2300, 1900, 2092, 60], first) / np.polyval([100, 500, 4, 20], first)
    currin = (1 - np.exp(-1 / (2 * second))) * ratio
    return branin([15 * x[0] - 5, 15 * x[1]]) + 5 / (4 * np.pi), currin


def disk(x):
    return (15 * x[0] - 7.5) ** 2 + (15 * x[1] - 7.5) ** 2 - 50


def zdt3(x):
    """Zitzler, Deb and Thiele (2000): a front in five pieces."""
    g = 1 + 9 * np.mean(x[1:])
    return x[0], g * (1 - np.sqrt(x[0] / g) - x[0] / g * np.sin(10 * np.pi * x[0]))


def dtlz2(x):
    """Deb et al. (2005): the front is an eighth of the unit sphere."""
    radius, (up, across) = 1 + np.sum((x[2:] - 0.5) ** 2), x[:2] * np.pi / 2
    return radius * np.array([np.cos(up) * np.cos(across), np.cos(up) * np.sin(across), np.sin(up)])


def vehicle(x):
    """Liao et al. (2008): a car's mass, its deceleration in a crash, and the cabin's intrusion."""
    a, b, c, d, e = 1 + 2 * x
    mass = 1640.2823 + 2.3573285 * a + 2.3220035 * b + 4.5688768 * c + 7.7213633 * d + 4.4559504 * e
    braking = 6.5856 + 1.15 * a - 1.0427 * b + 0.9738 * c + 0.8364 * d - 0.3695 * a * d
    braking += 0.0861 * a * e + 0.3628 * b * d - 0.1106 * a**2 - 0.3437 * c**2 + 0.1764 * d**2
    intrusion = -0.0551 + 0.0181 * a + 0.1024 * b + 0.0421 * c - 0.0073 * a * b + 0.024 * b * c
    intrusion += -0.0118 * b * d - 0.0204 * c * d - 0.008 * c * e - 0.0241 * b**2 + 0.0109 * d**2
    return mass, braking, intrusion


def truss(x):
    """The four-bar truss of Cheng and Li (1999): its volume and its displacement."""
    root = np.sqrt(2)
    low = np.array([1, root, root, 1])
    a, b, c, d = low + x * (3 - low)
    return 200 * (2 * a + root * b + np.sqrt(c) + d), 0.02 * (1 / a + root / b - root / c + 1 / d)


def hypervolume(points, reference):
    """Exact, by slices along the last objective."""
    points = np.reshape(points, (-1, len(reference)))
    points = points[(points < reference).all(axis=1)]
    if not len(points):
        return 0.0
    points = points[points[:, -1].argsort()]
    depths = np.diff(points[:, -1], append=reference[-1])
    if len(reference) == 2:
        return float(depths @ (reference[0] - np.minimum.accumulate(points[:, 0])))
    slices = (hypervolume(points[: i + 1, :-1], reference[:-1]) for i in range(len(points)))
    return float(depths @ list(slices))


def tradeoffs():
    """The best hypervolumes are BoTorch's, or from a dense sweep of the known front."""
    sweep = np.linspace(0, 1, 20001)
    pieces = [zdt3(np.array([share, 0, 0, 0])) for share in sweep]
    # The truss's optimal bars all grow with one multiplier, but for the third, which stays least.
    sizes = np.outer(0.7 + 3.6 * sweep, [np.sqrt(0.5), 1, 0, 1])
    least = np.array([1, np.sqrt(2), np.sqrt(2), 1])
    bars = [truss(x) for x in np.clip((sizes - least) / (3 - least), 0, 1)]
    return {
        "Branin-Currin": Tradeoff(branin_currin, 2, (18, 6), 59.3601),
        "constrained Branin-Currin": Tradeoff(branin_currin, 2, (80, 12), 609.404, disk),
        "ZDT3-4": Tradeoff(zdt3, 4, (1.1, 1.1), hypervolume(pieces, (1.1, 1.1))),
        "four-bar truss": Tradeoff(truss, 4, (3050, 0.0437), hypervolume(bars, (3050, 0.0437))),
        "DTLZ2-5": Tradeoff(dtlz2, 5, (1.1, 1.1, 1.1), 1.1**3 - np.pi / 6),
        "vehicle safety": Tradeoff(vehicle, 5, (1864.72022, 11.81993945, 0.2903999384), 246.816),
    }


def shortfall(problem, points):
    """The share of the true front's hypervolume that the feasible points miss."""
    points = np.array(points)
    feasible = [x for x in points if problem.constraint is None or problem.constraint(x) <= 0]
    found = hypervolume([problem.objectives(x) for x in feasible], problem.reference)
    return 1 - found / problem.best


def mixtures(seed):
    """Each has its minimum of 0 at a blend drawn from the seed."""
    rng = np.random.default_rng([seed, 3])
    three, five = rng.dirichlet(np.full(3, 2.0)), rng.dirichlet(np.full(5, 2.0))
    sparse = rng.permutation(np.append(rng.dirichlet(np.full(4, 3.0)), [0, 0]))
    coupling = rng.normal(size=(5, 5))
    well = np.array([0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573])

    def ripples(x):
        return float(np.sum(8 * (x - three) ** 2 + 0.3 * (1 - np.cos(14 * (x - three)))))

    def blend(x):
        return float(np.log1p(10 * np.sum((coupling @ (x - five)) ** 2)))

    return {
        "ripples-3": Mixture(ripples, 3),
        "coupled blend-5": Mixture(blend, 5),
        "Hartmann-6, two shares at 0": Mixture(lambda x: float(hartmann6(x - sparse + well)), 6),
    }
