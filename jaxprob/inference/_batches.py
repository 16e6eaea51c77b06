"""Minibatches for a model that knows nothing of them: its arguments' rows are sampled."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.util import compute_log_probs

from jaxprob.inference._problem import Layout, Problem, Sites, is_latent, summed, survey

_NEEDS = (
    "batch_size needs a model that takes all its rows from array arguments, and has no parameter "
    "for each row"
)


class Batches(NamedTuple):
    """Runs of `size` from every array that has `rows` on its first axis.

    Passes through the rows in one shuffled order are faster than random picks, and far less noisy.
    """

    rows: int
    size: int

    def shuffled(self, problem: Problem, rng: np.random.Generator) -> Problem:
        """The problem with its rows in a random order."""
        order = rng.permutation(self.rows)
        return with_rows(problem, self.rows, lambda x: jax.device_put(np.asarray(x)[order]))

    def take(self, problem: Problem, first: Array | int) -> Problem:
        """The problem on the batch that begins at row `first`, and wraps round."""
        picks = (first + jnp.arange(self.size)) % self.rows
        return with_rows(problem, self.rows, lambda x: x[picks])

    def log_density(
        self, problem: Problem, part: Problem, layout: Layout, position: Array
    ) -> Array:
        """An unbiased estimate. Priors see all rows; XLA drops those rows' unused likelihood."""
        sites, terms, volume = problem.run(layout, position)
        values = {name: site["value"] for name, site in sites.items() if is_latent(site)}
        sampled, _ = compute_log_probs(part, (), {}, values, sum_log_prob=False)
        shrunk = [name for name in terms if jnp.shape(terms[name]) != jnp.shape(sampled[name])]
        whole = summed(term for name, term in terms.items() if name not in shrunk)
        return whole + volume + self.rows / self.size * summed(sampled[name] for name in shrunk)


def count_rows(observed: Sites) -> int:
    """The length of the longest observed array."""
    return max((len(x) for x in observed.values() if np.ndim(x)), default=0)


def with_rows(problem: Problem, rows: int, change: Callable[[Array], Array]) -> Problem:
    """Change each array that has this many rows."""
    traced = [change(x) if np.shape(x)[:1] == (rows,) else x for x in problem.traced]
    return replace(problem, traced=traced)


def plan_batches(
    problem: Problem, layout: Layout, observed: Sites, size: int | None
) -> Batches | None:
    """Check that the model can be split. None stands for all rows."""
    rows = count_rows(observed)
    if size is not None and (size < 1 or rows == 0):
        raise ValueError(
            f"batch_size must be positive, and needs observed rows; got {size} of {rows}"
        )
    if size is None or size >= rows:
        return None
    batches = Batches(rows, size)
    try:
        part, _, data = jax.eval_shape(lambda: survey(batches.take(problem, 0), {}))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{_NEEDS}: {error}") from error
    if part.shapes != layout.shapes or any(x.shape[:1] == (rows,) for x in data.values()):
        raise ValueError(_NEEDS)
    return batches
