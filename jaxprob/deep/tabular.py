"""Regression and classification on a raw table, with nothing to tune."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize, special

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    Floats,
    as_cells,
    as_floats,
    is_missing,
    is_traced,
    library,
    require,
    require_finite,
)
from jaxprob._columns import is_constant
from jaxprob._entry import entry
from jaxprob._prediction import one_a_row
from jaxprob._record import Record, static
from jaxprob._weights import on_host
from jaxprob.deep._columns import Encoder, fit_encoder
from jaxprob.deep._committee import fit_committee, forward
from jaxprob.deep._likelihoods import class_nll
from jaxprob.deep._network import take
from jaxprob.deep._support import Support, distances, fit_support
from jaxprob.deep.predictions import ClassPrediction, RegressionPrediction, mix_logits
from jaxprob.deep.training import Training, host_generator

_TEMPERATURES = 2 ** np.linspace(-0.5, 2, 11)


class Regressor(Record):
    """An ensemble that predicts a Student-t distribution for each row.

    Attributes:
        encoder: Turns a table into inputs.
        params: The networks, stacked on the first axis.
        centre: The mean of the training targets.
        scale: Their standard deviation.
        noise: `(factor, power)`: the noise is `factor * std ** power`, from the networks' `std`.
        dof: Degrees of freedom, above 3.
        converged: Whether training had levelled off, or was stopped early.
        support: Where the training rows lie. The epistemic part grows with the distance from them.
        local_doubt: The epistemic variance, over the noise's, for each radius of that distance.
    """

    encoder: Encoder
    params: Any
    centre: Floats
    scale: Floats
    noise: Floats
    dof: Floats
    converged: bool
    support: Support | None = None
    local_doubt: Floats | float = 0.0

    @entry
    def predict(self, x: Any) -> RegressionPrediction:
        """The predictive distribution of each row, in the target's units."""
        z, gaps = self.encoder.standardise(x)
        inputs = self.encoder.expand(z, gaps)
        mean, log_std, spread = map(on_host, _summarise_members(self.params, inputs))
        xp = library(mean)
        aleatoric = (self.scale * self.noise[0] * xp.exp(self.noise[1] * log_std)) ** 2
        epistemic = self.scale**2 * spread
        if self.support is not None:
            remoteness, beyond = map(on_host, distances(self.support, z))
            epistemic += self.local_doubt * remoteness * aleatoric + self.scale**2 * beyond
        scales = ((aleatoric + epistemic) * (1 - 2 / self.dof))[None] ** 0.5
        mean = self.centre + self.scale * mean
        return RegressionPrediction(mean, aleatoric, epistemic, 0 * scales, scales, self.dof)


class Classifier(Record):
    """An ensemble whose logits are divided by `temperature`. `classes` names its columns."""

    encoder: Encoder
    params: Any
    temperature: float
    classes: tuple[Hashable, ...] = static()
    converged: bool

    @entry
    def predict(self, x: Any) -> ClassPrediction:
        """Class probabilities for each row."""
        mixed: ClassPrediction = _mix_members(self.params, self.encoder(x), self.temperature)
        return mixed.replace(classes=self.classes)


@entry
def fit_regressor(
    key: Array,
    x: Any,
    y: ArrayLike,
    *,
    hidden: tuple[int, ...] = (64, 64, 64),
    num_members: int = 15,
    training: Training | None = None,
) -> Regressor:
    """Fit an ensemble with a noise level for each row, stopped and calibrated out of fold.

    Args:
        key: Fixes the folds and the networks' starts.
        x: `(n, d)` or `(n,)`, as an array or a data frame, in any units. Columns may have gaps, or
            hold text categories. Rows are taken to be independent.
        y: `(n,)` targets, in any units.
        hidden: The width of each hidden layer.
        num_members: A multiple of five, at least ten. Each fifth holds out a different fold.
        training: By default, from 2,000 steps for 1,000 rows to 20,000 for 100,000.
    """
    encoder, inputs = _encode(x, y)
    targets = np.asarray(one_a_row(as_floats(y, "y"), len(inputs)), float)
    require_finite(targets, "y")
    require(~is_constant(targets), "y has one value throughout, so its noise cannot be learned")
    centre, scale = targets.mean(), targets.std()
    design = inputs, (targets - centre) / scale, encoder.num_waves, (*hidden, 2)
    fit, outputs, folds = fit_committee(
        key, *design, num_members, training, _normal_loss, _normal_score
    )

    def mean(z: Floats) -> Floats:
        complete = encoder.expand(z, np.zeros(z.shape, bool))
        return np.asarray(_summarise_members(fit.weights, complete)[0])

    z = np.asarray(encoder.standardise(x)[0])
    support, remoteness = fit_support(host_generator(key), z, folds, mean)
    noise, dof, doubt = _calibrate(outputs, design[1][folds.ravel()], remoteness)
    return Regressor(encoder, fit.weights, centre, scale, noise, dof, fit.converged, support, doubt)


@entry
def fit_classifier(
    key: Array,
    x: Any,
    y: ArrayLike,
    *,
    hidden: tuple[int, ...] = (64, 64, 64),
    num_members: int = 15,
    training: Training | None = None,
) -> Classifier:
    """The twin of `fit_regressor`, for `(n,)` labels: numbers, booleans or text.

    Columns of its predictions follow the sorted labels.
    """
    encoder, inputs = _encode(x, y)
    labels = one_a_row(as_cells(y), len(inputs)).tolist()
    require(np.array([not is_missing(label) for label in labels]), "y must not have gaps")
    classes, codes = np.unique(labels, return_inverse=True)
    if not 2 <= len(classes) <= len(labels) / 2:
        raise ValueError(
            f"y has {len(classes)} different value(s) in {len(labels)} rows; need two classes or "
            "more, and two rows a class on average. For a quantity, use fit_regressor"
        )
    design = inputs, codes, encoder.num_waves, (*hidden, len(classes))
    fit, outputs, folds = fit_committee(
        key, *design, num_members, training, class_nll, _class_score
    )
    temperature = float(_TEMPERATURES[_tempered_losses(outputs, codes[folds.ravel()]).argmin()])
    return Classifier(encoder, fit.weights, temperature, tuple(classes.tolist()), fit.converged)


def _encode(x: Any, y: ArrayLike) -> tuple[Encoder, Floats]:
    if is_traced(x, y):
        raise ValueError("fitting reads the table on the host: call it outside jit and vmap")
    encoder = fit_encoder(x)
    return encoder, np.asarray(encoder(x))


def _log_std(outputs: AnyArray, xp: Any = jnp) -> Any:
    return xp.log(xp.logaddexp(2 * outputs[..., 1] + 0.5, 0) + 1e-3)


def _summarise(outputs: AnyArray, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """Over members: the mean, the mean log noise, and the variance of the means."""
    means = outputs[..., 0]
    return means.mean(axis=0), _log_std(outputs, xp).mean(axis=0), means.var(axis=0, ddof=1)


@jax.jit
def _summarise_members(params: Any, x: Array) -> tuple[Array, Array, Array]:
    return _summarise(jax.lax.map(lambda member: forward(member, x), params))


@jax.jit
def _mix_members(params: Any, x: Array, temperature: float) -> ClassPrediction:
    return mix_logits(lambda i: forward(take(params, i), x) / temperature, len(params["gain"]))


def _normal_loss(outputs: Array, y: Array) -> Array:
    log_std = _log_std(outputs)
    nll = log_std + jnp.square((y - outputs[:, 0]) * jnp.exp(-log_std)) / 2
    # Plain NLL gives up on the rows that it fits worst, by calling them noisy.
    return jnp.average(nll, weights=jax.lax.stop_gradient(jnp.exp(log_std / 2)))


def _normal_score(outputs: Floats, y: Floats) -> float:
    """The Laplace log loss, up to a constant, after the best rescaling of the noise.

    Networks grow overconfident long before their means stop improving, and that can be repaired.
    """
    mean, log_std, _ = _summarise(outputs, np)
    log_scales = np.outer(np.linspace(0, 1, 4), log_std - log_std.mean())
    return float(np.log(np.mean(np.abs(y - mean) * np.exp(-log_scales), axis=1)).min())


def _calibrate(outputs: Floats, y: Floats, remoteness: Floats) -> tuple[Floats, Floats, Floats]:
    """The `noise`, `dof` and `local_doubt` that suit held-out rows best.

    Where rows repeat or come in clusters, those near a training row are far easier than the rest.
    """
    mean, log_std, spread = _summarise(outputs, np)
    # The mean of one fold's few members is itself off, by more than that of the whole ensemble.
    spread *= 1 + 1 / len(outputs)
    squares, typical = (y - mean) ** 2, log_std.mean()
    start = np.array([np.log(squares.mean() + 1e-12) / 2, 0.7, 2.0, 0.0])

    def loss(settings: Floats) -> float:
        level, power, dof = settings[0], settings[1], 3 + np.exp(settings[2])
        noise = np.exp(2 * (level + power * (log_std - typical)))
        width = (noise * (1 + np.expm1(settings[3]) * remoteness) + spread) * (dof - 2)
        nll = np.log(width) / 2 + (dof + 1) / 2 * np.log1p(squares / width)
        # A weak prior keeps a few dozen rows from giving wild settings.
        prior = np.square((settings - start) / [1.5, 0.5, 2, 0.5]).sum() / 2
        return float(nll.mean() + special.betaln(dof / 2, 0.5) + prior / len(y))

    bounds = (-20, 5), (0, 1.5), (-5, 6), (0, 5)
    level, power, tails, doubt = optimize.minimize(loss, start, bounds=bounds).x
    return np.array([np.exp(level - power * typical), power]), 3 + np.exp(tails), np.expm1(doubt)


def _class_score(logits: Floats, labels: Floats) -> float:
    return float(_tempered_losses(logits, labels).min())


@jax.jit
def _tempered_losses(logits: AnyArray, labels: AnyArray) -> Array:
    def loss(temperature: Array) -> Array:
        own = jax.nn.log_softmax(logits / temperature)[:, jnp.arange(len(labels)), labels]
        return -jax.nn.logsumexp(own, axis=0).mean()

    losses: Array = jax.lax.map(loss, jnp.asarray(_TEMPERATURES))
    return losses
