"""Ensembles against a PyTorch loop, and last-layer Laplace against laplace-torch."""

from itertools import pairwise

import numpy as np

from benchmarks.deep.peers import laplace_run, problem
from benchmarks.speed.job import Job, peer

NUM_STEPS = 1000


class Ensemble(Job):
    """Five networks, 1,000 steps: layer widths.

    PyTorch trains them in turn, with fused Adam.
    """

    sizes = (8, 50, 3), (32, 64, 64, 10), (100, 256, 256, 10)
    targets = tuple((size, 5) for size in sizes[:2])
    interfaces, tolerance = ("NumPy",), 0.05

    def data(self, rng, *sizes):
        return *problem(2000, sizes[0], sizes[-1])[:2], sizes

    def answer(self, losses):
        """The typical probability of the true class."""
        return float(np.exp(-np.mean(losses)))

    def jaxprob(self, x, y, sizes):
        import jax

        from benchmarks.deep.networks import fit
        from jaxprob import deep

        key, training = jax.random.key(0), deep.Training(NUM_STEPS)

        def train():
            fitted = fit("ensemble", key, sizes, x, y, "categorical", training=training)
            prior = 0.1 * np.square(fitted.weights).sum(1) / 2 / len(y)  # PyTorch's loss omits it.
            return fitted.losses[-1] - prior

        return train

    @peer("deep")
    def pytorch(self, x, y, sizes):
        import torch
        from torch import nn

        x, y = torch.tensor(x), torch.tensor(y)

        def train():
            losses = []
            for _ in range(5):
                layers = [m for pair in pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())]
                network = nn.Sequential(*layers[:-1])
                for layer in layers[::2]:  # The same start as ours, so that the fits compare.
                    for weights in layer.parameters():
                        nn.init.normal_(weights, std=(layer.in_features + 1) ** -0.5)
                adam = torch.optim.Adam(
                    network.parameters(), 5e-3, (0.9, 0.95), weight_decay=0.1 / len(y), fused=True
                )
                for step, rows in enumerate(torch.randint(len(y), (NUM_STEPS, 128)), 1):
                    done = step / NUM_STEPS
                    adam.param_groups[0]["lr"] = 5e-3 * min(20 * done, (1 - done) / 0.95)
                    adam.zero_grad()
                    nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
                    adam.step()
                losses.append(nn.functional.cross_entropy(network(x), y).item())
            return losses

        return train


class Laplace(Job):
    """Last-layer Laplace, fit, tune and predict: rows x features x outputs."""

    sizes = (1000, 50, 1, "full"), (2000, 32, 10, "full"), (10_000, 512, 10, "kron")
    targets = tuple((size, 3) for size in sizes)
    interfaces, tolerance, grows = ("NumPy", "JAX"), 0.1, 0

    def data(self, rng, rows, width, outputs, structure):
        return *problem(rows, width, outputs), structure

    def answer(self, fitted):
        return float(fitted[0])

    def jaxprob(self, features, y, head, new, structure):
        from jaxprob import deep

        likelihood = "gaussian" if np.issubdtype(y.dtype, np.floating) else "categorical"
        options = {"likelihood": likelihood, "head": head, "structure": structure}

        def run():
            fitted = deep.fit_laplace_features(features, y, **options)
            return fitted.log_evidence, fitted.predict(new)

        return run

    @peer("deep")
    def laplace_torch(self, *data):
        run = laplace_run(*data, steps=100)  # Its default.
        return lambda: [run().log_marginal_likelihood().item()]


class Detection(Job):
    """ROC curve and its area."""

    sizes, grows = ((200,), (400_000,)), 0

    def data(self, rng, rows):
        return rng.standard_normal(rows, np.float32), 1 + rng.standard_normal(rows, np.float32)

    def jaxprob(self, familiar, unfamiliar):
        from jaxprob import deep

        return lambda: deep.ood_detection(familiar, unfamiliar).auroc

    @peer()
    def scikit_learn(self, familiar, unfamiliar):
        from sklearn.metrics import auc, roc_curve

        scores, labels = np.append(familiar, unfamiliar), np.repeat([0, 1], len(familiar))
        return lambda: auc(*roc_curve(labels, scores)[:2])
