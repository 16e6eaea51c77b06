"""The optimiser. Its search quality is compared in benchmarks/bayesopt/quality.py."""

import itertools
import timeit

import numpy as np

from benchmarks.bayesopt import problems
from benchmarks.speed.job import Job, peer

DEPTH = 3.32237
"""Of Hartmann-6's deepest well. The next is 4% shallower."""

on_one_thread = peer("bayesopt", OMP_NUM_THREADS="1")
"""As Optuna advises. It is faster for both peers."""


def hartmann(budget):
    return problems.on_box(problems.hartmann6, [(0, 1)] * 6, budget)


class Study(Job):
    """Optimising Hartmann-6, trials."""

    sizes, targets = ((80,),), (((80,), 5),)
    interfaces, tolerance = ("NumPy",), 0.05

    def data(self, rng, budget):
        return (budget,)

    def answer(self, regrets):
        return DEPTH - min(regrets)

    def seconds(self, call):
        """The median over three new seeds."""
        return float(np.median(timeit.repeat(call, "gc.enable()", number=1, repeat=3)))

    def jaxprob(self, budget):
        from benchmarks.bayesopt.ours import on_function

        seeds = itertools.count()
        return lambda: on_function(hartmann(budget), next(seeds))

    @on_one_thread
    def optuna(self, budget):
        from benchmarks.bayesopt.optuna_loop import optuna_function

        seeds = itertools.count()
        return lambda: optuna_function(hartmann(budget), next(seeds))


def bowl(x, y):
    return 1 + (x - 2) ** 2 + (x + y) ** 2 / 3


class CompiledStudies(Job):
    """Compiled studies of a bowl under `vmap`, seeds x trials."""

    sizes, interfaces, tolerance = ((8, 20),), ("NumPy",), 0.05

    def data(self, rng, *size):
        return size

    def jaxprob(self, num_seeds, budget):
        import jax

        from jaxprob import bayesopt

        space = dict.fromkeys("xy", bayesopt.Real(-5, 5))

        @jax.jit
        @jax.vmap
        def study(key):
            return bayesopt.minimize_compiled(key, lambda p: bowl(**p), space, budget).best_value

        keys = jax.random.split(jax.random.key(0), num_seeds)
        return lambda: study(keys)

    @on_one_thread
    def optuna(self, num_seeds, budget):
        from benchmarks.bayesopt.optuna_loop import optuna_function

        problem = problems.on_box(lambda point: bowl(*point), [(-5, 5)] * 2, budget)
        return lambda: [min(optuna_function(problem, seed)) for seed in range(num_seeds)]


class Suggestion(Job):
    """One suggestion with no earlier fit to start from, points x dimensions."""

    sizes, targets = ((100, 6),), (((100, 6), 10),)
    interfaces, repeats = ("NumPy",), 9

    def data(self, rng, *shape):
        """New random points for each repeat, and for the first call."""
        x = rng.random((self.repeats + 1, *shape))
        return x, np.apply_along_axis(problems.hartmann6, -1, x)

    def answer(self, point):
        """Suggestions differ, so this only counts the coordinates that lie in the space."""
        return sum(0 <= float(value) <= 1 for value in point)

    def seconds(self, call):
        return float(np.median(timeit.repeat(call, "gc.enable()", number=1, repeat=self.repeats)))

    def jaxprob(self, x, losses):
        from jaxprob import bayesopt

        space = {f"x{i}": bayesopt.Real(0, 1) for i in range(x.shape[-1])}

        def told(points, values):
            params = (dict(zip(space, point, strict=True)) for point in points)
            return bayesopt.Optimizer(space, warm_start=zip(params, values, strict=True))

        optimizers = list(map(told, x, losses))
        return lambda: list(optimizers.pop().ask().values())

    @on_one_thread
    def botorch(self, x, losses):
        from benchmarks.bayesopt.peers import botorch_suggestion, torch

        bounds = torch.tensor([[0.0], [1.0]], dtype=float).expand(2, x.shape[-1])
        studies = list(zip(torch.tensor(x), losses.tolist(), strict=True))
        return lambda: botorch_suggestion(*studies.pop(), bounds)[0].tolist()
