"""Survival from many features of any shape: an additive model that learns which of them matter."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import AnyArray, ArrayLike, Floats, as_floats, nan_unless, padded_size, require
from jaxprob._columns import Names, by_name, column_names, is_constant
from jaxprob._entry import entry
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob.models._splines import Basis, Role

type Flags = NDArray[np.bool_]

# Follow-up is cut at these shares of the reach, and only the interval of each failure is used.
_EDGES = np.array([0, 0.125, 0.25, 0.375, 0.5, 0.75, 1], np.float32)
# The prior of the intercept, the log of the sharpness and the log of the hazard's ceiling.
_SHAPE_MEANS = np.array([0.0, 0.0, -0.5])
_SHAPE_VARIANCES = np.array([100.0, 1.0, 3.0])
# The first guess at each role's prior variance, and how many well-measured effects that is worth.
_ROLE_VARIANCES = np.array([0.5, 0.05, 0.1, 0.1])
_ROLE_WEIGHT = 1.0
# How many well-measured effects a feature needs to outweigh the variance common to its role.
_POOLING = 2.0
_STEPS_BEFORE_LEARNING, _MOST_STEPS, _MOST_HALVINGS = 2, 40, 10
# In log density. It grows with the steps, since the prior's own updates never quite stop.
_TOLERANCE = 0.1
_SHAPE = len(_SHAPE_MEANS)
# With few failures the posterior is skewed toward low risk, so its normal approximation overstates
# the upper tail. Predictions average over this share of its width, by Gauss-Hermite quadrature.
_TEMPERING, _DRAWS = 0.7, 32
_NODES = np.array([-(3**0.5), 0, 3**0.5], np.float32)
_NODE_WEIGHTS = np.array([1, 4, 1], np.float32) / 6


class AdditiveSurvival(Record):
    """A fitted additive survival model. See `fit_additive_survival`.

    Attributes:
        basis: Turns features into columns.
        weights: `(columns,)` at the posterior's mode.
        shape: The intercept, the log of the sharpness, and the log of the ceiling.
        deviations: `(columns, draws)` posterior draws of the weights, less their mode.
        reach: The follow-up that it was fitted on.
        converged: Whether the fit settled.
        origin: `(features,)` subtracted first, so that a large offset costs no precision.
        names: Of the features, if they came in a frame.
    """

    basis: Basis
    weights: Floats
    shape: Floats
    deviations: Floats
    reach: Floats
    converged: bool
    origin: Floats
    names: Names = static(default=None)

    @entry
    def cumulative_hazard(self, features: ArrayLike, times: ArrayLike) -> Array:
        """Minus the log of the survival function, averaged over the posterior of the weights.

        Args:
            features: `(rows, features)`, as for the fit.
            times: `(times,)` positive times ahead.

        Returns:
            `(rows, times)`.
        """
        ahead = as_floats(times, "times", ndim=1)
        ok = require(ahead >= 0, "times must not be negative")
        found: Array = self._cumulative_hazard(self._shifted(features), ahead)
        return nan_unless(ok, found)

    @jax.jit
    @exact_products
    def _cumulative_hazard(self, features: Array, times: Array) -> Array:
        columns = self.basis.columns(features)
        spread = jnp.sqrt(((columns @ self.deviations) ** 2).mean(1))
        scores = (columns @ self.weights)[:, None] + spread[:, None] * _NODES
        hazards = _hazard(scores[..., None], jnp.asarray(self.shape), times / self.reach)
        failed = (-jnp.expm1(-hazards) * _NODE_WEIGHTS[:, None]).sum(1)
        return -jnp.log1p(-jnp.minimum(failed, 1 - 1e-7))

    @entry
    def effects(self, features: ArrayLike) -> Array:
        """What each feature adds to the log odds of failure, against the average row.

        Args:
            features: `(rows, features)`, as for the fit.

        Returns:
            `(rows, features)`.
        """
        found: Array = self._effects(self._shifted(features))
        return found

    def _shifted(self, features: ArrayLike) -> AnyArray:
        x = as_floats(by_name(features, self.names, "features"), "features", ndim=2, gaps=True)
        if x.shape[1] != len(self.origin):
            raise ValueError(f"features must have {len(self.origin)} columns; got {x.shape[1]}")
        return (x - self.origin).astype(np.float32)

    @jax.jit
    @exact_products
    def _effects(self, features: Array) -> Array:
        owners = self.basis.feature[:, None] == jnp.arange(features.shape[1])
        return jnp.matmul(self.basis.columns(features) * self.weights, owners.astype(float))


class CrossFitted(NamedTuple):
    """The result of `fit_additive_survival`.

    Attributes:
        model: Fitted on every row.
        folds: For each fold, the model fitted without it.
    """

    model: AdditiveSurvival
    folds: tuple[AdditiveSurvival, ...]


def _hazard(score: Array, shape: Array, times: Array) -> Array:
    """The cumulative hazard of a log-logistic life, held below a ceiling on its rate."""
    intercept, log_sharpness, log_ceiling = shape
    log_odds = intercept + score + jnp.exp(log_sharpness) * jnp.log(times)
    free, ceiling = jax.nn.softplus(log_odds.clip(min=-25)), jnp.exp(log_ceiling) * times
    return free * ceiling / (free + ceiling)


class _Rows(NamedTuple):
    """`(rows, intervals)` weighted outcomes: the share of each survived, and the one failed in."""

    columns: Array
    survived: Array
    failed: Array


def _increments(score: Array, shape: Array) -> Array:
    hazard = _hazard(score[..., None], shape, jnp.asarray(_EDGES[1:]))
    return jnp.maximum(jnp.diff(hazard, prepend=0), 1e-12)


@jax.jit
@exact_products
def _log_likelihood(parameters: Array, rows: _Rows) -> Array:
    hazard = _increments(rows.columns @ parameters[:-_SHAPE], parameters[-_SHAPE:])
    return (rows.failed * jnp.log(-jnp.expm1(-hazard)) - rows.survived * hazard).sum()


@jax.jit
@exact_products
def _scoring(parameters: Array, rows: _Rows) -> tuple[Array, Array]:
    """The log likelihood's gradient and its Fisher information."""
    score, shape = rows.columns @ parameters[:-_SHAPE], parameters[-_SHAPE:]
    hazard = _increments(score, shape)
    slopes = jax.jacfwd(_increments, 1)(score, shape) / hazard[..., None]
    odds_against = hazard / jnp.expm1(hazard.clip(max=30))
    by_shape = jnp.einsum("ri,ris->rs", rows.failed * odds_against - rows.survived * hazard, slopes)
    precision = (rows.survived + rows.failed) * hazard * odds_against
    information = jnp.einsum("ri,ris,rit->rst", precision, slopes, slopes)
    # The score enters just as the intercept does, so they share their derivatives.
    scaled = rows.columns * jnp.sqrt(information[:, 0, :1])
    mixed = rows.columns.T @ information[:, 0]
    fisher = jnp.block([[scaled.T @ scaled, mixed], [mixed.T, information.sum(0)]])
    return jnp.concatenate([by_shape[:, 0] @ rows.columns, by_shape.sum(0)]), fisher


class _Quadratic(NamedTuple):
    """The log likelihood near `at`."""

    at: Floats
    gradient: Floats
    fisher: Floats


class _Prior(NamedTuple):
    """Normal, with a variance for each group of columns that share a feature and a role."""

    group: NDArray[np.intp]
    role: NDArray[np.integer]
    variances: Floats

    @classmethod
    def of(cls, basis: Basis) -> "_Prior":
        groups, group = np.unique(basis.feature * len(Role) + basis.role, return_inverse=True)
        return cls(group, groups % len(Role), _ROLE_VARIANCES[groups % len(Role)])

    @property
    def precision(self) -> Floats:
        return 1 / np.append(self.variances[self.group], _SHAPE_VARIANCES)

    @property
    def mean(self) -> Floats:
        return np.append(np.zeros(len(self.group)), _SHAPE_MEANS)

    def log_density(self, parameters: Floats) -> float:
        return float(-0.5 * self.precision @ (parameters - self.mean) ** 2)

    def posterior(self, near: _Quadratic) -> tuple[Floats, Floats]:
        """The mode, and a square root of the covariance."""
        rounding = 1e-5 * near.fisher.diagonal()  # The information was summed in float32.
        factor = scipy.linalg.cholesky(near.fisher + np.diag(self.precision + rounding))
        root = scipy.linalg.lapack.dtrtri(factor)[0]
        pull = near.gradient - self.precision * (near.at - self.mean)
        return near.at + root @ (pull @ root), root

    def learned(self, mode: Floats, root: Floats) -> "_Prior":
        """MacKay's evidence update, with each variance shrunk to the one common to its role."""
        measured = (1 - (root**2).sum(1) * self.precision)[:-_SHAPE].clip(min=0)
        squares, counts = (np.bincount(self.group, x) for x in (mode[:-_SHAPE] ** 2, measured))
        by_role = [np.bincount(self.role, x, len(Role)) for x in (squares, counts)]
        common = (by_role[0] + _ROLE_WEIGHT * _ROLE_VARIANCES) / (by_role[1] + _ROLE_WEIGHT)
        return self._replace(
            variances=(squares + _POOLING * common[self.role]) / (counts + _POOLING)
        )


@entry
def fit_additive_survival(
    features: ArrayLike,
    time: ArrayLike,
    failed: ArrayLike,
    *,
    reach: float | None = None,
    weights: ArrayLike | None = None,
    categories: Sequence[int] = (),
    folds: ArrayLike | None = None,
) -> CrossFitted:
    """Fit a censored time to failure whose log odds add up a smooth effect of each feature.

    The odds of having failed by time t are `exp(a + f1(x1) + f2(x2) + ...) * t**k`, as in Bennett's
    proportional-odds model (1983), but the hazard saturates at a learned ceiling. Each effect is a
    line plus ramps in the feature's rank. Their prior variances are learned by MacKay's evidence
    updates (1992), so that a feature which says nothing does nothing.

    Args:
        features: `(rows, features)` in any units. NaN is a missing value, with its own effect.
        time: `(rows,)` positive times to failure or censoring.
        failed: `(rows,)` which of those each was.
        reach: Follow-up is cut here. By default, at the longest.
        weights: `(rows,)` how many rows each stands for. By default, one.
        categories: The features that are codes of groups, which get pooled effects.
        folds: `(rows,)` numbers from 0. For each, the model is also fitted without its rows, by
            one Newton step from the full fit.

    Returns:
        The model, and one for each fold.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(400, 2))
        >>> time = rng.exponential(np.exp(-(x[:, 0] ** 2)))  # Either extreme is dangerous.
        >>> model = fit_additive_survival(x, time, np.ones(400, bool), reach=1).model
        >>> hazard = model.cumulative_hazard(np.array([[-2, 0], [0, 0], [2, 0]]), np.array([0.2]))
        >>> int(hazard.argmin())
        1
    """
    x, time, failed, weights, fold = _checked(features, time, failed, weights, folds)
    origin = _origin(x, categories)
    x = np.where(is_constant(x), 0 * x, x - origin).astype(np.float32)
    reach = float(time.max()) if reach is None else reach
    failed = failed & (time <= reach)
    # The knots come from a pool that is half failures, which are what must be told apart.
    share = np.where(failed, weights[failed].sum(), weights[~failed].sum())
    basis = Basis.of(x, weights / np.maximum(share, 1e-30), categories)
    basis, parts = _by_fold(
        basis, x, interval_outcomes(time / reach, failed, _EDGES), weights, fold
    )

    start = _Prior.of(basis).mean
    rate = (weights @ failed + 0.5) / (weights @ np.minimum(time / reach, 1) + 1)
    start[-_SHAPE:] = np.log(rate), 0, max(_SHAPE_MEANS[-1], np.log(rate) + 1)
    mode, prior, pieces, converged = _find_mode(start, _Prior.of(basis), parts)

    noise = _TEMPERING * np.random.default_rng(0).standard_normal((len(mode), _DRAWS))

    def model(parameters: Floats, root: Floats) -> AdditiveSurvival:
        # The root is upper triangular, so its corner is the weights' given the shape.
        deviations = root[:-_SHAPE, :-_SHAPE] @ noise[:-_SHAPE]
        effects, shape = np.split(parameters.astype(np.float32), [-_SHAPE])
        length = np.array(reach, np.float32)
        fitted = effects, shape, deviations.astype(np.float32), length, converged
        return AdditiveSurvival(basis, *fitted, origin, column_names(features))

    def without(left_out: int) -> AdditiveSurvival:
        rest = _total([piece for k, piece in enumerate(pieces) if k != left_out], pieces[0])
        own = prior
        for _ in range(2):  # Which features matter must not be learned from the fold either.
            own = own.learned(*own.posterior(rest))
        return model(*own.posterior(rest))

    whole = model(mode, prior.posterior(_total(pieces, pieces[0]))[1])
    return CrossFitted(whole, () if folds is None else tuple(map(without, range(len(parts)))))


def interval_outcomes(time: Floats, failed: Flags, edges: Floats) -> tuple[Floats, Floats]:
    """`(rows, intervals)`: the share of each interval survived, and whether it held the failure."""
    share = ((time[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1)
    ended = failed[:, None] & (time[:, None] > edges[:-1]) & (time[:, None] <= edges[1:])
    return np.where(ended, 0, share), ended.astype(float)


def _origin(x: Floats, categories: Sequence[int]) -> Floats:
    """A middling value of each feature, or 0 for codes."""
    known = (~np.isnan(x)).sum(0)
    origin = np.nan_to_num(np.sort(x, axis=0)[known // 2, np.arange(x.shape[1])])
    origin[list(categories)] = 0
    return np.array(origin)


def _checked(
    features: ArrayLike,
    time: ArrayLike,
    failed: ArrayLike,
    weights: ArrayLike | None,
    folds: ArrayLike | None,
) -> tuple[Floats, Floats, Flags, Floats, NDArray[np.intp]]:
    x = np.asarray(as_floats(features, "features", gaps=True))
    if x.ndim != 2 or not x.size or np.isinf(x).any():
        raise ValueError(f"features must be (rows, features), with no infinity; got {x.shape}")
    given = {"time": time, "failed": failed, "weights": weights, "folds": folds}
    defaults = {"weights": np.ones(len(x)), "folds": np.zeros(len(x))}
    columns = []
    for name, values in given.items():
        column = np.asarray(as_floats(defaults[name] if values is None else values, name), float)
        if column.shape != (len(x),) or not (np.isfinite(column) & (column >= 0)).all():
            raise ValueError(f"{name} must be {len(x)} finite values, none of them negative")
        columns.append(column)
    times, flags, row_weights, fold = columns
    if not (times > 0).all() or not np.isin(flags, (0, 1)).all():
        raise ValueError("time must be positive, and failed 0 or 1")
    if not (kept := row_weights > 0).any():
        raise ValueError("weights must not all be 0")
    return x[kept], times[kept], flags[kept] == 1, row_weights[kept], fold[kept].astype(np.intp)


def _by_fold(
    basis: Basis,
    x: Floats,
    outcomes: tuple[Floats, Floats],
    weights: Floats,
    fold: NDArray[np.intp],
) -> tuple[Basis, list[_Rows]]:
    """Centre the basis, and give each fold's rows, padded to one size."""
    size = padded_size(int(np.bincount(fold).max()), 256)

    def split(values: Floats) -> list[Floats]:
        own = (values[fold == k].astype(np.float32) for k in range(fold.max() + 1))
        return [np.pad(rows, [(0, size - len(rows)), (0, 0)]) for rows in own]

    columns = [np.asarray(_columns(basis, rows)) for rows in split(x)]
    shares = split(weights[:, None] / weights.sum())
    centre = np.sum([share[:, 0] @ own for share, own in zip(shares, columns, strict=True)], 0)
    survived, ended = (split(weights[:, None] * outcome) for outcome in outcomes)
    parts = [
        _Rows(*jax.device_put((c - centre, s, e)))
        for c, s, e in zip(columns, survived, ended, strict=True)
    ]
    return basis.replace(centre=centre), parts


def _find_mode(
    parameters: Floats, prior: _Prior, parts: list[_Rows]
) -> tuple[Floats, _Prior, list[_Quadratic], bool]:
    """Alternate Fisher scoring with updates of the prior. Also give each fold's log likelihood."""

    def objective(at: Floats) -> float:
        fits = [_log_likelihood(at.astype(np.float32), part) for part in parts]
        return float(np.sum(fits, dtype=float)) + prior.log_density(at)

    for step in range(_MOST_STEPS):
        scored = jax.device_get([_scoring(parameters.astype(np.float32), part) for part in parts])
        pieces = [_Quadratic(parameters, *derivatives) for derivatives in scored]
        near = _total(pieces, pieces[0])
        if step >= _STEPS_BEFORE_LEARNING:
            prior = prior.learned(parameters, prior.posterior(near)[1])
        before, move = objective(parameters), prior.posterior(near)[0] - parameters
        for _ in range(_MOST_HALVINGS):
            if (gain := objective(parameters + move) - before) >= 0:
                parameters = parameters + move
                break
            move /= 2
        if step > 2 * _STEPS_BEFORE_LEARNING and not gain > _TOLERANCE * max(1, step / 5):
            return parameters, prior, pieces, True
    return parameters, prior, pieces, False


def _total(pieces: list[_Quadratic], like: _Quadratic) -> _Quadratic:
    gradient = sum((piece.gradient for piece in pieces), np.zeros(like.gradient.shape))
    fisher = sum((piece.fisher for piece in pieces), np.zeros(like.fisher.shape))
    # A high ceiling acts through exp(-its log), whose curvature is as large as its slope. The
    # information leaves that out, and steps would overshoot without it.
    fisher[-1, -1] += abs(gradient[-1])
    return _Quadratic(like.at, gradient, fisher)


@jax.jit
def _columns(basis: Basis, features: Array) -> Array:
    return basis.columns(features)
