"""Minibatches for a model that knows nothing of them: its arguments' rows are sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from jaxprob._traced import Traced, trace
from jaxprob.inference._calls import Call, tracing, with_fixed_keys
from jaxprob.inference._problem import Survey, evaluate, run, summed, survey
from jaxprob.inference._sites import Sites, is_latent

_NEEDS = (
    "batch_size needs a model that takes all its rows from array arguments, and has no parameter "
    "for each row"
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batches:
    """Runs of `size` rows, in one shuffled order: faster than random picks, and far less noisy.

    Attributes:
        log_density: Maps a position and a batch of `columns` to an unbiased estimate.
        columns: The arguments that have a row for each observation, shuffled.
    """

    log_density: Traced
    columns: list[Array]
    size: int = field(metadata={"static": True})

    @property
    def rows(self) -> int:
        """How many there are in all."""
        return len(self.columns[0])

    def take(self, first: Array) -> list[Array]:
        """The batch that begins at row `first`, and wraps round."""
        picks = (first + jnp.arange(self.size)) % self.rows
        return [column[picks] for column in self.columns]


def count_rows(observed: Sites) -> int:
    """The length of the longest observed array."""
    return max((len(x) for x in observed.values() if np.ndim(x)), default=0)


def plan_batches(
    call: Call, found: Survey, size: int | None, rng: np.random.Generator
) -> Batches | None:
    """Check that the model can be split. None stands for all rows."""
    rows = count_rows(found.observed)
    if size is not None and (size < 1 or rows == 0):
        raise ValueError(
            f"batch_size must be positive, and needs observed rows; got {size} of {rows}"
        )
    if size is None or size >= rows:
        return None

    def has_rows(leaf: Any) -> bool:
        is_array = hasattr(leaf, "__array__") or isinstance(leaf, list)
        return is_array and np.shape(leaf)[:1] == (rows,)

    def on(batch: Sequence[Array]) -> Call:
        remaining = iter(batch)
        return call.changed(lambda leaf: next(remaining) if has_rows(leaf) else leaf)

    def terms(part: Call, values: Sites) -> Sites:
        pointwise: Sites = compute_log_probs(with_fixed_keys(part), (), {}, values, False)[0]
        return pointwise

    def estimate(position: Array, batch: list[Array]) -> tuple[Array, Array]:
        _, sites = run(call, found.layout, position)
        values = {name: site["value"] for name, site in sites.items() if is_latent(site)}
        whole, part = terms(call, values), terms(on(batch), values)
        shrunk = [name for name in whole if jnp.shape(whole[name]) != jnp.shape(part[name])]
        # Priors see all rows. XLA drops those rows' unused likelihood.
        rest, _ = run(handlers.block(call, hide=shrunk), found.layout, position)
        sampled = summed(part[name] for name in shrunk)
        gap = summed(jnp.abs(whole[name][-size:] - part[name]) for name in shrunk)
        return rest + rows / size * sampled, gap / summed(jnp.abs(part[name]) for name in shrunk)

    try:
        columns = [np.asarray(leaf) for leaf in call.leaves() if has_rows(leaf)]
        last = [column[-size:] for column in columns]
        with tracing():
            part = trace(lambda batch: survey(on(batch), {}), last).shapes
            lengths = [x.shape[:1] for x in part.observed.values()]
            if part.layout.shapes != found.layout.shapes or (rows,) in lengths:
                raise ValueError("a batch has other parameters, or as many rows")
            both = trace(estimate, found.centre, last, differentiated=True)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(f"{_NEEDS}: {error}") from error
    # Away from the priors' means, at which a slope of 0 would hide the covariates.
    probe = found.centre + rng.uniform(-0.1, 0.1, len(found.centre)).astype(found.centre.dtype)
    both = jax.device_put(both)
    if evaluate(both, probe, last)[1] > 1e-4:
        raise ValueError(
            "batch_size needs each row's likelihood to depend on that row alone; standardise or "
            "lag the data before the fit, and not in the model"
        )
    order = rng.permutation(rows)
    return Batches(both, jax.device_put([column[order] for column in columns]), size)
