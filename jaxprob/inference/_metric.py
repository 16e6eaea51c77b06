"""A linear map that makes a posterior look like a standard normal, from draws and gradients.

The map minimises the Fisher divergence (Seyboldt, Carlson and Carpenter): a scale for each
parameter, and a correction along the few directions that scales alone leave furthest out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

_RANK = 16
_MOST_DRAWS = 400


class Metric(NamedTuple):
    """`scale * (I + directions.T @ diag(stretch - 1) @ directions)`, with orthonormal rows."""

    scale: Any
    directions: Any
    stretch: Any

    def colour(self, white: Any) -> Any:
        """Map whitened steps `(..., size)` to the model's coordinates."""
        return self.scale * self._stretched(white, self.stretch)

    def whiten_gradient_inverse(self, white: Any) -> Any:
        """Map gradients in whitened coordinates to the model's."""
        return self._stretched(white, 1 / self.stretch) / self.scale

    def _stretched(self, x: Any, by: Any) -> Any:
        return x + ((x @ self.directions.T) * (by - 1)) @ self.directions


def unit_metric(size: int, dtype: DTypeLike) -> Metric:
    """The identity."""
    rank = min(size, _RANK)
    return Metric(np.ones(size, dtype), np.zeros((rank, size), dtype), np.ones(rank, dtype))


def learn_metric(draws: NDArray[Any], gradients: NDArray[Any], last: Metric) -> Metric:
    """Learn from `(chains, draws, size)`. Each chain is centred, in case they sit apart."""
    stride = -(-draws[..., 0].size // _MOST_DRAWS)
    x, g = (a[:, ::stride].astype(float) for a in (draws, gradients))
    x, g = ((a - a.mean(1, keepdims=True)).reshape(-1, a.shape[-1]) for a in (x, g))
    with np.errstate(all="ignore"):
        scale = np.sqrt(x.std(0) / g.std(0))
    if not (np.isfinite(scale) & (scale > 0)).all():
        return last
    x, g = x / scale, g * scale
    count, size = x.shape
    basis = np.linalg.qr(np.concatenate([x, g]).T)[0] if size > 2 * count else np.eye(size)
    x, g = x @ basis, g @ basis
    ridge = np.eye(x.shape[1]) * 1e-5 * count
    root = np.linalg.cholesky(g.T @ g + ridge)
    values, vectors = np.linalg.eigh(root.T @ (x.T @ x + ridge) @ root)
    half = np.linalg.solve(root.T, vectors * np.maximum(values, 1e-30) ** 0.25)
    variances, directions = np.linalg.eigh(half @ half.T)
    stretch = np.sqrt(np.maximum(variances, 1e-12))
    furthest = np.argsort(-np.abs(np.log(stretch)))[: len(last.stretch)]
    if count < 100:
        stretch = np.ones_like(stretch)
    learned = (scale, (basis @ directions[:, furthest]).T, stretch[furthest])
    return Metric(*(np.ascontiguousarray(a, last.scale.dtype) for a in learned))
