"""Jobs for a GPU, against plain PyTorch and plain NumPyro on the same card.

A peer's data are on the card already, so compare it with the column for JAX input.
"""

from importlib.util import find_spec

import numpy as np

from benchmarks.speed import deep, hmm, inference, kalman
from benchmarks.speed.job import Job, peer

# PyTorch for a GPU is best installed by its owner; the CPU build only tries the script out.
with_torch = peer(None if find_spec("torch") else "deep")


def on_card(*arrays):
    import torch

    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    return torch, *map(torch.tensor, arrays)


class _Logits(Job):
    sizes, interfaces = ((1000, 10), (25_000, 1000)), ("NumPy", "JAX")

    def data(self, rng, *shape):
        logits = 3 * rng.standard_normal(shape, np.float32)
        return 2 * logits, (logits + rng.gumbel(size=shape)).argmax(1)


class Temperature(_Logits):
    """Temperature fit."""

    def jaxprob(self, logits, labels):
        from jaxprob import calibration

        return lambda: calibration.fit_temperature(logits, labels).temperature

    @with_torch
    def pytorch(self, logits, labels):
        torch, logits, labels = on_card(logits, labels)

        def fit():
            log = torch.zeros((), requires_grad=True)
            search = torch.optim.LBFGS([log], line_search_fn="strong_wolfe", tolerance_change=1e-7)

            def loss():
                search.zero_grad()
                (value := torch.nn.functional.cross_entropy(logits / log.exp(), labels)).backward()
                return value

            search.step(loss)
            return log.exp().item()

        return fit


class Ece(_Logits):
    """ECE."""

    def data(self, rng, *shape):
        logits, labels = super().data(rng, *shape)
        return (odds := np.exp(logits - logits.max(1, keepdims=True))) / odds.sum(1)[
            :, None
        ], labels

    def jaxprob(self, probs, labels):
        from jaxprob import calibration

        return lambda: calibration.ece(probs, labels)

    @with_torch
    def pytorch(self, probs, labels):
        torch, probs, labels = on_card(probs, labels)

        def ece():
            top, guess = probs.max(1)
            bins, gaps = (15 * top).ceil().long(), top - (guess == labels).float()
            return torch.zeros(16).index_add(0, bins, gaps).abs().sum().item() / len(top)

        return ece


class GaussianProcess(Job):
    """GP marginal likelihood."""

    sizes, interfaces = ((200, 6), (4000, 6)), ("NumPy", "JAX")

    def data(self, rng, *shape):
        return rng.standard_normal(shape, np.float32), rng.standard_normal(shape[0], np.float32)

    def jaxprob(self, x, y):
        from jaxprob import gp

        return lambda: gp.log_likelihood(gp.RBF(), x, y, noise_variance=0.5)

    @with_torch
    def pytorch(self, x, y):
        torch, x, y = on_card(x, y)

        def score():
            root = torch.linalg.cholesky(
                (-0.5 * torch.cdist(x, x) ** 2).exp() + torch.eye(len(y)) / 2
            )
            white = torch.linalg.solve_triangular(root, y[:, None], upper=False)
            total = white.square().sum() + len(y) * np.log(2 * np.pi)
            return -(total / 2 + root.diagonal().log().sum()).item()

        return score


class Ensemble(deep.Ensemble):
    """Five networks, 1,000 steps: layer widths."""

    sizes, targets = deep.Ensemble.sizes[::2], ()

    @with_torch
    def pytorch(self, *data):
        on_card()
        return super().pytorch(*data)


class Nuts(inference.Nuts):
    """NUTS, 1,000 effective draws: pumps x weeks."""

    sizes, targets, nutpie = ((200, 78),), (), None


def step_by_step(job):
    """A contender that is jaxprob itself, kept from cutting time into stretches."""

    def contender(self, *data):
        import jax

        from jaxprob.statespace import _scans

        _scans.num_pieces = lambda *_: 1
        return job.jaxprob(self, *jax.device_put(data))

    return peer()(contender)


class LongChain(hmm.Filter):
    """HMM filter, parallel in time."""

    sizes, grows, dynamax = ((1, 4000), (64, 20_000), (1, 300_000)), None, None
    sequential = step_by_step(hmm.Filter)


class LongTrend(kalman.Likelihood):
    """Kalman likelihood, parallel in time."""

    sizes, targets, grows, dynamax, statsmodels = LongChain.sizes, (), None, None, None
    sequential = step_by_step(kalman.Likelihood)
