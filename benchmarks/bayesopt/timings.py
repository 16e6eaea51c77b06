"""One library's timings, printed as JSON: `python -m benchmarks.bayesopt.timings LIBRARY JOB`."""

import json
import sys
import time

import numpy as np

from benchmarks.bayesopt import problems

HARTMANN = problems.on_box(problems.hartmann6, [(0, 1)] * 6, 80)


def seconds(call, *args):
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def studies(library, count):
    """Whole studies of 80 trials, each with a new seed."""
    if library == "jaxprob":
        from benchmarks.bayesopt.ours import on_function as study
    else:
        from benchmarks.bayesopt.optuna_loop import optuna_function as study
    return [seconds(study, HARTMANN, seed) for seed in range(count)]


def suggestions(library, count):
    """The fit and the search for 100 random points, with no earlier fit to start from."""

    def one(seed):
        x = np.random.default_rng(seed).random((100, 6))
        losses = [HARTMANN.regret(point) for point in x]
        if library == "jaxprob":
            from benchmarks.bayesopt.ours import bayesopt, space_of

            points = [dict(zip(HARTMANN.space, point, strict=True)) for point in x]
            told = zip(points, losses, strict=True)
            return seconds(bayesopt.Optimizer(space_of(HARTMANN), warm_start=told).ask)
        from benchmarks.bayesopt.peers import botorch_suggestion, torch

        bounds = torch.tensor([[0] * 6, [1] * 6], dtype=float)
        return seconds(botorch_suggestion, torch.tensor(x), losses, bounds)

    return [one(seed) for seed in range(count)]


if __name__ == "__main__":
    job = {"studies": studies, "suggestions": suggestions}[sys.argv[2]]
    print(json.dumps(job(sys.argv[1], int(sys.argv[3]))))
