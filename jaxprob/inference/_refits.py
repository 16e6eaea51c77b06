"""Many fits of one model to changing data, through one compiled sampler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxprob._traced import Traced, trace
from jaxprob.inference import _nuts
from jaxprob.inference._calls import tracing
from jaxprob.inference._problem import Problem, Reading, Survey
from jaxprob.inference._reader import Reader, scatter

NUM_CHAINS = 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Bound:
    """A function of a position and some data, with the data filled in."""

    function: Traced
    data: Any

    @property
    def shapes(self) -> Any:
        return self.function.shapes

    def __call__(self, position: Array) -> Any:
        return self.function(position, self.data)


class Sampling(NamedTuple):
    """The settings of NUTS for each refit."""

    num_warmup: int
    num_samples: int
    target_accept: float

    def check(self) -> None:
        """Raise unless they can be used."""
        if self.num_warmup < 0 or self.num_samples < 50 or not 0 < self.target_accept < 1:
            raise ValueError(f"need at least 50 samples, and target_accept in (0, 1); got {self}")


class Refit(NamedTuple):
    """A fit's draws, with chains joined, the share that diverged, and what reads any others."""

    draws: Reading
    diverged: float
    read: Reader


class Refitter:
    """Fits the posterior that `read(position, data)` describes, for any data of one shape."""

    def __init__(
        self,
        read: Callable[[Array, Any], Reading],
        example: Any,
        posed: tuple[Problem, Survey],
        sampling: Sampling,
        seed: int,
    ) -> None:
        self._centre, self._idle = posed[1].centre, posed[0].idle
        with tracing():
            function = trace(read, self._centre, example, differentiated=True)
        self._bound = jax.device_put(_Bound(function, example))
        self._sampling, self._rng = sampling, np.random.default_rng(seed)

    def __call__(self, data: Any, *, near_centre: bool) -> Refit:
        """Run NUTS, from close to the survey's centre or from as widely as `fit` would."""
        problem = Problem(replace(self._bound, data=jax.device_put(data)), self._idle)
        read = Reader(problem, self._centre, pointwise=True)
        advance = _nuts.prepare(problem, self._centre, NUM_CHAINS)
        starts = scatter(read, self._centre, NUM_CHAINS, near_centre, self._rng)
        positions, stats = _nuts.sample(advance, starts, self._rng, *self._sampling)
        joined: NDArray[Any] = positions.reshape(-1, len(self._centre))
        return Refit(read(joined), float(stats["diverging"].mean()), read)
