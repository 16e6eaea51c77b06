"""Last-layer Laplace: a normal posterior on a network's final linear layer."""

from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_floats,
    is_traced,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._record import Record, static
from jaxprob._weights import on_host
from jaxprob.calibration._blocks import on_device
from jaxprob.deep._curvature import Curvature, Structure, fit_categorical, fit_gaussian
from jaxprob.deep._likelihoods import as_logits, check_targets
from jaxprob.deep._network import ApplyFn, Network, check_inputs, flatten, take
from jaxprob.deep._problem import check_count
from jaxprob.deep.posterior import Attached
from jaxprob.deep.predictions import Prediction, RegressionPrediction, mix_logits

type Head = tuple[ArrayLike, ArrayLike | None]

_FULL_BY_DEFAULT, _FULL_AT_MOST, _KRON_BY_DEFAULT = 512, 10_000, 256
_ROWS_AT_ONCE = 1024


class Laplace(Record):
    """A posterior on the map from `d` features to `k` outputs.

    Attributes:
        coefficients: `(d + 1, k)` mode. It multiplies `features - centre`, then `constant`.
        curvature: Of the likelihood there.
        prior_precision: Of each coefficient.
        noise: The standard deviation of a regression's noise.
        log_evidence: The log marginal likelihood, before any tuning on validation rows.
        converged: Whether the search for the mode and the tuning settled.
        centre: `(d,)`.
        constant: The feature that carries the bias, or 0.
        offset: Added to a regression's output.
        likelihood: "gaussian" or "categorical".
        num_samples: How many draws of the logits a prediction mixes.
    """

    coefficients: AnyArray
    curvature: Curvature
    prior_precision: AnyArray
    noise: AnyArray
    log_evidence: AnyArray
    converged: AnyArray
    centre: AnyArray
    constant: AnyArray
    offset: AnyArray
    likelihood: str = static()
    num_samples: int = static()

    def predict(self, features: ArrayLike) -> Prediction:
        """The predictive distribution for `(n, d)` features. Every call uses the same draws."""
        design, ok = self._design(features)
        prediction: Prediction = nan_unless(ok, _predict(self, design))
        if isinstance(prediction, RegressionPrediction):
            return prediction.replace(mean=self.offset + on_host(prediction.mean))
        return prediction

    def output_covariance(self, features: ArrayLike) -> Array:
        """The `(n, k, k)` posterior covariance of each row's logits, or of its mean."""
        design, ok = self._design(features)
        covariance: Array = _covariance(self, design)
        return nan_unless(ok, covariance)

    @property
    def _variances(self) -> Array:
        return 1 / (self.curvature.values / self.noise**2 + self.prior_precision)

    def _design(self, features: ArrayLike) -> tuple[Array, Array | bool]:
        table, ok = _check_features(features)
        if table.shape[1:] != self.centre.shape:
            raise ValueError(f"this was fitted on {len(self.centre)} features; got {table.shape}")
        return _with_constant(on_device(table - self.centre), self.constant), ok


def fit_laplace_features(
    features: ArrayLike,
    y: ArrayLike,
    *,
    likelihood: Literal["categorical", "gaussian"],
    head: Head | None = None,
    prior_precision: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    structure: Structure | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    intercept: bool = True,
    num_classes: int | None = None,
    num_samples: int = 100,
) -> Laplace:
    """Put a posterior on a linear layer over fixed features, such as a pre-trained model's.

    Args:
        features: `(n, d)`, for the rows that the head was, or is to be, trained on.
        y: `(n,)` class numbers or targets.
        likelihood: Static.
        head: A trained `(weight, bias)`, with `outputs = features @ weight + bias`, to keep as the
            mode. The bias may be None. By default a head is fitted.
        prior_precision: By default, the one with the highest evidence.
        noise: A regression's standard deviation. Likewise.
        structure: Static; see `Curvature`. By default "full" up to 512 coefficients, then "kron" up
            to 256 classes, then "kron-diagonal". A regression is always exact.
        validation: Held-out `(features, y)`. The precision and noise, unless given, are then moved
            to the best held-out loss on a grid. The mode stays.
        intercept: Static. Whether a fitted head has a bias, under a broad prior about the data's
            centre. A given head's bias has the same prior as its weights.
        num_classes: Static, for a fitted head. By default, one more than the largest label.
        num_samples: Static. How many draws of the logits a prediction mixes.

    Examples:
        >>> fitted = fit_laplace_features(
        ...     np.ones((100, 1)), np.zeros(100), likelihood="gaussian",
        ...     prior_precision=1, noise=1, intercept=False)
        >>> new = fitted.predict([[1.0]])
        >>> print(f"{new.epistemic[0]:.4f} {new.aleatoric[0]:.4f} {new.variance[0]:.4f}")
        0.0099 1.0000 1.0099
    """
    if likelihood not in ("categorical", "gaussian"):
        raise ValueError(f'likelihood must be "categorical" or "gaussian"; got {likelihood!r}')
    if noise is not None and likelihood == "categorical":
        raise ValueError("noise is for a gaussian likelihood")
    check_count(num_samples, "num_samples")
    table, ok = _check_features(features)
    coefficients = None if head is None else _check_head(head, table.shape[1])
    outputs = _num_outputs(likelihood, coefficients, y, num_classes)
    targets, targets_ok = check_targets(likelihood, y, len(table), (len(table), outputs))
    given = [
        None if value is None else as_floats(value, "a setting", ndim=0)
        for value in (prior_precision, noise)
    ]
    for value in given:
        if value is not None:
            ok &= require((value > 0) & (value < np.inf), "prior_precision, noise must be positive")
    structure = _choose(structure, table.shape[1] + 1, outputs)

    centre, offset = np.zeros(table.shape[1], table.dtype), np.zeros((), table.dtype)
    constant = offset + (head is not None and head[1] is not None)
    if head is None and intercept:
        centre, spread = table.mean(axis=0), table.var(axis=0).sum() ** 0.5
        table, constant = table - centre, spread + (spread == 0)
        offset = targets.mean() if likelihood == "gaussian" else offset

    if likelihood == "categorical":
        design = _with_constant(on_device(table), constant)
        fit = fit_categorical(design, targets, coefficients, given[0], outputs, structure)
    elif is_traced(table, targets, coefficients, given, jnp.zeros(())):
        fit = fit_gaussian(_with_constant(table, constant), targets - offset, coefficients, *given)
    else:
        # Squaring the features doubles the digits that the weakest directions need.
        with jax.enable_x64(True):
            design = _with_constant(on_device(table.astype(float)), constant)
            fit = jax.device_get(
                fit_gaussian(design, targets.astype(float) - offset, coefficients, *given)
            )
    fitted = Laplace(*fit, centre, constant, offset, likelihood, num_samples)
    if validation is not None:
        fitted = _tuned(fitted, *validation, prior_precision is None, noise is None)
    return nan_unless(ok & targets_ok, fitted)


class NetworkLaplace(Attached):
    """A network's flat `weights` up to its last hidden layer, and the `last_layer` posterior."""

    weights: Array
    last_layer: Laplace

    @property
    def converged(self) -> AnyArray:
        """That of the last layer."""
        return self.last_layer.converged

    def predict(self, x: Any) -> Prediction:
        """The predictive distribution of each row."""
        return self.last_layer.predict(_features(self._network, self.weights, x))


def fit_laplace(
    features_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    validation: tuple[Any, ArrayLike] | None = None,
    **options: Any,
) -> NetworkLaplace:
    """`fit_laplace_features`, with its options, on the `(n, d)` `features_fn(params, x)`."""
    network, weights = flatten(features_fn, params)
    if validation is not None:
        validation = _features(network, weights, validation[0]), validation[1]
    features = _features(network, weights, x)
    last_layer = fit_laplace_features(features, y, validation=validation, **options)
    return NetworkLaplace(network, tuple(network.sizes), weights, last_layer)


def _features(network: Network, weights: Array, x: Any) -> Array:
    inputs, count = check_inputs(x)
    blocks = (take(inputs, slice(i, i + _ROWS_AT_ONCE)) for i in range(0, count, _ROWS_AT_ONCE))
    return jnp.concatenate([_apply(network, weights, block) for block in blocks])


_apply = jax.jit(Network.__call__)


def _check_features(features: ArrayLike) -> tuple[AnyArray, Array | bool]:
    table = on_host(as_floats(features, "features", ndim=2))
    if not table.size:
        raise ValueError(f"features must not be empty; got shape {table.shape}")
    return table, require_finite(table, "features")


def _check_head(head: Head, width: int) -> Array:
    weight = as_floats(head[0], "the head's weight", ndim=(1, 2))
    if len(weight) != width:
        raise ValueError(
            f"the head's weight must be ({width} features, outputs); got {weight.shape}. "
            "Transpose that of an Equinox or PyTorch layer"
        )
    weight = weight.reshape(width, -1)
    bias = 0 * weight[0] if head[1] is None else as_floats(head[1], "the head's bias").reshape(-1)
    if bias.shape != weight.shape[1:]:
        raise ValueError(f"the head's bias must be {weight.shape[1:]}; got {bias.shape}")
    stacked: Array = (jnp if is_traced(weight, bias) else np).vstack([weight, bias])
    require_finite(stacked, "the head")
    return stacked


def _num_outputs(likelihood: str, head: Array | None, y: ArrayLike, num_classes: int | None) -> int:
    if head is not None or likelihood == "gaussian":
        return 1 if head is None else head.shape[1]
    if num_classes is None:
        labels = as_array(y, "y")
        if is_traced(labels):
            raise ValueError("under jit or vmap, give num_classes or a head")
        require_finite(labels, "y")
        num_classes = int(labels.max()) + 1
    return num_classes if num_classes > 2 else 1


def _choose(structure: Structure | None, width: int, outputs: int) -> Structure:
    size = width * outputs
    if structure is None:
        factored: Structure = "kron" if outputs <= _KRON_BY_DEFAULT else "kron-diagonal"
        return "full" if size <= _FULL_BY_DEFAULT else factored
    if structure not in get_args(Structure.__value__):
        raise ValueError(f"structure must be in {get_args(Structure.__value__)}; got {structure!r}")
    if structure == "full" and size > _FULL_AT_MOST:
        raise ValueError(f'{size} coefficients are over the {_FULL_AT_MOST} of "full"; use "kron"')
    return structure


@jax.jit
def _with_constant(table: AnyArray, constant: AnyArray) -> Array:
    return jnp.pad(table, ((0, 0), (0, 1)), constant_values=jnp.asarray(constant, table.dtype))


@jax.jit
@jax.default_matmul_precision("highest")
def _predict(fitted: Laplace, design: Array) -> Prediction:
    curvature, variances = fitted.curvature, fitted._variances
    outputs = design @ fitted.coefficients
    if curvature.structure != "full":
        spread = jnp.square(design @ curvature.axes) @ variances
    if fitted.likelihood == "gaussian":
        epistemic = spread[:, 0]
        aleatoric = jnp.full_like(epistemic, fitted.noise**2)
        scales = jnp.sqrt(aleatoric + epistemic)[None]
        return RegressionPrediction(outputs[:, 0], aleatoric, epistemic, 0 * scales, scales)

    # All rows share each draw, and draws come in mirrored pairs.
    shape = variances.shape if curvature.structure == "full" else variances.shape[1:]
    half = jax.random.normal(jax.random.key(0), (-(-fitted.num_samples // 2), *shape), design.dtype)
    normals = jnp.stack([half, -half], axis=1).reshape(-1, *shape)
    stds = jnp.sqrt(variances if curvature.structure == "full" else spread)

    def draw(index: Array) -> Array:
        if curvature.structure == "full":
            return as_logits(outputs + design @ curvature.to_coefficients(stds * normals[index]))
        return as_logits(outputs + curvature.to_classes(stds * normals[index]))

    return mix_logits(draw, fitted.num_samples)


@jax.jit
@jax.default_matmul_precision("highest")
def _covariance(fitted: Laplace, design: Array) -> Array:
    curvature, variances = fitted.curvature, fitted._variances
    if curvature.structure == "full":
        loadings = jnp.einsum("nd,dke->nke", design, curvature.axes.reshape(*variances.shape, -1))
        return jnp.einsum("nke,e,nje->nkj", loadings, variances.ravel(), loadings)
    rotation = curvature.to_classes(jnp.eye(variances.shape[1]))
    spread = jnp.square(design @ curvature.axes) @ variances
    return jnp.einsum("ek,ne,ej->nkj", rotation, spread, rotation)


def _tuned(
    fitted: Laplace, features: ArrayLike, y: ArrayLike, free_prior: bool, free_noise: bool
) -> Laplace:
    design, _ = fitted._design(features)
    shape = len(design), fitted.coefficients.shape[1]
    targets, _ = check_targets(fitted.likelihood, y, len(design), shape)  # type: ignore[arg-type]
    precisions = fitted.prior_precision * (np.logspace(-2, 4, 13) if free_prior else np.ones(1))
    noises = fitted.noise * np.ones(1)
    if fitted.likelihood == "gaussian":
        targets = targets - fitted.offset
        if free_noise:
            errors = targets - (design @ fitted.coefficients)[:, 0]
            noises = jnp.sqrt(jnp.mean(errors**2)) * np.linspace(0.3, 1, 8)
    precision, noise = _best_on_grid(fitted, design, targets, precisions, noises)
    return fitted.replace(prior_precision=precision, noise=noise)


@jax.jit
def _best_on_grid(
    fitted: Laplace, design: Array, y: Array, precisions: Array, noises: Array
) -> Array:
    def score(pair: Array) -> Array:
        prediction = _predict(fitted.replace(prior_precision=pair[0], noise=pair[1]), design)
        return jnp.asarray(prediction.log_prob(y).mean())

    grid = jnp.stack(jnp.meshgrid(precisions, noises), axis=-1).reshape(-1, 2)
    return grid[jnp.nanargmax(jax.lax.map(score, grid))]
