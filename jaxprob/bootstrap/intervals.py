"""Bootstrap intervals for a statistic, and for the difference between two models."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import is_traced, require
from jaxprob._datasets import as_tree, at_needed_precision
from jaxprob._entry import entry
from jaxprob._record import Record, static
from jaxprob.bootstrap._bounds import MAX_UNDEFINED, Method, Summary, summarise, widen_shares
from jaxprob.bootstrap._designs import Design, Worth, choose_design
from jaxprob.bootstrap._range import within_range
from jaxprob.bootstrap._resampling import Flattened, describe, draw_seeds, replicate

type Statistic = Callable[[Any], Any]


class Interval(Record):
    """A confidence interval. Each array field has the structure of the statistic's result.

    Attributes:
        estimate: The statistic of the data themselves.
        low: The interval's lower end.
        high: Its upper end.
        std_error: The standard deviation of the replicates.
        fallback: BCa was undefined, as when most resamples give one value, and the percentile
            interval took its place.
        widened: The statistic is a pass rate, and the interval was widened to hold an exact one.
        replicates: The statistic of each resample, along a first axis.
        level: The confidence level.
        method: The method that was asked for.
    """

    estimate: Any
    low: Any
    high: Any
    std_error: Any
    fallback: Any
    widened: Any
    replicates: Any
    level: float = static()
    method: str = static()

    def __repr__(self) -> str:
        named = jax.tree.leaves_with_path(self.estimate)
        if is_traced(self) or any(np.ndim(leaf) for _, leaf in named):
            return super().__repr__()
        fields = self.estimate, self.low, self.high, self.fallback, self.widened
        lines = [
            f"{jax.tree_util.keystr(path, simple=True, separator='.')}: " * bool(path)
            + self._line(*values)
            for (path, _), *values in zip(named, *map(jax.tree.leaves, fields), strict=True)
        ]
        return f"Interval({'; '.join(lines)})"

    def _line(self, estimate: Any, low: Any, high: Any, fallback: Any, widened: Any) -> str:
        notes = "percentile fallback" if fallback else self.method
        notes += ", widened for a pass rate" if widened else ""
        # Enough digits to tell the ends apart.
        closeness = np.nan_to_num(abs(float(estimate)) / (float(high - low) or np.inf))
        digits = f".{int(np.clip(np.log10(closeness + 1) + 3, 4, 15))}g"
        return (
            f"{estimate:{digits}}, {self.level * 100:g}% [{low:{digits}}, {high:{digits}}], {notes}"
        )


@entry
def interval(
    key: Array,
    data: Any,
    statistic: Statistic = jnp.mean,
    level: float = 0.95,
    num_resamples: int = 10_000,
    *,
    method: Method = "bca",
    strata: Any = None,
    clusters: Any = None,
    block_length: int | None = None,
) -> Interval:
    """A confidence interval for any statistic that JAX can trace.

    Args:
        key: A random key.
        data: An array, or any pytree of arrays, resampled together along axis 0. Put sample
            weights in it too.
        statistic: Maps `data` to a number, an array or a pytree. Resamples where it is NaN or
            infinite are left out, up to 1% of them.
        level: Static.
        num_resamples: Static. Memory does not grow with it, beyond holding the replicates.
        method: `"bca"`, `"percentile"` or `"basic"`. The last two are the textbook intervals. BCa
            is widened for a pass rate so that it holds the exact binomial interval.
        strata: `(n,)` labels. Each stratum keeps its size.
        clusters: `(n,)` labels of groups of dependent rows, which are resampled whole. Static.
        block_length: Static. Resample runs of this many rows, for a time series.

    Examples:
        >>> interval(jax.random.key(0), [1] * 20)
        Interval(1, 95% [0.8316, 1], percentile fallback, widened for a pass rate)
    """
    models = (as_tree(data, "data"),)
    design = choose_design(_count_rows(models), level, strata, clusters, block_length)
    return _bootstrap(key, models, (data,), statistic, level, num_resamples, method, design)


@entry
def difference(
    key: Array,
    a: Any,
    b: Any,
    statistic: Statistic = jnp.mean,
    level: float = 0.95,
    num_resamples: int = 10_000,
    *,
    method: Method = "bca",
    strata: Any = None,
    clusters: Any = None,
    block_length: int | None = None,
) -> Interval:
    """An interval for `statistic(a) - statistic(b)`, where row `i` of each is the same item.

    Both get the same resamples, so what makes an item hard for both cancels. For two pass rates,
    BCa is widened to hold Bonett and Price's interval, which is sound when the models seldom or
    never disagree. Arguments are as for `interval`.
    """
    models = as_tree(a, "a"), as_tree(b, "b")
    design = choose_design(_count_rows(models), level, strata, clusters, block_length)
    return _bootstrap(key, models, (a, b), statistic, level, num_resamples, method, design)


def _count_rows(data: Any) -> int:
    shapes = [leaf.shape for leaf in jax.tree.leaves(data)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0] == ():
        raise ValueError(f"every array must have the same number of rows; got shapes {shapes}")
    if shapes[0][0] < 2:
        raise ValueError(f"a bootstrap needs at least two rows; got {shapes[0][0]}")
    return int(shapes[0][0])


def _bootstrap(
    key: Array,
    models: tuple[Any, ...],
    given: tuple[Any, ...],
    statistic: Statistic,
    level: float,
    num_resamples: int,
    method: Method,
    design: Design,
) -> Interval:
    if method not in get_args(Method.__value__):
        raise ValueError(f"method must be 'bca', 'percentile' or 'basic'; got {method!r}")
    if not isinstance(num_resamples, int | np.integer) or num_resamples < 2:
        raise ValueError(f"num_resamples must be a whole number over 1; got {num_resamples}")

    if getattr(statistic, "__module__", None) == "numpy":
        statistic = getattr(jnp, statistic.__name__)

    def run(key: Array, models: tuple[Any, ...]) -> Interval:
        placed = jax.device_put(models)
        flat = Flattened.of(statistic, placed, given)
        seeds = draw_seeds(key, num_resamples)
        resampled = replicate(flat, placed, seeds, design)
        estimates, accelerations = describe(flat, placed, resampled, seeds, design, method == "bca")
        summary = _summaries(estimates, resampled, accelerations, design.worth, level, method)
        if not is_traced(summary):
            _explain_failure(summary, models)
        if method != "basic" and not design.worth.plain and _may_overshoot(summary):
            summary = within_range(summary, flat, placed, seeds, design)
        if is_traced(summary) or np.any(np.asarray(summary.widened)):
            summary = widen_shares(summary, design.worth, level, len(models) == 2)
        leaves, structure = jax.tree.flatten(flat.by_model[0].shapes)
        fields = _unflatten(summary, structure, tuple(leaf.shape for leaf in leaves))
        return Interval(**fields._asdict(), level=level, method=method)

    return at_needed_precision(run, key, models)


def _may_overshoot(summary: Summary) -> bool:
    """Whether an end may have been stretched past every replicate."""
    if is_traced(summary):
        return True
    low, high, replicates = map(np.asarray, (summary.low, summary.high, summary.replicates))
    return bool(((low < np.nanmin(replicates, 1)) | (high > np.nanmax(replicates, 1))).any())


@partial(jax.jit, static_argnames=("level", "method"))
def _summaries(
    estimates: Array,
    resampled: Array,
    accelerations: Array,
    worth: Worth,
    level: float,
    method: Method,
) -> Summary:
    one = partial(summarise, worth=worth, level=level, method=method)
    return jax.vmap(one)(estimates, resampled, accelerations)


@partial(jax.jit, static_argnames=("structure", "shapes"))
def _unflatten(summary: Summary, structure: Any, shapes: tuple[tuple[int, ...], ...]) -> Summary:
    """Spread each field's first axis over the statistic's own result. Resamples come first."""

    def spread(flat: Array) -> Any:
        pieces = jnp.split(flat, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1])
        shaped = (p.T.reshape(flat.shape[1:] + s) for p, s in zip(pieces, shapes, strict=True))
        return jax.tree.unflatten(structure, shaped)

    return Summary(*map(spread, summary))


def _explain_failure(summary: Summary, data: Any) -> None:
    if not np.isfinite(np.asarray(summary.estimate)).all():
        for leaf in jax.tree.leaves(data):
            require(np.isfinite(leaf), "the statistic is not finite, and neither are the data")
        raise ValueError("the statistic of the data is NaN or infinite")
    undefined = np.isnan(np.asarray(summary.replicates)).mean(axis=1).max()
    if undefined > MAX_UNDEFINED:
        raise ValueError(
            f"the statistic is NaN or infinite on {undefined:.0%} of resamples; "
            "if they lack a rare class, pass strata=labels"
        )
