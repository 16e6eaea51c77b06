"""Optuna's GPSampler on a function, apart from BoTorch so that timings count only its imports."""

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from benchmarks.bayesopt import problems

optuna.logging.set_verbosity(optuna.logging.ERROR)


def distributions(space):
    kinds = {
        "real": FloatDistribution,
        "log": lambda low, high: FloatDistribution(low, high, log=True),
        "int": IntDistribution,
        "choice": CategoricalDistribution,
    }
    return {name: kinds[kind](*rest) for name, (kind, *rest) in space.items()}


def optuna_function(problem, seed):
    objective, regrets = problems.observed(problem, seed)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    space = distributions(problem.space)
    for _ in range(problem.budget):
        trial = study.ask(space)
        study.tell(trial, objective([trial.params[name] for name in space]))
    return regrets
