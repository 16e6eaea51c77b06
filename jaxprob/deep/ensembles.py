"""Deep ensembles: networks trained side by side from different starts."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob.deep._likelihoods import Likelihood
from jaxprob.deep._modules import adapted
from jaxprob.deep._network import ApplyFn, take
from jaxprob.deep._problem import Point, Problem, Validation, check_count, find_modes, prepare
from jaxprob.deep.posterior import Posterior, shared_fields
from jaxprob.deep.training import Descent, Training, WithState


class Ensemble(Posterior):
    """A stack of networks: an ensemble's members, or a sampler's draws.

    Attributes:
        weights: `(num_samples, size)` flat weights; `params(index)` gives one as a pytree.
        noise: `(num_samples,)` noise parameters of a Gaussian likelihood.
    """

    weights: Array
    noise: Array

    def _draw(self, index: Array) -> Point:
        return Point(*take((self.weights, self.noise), index))


@entry
def fit_ensemble(
    key: Array,
    apply_fn: ApplyFn,
    init_fn: Callable[[Array], Any],
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    num_members: int = 5,
    resample: bool = False,
    prior_precision: float = 0.1,
    training: Training | None = None,
    validation: Validation = None,
) -> Ensemble:
    """Train several networks together, each from its own start and order of rows.

    Args:
        key: Fixes the starts and the orders.
        apply_fn: `apply_fn(params, x)` maps a batch of `n` rows to the network's outputs.
        init_fn: `init_fn(key)` gives fresh params: any pytree, whose float arrays are trained.
            For state such as BatchNorm's, it gives a Flax NNX module or an Equinox
            `(model, state)`. For the latter, `apply_fn` returns `(outputs, state)`. With either,
            an `apply_fn` that has a parameter `key` gets one in training, and None after.
        x: An array, or a pytree of arrays, with rows on the first axis and of about unit size.
        y: `(n,)` class numbers, or targets of about unit size.
        likelihood: "categorical" for `(n, k)` logits or `(n,)` log odds; "gaussian" for `(n,)`
            means with one learned noise level; "heteroscedastic" for `(n, 2)` outputs, a mean and
            a standard deviation before softplus; "poisson" for `(n,)` log rates; or a function
            from the outputs to a NumPyro distribution of the `(n,)` targets.
        num_members: How many networks.
        resample: Give each a bootstrap sample of the rows. Otherwise, among the data, members that
            fit the same noise agree, and the epistemic part is too small.
        prior_precision: Of an independent, zero-mean normal prior on every weight.
        training: Steps, batch size and optimiser.
        validation: Held-out `(x, y)`, for early stopping.

    Raises:
        FloatingPointError: If training diverges.
    """
    check_count(num_members, "num_members")
    key, *member_keys = jax.random.split(key, num_members + 1)
    functions, starts = zip(*(adapted(apply_fn, init_fn(own)) for own in member_keys), strict=True)
    problem, points, data = prepare(functions[0], list(starts), x, y, likelihood, prior_precision)
    descent = find_modes(key, problem, points, data, training, validation, resample=resample)
    return _ensemble(problem, descent, num_members)


def _ensemble(problem: Problem, descent: Descent, count: int) -> Ensemble:
    found = descent.weights
    points, state = found if isinstance(found, WithState) else (found, None)
    shared = shared_fields(problem, descent, count)
    return Ensemble(*shared, *points, columns=problem.columns, state=state)


@entry
def fit_network(
    key: Array,
    apply_fn: ApplyFn,
    params: Any,
    x: Any,
    y: ArrayLike,
    *,
    likelihood: Likelihood,
    prior_precision: float = 0.1,
    training: Training | None = None,
    validation: Validation = None,
) -> Ensemble:
    """Train one network from `params`, as a baseline or to pass its `params(0)` to `fit_laplace`.

    Its predictions have no epistemic part. Other arguments are as for `fit_ensemble`.
    """
    apply_fn, params = adapted(apply_fn, params)
    problem, points, data = prepare(apply_fn, [params], x, y, likelihood, prior_precision)
    descent = find_modes(key, problem, points, data, training, validation)
    return _ensemble(problem, descent, 1)
