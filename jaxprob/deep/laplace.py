"""Last-layer Laplace: a normal posterior on a network's final linear layer."""

from typing import Any, Literal, Self, get_args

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
    library,
    nan_unless,
    require,
    require_finite,
)
from jaxprob._blocks import on_device
from jaxprob._columns import by_name, column_names
from jaxprob._entry import entry
from jaxprob.deep._curvature import Fit, Structure, fit_categorical, fit_family, fit_gaussian
from jaxprob.deep._last_layer import (
    Laplace,
    best_sharpening,
    check_features,
    shape_of,
    tuned,
    with_constant,
)
from jaxprob.deep._likelihoods import DETACHED, Family, check_targets, current, is_family
from jaxprob.deep._modules import adapted
from jaxprob.deep._network import ApplyFn, Network, check_inputs, flatten, probe, take
from jaxprob.deep._problem import check_count
from jaxprob.deep.posterior import Attached
from jaxprob.deep.predictions import Prediction

type Head = tuple[ArrayLike, ArrayLike | None]

_FULL_BY_DEFAULT, _FULL_AT_MOST, _KRON_BY_DEFAULT = 512, 10_000, 256
_ROWS_AT_ONCE = 1024


@entry
def fit_laplace_features(
    features: ArrayLike,
    y: ArrayLike,
    *,
    likelihood: Literal["categorical", "gaussian", "poisson"] | Family,
    head: Head | None = None,
    prior_precision: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    structure: Structure | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    sharpen: bool = True,
    intercept: bool = True,
    num_classes: int | None = None,
    num_outputs: int = 1,
    num_samples: int = 100,
) -> Laplace:
    """Put a posterior on a linear layer over fixed features, such as a pre-trained model's.

    Args:
        features: `(n, d)`, for the rows that the head was, or is to be, trained on.
        y: `(n,)` class numbers or targets.
        likelihood: Static. "poisson" takes the output as a log rate. A function maps the outputs,
            `(n,)` or `(n, k)`, to a NumPyro distribution of the `(n,)` targets.
        head: A trained `(weight, bias)`, with `outputs = features @ weight + bias`, to keep as the
            mode. The bias may be None. By default a head is fitted.
        prior_precision: By default, the one with the highest evidence.
        noise: A regression's standard deviation. Likewise.
        structure: Static; see `Curvature`. By default "full" up to 512 coefficients, then "kron" up
            to 256 classes, then "kron-diagonal". Other likelihoods are always exact.
        validation: Held-out `(features, y)`. The precision and noise, unless given, are then moved
            to the best held-out loss on a grid. The mode stays.
        sharpen: Static. Scale a classifier's logits at the mode by the factor from 1 to 4 with
            the best ELBO. Plain Laplace, without it, is far too unsure on easy classes.
        intercept: Static. Whether a fitted head has a bias, under a broad prior about the data's
            centre. A given head's bias has the same prior as its weights.
        num_classes: Static, for a fitted head. By default, one more than the largest label.
        num_outputs: Static, for a fitted head under your own likelihood.
        num_samples: Static. How many draws of the logits a prediction mixes.

    Examples:
        >>> fitted = fit_laplace_features(
        ...     np.ones((100, 1)), np.zeros(100), likelihood="gaussian",
        ...     prior_precision=1, noise=1, intercept=False)
        >>> new = fitted.predict([[1.0]])
        >>> print(f"{new.epistemic[0]:.4f} {new.aleatoric[0]:.4f} {new.variance[0]:.4f}")
        0.0099 1.0000 1.0099
    """
    if likelihood not in ("categorical", "gaussian") and not is_family(likelihood):
        kinds = '"categorical" or "gaussian", "poisson", or a function'
        raise ValueError(f"likelihood must be {kinds}; got {likelihood!r}")
    if noise is not None and likelihood != "gaussian":
        raise ValueError("noise is for a gaussian likelihood")
    check_count(num_samples, "num_samples")
    table, ok = check_features(features)
    coefficients = None if head is None else _check_head(head, table.shape[1])
    outputs = _num_outputs(likelihood, coefficients, y, num_classes, num_outputs)
    targets, targets_ok = check_targets(likelihood, y, len(table), shape_of(len(table), outputs))
    given = [
        None if value is None else as_floats(value, "a setting", ndim=0)
        for value in (prior_precision, noise)
    ]
    for value in given:
        if value is not None:
            ok &= require((value > 0) & (value < np.inf), "prior_precision, noise must be positive")
    structure = _choose("full" if is_family(likelihood) else structure, table.shape[1] + 1, outputs)

    centre: Any = np.zeros(table.shape[1], table.dtype)
    offset: Any = np.zeros((), table.dtype)
    constant: Any = offset + (head is not None and head[1] is not None)
    if head is None and intercept:
        centre, spread = table.mean(axis=0), table.var(axis=0).sum() ** 0.5
        table, constant = table - centre, spread + (spread == 0)
        if likelihood == "gaussian":
            offset = targets.mean()
        elif likelihood == "poisson":
            offset = library(targets).log(targets.mean() + 0.5 / len(targets))

    fit: Fit
    if likelihood == "categorical":
        design = with_constant(on_device(table), constant)
        fit = fit_categorical(design, targets, coefficients, given[0], outputs, structure)
    elif is_family(likelihood):
        design = with_constant(on_device(table), constant)
        likelihood = current(likelihood, shape_of(2, outputs))
        fit = fit_family(design, targets, offset, coefficients, given[0], outputs, likelihood)
    elif is_traced(table, targets, coefficients, given, jnp.zeros(())):
        fit = fit_gaussian(with_constant(table, constant), targets - offset, coefficients, *given)
    else:
        # Squaring the features doubles the digits that the weakest directions need.
        with jax.enable_x64(True):
            design = with_constant(on_device(table.astype(float)), constant)
            fit = jax.device_get(
                fit_gaussian(design, targets.astype(float) - offset, coefficients, *given)
            )
    fitted = Laplace(
        *fit,
        centre,
        constant,
        offset,
        np.ones((), np.float32),
        likelihood,
        num_samples,
        column_names(features),
    )
    if sharpen and likelihood == "categorical":
        fitted = fitted.replace(sharpening=best_sharpening(fitted, design, targets))
    if validation is not None:
        fitted = tuned(fitted, *validation, prior_precision is None, noise is None)
    return nan_unless(ok & targets_ok, fitted)


class NetworkLaplace(Attached):
    """A network's flat `weights` up to its last hidden layer, and the `last_layer` posterior."""

    weights: Array
    last_layer: Laplace

    @property
    def converged(self) -> AnyArray:
        """That of the last layer."""
        return self.last_layer.converged

    @entry
    def predict(self, x: Any) -> Prediction:
        """The predictive distribution of each row."""
        network = self._network if self.state is None else self._network.replace(buffers=self.state)
        features = _features(network, self.weights, by_name(x, self.columns, "x"))
        return self.last_layer.predict(features)

    def _with_own_likelihood(self, likelihood: Any) -> Self:
        layer = self.last_layer
        is_own = callable(layer.likelihood) or layer.likelihood == DETACHED
        return self.replace(last_layer=layer.replace(likelihood=likelihood)) if is_own else self


@entry
def fit_laplace(
    features_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    validation: tuple[Any, ArrayLike] | None = None,
    **options: Any,
) -> NetworkLaplace:
    """`fit_laplace_features`, with its options, on the `(n, d)` `features_fn(params, x)`.

    `params` may be a trained Flax NNX module or an Equinox `(model, state)`, as for `fit_ensemble`.
    It is run in inference mode, and is not changed.
    """
    network, weights = flatten(*adapted(features_fn, params))
    names, (inputs, _) = column_names(x), check_inputs(x)
    probe(network.current(weights, take(inputs, slice(1))), weights, inputs)
    if validation is not None:
        held_out = by_name(validation[0], names, "validation")
        validation = _features(network, weights, held_out), validation[1]
    features = _features(network, weights, x)
    last_layer = fit_laplace_features(features, y, validation=validation, **options)
    state = network.buffers if network.has_state else None
    sizes = tuple(network.sizes)
    return NetworkLaplace(network, sizes, weights, last_layer, columns=names, state=state)


def _features(network: Network, weights: Array, x: Any) -> Array:
    inputs, count = check_inputs(x)
    network = network.current(weights, take(inputs, slice(_ROWS_AT_ONCE)))
    blocks = (take(inputs, slice(i, i + _ROWS_AT_ONCE)) for i in range(0, count, _ROWS_AT_ONCE))
    return jnp.concatenate([_apply(network, weights, block) for block in blocks])


_apply = jax.jit(Network.__call__)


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
    stacked: Array = library(weight, bias).vstack([weight, bias])
    require_finite(stacked, "the head")
    return stacked


def _num_outputs(
    likelihood: Any, head: Array | None, y: ArrayLike, num_classes: int | None, otherwise: int
) -> int:
    if head is not None or likelihood != "categorical":
        return otherwise if head is None else head.shape[1]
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
