"""The model's values at given positions, and the search for positions to start from."""

from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._arrays import require
from jaxprob._threads import in_threads, spawn
from jaxprob.inference._problem import Problem, Reading, evaluate

_FEWEST, _MOST, _TERMS_A_BLOCK = 20, 250, 200_000


@jax.jit(static_argnames="pointwise")
def _read(problem: Problem, positions: Array, pointwise: bool) -> Reading:
    def one(position: Array) -> Reading:
        reading = problem(position)
        return reading if pointwise else reading._replace(terms={}, priors={})

    readings: Reading = jax.lax.map(one, positions)
    return readings


class Reader:
    """Reads any number of positions through one program, which compiles in the background.

    Only with `pointwise` does it keep the `terms` and `priors`.
    """

    def __init__(self, problem: Problem, centre: NDArray[Any], pointwise: bool) -> None:
        self.num_terms = sum(x.size for x in problem.read.shapes.terms.values())
        self._block = min(max(_TERMS_A_BLOCK // max(self.num_terms, 1), _FEWEST), _MOST)
        lowered = _read.lower(problem, np.tile(centre, (self._block, 1)), pointwise)
        self.problem = problem
        self._program = spawn(lowered.compile)

    def __call__(self, positions: NDArray[Any]) -> Reading:
        """For `(count, size)` positions."""
        count, size = positions.shape
        blocks = np.resize(positions, (-(-count // self._block), self._block, size))
        program = self._program.result()
        parts = in_threads(lambda block: jax.device_get(program(self.problem, block)), blocks)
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
    heights = read(centres).log_density
    heights = np.where(np.isfinite(heights), heights.astype(float), -np.inf)
    if heights.max() == -np.inf:
        for name, values in jax.device_get(evaluate(read.problem.read, centre)).terms.items():
            causes = "look for NaN, or for data outside its distribution's support"
            require(np.isfinite(values), f"{name!r} has no finite log likelihood: {causes}")
        raise ValueError("the log density is not finite at the priors' means: pass init")
    chosen = int(heights[0] == -np.inf or (not given and heights[0] < 10 * min(heights[1], -100)))
    radii = np.array([1, 0.1, 1e-2, 1e-4, 1e-6, 0])[int(given) :, None]
    tries = centres[chosen] + radii * rng.uniform(-1, 1, (chains, 1, len(centre)))
    reached = read(tries.reshape(-1, len(centre)).astype(centre.dtype)).log_density
    reach = 100 + 0.1 * abs(heights[chosen]) if given else 1000 + 3 * abs(heights[chosen])
    near = np.isfinite(reached) & (reached > heights[chosen] - reach)
    starts: NDArray[Any] = tries[np.arange(chains), near.reshape(chains, -1).argmax(1)]
    return starts.astype(centre.dtype)
