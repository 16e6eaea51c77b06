"""The curvature of a linear layer's likelihood, and the prior and noise that it favours.

Coefficients are `(d, k)`. Curvature is held as eigenvectors and eigenvalues, so that trying another
prior precision costs one division.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._optimize import minimize
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob.deep._likelihoods import as_logits, class_nll, family_of

type Structure = Literal["full", "kron", "kron-diagonal"]

_RANGE = 1e10  # How far tuning may move a precision from its natural scale.


class Curvature(Record):
    """The Hessian of the negative log likelihood, at unit noise for a regression.

    Attributes:
        values: `(d, k)` eigenvalues.
        axes: Eigenvectors in columns: `(d * k, d * k)` if full, or else the features' `(d, d)`.
        class_axes: The classes' `(k, k)` eigenvectors in the "kron" form, or else None.
        structure: "full" is exact. "kron" multiplies a factor for features by one for classes, and
            "kron-diagonal" keeps only the diagonal of the latter.
    """

    values: Array
    axes: Array
    class_axes: Array | None
    structure: Structure = static()

    def to_coefficients(self, coordinates: Array) -> Array:
        """Rotate `(d, k)` coordinates along the eigenvectors into coefficients."""
        if self.structure == "full":
            return (self.axes @ coordinates.ravel()).reshape(coordinates.shape)
        return self.to_classes(self.axes @ coordinates)

    def to_classes(self, coordinates: Array) -> Array:
        """Undo the classes' rotation, on the last axis."""
        return coordinates if self.class_axes is None else coordinates @ self.class_axes.T


class Fit(NamedTuple):
    """A mode, with the curvature there and the settings that go with it."""

    coefficients: Array
    curvature: Curvature
    prior_precision: Array
    noise: Array
    log_evidence: Array
    converged: Array


@jax.jit
@exact_products
def fit_gaussian(
    design: Array, y: Array, head: Array | None, prior_precision: Array | None, noise: Array | None
) -> Fit:
    """Fill in whatever is None, by MacKay's fixed point for the evidence."""
    y, head = y.astype(design.dtype), None if head is None else head.astype(design.dtype)
    values, axes = _eigen(design.T @ design)
    projections, count = y @ design @ axes, len(y)
    size = jnp.where(y.any(), jnp.mean(y * y), 1)
    natural = jnp.maximum(values.sum() / count, 1e-30) / size

    def solve(precision: Array, variance: Array) -> tuple[Array, Array, Array]:
        shrunk = values + precision * variance
        weights = axes @ (projections / shrunk) if head is None else head[:, 0]
        return weights, jnp.square(y - design @ weights).sum(), (values / shrunk).sum()

    def update(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        old, _, iters = state
        weights, squares, used = solve(*old)
        precision = _bounded(used / (weights @ weights), natural)
        variance = jnp.maximum(squares / jnp.maximum(count - used, 1e-3), size / _RANGE)
        new = jnp.where(free, jnp.stack([precision, variance]), old)
        return new, jnp.abs(new / old - 1).max() < 1e-4, iters + 1

    free = jnp.array([prior_precision is None, noise is None])
    start = (
        natural if prior_precision is None else prior_precision,
        size if noise is None else noise**2,
    )
    first = jnp.array(start, y.dtype), jnp.array(False), jnp.array(0)
    (precision, variance), converged, _ = jax.lax.while_loop(
        lambda state: ~state[1] & (state[2] < 500), update, first
    )
    weights, squares, _ = solve(precision, variance)
    nll = (squares / variance + count * jnp.log(2 * jnp.pi * variance)) / 2
    evidence = _log_evidence(nll, weights, values / variance, precision)
    curvature = Curvature(values[:, None], axes, None, "kron-diagonal")
    return Fit(weights[:, None], curvature, precision, jnp.sqrt(variance), evidence, converged)


@jax.jit(static_argnames=("num_outputs", "structure"))
@exact_products
def fit_categorical(
    design: Array,
    labels: Array,
    head: Array | None,
    prior_precision: Array | None,
    num_outputs: int,
    structure: Structure,
) -> Fit:
    """Likewise, for a classifier."""
    spectrum = None if structure == "full" else _eigen(design.T @ design)

    def nll(weights: Array) -> Array:
        return len(labels) * class_nll(design @ weights, labels)

    def curvature_at(weights: Array) -> Curvature:
        probs = jax.nn.softmax(as_logits(design @ weights))[:, -num_outputs:]
        return _full(design, probs) if spectrum is None else _kron(spectrum, probs, structure)

    return _fit(design, nll, curvature_at, head, prior_precision, num_outputs)


@jax.jit(static_argnames=("num_outputs", "likelihood"))
@exact_products
def fit_family(
    design: Array,
    y: Array,
    offset: Array,
    head: Array | None,
    prior_precision: Array | None,
    num_outputs: int,
    likelihood: Any,
) -> Fit:
    """Likewise, for any distribution of the `(n, k)` outputs plus `offset`."""

    def of_outputs(outputs: Array) -> Array:
        return -jnp.sum(family_of(likelihood)(as_outputs(outputs + offset)).log_prob(y))

    def curvature_at(weights: Array) -> Curvature:
        # Rows are independent, so one product for each output gives all their Hessians.
        _, product = jax.linearize(jax.grad(of_outputs), design @ weights)
        unit = jnp.eye(num_outputs, dtype=design.dtype)[:, None] + jnp.zeros_like(design[:, :1])
        hessian = jnp.einsum("nd,knj,ne->dkej", design, jax.vmap(product)(unit), design)
        values, axes = _eigen(hessian.reshape(weights.size, -1))
        return Curvature(values.reshape(weights.shape), axes, None, "full")

    def nll(weights: Array) -> Array:
        return of_outputs(design @ weights).astype(design.dtype)

    return _fit(design, nll, curvature_at, head, prior_precision, num_outputs)


def as_outputs(table: Array) -> Array:
    """`(..., k)` as a network would give them: with no last axis if there is one output."""
    return table[..., 0] if table.shape[-1] == 1 else table


def _fit(
    design: Array,
    nll: Callable[[Array], Array],
    curvature_at: Callable[[Array], Curvature],
    head: Array | None,
    prior_precision: Array | None,
    num_outputs: int,
) -> Fit:
    """Without a head, alternate between finding the mode and tuning the prior."""
    natural = jnp.maximum(jnp.square(design).sum() / len(design), 1e-30)
    unit_noise = jnp.ones((), design.dtype)

    def around(weights: Array, old: Array) -> Fit:
        curvature = curvature_at(weights)

        def update(_: Array, precision: Array) -> Array:
            used = (curvature.values / (curvature.values + precision)).sum()
            return _bounded(used / jnp.square(weights).sum(), natural)

        new = jax.lax.fori_loop(0, 50, update, old) if prior_precision is None else old
        evidence = _log_evidence(nll(weights), weights, curvature.values, new)
        return Fit(weights, curvature, new, unit_noise, evidence, jnp.isfinite(evidence))

    def refit(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        (weights, curvature, precision, *_), iters = state
        scales = jax.lax.rsqrt(curvature.values + precision)

        # The last curvature whitens the search, which makes its first step Newton's.
        def moved(step: Array) -> Array:
            return weights + curvature.to_coefficients(scales * step)

        def loss(step: Array) -> Array:
            return nll(moved(step)) + precision * jnp.square(moved(step)).sum() / 2

        mode = minimize(loss, jnp.zeros_like(weights))
        fit = around(moved(mode.params), precision)
        settled = mode.converged & (jnp.abs(fit.prior_precision / precision - 1) < 0.03)
        return fit._replace(converged=settled), iters + 1

    start = jnp.asarray(natural / 100 if prior_precision is None else prior_precision, design.dtype)
    if head is not None:
        return around(head.astype(design.dtype), start)
    fit = around(jnp.zeros((design.shape[1], num_outputs), design.dtype), start)
    first = fit._replace(prior_precision=start, converged=jnp.array(False)), jnp.array(0)
    return jax.lax.while_loop(lambda state: ~state[0].converged & (state[1] < 30), refit, first)[0]


def _full(design: Array, probs: Array) -> Curvature:
    (_, width), classes = design.shape, probs.shape[1]
    weighted = (design[:, :, None] * probs[:, None]).reshape(len(design), -1)
    own = (design.T @ weighted).reshape(width, 1, width, classes) * jnp.eye(
        classes, dtype=probs.dtype
    )[:, None]
    values, axes = _eigen(own.reshape(width * classes, -1) - weighted.T @ weighted)
    return Curvature(values.reshape(width, classes), axes, None, "full")


def _kron(spectrum: tuple[Array, Array], probs: Array, structure: Structure) -> Curvature:
    if structure == "kron":
        values, axes = _eigen(jnp.diag(probs.mean(axis=0)) - probs.T @ probs / len(probs))
    else:
        values, axes = (probs * (1 - probs)).mean(axis=0), None
    return Curvature(jnp.outer(spectrum[0], values), spectrum[1], axes, structure)


def _eigen(matrix: Array) -> tuple[Array, Array]:
    values, axes = jnp.linalg.eigh(matrix)
    return jnp.maximum(values, 0), axes


def _bounded(precision: Array, natural: Array) -> Array:
    return jnp.clip(jnp.nan_to_num(precision, nan=np.inf), natural / _RANGE, natural * _RANGE)


def _log_evidence(nll: Array, weights: Array, values: Array, precision: Array) -> Array:
    return -nll - (precision * jnp.square(weights).sum() + jnp.log1p(values / precision).sum()) / 2
