"""Spline, vector and matrix scaling: corrections to temperature scaling, shrunk towards it."""

from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob._optimize import minimize
from jaxprob._precision import exact_products
from jaxprob.calibration._repair import Repair, Training, check_training
from jaxprob.calibration.temperature import solve_temperature

_KNOTS = (0.0, -0.5, -1.5, -3.0, -5.0, -8.0, -12.0, -18.0, -30.0)
MAX_MATRIX_CLASSES = 2000


class LinearScaling(Repair):
    """`softmax(curve(u) * scales + u @ matrix + biases)`, for `u` the tempered log probabilities.

    Attributes:
        temperature: Applied first. Log probabilities are then floored at -30.
        slopes: The curve's slopes between knots at 0, -0.5, -1.5, -3, -5, -8, -12, -18 and -30, or
            its one slope if it is straight. They are positive, so it keeps the ranking.
        scales: `(k,)`.
        matrix: `(k, k)` with a zero diagonal, or None.
        biases: `(k,)`.
        converged: Whether the search had stopped improving.
    """

    temperature: Array
    slopes: Array
    scales: Array
    matrix: Array | None
    biases: Array
    converged: Array

    def _log_probs(self, logits: Array) -> Array:
        return jax.nn.log_softmax(self._logits(_tempered(logits, self.temperature)), axis=0).T

    @exact_products
    def _logits(self, log_probs: Array) -> Array:
        """Classes lie on the first axis, where sums over a few of them are fast."""
        pieces = _pieces(log_probs, bent=len(self.slopes) > 1)
        curved = sum(slope * piece for slope, piece in zip(self.slopes, pieces, strict=True))
        # Were the matrix to act on the curve, steep slopes would undo its prior.
        mixed = 0 if self.matrix is None else self.matrix.T @ log_probs
        return curved * self.scales[:, None] + mixed + self.biases[:, None]


@entry
def fit_spline(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
) -> LinearScaling:
    """Bend the log probabilities by one increasing curve, which all classes share.

    It keeps the accuracy, as a temperature does, yet can repair the middle and the tails apart,
    such as a forest's zeros. Arguments are as for `fit_temperature`.
    """
    data, source = check_training(logits, labels, weights, from_probs)
    fitted: LinearScaling = solve_linear(data, jnp.inf, jnp.inf, bent=True, mixed=False)
    return source.finish(fitted)


@entry
def fit_vector(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
    strength: float = 1.0,
    spline: bool = False,
) -> LinearScaling:
    """Give each class its own scale and bias. This can change which class is on top.

    Args:
        logits: As for `fit_temperature`.
        labels: Likewise.
        weights: Likewise.
        from_probs: Likewise.
        strength: Static. Multiplies the precision of normal priors about temperature scaling, whose
            deviations are 0.2 for a scale and 0.5 for a bias. Zero gives maximum likelihood.
        spline: Static. Fit the curve of `fit_spline` as well.
    """
    data, source = check_training(logits, labels, weights, from_probs)
    _check_strength(strength)
    fitted: LinearScaling = solve_linear(data, strength, jnp.inf, bent=spline, mixed=False)
    return source.finish(fitted)


@entry
def fit_matrix(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
    strength: float = 1.0,
    spline: bool = False,
) -> LinearScaling:
    """Let every class's log probability inform every other's, for up to 2,000 classes.

    Arguments are as for `fit_vector`. Off the diagonal the prior deviation is `0.1 / sqrt(k)`.
    """
    data, source = check_training(logits, labels, weights, from_probs)
    _check_strength(strength)
    if data.logits.shape[1] > MAX_MATRIX_CLASSES:
        raise ValueError(f"fit_matrix takes up to {MAX_MATRIX_CLASSES} classes; use fit_vector")
    fitted: LinearScaling = solve_linear(data, strength, strength, bent=spline, mixed=True)
    return source.finish(fitted)


@jax.jit(static_argnames=("bent", "mixed"))
@exact_products
def solve_linear(
    data: Training, class_strength: float, matrix_strength: float, *, bent: bool, mixed: bool
) -> LinearScaling:
    """Find the most probable corrections. An infinite strength holds its part at zero."""
    tempered = solve_temperature(data)
    separable = tempered.at_bound & (tempered.temperature < 1)
    temperature = jnp.where(separable, 1, tempered.temperature)
    log_probs, weights = _tempered(data.logits, temperature), data.weights
    k, probs = len(log_probs), jax.nn.softmax(log_probs, axis=0)
    variances, happened = weights * probs * (1 - probs), jnp.arange(k)[:, None] == data.labels
    centre = (weights * log_probs).sum(axis=1) / weights.sum()

    def information_in(feature: Array) -> Array:
        return (weights * probs * (feature - (probs * feature).sum(axis=0)) ** 2).sum()

    pieces = jnp.stack(_pieces(log_probs, bent=bent))
    # For each part: the prior's precision, and roughly the data's.
    parts: dict[str, tuple[Array | float, Array]] = {
        "slope": (1.0, information_in(log_probs)),
        "bends": (1.0 if bent else jnp.inf, jax.lax.map(information_in, pieces)),
        "scales": (class_strength / 0.2**2, (variances * log_probs**2).sum(axis=1)),
        "biases": (class_strength / 0.5**2, variances.sum(axis=1)),
    }
    if mixed:
        precision = jnp.where(jnp.eye(k, dtype=bool), jnp.inf, matrix_strength * k / 0.1**2)
        parts["matrix"] = precision, (log_probs - centre[:, None]) ** 2 @ variances.T
    # The search runs in units of each correction's uncertainty, where it is well conditioned.
    units = {name: jax.lax.rsqrt(prior + seen + 1e-3) for name, (prior, seen) in parts.items()}
    shrinkage = {name: 1 / (1 + (seen + 1e-3) / prior) for name, (prior, seen) in parts.items()}

    def build(params: dict[str, Array]) -> LinearScaling:
        change = {name: params[name] * units[name] for name in params}
        matrix = change.get("matrix")
        return LinearScaling(
            **data.input_kind,
            temperature=temperature,
            slopes=jnp.exp(change["slope"] + change["bends"]),
            scales=1 + change["scales"],
            matrix=matrix,
            biases=change["biases"] - (0 if matrix is None else centre @ matrix),
            converged=jnp.array(False),
        )

    def loss(params: dict[str, Array]) -> Array:
        logits = build(params)._logits(log_probs)
        logits -= jax.lax.stop_gradient(logits.max(axis=0))
        losses = jnp.log(jnp.exp(logits).sum(axis=0)) - jnp.where(happened, logits, 0).sum(axis=0)
        penalty = sum((shrinkage[name] * params[name] ** 2).sum() for name in params)
        return (weights * losses).sum() + penalty / 2

    found = minimize(loss, jax.tree.map(jnp.zeros_like, units), max_iters=500)
    return build(found.params).replace(converged=found.converged)


def _tempered(logits: Array, temperature: Array) -> Array:
    """`(k, n)` log probabilities, floored at the last knot."""
    shifted = logits.T - logits.T.max(axis=0)
    return jnp.maximum(jax.nn.log_softmax(shifted / temperature, axis=0), _KNOTS[-1])


def _pieces(log_probs: Array, *, bent: bool) -> list[Array]:
    """How far each log probability reaches into each piece of the curve."""
    knots = _KNOTS if bent else (_KNOTS[0], _KNOTS[-1])
    return [jnp.clip(log_probs, low, high) - high for high, low in pairwise(knots)]


def _check_strength(strength: float) -> None:
    if not strength >= 0:
        raise ValueError(f"strength must not be negative; got {strength}")
