"""The hierarchical survival model: from health, age, stress and groups to a hazard."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob._arrays import Floats, padded_size
from jaxprob._record import Record
from jaxprob.fleet import sampling
from jaxprob.fleet.config import Config
from jaxprob.fleet.health import Trace
from jaxprob.fleet.timeline import Timeline

if TYPE_CHECKING:
    from jaxprob.models import Exposure

FACTORS = ("model", "station")
KEPT_DRAWS = 128
_ROWS = 1500
_MOST_FOR_NUTS = 30_000
# Before any data: one failure in 200 horizons, give or take a factor of 50.
_TYPICAL_RISK = 0.005


class Rows(NamedTuple):
    """A fleet's time at risk, in the form that `models.flexible_hazard` takes.

    Attributes:
        exposure: One row for each asset and block of time, and one for each failure; then padding.
        names: For each factor, what its codes stand for.
        centre: What was subtracted from each stress, before dividing by `scale`.
    """

    exposure: "Exposure"
    failures: NDArray[np.int32]
    knots: Floats
    names: dict[str, tuple[str, ...]]
    centre: Floats
    scale: Floats

    def inputs(
        self, config: Config, factors: tuple[str, ...]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The model's arguments before the observations, and its options."""
        rate = np.float32(_TYPICAL_RISK * config.period / config.horizon)
        levels = {f: len(self.names[f]) for f in factors if len(self.names[f]) > 1}
        spread = 0.15 / max(len(self.centre), 1) ** 0.5
        return (self.exposure, self.knots, rate), {"levels": levels, "covariate_scale": spread}


class RiskModel(Record):
    """Posterior draws. Hazard for a period is `multiplier * (baseline(age) + weight * wear)`.

    Attributes:
        knots: Ages, in periods.
        baseline: `(draws, knots)` the hazard of failures that give no warning.
        weight: `(draws,)` on the hazard of wear that the filter foresees.
        coefficient: `(draws, stresses)`.
        effects: For each factor, `(draws, levels + 1)`. The last column is for a level never seen,
            and is drawn from the pooled prior.
    """

    knots: Floats
    baseline: Floats
    weight: Floats
    coefficient: Floats
    centre: Floats
    scale: Floats
    names: dict[str, tuple[str, ...]]
    effects: dict[str, Floats]

    def group_effects(self, assets: pl.DataFrame) -> Floats:
        """`(draws, assets)` the log multiplier from each asset's model and station."""
        total = np.zeros((len(self.weight), assets.height), np.float32)
        for factor, effect in self.effects.items():
            codes = {name: code for code, name in enumerate(self.names[factor])}
            total += effect[:, [codes.get(name, -1) for name in _labels(assets, factor)]]
        return total

    def multipliers(self, effects: Floats, stress: Any) -> Any:
        """`(draws, assets)` from the `group_effects` and `(assets, stresses)` as tracked."""
        covariates = standardised(stress, self.centre, self.scale)
        return stress.__array_namespace__().exp(effects + self.coefficient @ covariates.T)


def build_rows(assets: pl.DataFrame, timeline: Timeline, trace: Trace, config: Config) -> Rows:
    """Sum the periods survived into blocks. A failure has a row of half a period to itself."""
    from jaxprob import models

    lives = timeline.lives()
    periods, owners = np.nonzero(lives.watched)
    failed, age = lives.failed[lives.watched], age_during(timeline)[lives.watched]
    knots = _knots(age, config.horizon / config.period)
    blocks = max(1, min(_ROWS // max(len(np.unique(owners)), 1), len(timeline.ends) // 20))
    cells, block = np.unique(
        owners * blocks + periods * blocks // len(timeline.ends), return_inverse=True
    )
    row = np.where(failed, len(cells) + np.cumsum(failed) - 1, block)
    used, source = len(cells) + int(failed.sum()), np.append(np.arange(len(cells)), block[failed])
    size = padded_size(used, 64)

    def summed(values: Any, by: Any = row) -> Any:
        columns = [np.bincount(by, column, size) for column in np.asarray(values).T]
        return np.array(columns, np.float32).reshape(-1, size).T

    def spread_out(by_cell: Any) -> Any:
        return np.pad(by_cell[source], [(0, size - used)] + [(0, 0)] * (by_cell.ndim - 1))

    stress = np.asarray(trace.stress)[lives.watched]
    known = np.ma.masked_invalid(stress)
    centre, scale = known.mean(0).filled(0), known.std(0).filled(0)
    covariates = summed(standardised(stress, centre, scale), block)[: len(cells)]
    share = np.where(failed, 0.5, 1.0)[:, None]
    names, groups = {}, {}
    for factor in (*FACTORS, "asset"):
        found, codes = np.unique(_labels(assets, factor)[cells // blocks], return_inverse=True)
        names[factor], groups[factor] = tuple(found.tolist()), spread_out(codes.astype(np.int32))
    exposure = models.Exposure(
        ages=summed(share * models.age_basis(age, knots)),
        causes=summed(share * np.asarray(trace.wear_hazard)[lives.watched][:, None]),
        covariates=spread_out(covariates / np.bincount(block)[:, None]).astype(np.float32),
        groups=groups,
    )
    failures = (np.arange(size) >= len(cells)) & (np.arange(size) < used)
    return Rows(exposure, failures.astype(np.int32), knots, names, centre, scale)


def age_during(timeline: Timeline) -> Floats:
    """Each asset's age in the middle of each period, before any renewal in it."""
    before = np.vstack([np.maximum(timeline.age[:1] - 1, 0), timeline.age[:-1]])
    return (before + 0.5).astype(np.float32)


def sample(
    rows: Rows, config: Config, seed: int, factors: tuple[str, ...] = FACTORS
) -> sampling.Posterior:
    """Fit by NUTS, or by SVI once the fleet is too large for it."""
    from jaxprob import models

    (args, options), method = rows.inputs(config, factors), config.model.inference
    if method == "auto":
        method = "nuts" if len(rows.failures) <= _MOST_FOR_NUTS else "svi"
    options |= {"seed": seed, "method": method, "coords": rows.names, "draws": config.model.draws}
    return sampling.sample(models.flexible_hazard, *args, rows.failures, **options)


def summarise(rows: Rows, fitted: sampling.Posterior, seed: int) -> RiskModel:
    """Keep the few evenly spaced draws that forecasts need."""
    draws: Mapping[Any, Floats] = {
        name: site.to_numpy().reshape(-1, *site.shape[2:])
        for name, site in fitted.tree["posterior"].data_vars.items()
    }
    kept = np.linspace(0, len(draws["baseline"]) - 1, KEPT_DRAWS).astype(int)
    rng, effects = np.random.default_rng(seed), {}
    for factor in FACTORS:
        if f"{factor}_effect" in draws:
            unseen = draws[f"{factor}_spread"][kept] * rng.standard_normal(KEPT_DRAWS, np.float32)
            effects[factor] = np.column_stack([draws[f"{factor}_effect"][kept], unseen])
    return RiskModel(
        knots=rows.knots,
        baseline=draws["baseline"][kept],
        weight=draws["weight"][kept, 0],
        coefficient=draws.get("coefficient", draws["baseline"][:, :0])[kept],
        centre=rows.centre,
        scale=rows.scale,
        names={factor: rows.names[factor] for factor in effects},
        effects=effects,
    )


def _labels(assets: pl.DataFrame, factor: str) -> NDArray[Any]:
    names = assets[factor].fill_null("")
    return (names if factor == "asset" else names.str.to_lowercase()).to_numpy().astype(str)


def standardised(stress: Any, centre: Floats, scale: Floats) -> Any:
    """Clipped, since the model knows nothing of stresses far outside those it has seen."""
    usable = np.where(scale > 0, scale, np.inf)
    xp = stress.__array_namespace__()
    return xp.nan_to_num((stress - centre) / usable).clip(-3, 3).astype(np.float32)


def _knots(ages: Floats, horizon: float) -> Floats:
    """A knot for the newly repaired, and the rest where the exposure is."""
    spread = np.quantile(ages.astype(float), [0.2, 0.45, 0.7, 0.9, 0.995])
    knots = np.append([0, min(2 * horizon, spread[0] / 2)], spread)
    return np.array(knots + 0.25 * np.arange(len(knots)), np.float32)
