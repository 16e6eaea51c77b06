"""Optuna's GPSampler and BoTorch's LogEI loop. Run in the peers' environment; cached per run.

Both start from 10 points, Optuna's default. On a table both score every untried row, so that
neither wastes a trial on a repeat.
"""

import json
import sys
import time
import warnings
from functools import partial

import numpy as np
import optuna
import torch
from botorch import acquisition, optim
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms.input import (
    ChainedInputTransform,
    Normalize,
    NumericToCategoricalEncoding,
)
from gpytorch.mlls import ExactMarginalLogLikelihood
from optuna._gp.search_space import SearchSpace
from torch.nn.functional import one_hot

from benchmarks.bayesopt import cached_run, problems
from benchmarks.bayesopt.optuna_loop import distributions, optuna_function

START = 10


class TableSampler(optuna.samplers.GPSampler):
    def __init__(self, table, seed):
        super().__init__(seed=seed)
        self.space = dict(sorted(distributions(table.space).items()))
        self.rows = [dict(zip(table.space, row, strict=True)) for row in table.rows]
        self.unit = SearchSpace(self.space).get_normalized_params(self.rows, self.rows)
        self.chosen = []

    def _optimize_acqf(self, acqf, best_params):
        scores = acqf.eval_acqf_no_grad(self.unit)
        scores[self.chosen] = -np.inf
        self.chosen.append(int(scores.argmax()))
        return self.unit[self.chosen[-1]]


def optuna_table(table, seed):
    sampler = TableSampler(table, seed)
    study = optuna.create_study(sampler=sampler)
    for row in np.random.default_rng(seed).permutation(len(table.rows))[:START].tolist():
        sampler.chosen.append(row)
        done = {"params": sampler.rows[row], "value": table.losses[row]}
        study.add_trial(optuna.trial.create_trial(distributions=sampler.space, **done))
    while len(sampler.chosen) < table.budget:
        batch = [study.ask(sampler.space) for _ in range(table.batch)]
        for trial, row in zip(batch, sampler.chosen[-table.batch :], strict=True):
            study.tell(trial, table.losses[row])
    return sampler.chosen


def fitted(x, losses, bounds, cat_dims=()):
    y = -torch.tensor(losses, dtype=float)[:, None]
    numeric = [i for i in range(x.shape[1]) if i not in cat_dims]
    scaling = Normalize(x.shape[1], indices=numeric, bounds=bounds[:, numeric])
    if cat_dims:
        counts = {i: int(bounds[1, i]) + 1 for i in cat_dims}
        encoders = {i: partial(one_hot, num_classes=count) for i, count in counts.items()}
        encoding = NumericToCategoricalEncoding(x.shape[1], counts, encoders)
        scaling = ChainedInputTransform(scaling=scaling, encoding=encoding)
    model = SingleTaskGP(x, y, input_transform=scaling)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model, y.max()


def botorch_suggestion(x, losses, bounds, levels=None, cat_dims=()):
    score = acquisition.LogExpectedImprovement(*fitted(x, losses, bounds, cat_dims))
    if not levels:
        return optim.optimize_acqf(score, bounds, q=1, num_restarts=10, raw_samples=512)[0]
    return optim.optimize_acqf_mixed_alternating(
        score,
        bounds,
        discrete_dims={i: v for i, v in levels.items() if i not in cat_dims},
        cat_dims={i: levels[i] for i in cat_dims},
        num_restarts=10,
        raw_samples=512,
    )[0]


def botorch_function(problem, seed):
    objective, regrets = problems.observed(problem, seed)
    specs = list(problem.space.values())
    cat_dims = [i for i, spec in enumerate(specs) if spec[0] == "choice"]
    levels = {i: list(range(len(specs[i][1]))) for i in cat_dims}
    levels |= {i: list(range(s[1], s[2] + 1)) for i, s in enumerate(specs) if s[0] == "int"}
    ends = [(levels[i][0], levels[i][-1]) if i in levels else (0, 1) for i in range(len(specs))]
    bounds = torch.tensor(ends, dtype=float).T

    def value(u, kind, low, high=None):
        if kind in ("choice", "int"):
            return low[round(u)] if kind == "choice" else round(u)
        return low * (high / low) ** u if kind == "log" else low + u * (high - low)

    def evaluate(point):
        return objective([value(u, *spec) for u, spec in zip(point.tolist(), specs, strict=True)])

    x = torch.quasirandom.SobolEngine(len(specs), scramble=True, seed=seed).draw(START, dtype=float)
    for i, options in levels.items():
        x[:, i] = options[0] + (x[:, i] * len(options)).floor()
    losses = [evaluate(point) for point in x]
    while len(x) < problem.budget:
        x = torch.cat([x, botorch_suggestion(x, losses, bounds, levels, cat_dims)])
        losses.append(evaluate(x[-1]))
    return regrets


def botorch_table(table, seed):
    columns = [
        np.equal.outer(column, spec[1]) if spec[0] == "choice" else np.array(column)
        for spec, column in zip(table.space.values(), zip(*table.rows, strict=True), strict=True)
    ]
    logs = [spec[0] == "log" for spec in table.space.values()]
    columns = [np.log(c) if log else c for c, log in zip(columns, logs, strict=True)]
    x = torch.tensor(np.column_stack(columns))
    bounds = torch.stack(list(x.aminmax(dim=0)))
    chosen = np.random.default_rng(seed).permutation(len(x))[:START].tolist()
    single, joint = acquisition.LogExpectedImprovement, acquisition.qLogExpectedImprovement
    while len(chosen) < table.budget:
        model, best = fitted(x[chosen], table.losses[chosen], bounds)
        score = (single if table.batch == 1 else joint)(model, best)
        untried = x[np.setdiff1d(np.arange(len(x)), chosen)]
        points, _ = optim.optimize_acqf_discrete(score, table.batch, untried)
        chosen += [int((x - point).abs().sum(dim=1).argmin()) for point in points]
    return chosen


RUNS = {
    "Optuna": {problems.Function: optuna_function, problems.Table: optuna_table},
    "BoTorch": {problems.Function: botorch_function, problems.Table: botorch_table},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for seed in range(int(sys.argv[1])):
        for name, problem in (problems.functions(seed) | problems.tables()).items():
            for peer, runs in RUNS.items():
                if not (path := cached_run(peer, name, seed)).exists():
                    torch.manual_seed(seed)
                    start = time.process_time()
                    trace = runs[type(problem)](problem, seed)
                    seconds = time.process_time() - start
                    path.write_text(json.dumps({"trace": trace, "seconds": seconds}))
                    print(f"{peer}, {name}, seed {seed}: {seconds:.1f} s", file=sys.stderr)
