"""Our optimiser on the test problems, with default settings unless options are given."""

from benchmarks.bayesopt import problems
from jaxprob import bayesopt


def space_of(problem):
    kinds = {
        "real": bayesopt.Real,
        "log": lambda low, high: bayesopt.Real(low, high, log=True),
        "int": bayesopt.Integer,
        "choice": bayesopt.Categorical,
    }
    return {name: kinds[kind](*rest) for name, (kind, *rest) in problem.space.items()}


def on_function(problem, seed, **options):
    objective, regrets = problems.observed(problem, seed)
    space = space_of(problem)
    bayesopt.minimize(lambda p: objective(list(p.values())), space, problem.budget, seed, **options)
    return regrets


def on_table(table, seed):
    logs = [name for name, spec in table.space.items() if spec[0] == "log"]
    pool = bayesopt.Pool([dict(zip(table.space, row, strict=True)) for row in table.rows], logs)
    positions, chosen = {row: i for i, row in enumerate(table.rows)}, []

    def objective(params):
        chosen.append(positions[tuple(params.values())])
        return table.losses[chosen[-1]]

    bayesopt.minimize(objective, pool, table.budget, seed, batch_size=table.batch)
    return chosen
