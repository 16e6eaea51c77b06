"""Quantiles of the noise-free outcome, on its scale of 0 to 1."""

from collections.abc import Callable

import jax
import numpy as np

from jaxprob.bayesopt._cube import Rows
from jaxprob.bayesopt._surrogate import NOISY, Model, Noise

_LEVELS = np.linspace(-2, 1.5, 8)
"""The noise levels to try, in standard deviations of their prior."""
_SLICES = 201
_DOF = 5
"""Heavier tails stand in for the doubt in the kernel, which is taken at its best fit."""
_TEMPERING = 0.1
"""The power of the evidence that weighs a warp that stretches the best outcomes against none.

The search has crowded its trials there, which favours stretching whatever the noise is like.
"""


def quantiles(model: Model, x: Rows, shares: Rows, dof: float = np.inf) -> Rows:
    """`(shares, points)` under one model, with the tails of Student's t."""
    from scipy.special import stdtrit

    found = jax.device_get(model.posterior.predict(x))
    warped = found.mean + np.outer(stdtrit(dof, shares), np.sqrt(found.latent_variance))
    outcomes: Rows = jax.device_get(model.warp).inverse(warped)
    return outcomes


def averaged_quantiles(fit: Callable[[Noise], Model], x: Rows, shares: Rows) -> Rows:
    """Likewise, averaged over how large the noise is, and whether it is as large near the best.

    Few trials cannot tell noise from a rough objective. The single best fit hides that, and takes
    the luckiest trial at its word.
    """
    from scipy.special import logsumexp, softmax

    levels = (NOISY.centre + NOISY.spread * _LEVELS).tolist()
    models = [fit(Noise(level, 0.0, even)) for even in (False, True) for level in levels]
    losses = np.nan_to_num([float(model.loss) for model in models], nan=np.inf).reshape(2, -1)
    scores = -losses - _LEVELS**2 / 2
    weights = softmax(_TEMPERING * logsumexp(scores, axis=1))[:, None] * softmax(scores, axis=1)
    slices = (np.arange(_SLICES) + 0.5) / _SLICES
    values = np.vstack([quantiles(model, x, slices, _DOF) for model in models])
    return np.quantile(
        values, shares, axis=0, weights=weights.repeat(_SLICES), method="inverted_cdf"
    )
