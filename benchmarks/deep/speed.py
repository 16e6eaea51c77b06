"""Ensembles against a PyTorch loop, and last-layer Laplace against laplace-torch."""

import sys

import jax
import numpy as np

from benchmarks.deep.laplace_peer import problem
from benchmarks.deep.networks import fit
from benchmarks.deep.peers import ask
from benchmarks.harness import best_time, print_table
from jaxprob import deep

NUM_STEPS = 1000


def row(job, ours, theirs):
    first, warm = best_time(ours, 2)
    return {
        "job": job,
        "first call, s": first,
        "warm, s": warm,
        "peer, s": theirs,
        "ratio": f"{theirs / warm:.1f}x",
    }


def ensembles():
    shapes = (8, 50, 3), (32, 64, 64, 10)
    data = [problem(2000, sizes[0], sizes[-1])[:2] for sizes in shapes]
    peers = ask(*(("ensemble", s, *d, NUM_STEPS) for s, d in zip(shapes, data, strict=True)))
    for sizes, (x, y), (seconds, loss) in zip(shapes, data, peers, strict=True):

        def train(sizes=sizes, x=x, y=y):
            training = deep.Training(NUM_STEPS)
            return fit("ensemble", jax.random.key(0), sizes, x, y, "categorical", training=training)

        yield row(f"5 networks {'-'.join(map(str, sizes))}, {NUM_STEPS:,} steps", train, seconds)
        print(f"Last training loss: {train().losses[-1]:.3f}; PyTorch's {loss:.3f}")


def laplaces():
    cases = (
        (1000, 50, 1, "full"),
        (2000, 32, 10, "full"),
        (10_000, 512, 10, "kron"),
        (2000, 128, 100, "kron"),
    )
    data = [problem(*case[:3]) for case in cases]
    peers = ask(*(("laplace", *d, c[3], True) for d, c in zip(data, cases, strict=True)))
    for case, (features, y, head, new), seconds in zip(cases, data, peers, strict=True):

        def run(features=features, y=y, head=head, new=new, structure=case[3]):
            likelihood = "gaussian" if np.issubdtype(y.dtype, np.floating) else "categorical"
            fitted = deep.fit_laplace_features(
                features, y, likelihood=likelihood, head=head, structure=structure
            )
            return jax.block_until_ready(fitted.predict(new))

        yield row("Laplace, {:,} rows x {} features x {} outputs, {}".format(*case), run, seconds)


if __name__ == "__main__":
    print_table(
        [line for job in sys.argv[1:] or ("ensembles", "laplaces") for line in globals()[job]()]
    )
