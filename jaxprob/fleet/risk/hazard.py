"""The hazard of one component. Every risk that the planner shows or acts on comes from here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import Floats, padded_size
from jaxprob._precision import exact_products
from jaxprob._record import Record, static
from jaxprob.fleet.health.model import LEADS
from jaxprob.fleet.risk.inputs import BAND_ENDS, Inputs
from jaxprob.models import AdditiveSurvival

NO_SHARPENING = np.array([0, 1], np.float32)
NO_FADING = np.tile(np.array([1, 1, 0], np.float32), (len(BAND_ENDS) - 1, 1))
_BLOCK = 2048
_DRAWS_FOR_THE_CURVE = 16
# The band of each interval between leads. Those past the last band's end go on with its weights.
_BANDS = np.searchsorted(BAND_ENDS, np.arange(len(LEADS))).clip(max=len(BAND_ENDS) - 1)


class Hazard(Record):
    """Posterior draws of `multiplier * (baseline(age) + weight * wear) + trust * learned`.

    Attributes:
        knots: Ages, in periods.
        baseline: `(draws, knots)` the hazard in a period, of failures that give no warning.
        weight: `(draws, modes)` on each way to wear.
        coefficient: `(draws, stresses)` of the log multiplier, once `centre` is subtracted from
            each stress and it is divided by `scale`.
        effects: For the model and the station, `(draws, levels + 1)` of the log multiplier. The
            last column is for a level never seen, and is drawn from the pooled prior.
        learners: Additive models of the features in `columns`, each with its own reach.
        sharpening: An intercept and a slope for the log of their hazards within a horizon.
        trust: `(draws, learners)`.
        ageing: `(knots,)` the hazard in a period by age alone, from every cause.
        fading: `(bands - 1, 3 + learners)` for each band past the first horizon: factors on the
            baseline, on wear and on `ageing`, and then the trust in each learner.
        modes: Which of the monitor's are this component's.
        horizon: In periods, as it was at the fit.
    """

    knots: Floats
    baseline: Floats
    weight: Floats
    coefficient: Floats
    centre: Floats
    scale: Floats
    effects: tuple[Floats, ...]
    learners: tuple[AdditiveSurvival, ...]
    columns: NDArray[np.int32]
    sharpening: Floats
    trust: Floats
    ageing: Floats
    fading: Floats
    component: int = static()
    modes: tuple[int, ...] = static()
    horizon: int = static()

    def learned(self, inputs: Inputs, leads: Floats) -> Array:
        """`(assets, leads, learners)` cumulative hazards, at times ahead in horizons."""
        features, times = inputs.features[:, self.columns], self.horizon * jnp.asarray(leads)
        each = [learner.cumulative_hazard(features, times) for learner in self.learners]
        if not each:
            return jnp.zeros((len(features), len(leads), 0))
        learned: Array = sharpened(jnp.stack(each, -1), leads.tolist().index(1), self.sharpening)
        return learned

    def exposures(self, inputs: Inputs, leads: Floats) -> tuple[Array, Array]:
        """`(assets, leads, knots)` time at each age, and `(assets, leads, modes)` hazards of wear.

        `inputs.wear` must be tabulated at these leads.
        """
        ahead = jax.vmap(exposure_ahead, (0, None, None))
        times, knots = self.horizon * jnp.asarray(leads), jnp.asarray(self.knots)
        ages = ahead(inputs.age[:, self.component], times, knots)
        wear = inputs.wear[:, np.array(self.modes, int)].swapaxes(1, 2)
        # An asset's present use is expected to hold for a horizon, and the usual use after it.
        pace = 1 + (inputs.pace[:, None] - 1) * np.minimum(1 / leads, 1)
        return pace[..., None] * ages, pace[..., None] * wear

    def multipliers(self, inputs: Inputs) -> Array:
        """`(draws, assets)` from each asset's model, station and usual readings."""
        total = self.coefficient @ standardised(inputs.stress, self.centre, self.scale).T
        for factor, effect in enumerate(self.effects):
            total += jnp.asarray(effect)[:, inputs.features[:, factor].astype(int)]
        return jnp.exp(total)

    @jax.jit
    @exact_products
    def within_horizon(self, inputs: Inputs, learned: Array | None = None) -> Array:
        """`(assets,)` the cumulative hazard over one horizon, averaged over the posterior.

        `inputs.wear` must start at that lead. `learned` replaces the learners' own forecasts.
        """
        lead, inputs = np.ones(1, np.float32), inputs._replace(wear=inputs.wear[..., :1])
        learned = self.learned(inputs, lead) if learned is None else learned[:, :1]
        return _averaged(self._draws(inputs, lead, learned, np.zeros(1, int), slice(None)))[:, 0]

    @jax.jit
    @exact_products
    def relative_draws(self, inputs: Inputs) -> Array:
        """`(assets, draws)` each draw's hazard within a horizon, over the mean of the draws."""
        lead, inputs = np.ones(1, np.float32), inputs._replace(wear=inputs.wear[..., :1])
        drawn = self._draws(inputs, lead, self.learned(inputs, lead), np.zeros(1, int), slice(None))
        return (drawn[..., 0] / jnp.maximum(drawn[..., 0].mean(0), 1e-30)).T

    @jax.jit
    @exact_products
    def curve(self, inputs: Inputs) -> Array:
        """`(assets, leads)` the cumulative hazard at `LEADS`, averaged over the posterior."""
        few = slice(None, None, len(self.baseline) // _DRAWS_FOR_THE_CURVE)
        rough = _averaged(self._draws(inputs, LEADS, self.learned(inputs, LEADS), _BANDS, few))
        # A few draws give the curve's shape, and all of them its height at one horizon.
        one = BAND_ENDS[0]
        exact = self.within_horizon(inputs._replace(wear=inputs.wear[..., one:]))[:, None]
        early = rough[:, :one] * exact / jnp.maximum(rough[:, one, None], 1e-30)
        return jnp.concatenate([early, rough[:, one:] - rough[:, one, None] + exact], axis=1)

    def _draws(
        self, inputs: Inputs, leads: Floats, learned: Array, bands: NDArray[np.intp], draws: slice
    ) -> Array:
        """`(draws, assets, leads)` cumulative hazards."""
        ages, wear, learned = (
            jnp.diff(x, axis=1, prepend=0) for x in (*self.exposures(inputs, leads), learned)
        )
        first = np.pad(np.ones(2, np.float32), (0, self.fading.shape[1] - 2))
        fading = jnp.vstack([first, self.fading])[bands]
        own = fading[:, 0] * jnp.einsum("alk,dk->dal", ages, self.baseline[draws])
        own += fading[:, 1] * jnp.einsum("alm,dm->dal", wear, self.weight[draws])
        own += fading[:, 2] * (ages @ self.ageing)
        trust = jnp.where(bands[:, None] == 0, self.trust[draws, None], fading[:, 3:])
        steps = self.multipliers(inputs)[draws, :, None] * own
        steps += jnp.einsum("ale,dle->dal", learned, trust)
        if len(leads) > BAND_ENDS[-1]:  # Nothing supports a hazard that falls after the last band.
            last, widths = BAND_ENDS[-1], np.diff(leads, prepend=0)
            held = steps[..., last, None] * widths / widths[last]
            steps = jnp.where(np.arange(len(leads)) > last, jnp.maximum(steps, held), steps)
        return steps.cumsum(-1)


def _averaged(hazards: Array) -> Array:
    """The cumulative hazard of the mean survival curve."""
    return -jnp.log1p(jnp.maximum(jnp.expm1(-hazards).mean(0), 1e-7 - 1))


def sharpened(hazards: Any, one: int, line: Floats) -> Any:
    """Recalibrate `(rows, leads, learners)` cumulative hazards up to lead number `one`."""
    xp, before = hazards.__array_namespace__(), hazards[:, one, None] + 1e-12
    after = xp.exp(line[0] + line[1] * xp.log(before))
    return xp.concat(
        [hazards[:, :one] * after / before, hazards[:, one:] - hazards[:, one, None] + after],
        axis=1,
    )


def standardised(stress: Any, centre: Floats, scale: Floats) -> Any:
    """Clipped, since the model knows nothing of stresses far outside those it has seen."""
    xp = stress.__array_namespace__()
    return xp.nan_to_num((stress - centre) / xp.where(scale > 0, scale, xp.inf)).clip(-3, 3)


def exposure_ahead(age: Array, times: Array, knots: Array) -> Array:
    """`(times, knots)` the integral of `models.age_basis` over the next `times` from `age`."""
    start, end = knots, jnp.append(knots[1:], jnp.inf)
    low, high = jnp.clip(age, start, end), jnp.clip(age + times[:, None], start, end)
    # On each stretch between knots, the midpoint's weights are exact.
    upper = (high - low) * jnp.nan_to_num(((low + high) / 2 - start) / (end - start))
    return high - low - upper + jnp.roll(upper, 1, axis=-1)


def in_blocks[T](kernel: Callable[..., T], *rows: Any) -> T:
    """Run a compiled kernel on a few rows at a time, to have few shapes and to fit in cache."""
    count = len(jax.tree.leaves(rows)[0])
    size = min(_BLOCK, padded_size(count, 256))

    def block(start: int, values: Floats) -> Floats:
        own = values[start : start + size]
        return np.pad(own, [(0, size - len(own))] + [(0, 0)] * (own.ndim - 1))

    starts = range(0, max(count, 1), size)
    results = [kernel(*jax.tree.map(partial(block, start), rows)) for start in starts]
    joined: T = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
    return joined
