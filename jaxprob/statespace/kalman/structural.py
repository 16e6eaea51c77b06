"""Harvey's structural time series: a level, a slope, seasons, regressors and ARMA noise."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxprob._arrays import ArrayLike, Floats, as_floats, require_finite
from jaxprob._columns import Names, by_name, column_names, is_constant
from jaxprob._entry import entry
from jaxprob._kernel import in_float64
from jaxprob._record import Record, static
from jaxprob.statespace._series import as_univariate
from jaxprob.statespace.kalman import _components
from jaxprob.statespace.kalman._components import DIFFUSE, Layout
from jaxprob.statespace.kalman._variances import search
from jaxprob.statespace.kalman.model import LinearGaussian
from jaxprob.statespace.kalman.states import KalmanForecast, filter, forecast, smooth

MOST_HARMONICS = 12
MOST_STATES = 200
_WIDE_PRIOR = 1e6
"""The fitted model's prior variance, over that of the readings."""


class Parts(Record):
    """A series taken apart. Each dict has "level", "slope", "season 12" and so on, and "noise".

    Attributes:
        means: `(..., time)` each part, given the whole series. All but the slope sum to it.
        variances: Likewise, their uncertainty.
    """

    means: dict[str, Floats]
    variances: dict[str, Floats]


class FittedStructural(Record):
    """The result of `fit_structural`.

    Attributes:
        model: For the readings less the regressors' effect, as `filter` and `step` take it.
        averaged: That model with each shock's size at its posterior mean, which sets the width
            of forecasts. The likeliest variance of a slope is often 0, which would be too sure.
        variances: Of the shocks to each part, at their likeliest.
        ar: The noise's autoregressive coefficients.
        ma: Its moving-average coefficients.
        coefficients: `(regressors,)` their effects.
        coefficient_cov: The covariance of those.
        log_likelihood: Durbin and Koopman's diffuse one. Compare it only between fits that have
            the same slope, seasons and regressors.
        converged: Whether the search settled.
        num_iters: Its steps.
        readout: For each part, the row that picks it from the model's state.
        centres: `(regressors,)` their means, at which their effect is taken to be 0.
        columns: The regressors' names, if they came as a frame.
    """

    model: LinearGaussian
    averaged: LinearGaussian
    variances: dict[str, float]
    ar: Floats
    ma: Floats
    coefficients: Floats
    coefficient_cov: Floats
    log_likelihood: float
    converged: bool
    num_iters: int
    readout: dict[str, Floats]
    centres: Floats
    columns: Names = static(default=None)

    @entry
    def predict(
        self, observations: ArrayLike, steps: int = 1, *, regressors: ArrayLike | None = None
    ) -> KalmanForecast:
        """Forecast the readings that follow `observations`.

        Args:
            observations: As for the fit. They may be later ones, or start at any time.
            steps: How many to forecast.
            regressors: `(time + steps, regressors)`, if the fit had any: past, and then future.

        Returns:
            `means` `(..., steps, 1)`, and `covs` that allow for doubt about the variances and the
            coefficients.
        """
        series, x = self._with_regressors(observations, regressors, steps)

        def under(model: LinearGaussian) -> KalmanForecast:
            return forecast(model, filter(model, series).last, steps)

        ahead, wider = (in_float64(under, model) for model in (self.model, self.averaged))
        ahead = ahead.replace(covs=wider.covs, state_covs=wider.state_covs)
        if not x.size:
            return ahead
        # The filter is linear, so its forecast of each regressor says how errors in them carry.
        levers = x[-steps:] - (ahead.means[2:] - ahead.means[1])[..., 0].T
        own: KalmanForecast = jax.tree.map(lambda field: field[0], ahead)
        means = own.means + (x[-steps:] @ self.coefficients)[:, None]
        return own.replace(means=means, covs=own.covs + self._doubt(levers)[:, None, None])

    @entry
    def parts(self, observations: ArrayLike, *, regressors: ArrayLike | None = None) -> Parts:
        """Each part at each step, given the whole series. Never backtest with them."""
        series, x = self._with_regressors(observations, regressors, 0)
        states: Any = in_float64(smooth, self.model, series)
        signal = sum(row for name, row in self.readout.items() if name not in ("slope", "noise"))
        means, variances = {}, {}
        for name, row in (self.readout | {"noise": -signal}).items():
            means[name], variances[name] = states.means @ row, states.covs @ row @ row
        means["noise"] = means["noise"] + series[..., 0]
        if x.size:
            doubts = {name: self._doubt((own[2:] - own[1]).T) for name, own in means.items()}
            means = {name: own[0] for name, own in means.items()}
            variances = {name: own[0] + doubts[name] for name, own in variances.items()}
            means["regressors"], variances["regressors"] = x @ self.coefficients, self._doubt(x)
        return Parts(means, variances)

    def _doubt(self, levers: Floats) -> Floats:
        return np.asarray(((levers @ self.coefficient_cov) * levers).sum(axis=1))

    def _with_regressors(
        self, observations: ArrayLike, regressors: ArrayLike | None, steps: int
    ) -> tuple[Floats, Floats]:
        """The series to filter, and the centred regressors.

        With regressors the series are the readings less their effect, a constant, and that
        constant plus each regressor, all with the readings' gaps.
        """
        y = as_univariate(observations)
        x = _as_regressors(by_name(regressors, self.columns, "regressors"), y, steps)
        if x.shape[1] != len(self.coefficients):
            raise ValueError(f"the fit has {len(self.coefficients)} regressors; got {x.shape[1]}")
        if not x.size:
            return y[..., None], x
        x = x - self.centres
        past = x[: len(y)]
        constant = 0 * y + self.model.initial_mean[0]
        return np.vstack([y - past @ self.coefficients, constant, constant + past.T])[..., None], x


@entry
def fit_structural(
    observations: ArrayLike,
    *,
    seasons: Sequence[float] | Mapping[float, int] = (),
    level: bool = True,
    slope: bool = True,
    regressors: ArrayLike | None = None,
    arma: tuple[int, int] = (0, 0),
) -> FittedStructural:
    """Fit a level, a slope and seasons that each drift at a learned pace, by maximum likelihood.

    This is Harvey's basic structural model, with trigonometric seasons (Durbin and Koopman, 2012,
    chapter 3). All of it runs in float64.

    Args:
        observations: `(time,)`, or `(series, time)` for series that share their variances. Steps
            are evenly spaced, and NaN is a gap.
        seasons: Periods in steps, such as `[12]` or `[7, 365.25]`. Each has up to 12 harmonics,
            unless a dict from period to harmonics says otherwise.
        level: Whether the level drifts. If not, it is a constant.
        slope: Whether it has a slope, which drifts.
        regressors: `(time, regressors)` known causes, such as price, each with a fixed effect.
        arma: The orders of the noise's autoregression and moving average.

    Returns:
        The fit, whose `predict` forecasts and whose `parts` takes a series apart.

    Examples:
        >>> y = np.tile([0.0, 4.0], 20) + np.arange(40) + np.sin(np.arange(40) ** 2) / 20
        >>> fit_structural(y, seasons=[2]).predict(y, 2).means.round().ravel().tolist()
        [40.0, 45.0]
    """
    layout, y = _layout(seasons, level, slope, arma), as_univariate(observations)
    x = _as_regressors(regressors, y, 0)
    y = y.reshape(-1, y.shape[-1])
    centres, spreads = x.mean(axis=0), np.where(is_constant(x), np.inf, x.std(axis=0))
    columns = np.hstack([layout.sinusoids(y.shape[1]), (x - centres) / spreads])
    # What a fixed pattern explains has no bearing on the likelihood, and would only cost digits.
    trend = np.vander(np.linspace(-1, 1, y.shape[1]), layout.num_trend)
    design = np.hstack([trend, columns])
    fixed = np.array([_least_squares(design, own, x.shape[1]) for own in y])
    residuals, spread = y - fixed @ design.T, float(np.nanstd(y))
    steps = np.diff(residuals[np.isfinite(residuals)])
    unit = max(float(np.sqrt(np.mean(steps**2))), 1e-7 * spread)

    # Lengths are rounded up by at most an eighth, so that a growing series seldom recompiles.
    padding = (0, -y.shape[1] % (1 << max(y.shape[1].bit_length() - 4, 0)))
    padded = np.pad(residuals / unit, [(0, 0), padding], constant_values=np.nan)
    diffuse = _WIDE_PRIOR * spread**2
    found = in_float64(
        partial(search, layout), np.pad(columns, [padding, (0, 0)]), padded, unit, diffuse
    )
    versions, (mean, cov), total, converged, num_iters = found
    values, centre = versions[0][0], float(np.nanmean(y))
    model, averaged = (
        _components.as_model(layout, own, moving, centre, diffuse) for own, moving in versions
    )

    own = slice(len(mean) - x.shape[1], None)
    # Undo the change of units, and take the limit as the prior on the unknown states widens.
    unknown = design.shape[1] * len(y)
    total += unknown * np.log(DIFFUSE) / 2 - (np.isfinite(y).sum() - unknown) * np.log(unit)
    names = [f"season {period:g}" for period, _ in layout.seasons]
    variances = {"level": values.level} | ({"slope": values.slope} if slope else {})
    variances |= dict(zip(names, values.seasons, strict=True)) | {"noise": values.noise}
    return FittedStructural(
        model=model,
        averaged=averaged,
        variances={name: float(variance) for name, variance in variances.items()},
        ar=values.ar,
        ma=values.ma,
        coefficients=(unit * mean[own] + fixed[0, design.shape[1] - x.shape[1] :]) / spreads,
        coefficient_cov=unit**2 * cov[own, own] / np.outer(spreads, spreads),
        log_likelihood=float(total - np.log(spreads).sum()),
        converged=bool(converged),
        num_iters=int(num_iters),
        readout=_components.readout(layout),
        centres=centres,
        columns=column_names(regressors),
    )


def _layout(seasons: Any, level: bool, slope: bool, arma: tuple[int, int]) -> Layout:
    if np.shape(arma) != (2,) or not all(order in range(13) for order in arma):
        raise ValueError(f"arma must be two whole numbers from 0 to 12; got {arma!r}")
    if not isinstance(seasons, Mapping):
        periods = np.atleast_1d(as_floats(seasons, "seasons")).tolist()
        seasons = {period: min(period // 2, MOST_HARMONICS) for period in periods}
    taken, own = set[float](), []
    for period, count in sorted(seasons.items()):
        if not 1 <= count <= period / 2 < np.inf:
            raise ValueError(
                f"a season needs a period of 2 steps or more, and from 1 to half that many "
                f"harmonics; got {period:g} and {count:g}"
            )
        # A week of hours shares its seventh harmonic with the day, which keeps it.
        harmonics = [k for k in range(1, int(count) + 1) if round(k / period, 12) not in taken]
        taken |= {round(k / period, 12) for k in harmonics}
        own.append((float(period), tuple(harmonics)))
    layout = Layout(bool(level), bool(slope), tuple(own), (int(arma[0]), int(arma[1])))
    if len(layout.owners()) > MOST_STATES:
        raise ValueError(f"the seasons have over {MOST_STATES // 2} harmonics in all")
    return layout


def _as_regressors(regressors: ArrayLike | None, y: Floats, steps: int) -> Floats:
    rows = y.shape[-1] + steps
    if regressors is None:
        return np.zeros((rows, 0))
    x = np.asarray(as_floats(regressors, "regressors", ndim=(1, 2)), float)
    if y.ndim > 1 or len(x) != rows:
        future = f" and each of the {steps} to come" * bool(steps)
        raise ValueError(
            f"regressors need one series, and a row for each of its {y.shape[-1]} steps{future}; "
            f"got {x.shape} for observations {y.shape}"
        )
    require_finite(x, "regressors")
    return x.reshape(rows, -1)


def _least_squares(design: Floats, y: Floats, num_regressors: int) -> Floats:
    """The fixed trend, seasons and effects that best fit a series."""
    seen = np.isfinite(y)
    if seen.sum() < design.shape[1] + 3 or is_constant(y):
        raise ValueError(
            f"these parts need at least {design.shape[1] + 3} readings in each series, and not all "
            f"the same; got {seen.sum()}"
        )
    centre = y[seen].mean()
    found, _, rank, _ = np.linalg.lstsq(design[seen], y[seen] - centre, rcond=1e-7)
    if rank < design.shape[1]:
        cause = "a regressor is constant, or repeats the trend, a season or another; or "
        raise ValueError(
            f"the parts cannot be told apart: {cause * bool(num_regressors)}the readings cover too "
            "little of a season"
        )
    found[np.flatnonzero((design == 1).all(axis=0))[0]] += centre
    return np.asarray(found)
