"""Loops over time, for arrays with time first and series last."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_RUN_BYTES, _SHORTEST_RUN = 2**16, 16

type Step = Callable[[Any, Any], tuple[Any, Any]]


def scan(
    step: Step,
    start: Any,
    xs: Any,
    *,
    reverse: bool = False,
    forgets: bool = False,
    written: int = 0,
) -> Any:
    """The outputs of `lax.scan`.

    `forgets` says that the carry soon loses all trace of `start`. `written` is the size in bytes of
    a step's largest output, if that is far above its inputs'.
    """
    series = max(x.shape[-1] for x in jax.tree.leaves((start, xs)))
    pieces = num_pieces(_steps(xs), series, forgets)

    def in_order(start: Any, xs: Any) -> Any:
        return _joined(
            _in_runs(step, start, _cut(xs, run_length(xs, written), reverse), reverse)[1]
        )

    def in_pieces(start: Any, xs: Any) -> Any:
        length = -(-_steps(xs) // pieces)
        run = run_length(jax.tree.map(lambda x: x[:length].repeat(pieces, -1), xs))
        stretches = _cut(xs, length + -length % run, reverse)
        return _joined(_side_by_side(step, start, stretches, run, reverse))

    def trimmed(outputs: Any) -> Any:
        return jax.tree.map(lambda y: y[-_steps(xs) :] if reverse else y[: _steps(xs)], outputs)

    if pieces == 1:
        return trimmed(in_order(start, xs))
    start, xs = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], series)), (start, xs))
    return _with_slope_of(
        lambda: trimmed(in_order(start, xs)), lambda: trimmed(in_pieces(start, xs))
    )


def run_length(xs: Any, written: int = 0) -> int:
    """How many steps of `xs` to take at a time.

    On a CPU, XLA compiles a loop into one kernel only while the arrays that it reads are small.
    A loop over short runs is then up to ten times as fast as one long loop.
    """
    steps, widest = _steps(xs), max(x.size * x.dtype.itemsize for x in jax.tree.leaves(xs))
    most = max(_RUN_BYTES * steps // max(widest, written * steps), _SHORTEST_RUN)
    if steps <= most or jax.default_backend() != "cpu":
        return steps
    return min(range(most, most // 2, -1), key=lambda length: -steps % length)


def num_pieces(steps: int, series: int, forgets: bool) -> int:
    """Into how many stretches to cut time, so that a few long series fill the hardware.

    An accelerator takes about as long over a step of one series as over a step of thousands.
    """
    if jax.default_backend() != "cpu":
        return min(steps // 256, 4096 // series) if steps >= 2048 and series <= 512 else 1
    return 128 // series if forgets and steps >= 2**15 and series <= 4 else 1


def _steps(xs: Any) -> int:
    return len(jax.tree.leaves(xs)[0])


def _cut(xs: Any, length: int, reverse: bool) -> Any:
    """`(stretches, length, ...)`. The step that a scan takes last is repeated to fill them."""

    def cut(x: Array) -> Array:
        filler = jnp.broadcast_to(x[0 if reverse else -1], (-len(x) % length, *x.shape[1:]))
        whole = jnp.concatenate([filler, x] if reverse else [x, filler])
        return whole.reshape(-1, length, *x.shape[1:])

    return jax.tree.map(cut, xs)


def _joined(stretches: Any) -> Any:
    return jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:]), stretches)


def _in_runs(step: Step, start: Any, runs: Any, reverse: bool) -> tuple[Any, Any]:
    def run(carry: Any, xs: Any) -> tuple[Any, Any]:
        return jax.lax.scan(step, carry, xs, reverse=reverse)

    return jax.lax.scan(run, start, runs, reverse=reverse)


def _side_by_side(step: Step, start: Any, stretches: Any, run: int, reverse: bool) -> Any:
    """Run each stretch from where its neighbour last ended, until no start changes.

    A filter forgets its start, so that two sweeps usually settle it. One that never forgets gains
    a stretch with each sweep, and so takes as many steps as a plain scan.
    """
    pieces, series = _steps(stretches), jax.tree.leaves(start)[0].shape[-1]

    def as_lanes(x: Array) -> Array:
        return jnp.moveaxis(x, 0, -2).reshape(-1, run, *x.shape[2:-1], pieces * series)

    def as_stretches(y: Array) -> Array:
        return jnp.moveaxis(y.reshape(-1, *y.shape[2:-1], pieces, series), -2, 0)

    def handed_on(given: Array, end: Array) -> Array:
        if reverse:
            return jnp.concatenate([end[..., series:], given[..., -series:]], -1)
        return jnp.concatenate([given[..., :series], end[..., :-series]], -1)

    def sweep(state: tuple[Any, ...]) -> tuple[Any, ...]:
        ends, outputs = _in_runs(step, state[0], runs, reverse)
        following = jax.tree.map(handed_on, state[0], ends)
        alike = jax.tree.leaves(jax.tree.map(_alike, state[0], following))
        return following, outputs, ~jnp.stack(alike).all()

    runs, starts = (
        jax.tree.map(as_lanes, stretches),
        jax.tree.map(lambda x: jnp.tile(x, pieces), start),
    )
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, (starts,))[1])
    outputs = jax.lax.while_loop(lambda state: state[2], sweep, (starts, blank, True))[1]
    return jax.tree.map(as_stretches, outputs)


def _alike(a: Array, b: Array) -> Array:
    rounding = np.finfo(jnp.result_type(a, float)).eps
    return jnp.allclose(a, b, rtol=16 * rounding, atol=0, equal_nan=True)


def _with_slope_of(plain: Callable[[], Any], fast: Callable[[], Any]) -> Any:
    """`fast()`, but differentiated as `plain()`: a loop until settled has no reverse mode."""
    both, values = jax.closure_convert(lambda: (plain(), fast()))
    result = jax.custom_jvp(lambda *values: both(*values)[1])
    result.defjvp(lambda values, slopes: jax.jvp(lambda *v: both(*v)[0], values, slopes))
    return result(*values)
