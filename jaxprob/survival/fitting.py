"""Fit a survival model to the columns of a frame."""

import logging
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from jaxprob import models
from jaxprob._arrays import (
    ArrayLike,
    Floats,
    as_cells,
    as_floats,
    check_level,
    is_missing,
    require,
)
from jaxprob._entry import entry
from jaxprob._record import Record, static
from jaxprob.models import Design
from jaxprob.models.designs import Columns, Labels, categories_in, category_codes, columns_of
from jaxprob.models.lifetimes import checked_times
from jaxprob.survival._hazards import NUM_FOLDS, Additive, Hazard, Proportional
from jaxprob.survival.curves import Band, Forecast, forecast

ONE_CAUSE = "failure"
_MOST_CAUSES = 20
_USUAL_TIMES = 50
_FEW_FAILURES, _FAILURES_A_COVARIATE = 10, 3
"""With fewer than these, a posterior is too skewed for a normal approximation."""


class Fit(Record):
    """The result of `fit`.

    Attributes:
        hazards: For each cause, its fitted hazard. A lone cause is called "failure".
        design: How rows are encoded, or None for the additive model.
        last_age: The oldest that any unit was seen. Later ages are extrapolated.
        covariates: The columns' names.
        groups: Likewise.
        categories: For the additive model, the levels of each column that is not a number.
    """

    hazards: dict[str, Hazard]
    design: Design | None
    last_age: float
    covariates: tuple[str, ...] = static()
    groups: tuple[str, ...] = static()
    categories: Labels = static()

    @property
    def problems(self) -> tuple[str, ...]:
        """A sentence for each reason not to trust the fit."""
        return tuple(f"{name}: {x}" for name, own in self.hazards.items() for x in own.problems)

    @entry
    def predict(
        self,
        units: Columns | None = None,
        times: ArrayLike | None = None,
        *,
        age: ArrayLike = 0.0,
        level: float = 0.9,
    ) -> Forecast:
        """Survival, each cause's cumulative incidence, and remaining life, with their bands.

        Args:
            units: A frame or dict with the fit's covariates and groups. Other columns are not used.
            times: How far ahead to look. By default, 50 steps up to `last_age`.
            age: The age that each unit has reached, still working: one number, or `(units,)`.
            level: Of the intervals.
        """
        check_level(level)
        ahead = np.linspace(0, self.last_age, _USUAL_TIMES + 1)[1:] if times is None else times
        ahead = np.atleast_1d(np.asarray(as_floats(ahead, "times", ndim=(0, 1)), float))
        ages = np.asarray(as_floats(age, "age", ndim=(0, 1)), float)
        for name, values in ("times", ahead), ("age", ages):
            require((values >= 0) & (values < np.inf), f"{name} must be finite and not negative")
        rows, count = self._rows(units, ages.size)
        if ages.size not in (1, count) or not ahead.size:
            raise ValueError(f"need some times, and one age or {count}; got {ages.size}")
        ages = np.broadcast_to(ages, count)
        return forecast(self.hazards, rows, ages, ahead, self.last_age, level)

    def hazard_ratios(self, cause: str | None = None, level: float = 0.9) -> dict[str, Band]:
        """For one unit more of each covariate, or for each level against the first."""
        check_level(level)
        hazard = self._hazard(cause)
        if not isinstance(hazard, Proportional) or self.design is None:
            raise ValueError("the additive model's effects are curves: use effects(units)")
        if not self.design.names:
            return {}
        slopes = hazard.draws["coefficient"] / self.design.scales
        ends = np.exp(np.quantile(slopes, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0))
        return {name: Band(*own) for name, own in zip(self.design.names, ends.T, strict=True)}

    @entry
    def effects(self, units: Columns, cause: str | None = None) -> dict[str, Floats]:
        """For the additive model: what each column adds to each unit's log odds of failure."""
        if not isinstance(hazard := self._hazard(cause), Additive):
            raise ValueError("this model's effects are ratios: use hazard_ratios()")
        found = np.asarray(hazard.model.effects(self._rows(units, 1)[0]))
        return dict(zip(self.covariates + self.groups, found.T, strict=True))

    def _hazard(self, cause: str | None) -> Hazard:
        if cause is None and len(self.hazards) == 1:
            return next(iter(self.hazards.values()))
        if str(cause) not in self.hazards:
            raise ValueError(f"cause must be one of {list(self.hazards)}; got {cause!r}")
        return self.hazards[str(cause)]

    def _rows(self, units: Columns | None, otherwise: int) -> tuple[Any, int]:
        """The units as the hazards take them, and how many there are."""
        given = columns_of(units)
        if absent := [name for name in self.covariates + self.groups if name not in given]:
            raise ValueError(f"units lacks the columns {absent} of the fit; it has {list(given)}")
        covariates, groups = ({n: given[n] for n in own} for own in (self.covariates, self.groups))
        if self.design is None:
            features = _features(covariates | groups, self.categories)
            return features, len(features)
        count = next((len(column) for column in given.values()), otherwise)
        rows = models.design(covariates, groups, like=self.design, rows=count)
        return (rows.covariates, rows.groups), count

    def __repr__(self) -> str:
        lines = []
        for cause in self.hazards if self.design is not None else ():
            ratios = self.hazard_ratios(cause)
            lines += [f"Hazard ratios of {cause}, with 90% intervals"] * bool(ratios)
            width = max(map(len, ratios), default=0)
            lines += [
                f"  {name:{width}}  {own.estimate:.4g} [{own.low:.4g}, {own.high:.4g}]"
                for name, own in ratios.items()
            ]
        return "\n".join([*(lines or [f"Fit of {', '.join(self.hazards)}"]), *self.problems])


@entry
def fit(
    stop: ArrayLike,
    failed: ArrayLike,
    *,
    covariates: Columns | None = None,
    groups: Columns | None = None,
    start: ArrayLike | None = None,
    last_working: ArrayLike | None = None,
    cause: ArrayLike | None = None,
    model: Literal["flexible", "weibull", "additive"] = "flexible",
    method: Literal["laplace", "nuts"] | None = None,
    seed: int = 0,
) -> Fit:
    """Fit a hazard to each cause of failure, and log a warning if a fit is doubtful.

    Args:
        stop: The age at which each row ends.
        failed: True if it ends in a failure of any cause, false if it is censored.
        covariates: A frame or dict of numbers, text or categories.
        groups: Likewise, of labels whose effects are pooled, such as a site.
        start: For late entry, as for `models.spells`.
        last_working: For interval and left censoring, as for `models.spells`.
        cause: For competing risks, each failure's label. Censored rows' values are not used.
        model: `models.flexible_survival`, `models.weibull_survival`, or
            `models.fit_additive_survival`, which learns the shape of each effect and takes gaps.
        method: For the first two: a normal approximation at the posterior's mode, or NUTS. By
            default NUTS where there are groups or few failures.
        seed: Fixes the draws.

    Returns:
        The fit, whose `predict` gives curves and remaining life.
    """
    if model not in ("flexible", "weibull", "additive") or method not in (None, "laplace", "nuts"):
        raise ValueError(f"no such model or method: {model!r}, {method!r}")
    columns, factors = columns_of(covariates), columns_of(groups)
    _, ages, event = checked_times(stop, failed, start)
    causes = _causes(event, cause)
    hazards: dict[str, Hazard] = {}
    design: Design | None = None
    categories: Labels = ()
    if model == "additive":
        if any(x is not None for x in (start, last_working, method)) or len(ages) < NUM_FOLDS:
            raise ValueError(
                f"the additive model needs {NUM_FOLDS} rows, and takes no start, last_working or "
                "method: use model='flexible'"
            )
        categories = _categories(columns, factors)
        features = _features(columns | factors, categories)
        coded = [i for i, name in enumerate(columns | factors) if name in dict(categories)]
        hazards |= {n: Additive.fit(features, coded, ages, own, seed) for n, own in causes.items()}
    else:
        if factors and method == "laplace":
            raise ValueError("a normal approximation misjudges the spread of groups: use NUTS")
        for name, own in causes.items():
            times = {"start": start, "last_working": last_working}
            spells = models.spells(ages, own, covariates=columns, groups=factors, **times)  # type: ignore[arg-type]
            if spells.window is not None and len(causes) > 1:
                raise ValueError("competing causes need exact ages: drop cause or last_working")
            few = own.sum() < max(_FEW_FAILURES, _FAILURES_A_COVARIATE * len(spells.design.names))
            sample = method == "nuts" or (method is None and bool(factors or few))
            hazards[name] = Proportional.fit(spells, model == "flexible", sample, seed)
        design = spells.design.replace(covariates=None, groups={})
    fitted = Fit(hazards, design, float(ages.max()), tuple(columns), tuple(factors), categories)
    if fitted.problems:
        logging.getLogger("jaxprob").warning("This fit is doubtful. %s", " ".join(fitted.problems))
    return fitted


def _causes(failed: NDArray[np.bool_], cause: ArrayLike | None) -> dict[str, NDArray[np.bool_]]:
    """Which rows end in each cause."""
    if cause is None:
        return {ONE_CAUSE: failed}
    cells = as_cells(cause)
    if cells.shape != failed.shape or not failed.any():
        raise ValueError(f"cause needs shape {failed.shape}, and a failure; got {cells.shape}")
    require(~(failed & np.vectorize(is_missing, [bool])(cells)), "every failure needs a cause")
    coded = models.design(groups={"cause": np.where(failed, cells, cells[failed][0])})
    if len(names := coded.coords["cause"][:-1]) > _MOST_CAUSES:
        raise ValueError(f"there are {len(names)} causes: merge them into {_MOST_CAUSES} or fewer")
    return {name: failed & (coded.groups["cause"] == code) for code, name in enumerate(names)}


def _categories(columns: dict[str, Any], factors: dict[str, Any]) -> Labels:
    if not (columns or factors):
        raise ValueError("the additive model needs covariates or groups")
    pooled = models.design(groups=factors).labels if factors else ()
    return categories_in(columns) + tuple((name, levels[:-1]) for name, levels in pooled)


def _features(columns: dict[str, Any], categories: Labels) -> Floats:
    """`(rows, columns)` numbers and codes. A new level gets a code that has no effect."""
    levels = dict(categories)
    return np.column_stack(
        [
            category_codes(column, name, levels[name])
            if name in levels
            else np.asarray(as_floats(column, name, ndim=1, gaps=True), float)
            for name, column in columns.items()
        ]
    ).astype(float)
