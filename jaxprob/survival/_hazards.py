"""One cause's fitted hazard, as a set of draws that each give any unit's cumulative hazard."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import constrain_fn, potential_energy

from jaxprob import models
from jaxprob._arrays import Floats
from jaxprob._kernel import in_float64
from jaxprob._optimize import newton
from jaxprob._record import Record
from jaxprob.models import AdditiveSurvival, Spells
from jaxprob.models.survival import time_at_knots

NUM_DRAWS = 400
NUM_FOLDS = 20


class Proportional(Record):
    """Draws of `weibull_survival` or `flexible_survival`, by site. A row is a `Design`'s."""

    draws: dict[str, Any]
    knots: Floats
    time_scale: float
    problems: tuple[str, ...] = ()

    @classmethod
    def fit(cls, spells: Spells, flexible: bool, sample: bool, seed: int) -> Self:
        """By NUTS if `sample`, and else by a normal approximation at the posterior's mode."""
        model = models.flexible_survival if flexible else models.weibull_survival
        draws, problems = (_by_nuts if sample else _by_laplace)(model, spells, seed)
        wanted = ("level", "shape", "baseline", "coefficient")
        draws = {n: x for n, x in draws.items() if n in wanted or n.endswith("_effect")}
        return cls(draws, spells.knots, float(spells.time_scale), problems)

    def accrued(self, row: Any, age: Array, ahead: Array) -> Array:
        """`(draws, times)` the cumulative hazard from `age` until each time `ahead` of it."""
        (covariates, groups), draws = row, self.draws
        stress = sum(draws[f"{factor}_effect"][:, code] for factor, code in groups.items())
        stress += draws.get("level", 0) + jnp.zeros(NUM_DRAWS)
        if len(covariates):
            stress += draws["coefficient"] @ covariates
        if "baseline" in draws:
            curve = draws["baseline"] @ time_at_knots(age + 0 * ahead, ahead, self.knots).T
        else:
            shape = draws["shape"][:, None]
            span = jnp.where(age > 0, jnp.log1p(ahead / age), jnp.inf)
            curve = jnp.exp(shape * jnp.log((age + ahead) / self.time_scale))
            curve *= -jnp.expm1(-shape * span)
        accrued: Array = jnp.exp(stress)[:, None] * curve
        return accrued


def _by_nuts(model: Any, spells: Spells, seed: int) -> tuple[dict[str, Any], tuple[str, ...]]:
    from jaxprob import inference  # It brings ArviZ, which takes seconds to import.

    options: dict[str, Any] = {"target_accept": 0.95, "log_likelihood": False, "quiet": True}
    tree = inference.fit(model, spells, seed=seed, **options)
    sites = {str(name): x.to_numpy() for name, x in tree["posterior"].data_vars.items()}
    joined = {name: x.reshape(-1, *x.shape[2:]) for name, x in sites.items()}
    thinned = {name: x[:: len(x) // NUM_DRAWS][:NUM_DRAWS] for name, x in joined.items()}
    return thinned, inference.diagnose(tree).problems


def _by_laplace(model: Any, spells: Spells, seed: int) -> tuple[dict[str, Any], tuple[str, ...]]:
    rate, count = np.log(spells.typical_rate), len(spells.design.names)
    start = {"level": rate + np.log(spells.time_scale), "shape": 0.0}
    if model is models.flexible_survival:
        start = {"log_rate": rate, "age_power": 0.0, "bend": np.zeros(len(spells.knots))}
    start |= {"coefficient": np.zeros(count)} if count else {}
    size = sum(map(np.size, start.values()))
    # Mirrored and whitened, the draws have exactly the approximation's mean and covariance.
    half = np.random.default_rng(seed).standard_normal((NUM_DRAWS // 2, size))
    if size <= len(half):
        half = np.linalg.qr(half)[0] * len(half) ** 0.5
    # Without the names, which would compile it again for each frame.
    nameless = spells.replace(design=spells.design.replace(names=(), categories=()))
    draws, converged = in_float64(partial(_laplace, model), nameless, start, np.r_[half, -half])
    found = converged and all(np.isfinite(x).all() for x in draws.values())
    return draws, () if found else ("The search for the mode failed: use method='nuts'.",)


@partial(jax.jit, static_argnums=0)
def _laplace(model: Any, spells: Spells, start: Any, noise: Array) -> tuple[Any, Array]:
    first, unravel = ravel_pytree(start)

    def slope(flat: Array) -> tuple[Array, tuple[Array, Array]]:
        energy = partial(potential_energy, model, (spells,), {})
        value, gradient = jax.value_and_grad(lambda x: energy(unravel(x)))(flat)
        return gradient, (value, gradient)

    def derivatives(flat: Array) -> Any:
        hessian, at = jax.jacfwd(slope, has_aux=True)(flat)
        return *at, hessian

    mode, hessian, _ = newton(derivatives, first)
    steps = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(hessian).T, noise.T).T
    constrain = partial(constrain_fn, model, (spells,), {}, return_deterministic=True)
    return jax.vmap(lambda x: constrain(unravel(x)))(mode.params + steps), mode.converged


class Additive(Record):
    """`fit_additive_survival`'s model, and those without each fold. A row is its features."""

    model: AdditiveSurvival
    folds: AdditiveSurvival
    problems: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls, features: Floats, categories: list[int], stop: Floats, failed: Any, seed: int
    ) -> Self:
        """The folds are stacked along a first axis, each moved by a draw from the posterior."""
        folds = np.random.default_rng(seed).permutation(len(stop)) % NUM_FOLDS
        found = models.fit_additive_survival(
            features, stop, failed, categories=categories, folds=folds
        )
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *found.folds)
        # The jackknife cannot see what shrinkage takes off an effect. The posterior's spread can.
        doubt = found.model.deviations.T[:NUM_FOLDS] / (NUM_FOLDS - 1) ** 0.5
        stacked = stacked.replace(weights=stacked.weights + doubt)
        return cls(found.model, stacked, () if found.model.converged else ("It did not settle.",))

    def accrued(self, row: Array, age: Array, ahead: Array) -> Array:
        """As for `Proportional`. The draws have the jackknife's spread, on the log scale."""

        def log_accrued(model: AdditiveSurvival) -> Array:
            reached = model.cumulative_hazard(row[None], age + jnp.append(0, ahead))[0]
            return jnp.log(jnp.maximum(reached[1:] - reached[0], 1e-30))

        without = jax.vmap(log_accrued)(self.folds)
        spread = (len(without) - 1) ** 0.5 * (without - without.mean(axis=0))
        return jnp.exp(log_accrued(self.model) + spread)


type Hazard = Proportional | Additive
