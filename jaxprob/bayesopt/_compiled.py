"""The whole loop as one pure function, for objectives written in JAX."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob._traced import Traced, in_order, trace
from jaxprob.bayesopt import _search, _surrogate
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._design import design, design_size
from jaxprob.bayesopt._history import MAX_ROWS
from jaxprob.bayesopt._parameters import Parameter, Real
from jaxprob.bayesopt._penalties import is_penalty
from jaxprob.bayesopt._space import Space
from jaxprob.gp._inputs import Data


class Run(Record):
    """A compiled study: its best trial, and every trial in order. A failure's value is NaN."""

    best_value: Array
    best_params: dict[str, Array]
    values: Array
    params: dict[str, Array]


@entry
def minimize_compiled(
    key: Array,
    objective: Callable[[dict[str, Array]], Array],
    space: Mapping[str, Parameter],
    budget: int = 50,
) -> Run:
    """Like `minimize`, with the same model and search, but under `jit` and `vmap`.

    It works in JAX's current precision. Turn on float64 to refine a minimum beyond three digits.

    Args:
        key: Map over keys to run many seeds at once.
        objective: Takes a dict of scalar arrays, in which a categorical is the position of its
            choice. A result that is not finite, or is a huge penalty, is modelled as the worst
            other value so far.
        space: Static.
        budget: Static; at most 512.
    """
    if not isinstance(space, Mapping):
        raise TypeError(f"space must be a dict of parameters; got a {type(space).__name__}")
    checked = Space(space)
    if checked.has_rules:
        raise ValueError("a compiled study takes no `when` or `descriptors`; use minimize")
    most = MAX_ROWS if checked.listed is None else min(MAX_ROWS, len(checked.listed))
    if not 1 <= budget <= most:
        raise ValueError(f"budget must be from 1 to {most} in this space; got {budget}")
    axes = Cube(*(tuple(field.tolist()) for field in checked.cube))
    example = {
        name: np.zeros((), float if isinstance(p, Real) else int) for name, p in space.items()
    }
    traced = trace(lambda x: jnp.asarray(objective(in_order(x, example))), example)
    run: Run = _study(
        key, traced, tuple((n, x.dtype.kind == "i") for n, x in example.items()), axes, budget
    )
    return run


@jax.jit(static_argnums=(2, 3, 4))
def _study(
    key: Array,
    objective: Traced,
    names: tuple[tuple[str, bool], ...],
    axes: Cube,
    budget: int,
) -> Run:
    cube, dimensions = Cube(*map(jnp.array, axes)), len(names)
    opening = min(design_size(Cube(*map(np.array, axes))), budget)

    def named(unit: Array) -> dict[str, Array]:
        columns = zip(names, cube.from_unit(unit).T, strict=True)
        return {name: column.astype(int) if whole else column for (name, whole), column in columns}

    def evaluate(point: Array) -> Array:
        value = jnp.asarray(objective(named(point)), point.dtype)
        if value.shape:
            raise ValueError(f"objective must return a scalar; got shape {value.shape}")
        return jnp.where(jnp.isfinite(value), value, jnp.nan)

    def step(count: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, values, hyperparameters = state
        rows = jnp.arange(budget) < count
        usable = jnp.where(is_penalty(values), jnp.nan, values)
        low, high = jnp.nanmin(usable), jnp.nanmax(usable)
        scaled = jnp.where(jnp.isnan(usable), 1, jnp.nan_to_num((usable - low) / (high - low)))
        evals = _surrogate.effort(
            jnp.asarray(count), jnp.where(count > opening, count - 1, 0), dimensions
        )
        model = _surrogate.fit(
            Data(x, scaled, rows), cube, hyperparameters, evals, False, _surrogate.NOISE
        )
        draws = jax.random.uniform(jax.random.fold_in(key, count), _search.draws_shape(dimensions))
        beliefs = _search.Beliefs(model, (), rows, rows * _search.SAME_POINT)
        point, _ = _search.search(beliefs, cube, draws, count % 2 == 1, False)
        return x.at[count].set(point), values.at[count].set(evaluate(point)), model.hyperparameters

    first = design(jax.random.uniform(jax.random.fold_in(key, 0), (2, opening, dimensions)), cube)
    x = jnp.pad(first, ((0, budget - opening), (0, 0)))
    values = jnp.pad(jax.lax.map(evaluate, first), (0, budget - opening), constant_values=jnp.nan)
    prior = jnp.array(_surrogate.prior_hyperparameters(dimensions))
    x, values, _ = jax.lax.fori_loop(opening, budget, step, (x, values, prior))
    best = jnp.nanargmin(values)
    return Run(values[best], named(x[best]), values, named(x))
