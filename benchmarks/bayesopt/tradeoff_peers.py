"""Optuna's GPSampler, and BoTorch's qLogNEHVI and LogEI loops. Run in the peers' environment.

Both start from 10 points. BoTorch is told the reference point; Optuna has no way to be.
"""

import json
import sys
import time
import warnings

import numpy as np
import optuna
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.multi_objective.objective import IdentityMCMultiOutputObjective
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.bayesopt import cached_run, tradeoffs

START = 10
SEARCH = {"q": 1, "num_restarts": 10, "raw_samples": 512}


def fitted(x, y):
    model = SingleTaskGP(x, torch.tensor(y, dtype=float))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def cube(size):
    return torch.tensor([[0.0] * size, [1.0] * size], dtype=float)


def optuna_front(problem, seed):
    def objective(trial):
        x = np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(problem.size)])
        if problem.constraint:
            trial.set_constraint("limit", problem.constraint(x))
        return [float(value) for value in problem.objectives(x)]

    directions = ["minimize"] * len(problem.reference)
    study = optuna.create_study(directions=directions, sampler=optuna.samplers.GPSampler(seed=seed))
    study.optimize(objective, problem.budget)
    return [list(trial.params.values()) for trial in study.trials]


def botorch_front(problem, seed):
    count, limits = len(problem.reference), [problem.constraint] * bool(problem.constraint)
    x = torch.quasirandom.SobolEngine(problem.size, True, seed).draw(START, dtype=float)
    while len(x) < problem.budget:
        y = [[*-np.array(problem.objectives(p)), *(c(p) for c in limits)] for p in x.numpy()]
        score = qLogNoisyExpectedHypervolumeImprovement(
            fitted(x, y),
            [-float(end) for end in problem.reference],
            x,
            objective=IdentityMCMultiOutputObjective(list(range(count))),
            constraints=[lambda outcomes: outcomes[..., -1]] if limits else None,
            prune_baseline=True,
        )
        x = torch.cat([x, optimize_acqf(score, cube(problem.size), **SEARCH)[0]])
    return x.tolist()


def botorch_mixture(problem, seed):
    x = torch.tensor(np.random.default_rng(seed).dirichlet(np.ones(problem.size), START))
    whole = [(torch.arange(problem.size), torch.ones(problem.size, dtype=float), 1.0)]
    while len(x) < problem.budget:
        y = [[-problem.regret(point)] for point in x.numpy()]
        score = LogExpectedImprovement(fitted(x, y), max(y)[0])
        found, _ = optimize_acqf(score, cube(problem.size), equality_constraints=whole, **SEARCH)
        x = torch.cat([x, found])
    return x.tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for seed in range(int(sys.argv[1])):
        jobs = [("BoTorch", botorch_mixture, *pair) for pair in tradeoffs.mixtures(seed).items()]
        for pair in tradeoffs.tradeoffs().items():
            jobs += [("Optuna", optuna_front, *pair), ("BoTorch", botorch_front, *pair)]
        for peer, run, name, problem in jobs:
            if not (path := cached_run(peer, name, seed)).exists():
                torch.manual_seed(seed)
                start = time.process_time()
                points = run(problem, seed)
                seconds = time.process_time() - start
                each = seconds / (problem.budget - START)
                path.write_text(json.dumps({"points": points, "seconds": each}))
                print(f"{peer}, {name}, seed {seed}: {seconds:.1f} s", file=sys.stderr)
