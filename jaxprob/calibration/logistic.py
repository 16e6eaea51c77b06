"""Platt and beta scaling: logistic regressions of an event on its own forecast."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob._optimize import newton
from jaxprob._precision import exact_products
from jaxprob._weights import ratio, weighted_mean
from jaxprob.calibration._repair import Repair, Training, check_training, log_odds


class PlattScaling(Repair):
    """`sigmoid(slope * log_odds + intercept)`. A calibrated model has slope 1 and intercept 0."""

    slope: Array
    intercept: Array
    converged: Array

    def _log_probs(self, logits: Array) -> Array:
        return _both_classes(self.slope * log_odds(logits)[:, 0] + self.intercept)


class BetaScaling(Repair):
    """`sigmoid(a * log(p) - b * log(1 - p) + intercept)`: each tail has its own slope."""

    a: Array
    b: Array
    intercept: Array
    converged: Array

    def _log_probs(self, logits: Array) -> Array:
        low_tail, high_tail = _tails(logits)
        return _both_classes(self.a * low_tail + self.b * high_tail + self.intercept)


@entry
def fit_platt(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
) -> PlattScaling:
    """Fit a slope and an intercept to an event's log odds, or to any score, on any scale.

    Labels are softened as Platt proposed, so separable data give a finite slope. Arguments are as
    for `fit_temperature`, with two classes.
    """
    data, source = check_training(logits, labels, weights, from_probs)
    fitted: PlattScaling = solve_platt(data)
    return source.finish(fitted)


@entry
def fit_beta(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
) -> BetaScaling:
    """Fit Kull, Silva Filho and Flach's beta calibration, whose slopes are never negative.

    Arguments and softened labels are as for `fit_platt`.
    """
    data, source = check_training(logits, labels, weights, from_probs)
    fitted: BetaScaling = solve_beta(data)
    return source.finish(fitted)


@jax.jit
def solve_platt(data: Training) -> PlattScaling:
    """The core of `fit_platt`."""
    slopes, intercept, converged = _regress(log_odds(data.logits).T, data)
    return PlattScaling(
        **data.input_kind, slope=slopes[0], intercept=intercept, converged=converged
    )


@jax.jit
def solve_beta(data: Training) -> BetaScaling:
    """The core of `fit_beta`."""
    tails = _tails(data.logits)

    def refit(fit: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return _regress(jnp.where(fit[0][:, None] > 0, tails, 0), data)

    def keep_slopes_positive(turn: Array, fit: tuple[Array, Array, Array]) -> tuple[Array, ...]:
        needed = (turn == 0) | (fit[0] < 0).any()
        return jax.lax.cond(needed, refit, lambda fit: fit, fit)  # type: ignore[no-any-return]

    both = jnp.ones(2, tails.dtype), jnp.zeros((), tails.dtype), jnp.array(False)
    (a, b), intercept, converged = jax.lax.fori_loop(0, 3, keep_slopes_positive, both)
    return BetaScaling(**data.input_kind, a=a, b=b, intercept=intercept, converged=converged)


def _tails(logits: Array) -> Array:
    odds = log_odds(logits)[:, 0]
    return jnp.stack([jax.nn.log_sigmoid(odds), -jax.nn.log_sigmoid(-odds)])


def _both_classes(odds: Array) -> Array:
    return jax.nn.log_sigmoid(jnp.stack([-odds, odds], axis=1))


@exact_products
def _regress(features: Array, data: Training) -> tuple[Array, Array, Array]:
    """Slopes for `(m, n)` features, an intercept and convergence. A constant one has slope 0."""
    if data.logits.shape[1] != 2:
        raise ValueError("Platt and beta scaling need two classes; use fit_vector for more")
    weights, happened = data.weights, data.labels == 1
    events, others = (weights * happened).sum(), (weights * ~happened).sum()
    targets = jnp.where(happened, (events + 1) / (events + 2), 1 / (others + 2))
    means = jax.vmap(weighted_mean, (0, None))
    centre = means(features, weights)
    spread = means(jnp.abs(features - centre[:, None]), weights)
    scale = ratio(jnp.ones_like(spread), jnp.where(spread > 1e-6 * jnp.abs(centre), spread, 0))
    design = jnp.vstack([(features - centre[:, None]) * scale[:, None], jnp.ones_like(targets)])

    def derivatives(params: Array) -> tuple[Array, Array, Array]:
        odds = (params[:, None] * design).sum(axis=0)
        probs = jax.nn.sigmoid(odds)
        loss = (weights * optax.sigmoid_binary_cross_entropy(odds, targets)).sum()
        gradient = (design * (weights * (probs - targets))).sum(axis=1)
        return loss, gradient, (design * (weights * probs * (1 - probs))) @ design.T

    base_rate = jnp.log((events + 1) / (others + 1))
    found, _, _ = newton(derivatives, jnp.append(jnp.zeros_like(centre), base_rate))
    slopes = found.params[:-1] * scale
    return slopes, found.params[-1] - (slopes * centre).sum(), found.converged
