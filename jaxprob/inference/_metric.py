"""A linear map that makes a posterior look like a standard normal, from draws and gradients.

The map minimises the Fisher divergence between the two, as nutpie's does: a scale for each
parameter, and a correction along the few directions that scales alone leave furthest out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

_RANK = 16
_FEWEST_DRAWS, _MOST_DRAWS = 60, 500


class Metric(NamedTuple):
    """`scale * (I + directions.T @ diag(stretch - 1) @ directions)`, with orthonormal rows."""

    scale: Any
    directions: Any
    stretch: Any

    def colour(self, white: Any) -> Any:
        """Map whitened steps `(..., size)` to the model's coordinates."""
        return self.scale * self._stretched(white, self.stretch)

    def unwhiten_gradient(self, white: Any) -> Any:
        """Map gradients in whitened coordinates to the model's."""
        return self._stretched(white, 1 / self.stretch) / self.scale

    def _stretched(self, x: Any, by: Any) -> Any:
        return x + ((x @ self.directions.T) * (by - 1)) @ self.directions


def unit_metric(size: int, dtype: DTypeLike) -> Metric:
    """The identity."""
    rank = min(size, _RANK)
    return Metric(np.ones(size, dtype), np.zeros((rank, size), dtype), np.ones(rank, dtype))


@np.errstate(all="ignore")
def learn_metric(draws: NDArray[Any], gradients: NDArray[Any], last: Metric) -> Metric:
    """Learn from `(chains, draws, size)`, robustly: a chain may be stuck, or far from the rest."""
    stride = -(-draws[..., 0].size // _MOST_DRAWS)
    x, g = (a[:, ::stride].astype(float) for a in (draws, gradients))
    x, g = x - x.mean(1, keepdims=True), g - g.mean(1, keepdims=True)
    scales = np.ma.masked_invalid(np.log(x.std(1) / g.std(1)) / 2)
    scale = np.ma.exp(np.ma.median(scales, axis=0)).filled(last.scale)
    x, g = (np.nan_to_num(a).reshape(-1, len(scale)) for a in (x / scale, g * scale))
    directions, stretch = np.zeros_like(last.directions), np.ones_like(last.stretch)
    if len(x) >= _FEWEST_DRAWS:
        axes, stretches = _principal_stretches(_tamed(x), _tamed(g))
        furthest = np.argsort(-np.abs(np.log(stretches)))[: len(stretch)]
        directions, stretch = axes[:, furthest].T, stretches[furthest]
    return Metric(
        *(np.ascontiguousarray(a, last.scale.dtype) for a in (scale, directions, stretch))
    )


def _tamed(rows: NDArray[Any]) -> NDArray[Any]:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    tamed: NDArray[Any] = rows * np.fmin(1, 5 * np.median(lengths) / lengths)
    return tamed


def _principal_stretches(x: NDArray[Any], g: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The eigenvectors, and roots of eigenvalues, of the S that solves S cov(g) S = cov(x)."""
    count, size = x.shape
    basis = np.linalg.qr(np.concatenate([x, g]).T)[0] if size > 2 * count else np.eye(size)
    x, g = x @ basis, g @ basis
    # With few draws a dimension, most of what the spectrum shows is noise.
    ridge = np.eye(x.shape[1]) * count * (1e-6 + 0.3 * min(size / count, 1) ** 2)
    values, vectors = np.linalg.eigh(g.T @ g + ridge)
    root = vectors * np.sqrt(np.maximum(values, ridge[0, 0]))
    values, vectors = np.linalg.eigh(root.T @ (x.T @ x + ridge) @ root)
    half = np.linalg.solve(root.T, vectors * np.maximum(values, ridge[0, 0] ** 2) ** 0.25)
    variances, axes = np.linalg.eigh(half @ half.T)
    return basis @ axes, np.sqrt(np.maximum(variances, 1e-12))
