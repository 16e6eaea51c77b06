"""The model's values at given positions, and the search for positions to start from."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import require
from jaxprob._threads import spawn
from jaxprob.inference._problem import (
    Layout,
    Problem,
    Sites,
    is_latent,
    is_observed,
    summed,
    tracing_alone,
)

_FEWEST, _MOST, _TERMS_A_BLOCK = 20, 250, 200_000


class Reading(NamedTuple):
    """Latent and deterministic values, pointwise log likelihoods, and the log joint density."""

    values: Sites
    terms: Sites
    log_density: Any


@jax.jit
@tracing_alone()
def _read(problem: Problem, layout: Layout, positions: Array) -> Reading:
    def one(position: Array) -> Reading:
        sites, terms, volume = problem.run(layout, position)
        kept = (s for s in sites.values() if is_latent(s) or s["type"] == "deterministic")
        return Reading(
            {site["name"]: site["value"] for site in kept},
            {name: terms[name] for name, site in sites.items() if is_observed(site)},
            summed(terms.values()) + volume,
        )

    readings: Reading = jax.lax.map(one, positions)
    return readings


class Reader:
    """Reads any number of positions through one program, which compiles in the background."""

    def __init__(self, problem: Problem, layout: Layout, centre: NDArray[Any], rows: int) -> None:
        self._block = min(max(_TERMS_A_BLOCK // max(rows, 1), _FEWEST), _MOST)
        lowered = _read.lower(problem, layout, np.tile(centre, (self._block, 1)))
        self.num_terms = sum(x.size for x in lowered.out_info.terms.values()) // self._block
        self._arguments, self._program = (problem, layout), spawn(lowered.compile)

    def __call__(self, positions: NDArray[Any], pointwise: bool = False) -> Reading:
        """For `(count, size)` positions. Only with `pointwise` are the `terms` kept."""
        (count, size), parts = positions.shape, []
        for block in np.resize(positions, (-(-count // self._block), self._block, size)):
            part = self._program.result()(*self._arguments, block)
            parts.append(jax.device_get(part if pointwise else part._replace(terms={})))
        joined: Reading = jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)
        return joined


def scatter(
    read: Reader, centre: NDArray[Any], chains: int, given: bool, rng: np.random.Generator
) -> NDArray[Any]:
    """Start the chains around `centre`, as widely as the density stays within reach.

    A centre that the user has `given` is kept closely. Another gives way to 0 if it is far worse,
    since a vague prior's mean can be absurd, such as 1000 for a Weibull's shape.
    """
    centres = np.stack([centre, np.zeros_like(centre)])
    _, terms, heights = read(centres, pointwise=True)
    heights = np.where(np.isfinite(heights), heights.astype(float), -np.inf)
    if heights.max() == -np.inf:
        for name, values in terms.items():
            causes = "look for NaN, or for data outside its distribution's support"
            require(np.isfinite(values[0]), f"{name!r} has no finite log likelihood: {causes}")
        raise ValueError("the log density is not finite at the priors' means: pass init")
    chosen = int(heights[0] == -np.inf or (not given and heights[0] < 10 * min(heights[1], -100)))
    radii = np.array([1, 0.1, 1e-2, 1e-4, 1e-6, 0])[int(given) :, None]
    tries = centres[chosen] + radii * rng.uniform(-1, 1, (chains, 1, len(centre)))
    reached = read(tries.reshape(-1, len(centre)).astype(centre.dtype)).log_density
    reach = 100 + 0.1 * abs(heights[chosen]) if given else 1000 + 3 * abs(heights[chosen])
    near = np.isfinite(reached) & (reached > heights[chosen] - reach)
    starts: NDArray[Any] = tries[np.arange(chains), near.reshape(chains, -1).argmax(1)]
    return starts.astype(centre.dtype)
