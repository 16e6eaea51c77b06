"""The fit of a variational GP: hyperparameters from a sample of the rows, then passes over all."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import library
from jaxprob._kernel import kernel as compiled
from jaxprob._optimize import minimize
from jaxprob._precision import exact_products
from jaxprob.gp import _inducing
from jaxprob.gp._categories import TEXT_VARIANCE
from jaxprob.gp._hyperparameters import Hyperparameters
from jaxprob.gp._inducing import Belief, Marginals, Model, Projection, Rows
from jaxprob.gp._inputs import Data, Problem, in_blocks
from jaxprob.gp._kernel import Kernel, amplified, is_built_in
from jaxprob.gp._likelihoods import LIKELIHOODS, Poisson
from jaxprob.gp._posterior import Posterior
from jaxprob.gp._sparse import SparsePosterior

SAMPLE_PER_POINT = 8
"""The search sees this many rows for each inducing point of the result."""
FEWEST_SAMPLED = 2048
UPDATES, EVALS = 4, 12
"""A round of the search updates the sites so often, then evaluates the bound so often."""
OPENING_EVALS = 4
"""Likewise in the round that picks a start, if the search has fewer inducing points than rows."""
SETTLED = 5e-4
"""The gain, in nats a row, under which rounds and passes stop."""
MOST_PASSES = 12
_LEAST_SHARE = 0.01
"""The least that the other rows are taken to know of one, beside what all of them know."""


class _Round(NamedTuple):
    offsets: Array
    marginals: Marginals
    loss: Array
    num_iters: Array


def fit_variational(
    problem: Problem, likelihood: str, dof: float | None, num_inducing: int
) -> tuple[Posterior, Array, Array, Array]:
    """The posterior, its evidence lower bound, whether the search converged, and its steps."""
    data, xp = problem.data, library(problem.data)
    # Rows that count come first, in an order that does not depend on how the table was sorted.
    order = xp.argsort(np.random.default_rng(0).random(len(data.y)) - data.mask)
    result: tuple[Posterior, Array, Array, Array] = _fit(
        data,
        order[: max(SAMPLE_PER_POINT * num_inducing, FEWEST_SAMPLED)],
        kernel=problem.kernel,
        known_noise=problem.noise,
        known_mean=problem.prior_mean,
        max_iters=problem.max_iters,
        settings=_Settings(likelihood, dof, problem.held, problem.num_restarts, num_inducing),
        version=problem.version,
    )
    return result


class _Settings(NamedTuple):
    likelihood: str
    dof: float | None
    held: tuple[str, ...]
    num_restarts: int
    num_inducing: int


class _Family:
    """The models that the search may choose from, by their offsets."""

    def __init__(
        self, data: Data, kernel: Kernel, known_noise: Any, known_mean: Any, settings: _Settings
    ) -> None:
        kind, dtype = LIKELIHOODS[settings.likelihood], data.y.dtype
        mean, self.variance = kind.typical(data)
        self.mean = mean if known_mean is None else known_mean.astype(dtype)
        known = {} if settings.dof is None else {"extra_dof": settings.dof - 2}
        self.row_noise = jnp.ones_like(data.y)
        if known_noise is not None:
            floor = float(np.finfo(dtype).eps ** 0.5) * self.variance
            noise = jnp.broadcast_to(jnp.maximum(known_noise, floor), data.y.shape).astype(dtype)
            known["noise"] = jnp.mean(noise, where=data.mask)  # type: ignore[assignment]
            self.row_noise = noise / known["noise"]
        held = (*settings.held, *(f"likelihood.{name}" for name in known))

        def guess(fineness: Array) -> dict[str, Any]:
            return {"likelihood": kind.guess(self.variance, fineness).replace(**known)}

        self._has_units = not kind.is_discrete
        fixes_variance = any(p.endswith(".variance") and p != TEXT_VARIANCE for p in settings.held)
        # An expected count grows as the exponential of the variance, wherever rows are scarce.
        self.is_scalable = is_built_in(kernel) and not fixes_variance and kind is not Poisson
        self.space = Hyperparameters(data, kernel, self.variance, guess, held)

    def units(self, rows: Rows) -> Array:
        """What to add to a log likelihood so that it, and any rule for stopping, has no units."""
        return jnp.sum(rows.mask * jnp.log(self.variance)) / 2 * self._has_units

    def __call__(self, offsets: Array) -> Model:
        return Model(**self.space.values(offsets), mean=self.mean)


@compiled("settings", "version", float64=True)
@exact_products
def _fit(
    data: Data,
    sampled: Array,
    *,
    kernel: Kernel,
    known_noise: Any,
    known_mean: Any,
    max_iters: int,
    settings: _Settings,
    version: Hashable,
) -> tuple[Posterior, Array, Array, Array]:
    data = data.cleaned()
    family = _Family(data, kernel, known_noise, known_mean, settings)
    rows = Rows(*data, family.row_noise)
    sample, count = Rows(*(column[sampled] for column in rows)), settings.num_inducing
    is_sparse = count < len(data.y)
    searched = min(count, max(count // 2, 128)) if is_sparse else count
    found, converged = _search(family, sample, searched, settings.num_restarts, max_iters)

    model = family(found.offsets)
    inducing = _inducing.choose_inducing(model.kernel, sample, count)
    factor = _inducing.prior_factor(model.kernel, inducing)
    project = partial(_inducing.project, model.kernel, inducing, factor)
    projection = project(sample.x)
    sites = _inducing.sites_at(model, sample, found.marginals)
    belief = _inducing.belief_from(*_inducing.information(projection, sites))
    belief, bound, settled = _absorb(model, rows, project, belief, family.variance)
    if is_sparse:
        model, amplitude = _recalibrated(family, found.offsets, sample, projection, belief)
        factor, belief = jnp.sqrt(amplitude) * factor, belief.amplified(amplitude)
    posterior = SparsePosterior.of(model, inducing, factor, belief)
    return posterior, bound, converged & settled, found.num_iters


def _search(
    family: _Family, rows: Rows, count: int, num_restarts: int, max_iters: int
) -> tuple[_Round, Array]:
    """Variational EM: each start has one round, and the best goes on until it settles."""
    space, is_sparse = family.space, count < len(rows.y)
    least_gain = SETTLED * rows.mask.sum(dtype=rows.y.dtype)
    firsts = jax.vmap(space.start)(jnp.arange(num_restarts))
    likelihood = family(firsts[0]).likelihood
    guess = Marginals(*likelihood.first_guess(rows.y, family.mean, family.variance))

    # One loop serves both phases, so that a round is compiled once.
    def advance(state: tuple[Array, _Round, Array, Array]) -> tuple[Array, _Round, Array, Array]:
        turn, best, inducing, _ = state
        opening = turn < num_restarts
        fresh = best._replace(offsets=firsts[jnp.minimum(turn, num_restarts - 1)], marginals=guess)
        start = _either(opening, fresh, best)
        # New inducing points shift the bound, so they soon stay as they are.
        moving = turn < num_restarts + 2
        chosen = partial(_inducing.choose_inducing, family(start.offsets).kernel, rows, count)
        inducing = jax.lax.cond(moving, chosen, lambda: inducing)
        evals = jnp.where(opening & is_sparse, OPENING_EVALS, EVALS)
        new = _round(family, rows, inducing, start, evals)
        new = new._replace(num_iters=new.num_iters + jnp.where(opening, 0, best.num_iters))
        keep = jnp.where(opening, new.loss < best.loss, jnp.isfinite(new.loss))
        settled = ~moving & ~(best.loss - new.loss > least_gain)
        return turn + 1, _either(keep, new, best), inducing, settled

    def unfinished(state: tuple[Array, _Round, Array, Array]) -> Any:
        turn, best, _, settled = state
        return (turn < num_restarts) | (~settled & (best.num_iters < max_iters))

    zero = jnp.zeros((), int)
    unknown = _Round(firsts[0], guess, jnp.full((), jnp.inf, rows.y.dtype), zero)
    start = zero, unknown, rows.x[:count], zero > 0
    _, best, _, settled = jax.lax.while_loop(unfinished, advance, start)
    return best, settled & jnp.isfinite(best.loss)


def _round(family: _Family, rows: Rows, inducing: Array, start: _Round, evals: Array) -> _Round:
    """Update the sites, and then the hyperparameters with the sites held (Adam et al., 2021)."""

    def project(model: Model) -> Projection:
        factor = _inducing.prior_factor(model.kernel, inducing)
        return _inducing.project(model.kernel, inducing, factor, rows.x)

    model, marginals = family(start.offsets), start.marginals
    if not (kind := model.likelihood).is_conjugate:
        projection = project(model)

        def refine(_turn: int, marginals: Marginals) -> Marginals:
            _, target = _inducing.update(model, rows, projection, marginals)
            return marginals.towards(target, kind.damping, kind.longest_move)

        marginals = jax.lax.fori_loop(0, UPDATES, refine, marginals)

    def loss(offsets: Array) -> Array:
        bound, _ = _inducing.update(family(offsets), rows, project(family(offsets)), marginals)
        return family.space.penalty(offsets) - bound - family.units(rows)

    found = minimize(loss, start.offsets, max_evals=evals, tol=1e-5)
    return _Round(found.params, marginals, found.value, found.num_iters)


def _absorb(
    model: Model, rows: Rows, project: Any, belief: Belief, variance: Array
) -> tuple[Belief, Array, Array]:
    """Update the sites of all the rows, a block at a time, until the bound settles.

    Returns:
        The belief, the bound, and whether it settled.
    """
    kind, blocks = model.likelihood, Rows(*map(in_blocks, rows))
    added = jnp.arange(blocks.y.size).reshape(blocks.y.shape) >= len(rows.y)
    blocks = blocks._replace(mask=blocks.mask & ~added)
    least_gain = SETTLED * rows.mask.sum(dtype=rows.y.dtype)

    def one_pass(state: tuple[Any, ...]) -> tuple[Any, ...]:
        turn, belief, marginals, last_bound, _ = state

        def add(totals: Any, block: tuple[Rows, Marginals]) -> tuple[Any, Marginals]:
            rows, marginals = block
            projection = project(rows.x)
            if not kind.is_conjugate:
                target = _inducing.marginals_under(belief, projection, model.mean)
                share = jnp.where(turn == 0, 1, kind.damping).astype(rows.y.dtype)
                marginals = marginals.towards(target, share, kind.longest_move)
            sites = _inducing.sites_at(model, rows, marginals)
            level = _site_levels(model, rows, projection, marginals, sites)
            parts = *_inducing.information(projection, sites), level
            return jax.tree.map(jnp.add, totals, parts), marginals

        nothing = jax.tree.map(jnp.zeros_like, (*belief, last_bound))
        (precision, shift, level), marginals = jax.lax.scan(add, nothing, (blocks, marginals))
        belief = _inducing.belief_from(precision, shift)
        bound = level + belief.mean @ shift / 2 - jnp.sum(jnp.log(jnp.diagonal(belief.factor)))
        settled = kind.is_conjugate | (jnp.abs(bound - last_bound) < least_gain)
        return turn + 1, belief, marginals, bound, settled

    guess = Marginals(*kind.first_guess(blocks.y, model.mean, variance))
    start = 0, belief, guess, jnp.full((), -jnp.inf, rows.y.dtype), jnp.array(False)
    end = jax.lax.while_loop(lambda s: (s[0] < MOST_PASSES) & ~s[4], one_pass, start)
    return end[1], end[3], end[4]


def _site_levels(
    model: Model, rows: Rows, projection: Projection, marginals: Marginals, sites: _inducing.Sites
) -> Array:
    """The part of the bound that is free of `u`: how far the likelihood is above its sites."""
    offset = marginals.mean - model.mean
    squares = offset**2 + marginals.variance - projection.residual
    expected_sites = jnp.sum(sites.shift * offset - sites.precision * squares / 2)
    return _inducing.expected_log_likelihood(model, rows, marginals) - expected_sites


def _recalibrated(
    family: _Family, offsets: Array, rows: Rows, projection: Projection, belief: Belief
) -> tuple[Model, Array]:
    """The noise, and a factor on the kernel, under which each row is best predicted by the others.

    The bound takes for noise what the inducing points miss, which a prediction then adds again. It
    also charges for what they miss, and so damps the kernel (Bauer et al., 2016).
    """
    model = family(offsets)
    marginals = _inducing.marginals_under(belief, projection, model.mean)
    sites = _inducing.sites_at(model, rows, marginals)
    precision, shift = belief.information()
    # Along these axes, the belief under any factor is a division away.
    precisions, axes = jnp.linalg.eigh(precision)
    loadings, shifts = axes.T @ projection.loadings, shift @ axes
    squares = loadings**2

    def amplitude(log: Array) -> Array:
        return jnp.exp(log * family.is_scalable)

    def scores(move: Array, log: Array) -> Array:
        variances = 1 / (1 / amplitude(log) + jnp.maximum(precisions, 0))
        offset, explained = (variances * shifts) @ loadings, variances @ squares
        others = jnp.maximum(1 - sites.precision * explained, _LEAST_SHARE)
        mean = model.mean + (offset - explained * sites.shift) / others
        variance = explained / others + amplitude(log) * projection.residual
        return family(offsets + move).likelihood_of(rows).log_prob(rows.y, mean, variance)

    def loss(change: tuple[Array, Array]) -> Array:
        penalty = family.space.penalty(offsets + change[0]) + change[1] ** 2 / 2
        return penalty - jnp.sum(scores(*change), where=rows.mask) - family.units(rows)

    start = 0 * offsets, 0 * model.mean
    move, log = minimize(loss, start, max_evals=2 * EVALS, tol=1e-5).params
    kernel = amplified(model.kernel, amplitude(log)) if family.is_scalable else model.kernel
    return Model(kernel, family(offsets + move).likelihood, model.mean), amplitude(log)


def _either[T](condition: Array, first: T, second: T) -> T:
    chosen: T = jax.tree.map(partial(jnp.where, condition), first, second)
    return chosen
