"""The optimiser's model of one outcome: a warped GP on the unit cube."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxprob import gp
from jaxprob._optimize import minimize
from jaxprob._precision import exact_products
from jaxprob.bayesopt._blend import Blend
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._warp import Warp
from jaxprob.gp._inputs import Data
from jaxprob.gp._posterior import conditioned, evidence


class Noise(NamedTuple):
    """The prior of the noise's share of the warped variance.

    Attributes:
        centre: The mean of its log.
        spread: The standard deviation of its log; 0 fixes it.
        even_at_best: Keep the warp from stretching the best outcomes, and so from taking their
            noise to be smaller than the others'.
    """

    centre: float
    spread: float
    even_at_best: bool = False


NOISE, NOISY = Noise(-7.0, 5.0), Noise(-3.0, 2.0)
"""As a rule, and in a study that is said to be noisy."""

PRIORS = {
    "smooth": (-1.0, 2.5),
    "rough": (0.0, 2.0),
    "additive": (-1.5, 2.5),
    "linear": (-3.0, 2.5),
    "bowl": (-2.0, 2.5),
    "quadratic": (-4.0, 4.0),
    "rough_rate": (0.0, 1.4),
    "additive_rate": (-0.5, 1.4),
    "rate": (1.4, 2.0),
    "noise": NOISE[:2],
    "below": (0.0, 2.0),
    "above": (1.0, 2.0),
    "mean": (0.0, 1.0),
}
"""The mean and standard deviation of each hyperparameter's log (of `mean` itself).

A rate is an inverse squared length scale. Each dimension's rate is the shared `rate / d` times a
factor with a heavy-tailed prior, so that a few dimensions can matter far more than the rest.
"""

_STRAIGHT = 100.0
"""A `below` at which the warp leaves the best outcomes as they are."""

_LEAST_NOISE = 1e-6

WARM_EVALS, WARM_GROWTH = 10, 1.06
COLD_EVALS, COLD_GROWTH = 25, 1.4


class Model(NamedTuple):
    """A fitted outcome. `means` is the posterior mean at each row.

    `loss` is minus the log posterior density of the hyperparameters, up to a constant.
    `noise_std` is that of a new warped outcome.
    """

    posterior: gp.Posterior
    warp: Warp
    means: Array
    hyperparameters: Array
    loss: Array
    noise_std: Array


def prior_hyperparameters(dimensions: int) -> list[float]:
    """Where a first fit starts."""
    return [0.0] * (len(PRIORS) + dimensions)


def effort(count: Any, last_count: Any, dimensions: int) -> Any:
    """Evaluations to spend from the last fit, made at `last_count` trials, and from the prior.

    A few more trials move the optimum little, so refits thin out as the study grows. The fresh
    starts escape poor local optima. More dimensions get more of both. Takes NumPy or JAX scalars.
    """
    xp = count.__array_namespace__()
    care = min(max(dimensions / 8, 1), 3)
    growth = xp.log(xp.asarray([WARM_GROWTH, COLD_GROWTH])) / care
    due = xp.log(count + 0.1) // growth != xp.log(last_count + 0.1) // growth
    warm, cold = (round(evals * care**0.5) for evals in (WARM_EVALS, COLD_EVALS))
    return due * xp.asarray([warm * (last_count > 0), cold])


@exact_products
def fit(
    data: Data,
    cube: Cube,
    last: Array,
    evals: Array,
    additive: Array | bool,
    noise_prior: Noise,
    stds: Array | None = None,
) -> Model:
    """Fit the warp and the GP together, by maximum a posteriori.

    Args:
        data: Points of the cube, and outcomes scaled to [0, 1].
        cube: Says which columns are categorical or constant.
        last: The previous fit's hyperparameters.
        evals: The pair from `effort`.
        additive: Whether to leave out all interactions.
        noise_prior: In place of its entry in `PRIORS`.
        stds: The standard deviation of each outcome's noise; negative where it is not known.
    """
    dimensions = jnp.maximum(cube.varies.sum(dtype=data.x.dtype), 1)
    centres, spreads = jnp.array(
        list((PRIORS | {"noise": noise_prior[:2]}).values()), data.x.dtype
    ).T
    # These give each term a variance near its prior's in any number of dimensions.
    scaling: dict[str, Any] = {
        "rate": 1 / dimensions,
        "additive_rate": dimensions,
        "additive": 1 / dimensions,
    }
    scaling |= {"bowl": 180 / dimensions, "quadratic": 144 * (1 - additive)}
    scaling |= {"smooth": 1 - additive, "rough": 1 - additive}
    factors = jnp.array([scaling.get(name, 1) for name in PRIORS], data.x.dtype)

    even_at_best: Any = noise_prior.even_at_best
    if stds is not None:
        even_at_best |= jnp.any(stds > 0)

    def build(free: Array) -> tuple[Warp, tuple[Blend, Data, Array, Array]]:
        logs = centres + spreads * free[: len(PRIORS)] / 2
        value = dict(zip(PRIORS, jnp.unstack(jnp.exp(logs) * factors), strict=True))
        relative = jnp.exp(free[len(PRIORS) :]) * cube.varies
        rates = value.pop("rate") * relative
        value["quadratic"] /= rates.sum() ** 2
        below = jnp.where(even_at_best, _STRAIGHT, value.pop("below"))
        warp = Warp(below, value.pop("above")).standardised(data.y, data.mask)
        noise, mean = value.pop("noise"), jnp.log(value.pop("mean"))
        if stds is not None:
            known = (stds * warp.slopes(data.y, data.mask)) ** 2 + _LEAST_NOISE
            noise = jnp.where(stds < 0, noise, known)
        kernel = Blend(rates, cube.varies & ~cube.categorical, cube.categorical, value)
        return warp, (kernel, data._replace(y=warp(data.y)), noise, mean)

    def loss(free: Array) -> Array:
        warp, model = build(free)
        shared, own = free[: len(PRIORS)], free[len(PRIORS) :]
        penalty = jnp.sum(shared**2) / 8 + 2.5 * jnp.sum(jnp.log1p(own**2 / 16))
        return penalty - evidence(*model) - warp.log_jacobian(data.y, data.mask)

    found = jax.lax.map(
        lambda start: minimize(loss, start[0], max_evals=start[1], tol=1e-5),
        (jnp.stack([last, jnp.zeros_like(last)]), evals),
    )
    afresh = (found.value[1] < found.value[0]) | jnp.isnan(found.value[0])
    free = jnp.where(afresh, found.params[1], found.params[0])
    warp, (kernel, warped, noise, mean) = build(free)
    posterior = conditioned(kernel, warped, jnp.full_like(data.y, noise), mean)
    # At the data, the posterior mean is each target less its share of noise.
    weights = solve_triangular(posterior.factor, posterior.whitened, lower=True, trans=1)
    typical = noise if stds is None else jnp.exp(jnp.mean(jnp.log(noise), where=data.mask))
    means = warped.y - noise * weights
    return Model(posterior, warp, means, free, jnp.nanmin(found.value), jnp.sqrt(typical))


@exact_products
def believe(model: Model, rows: Array) -> Model:
    """Pretend that `rows` with no outcome yet came out as predicted, leaving nothing to learn."""
    old = model.posterior
    means = jnp.where(old.mask, model.means, old.moments(old.x)[0])
    data = Data(old.x, jnp.where(old.mask, old.y, means), rows)
    noise = jnp.where(old.mask, old.noise_variance, 1e-8)
    return model._replace(
        posterior=conditioned(old.kernel, data, noise, old.prior_mean), means=means
    )
