"""A network, a likelihood, a prior and data: what every method of training starts from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike
from jaxprob._columns import Names, by_name, column_names
from jaxprob._datasets import needs_float64
from jaxprob._record import Record, static
from jaxprob.deep._likelihoods import Likelihood, check_targets, current, mean_nll
from jaxprob.deep._network import ApplyFn, Network, check_inputs, flatten, probe
from jaxprob.deep.training import Batches, Descent, Training, WithState, bind, descend, shuffled

type Validation = tuple[Any, ArrayLike] | None

NOISE_UNIT = 4.0
"""Log noise is stored in these units, so that it crosses its long range at the weights' pace."""


class Point(NamedTuple):
    """One network's flat weights, and the noise of a Gaussian likelihood."""

    weights: Array
    noise: Array


class Problem(Record):
    """A log posterior, up to its data. `stochastic` says that the network takes a key."""

    network: Network
    prior_precision: float
    num_rows: int
    likelihood: Likelihood = static()
    stochastic: bool = static()
    columns: Names = static()

    def nll(self, point: Point, batch: Any, key: Array) -> Array:
        """The mean negative log likelihood of a batch."""
        x, y = batch
        outputs = self.network(point.weights, x, key if self.stochastic else None)
        return mean_nll(self.likelihood, outputs, NOISE_UNIT * point.noise, y)

    def loss(self, point: Point, batch: Any, key: Array, progress: Any = 1) -> Array:
        """The negative log posterior, for each row."""
        return self.nll(point, batch, key) + self._penalty(point)

    def loss_and_state(
        self, point: Point, buffers: list[Array], batch: Any, key: Array, progress: Any
    ) -> tuple[Array, list[Array]]:
        """Likewise for a module with state, and its buffers after this batch."""
        x, y = batch
        outputs, buffers = self.network.replace(buffers=buffers).train(point.weights, x, key)
        nll = mean_nll(self.likelihood, outputs, NOISE_UNIT * point.noise, y)
        return nll + self._penalty(point), buffers

    def _penalty(self, point: Point) -> Array:
        return self.prior_precision * jnp.square(point.weights).sum() / 2 / self.num_rows

    def outputs(self, weights: Array, x: Any) -> Any:
        """The shape and dtype of the network's output."""
        key = jax.random.key(0) if self.stochastic else None
        return jax.eval_shape(Network.__call__, self.network, weights, x, key)

    def check(self, weights: Array, x: Any, y: ArrayLike) -> tuple[Any, Any]:
        """Convert rows, and check them against the network's output."""
        inputs, num_rows = check_inputs(by_name(x, self.columns, "x"))
        outputs = self.outputs(weights, inputs)
        targets, _ = check_targets(self.likelihood, y, num_rows, outputs.shape)
        if outputs.dtype == np.float32 and needs_float64(targets):
            raise ValueError("y would lose its spread in float32; centre and scale it first")
        return inputs, targets


def prepare(
    apply_fn: ApplyFn,
    starts: list[Any],
    x: Any,
    y: ArrayLike,
    likelihood: Likelihood,
    prior_precision: float,
    *,
    stochastic: bool = False,
) -> tuple[Problem, Any, Any]:
    """Check a fit's arguments. Return the problem, the stacked starting points and the data.

    The points are a `Point`, or for a module with state a `WithState`.
    """
    if not 0 <= prior_precision < np.inf:
        raise ValueError(f"prior_precision must be finite and not negative; got {prior_precision}")
    networks, weights = zip(*(flatten(apply_fn, params) for params in starts), strict=True)
    if not weights[0].size:
        raise ValueError("params holds no float arrays to train")
    has_state = networks[0].has_state
    if not has_state and not all(_same_buffers(networks[0], other) for other in networks[1:]):
        raise ValueError("init_fn must vary only the float arrays of the network with its key")
    key = jax.random.key(0) if stochastic else None
    network = networks[0].current(
        weights[0], check_inputs(x)[0], jax.random.key(0) if has_state else key
    )
    problem = Problem(network, float(prior_precision), 0, likelihood, stochastic, column_names(x))
    inputs, targets = data = problem.check(weights[0], x, y)
    probe(network, weights[0], inputs, key)
    noise = np.full(len(starts), np.log(targets.std() or 1) / NOISE_UNIT, weights[0].dtype)
    points = jax.device_put(Point(np.stack(weights), noise))  # type: ignore[arg-type]
    if has_state:
        points = WithState(
            points, jax.tree.map(lambda *x: jnp.stack(x), *(n.buffers for n in networks))
        )
    if callable(likelihood):
        problem = problem.replace(
            likelihood=current(likelihood, problem.outputs(weights[0], inputs).shape)
        )
    return problem.replace(num_rows=len(targets)), points, data


def _same_buffers(first: Network, second: Network) -> bool:
    pairs = zip(first.buffers, second.buffers, strict=True)
    return all(bool((a == b).all()) for a, b in pairs)


def find_modes(
    key: Array,
    problem: Problem,
    points: Point | WithState,
    data: Any,
    training: Training | None,
    validation: Validation = None,
    *,
    resample: bool = False,
) -> Descent:
    """Train each starting point towards a mode of the posterior."""
    training, score = training or Training(), None
    has_state = isinstance(points, WithState)
    weights = (points.trained if isinstance(points, WithState) else points).weights
    if validation is not None:
        held_out = jax.device_put(problem.check(weights[0], *validation))
        score = bind(_held_out_nll, problem, held_out, key)
    order = shuffled(key, len(weights), problem.num_rows, resample=resample)
    batches = Batches(data, order, training.batch_size)
    loss = bind(Problem.loss_and_state if has_state else Problem.loss, problem)
    return descend(key, loss, points, batches, training, score)


@jax.jit
def _held_out_nll(problem: Problem, held_out: Any, key: Array, points: Point | WithState) -> Array:
    def of(point: Point | WithState) -> Array:
        if not isinstance(point, WithState):
            return problem.nll(point, held_out, key)
        network = problem.network.replace(buffers=point.buffers)
        return problem.replace(network=network).nll(point.trained, held_out, key)

    losses: Array = jax.lax.map(of, points)
    return losses.mean()


def check_count(count: int, name: str) -> None:
    """Raise unless there are enough networks to have a spread."""
    if count < 2:
        raise ValueError(f"{name} must be at least 2; got {count}")
