"""A component's landmarks, merged into the few rows that its NumPyro model is fitted on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxprob import models
from jaxprob._arrays import Floats, padded_size
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.risk.inputs import FACTORS
from jaxprob.fleet.risk.landmarks import Landmarks

_CELLS, _FAILURE_ROWS = 700, 800
# Before any data: one failure in 200 horizons, give or take a factor of 50.
_TYPICAL_RISK = 0.005


class Rows(NamedTuple):
    """The arguments of `models.stacked_hazard`.

    Attributes:
        exposure: A row for the time survived in each cell, then rows that failed, then padding.
            Its groups are the factors, and "asset", which in a large fleet is a few like assets.
        levels: How many each factor has.
    """

    exposure: models.Exposure
    forecasts: Floats
    weights: Floats
    knots: Floats
    typical_rate: Floats
    failed: Flags
    levels: dict[str, int]

    def options(self) -> dict[str, Any]:
        """The model's keyword arguments."""
        levels = {name: count for name, count in self.levels.items() if count > 1}
        spread = 0.15 / max(self.exposure.covariates.shape[1], 1) ** 0.5
        return {"levels": levels, "covariate_scale": spread}


def merge_rows(
    landmarks: Landmarks,
    outcomes: tuple[Floats, Flags],
    hazards: tuple[Floats, Floats, Floats],
    covariates: Floats,
    knots: Floats,
    levels: dict[str, int],
    horizon: int,
) -> Rows:
    """Sum the time survived within cells of one asset and stretch of time.

    Args:
        landmarks: Their groups and weights are used.
        outcomes: As `Landmarks.within` gives them for one horizon.
        hazards: `(rows, ...)` within that horizon: the time at each knot, wear, and the learners.
        covariates: `(rows, stresses)`, standardised.
        knots: Ages.
        levels: How many each factor has.
        horizon: In periods.
    """
    survived, failed = outcomes
    codes = landmarks.inputs.features[:, : len(FACTORS)].astype(np.int64)
    bundle = _bundles(landmarks.asset, codes)
    stretches = max(1, min(_CELLS // (int(bundle.max()) + 1), int(landmarks.back.max()) // 20))
    stretch = landmarks.back * stretches // (landmarks.back.max() + 1)
    _, first, cell = np.unique(bundle * stretches + stretch, return_index=True, return_inverse=True)

    failures = np.flatnonzero(failed & (landmarks.weight > 0))
    kept = np.sort(np.random.default_rng(0).permutation(failures)[:_FAILURE_ROWS])
    if len(on_grid := failures[landmarks.grid_weight[failures] > 0]) > _FAILURE_ROWS / 2:
        kept = on_grid  # Each failure has exactly one of these.
    scale = landmarks.weight[failures].sum() / max(landmarks.weight[kept].sum(), 1e-30)
    size = padded_size(len(first) + len(kept), 64)

    def laid_out(by_cell: Any, by_failure: Any, dtype: type = np.float32) -> Any:
        rows: Floats = np.concatenate([by_cell, by_failure]).astype(dtype)
        return np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    def summed(values: Floats, weights: Floats) -> Floats:
        sums = [np.bincount(cell, weights * column, len(first)) for column in values.T]
        return np.reshape(sums, (-1, len(first))).T

    ages, wear, learned = (
        laid_out(summed(h, landmarks.weight * survived), h[kept]) for h in hazards
    )
    # A failure takes its cell's covariates, as the time survived does, or they would be biased.
    means = summed(covariates, np.ones(len(cell))) / np.bincount(cell)[:, None]
    labels = dict(zip(FACTORS, codes.T, strict=True)) | {"asset": bundle}
    groups = {name: laid_out(x[first], x[kept], np.int32) for name, x in labels.items()}
    return Rows(
        exposure=models.Exposure(ages, wear, laid_out(means, means[cell[kept]]), groups),
        forecasts=learned,
        weights=laid_out(np.ones(len(first)), scale * landmarks.weight[kept]),
        knots=knots,
        typical_rate=np.array(_TYPICAL_RISK / horizon, np.float32),
        failed=laid_out(np.zeros(len(first)), np.ones(len(kept)), bool),
        levels=levels,
    )


def _bundles(assets: NDArray[np.intp], codes: NDArray[np.int64]) -> NDArray[np.intp]:
    """A number for each asset or, in a large fleet, for a few of one model and station."""
    _, first, row = np.unique(assets, return_index=True, return_inverse=True)
    if len(first) <= _CELLS:
        return row
    kind = np.unique(codes[first], axis=0, return_inverse=True)[1].ravel()
    place = np.argsort(np.argsort(kind, kind="stable")) * _CELLS // len(first)
    return np.unique(kind * _CELLS + place, return_inverse=True)[1][row]
