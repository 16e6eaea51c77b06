"""How a network's output describes a target."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_floats,
    require,
    require_codes,
    require_finite,
)
from jaxprob._prediction import one_a_row
from jaxprob._traced import Keyed, keyed

type Likelihood = Literal["categorical", "gaussian", "heteroscedastic", "poisson"] | Family
type Family = Callable[[Array], Any]
"""Maps a batch of outputs to a NumPyro distribution of that batch's targets."""

DETACHED: Any = "detached"
"""Stands for a caller's likelihood in a fit that is to be saved."""

_LEAST_STD = 1e-4
_OUTPUTS = {
    "categorical": "(n, k) logits or (n,) log odds",
    "poisson": "(n,) or (n, 1) log rates",
    "gaussian": "(n,) or (n, 1) means",
    "heteroscedastic": "(n, 2): a mean, and a standard deviation before softplus",
}


def check_targets(
    likelihood: Likelihood, y: ArrayLike, num_rows: int, outputs: tuple[int, ...]
) -> tuple[AnyArray, Array | bool]:
    """Check targets, and the shape of the network's outputs, against a likelihood."""
    if callable(likelihood):
        _require_distribution(family_of(likelihood), num_rows, outputs)
        targets = one_a_row(as_floats(y, "y"), num_rows)
        return targets, require_finite(targets, "y")
    if likelihood not in _OUTPUTS:
        raise ValueError(
            f"likelihood must be in {list(_OUTPUTS)}, or a function; got {likelihood!r}"
        )
    width = outputs[1] if len(outputs) == 2 else 1
    wanted = {"gaussian": 1, "poisson": 1, "heteroscedastic": 2}.get(likelihood, width)
    if outputs[:1] != (num_rows,) or len(outputs) > 2 or width != wanted:
        raise ValueError(
            f"for a {likelihood} likelihood the network must map a batch of n = {num_rows} rows to "
            f"{_OUTPUTS[likelihood]}; got {outputs}"
        )
    if likelihood == "categorical":
        labels = one_a_row(as_array(y, "y"), num_rows)
        ok = require_codes(labels, "y", max(width, 2))
        return labels.astype(np.int32), ok
    targets = one_a_row(as_floats(y, "y"), num_rows)
    ok = require_finite(targets, "y")
    if likelihood == "poisson":
        ok &= require((targets >= 0) & (targets == targets.round()), "y must be counts")
    return targets, ok


def _require_distribution(family: Family, num_rows: int, outputs: tuple[int, ...]) -> None:
    def check(outputs: Array) -> None:
        found = family(outputs)
        if (shape := found.shape() if hasattr(found, "batch_shape") else None) != (num_rows,):
            raise ValueError(
                f"likelihood must map outputs {outputs.shape} to a NumPyro distribution of shape "
                f"({num_rows},); got {type(found).__name__ if shape is None else shape}"
            )

    jax.eval_shape(check, _like(outputs))


def _like(shape: tuple[int, ...]) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.result_type(float))  # type: ignore[no-untyped-call]


def _poisson(outputs: Array) -> Any:
    from numpyro.distributions import Poisson  # Half a second that other likelihoods are spared.

    return Poisson(jnp.exp(outputs.reshape(len(outputs))))


def is_family(likelihood: Any) -> bool:
    """Whether predictions are mixtures of NumPyro distributions."""
    return callable(likelihood) or likelihood in ("poisson", DETACHED)


def family_of(likelihood: Any) -> Family:
    """The function behind such a likelihood."""
    if likelihood == DETACHED:
        raise ValueError("this fit had your own likelihood; pass it to attach as likelihood=")
    family: Family = likelihood.function if isinstance(likelihood, Keyed) else likelihood
    return _poisson if likelihood == "poisson" else family


def current[T](likelihood: T, outputs: tuple[int, ...]) -> T | Keyed:
    """A caller's likelihood, known to compiled code by what it computes now."""
    if not callable(likelihood):
        return likelihood
    family = family_of(likelihood)
    example = _like(outputs), _like(outputs[:1])
    traced = keyed(lambda out, y: family(out).log_prob(y), *example, differentiated=True)
    return Keyed(traced.key, family)


def as_logits(outputs: Array) -> Array:
    """`(n, k)` logits; log odds become two columns."""
    table = outputs.reshape(len(outputs), -1)
    return jnp.pad(table, ((0, 0), (1, 0))) if table.shape[1] == 1 else table


def as_normal(outputs: Array, log_noise: Array) -> tuple[Array, Array]:
    """`(n,)` means and standard deviations. `log_noise` serves a network with one output."""
    table = outputs.reshape(len(outputs), -1)
    if table.shape[1] == 2:
        return table[:, 0], jax.nn.softplus(table[:, 1]) + _LEAST_STD
    return table[:, 0], jnp.broadcast_to(jnp.exp(log_noise), len(table))


def class_nll(outputs: Array, labels: Array) -> Array:
    """The mean cross-entropy of a batch. A mask has a cheaper gradient than a gather."""
    log_probs = jax.nn.log_softmax(as_logits(outputs))
    own = labels[:, None] == jnp.arange(log_probs.shape[1])
    return -jnp.where(own, log_probs, 0).sum() / len(labels)


def mean_nll(likelihood: Likelihood, outputs: Array, log_noise: Array, y: Array) -> Array:
    """The mean negative log likelihood of a batch."""
    if likelihood == "categorical":
        return class_nll(outputs, y)
    if is_family(likelihood):
        return -jnp.mean(family_of(likelihood)(outputs).log_prob(y))
    return -norm.logpdf(y, *as_normal(outputs, log_noise)).mean()
