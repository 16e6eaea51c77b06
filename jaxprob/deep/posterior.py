"""What the methods that sample whole networks share: how they predict and are saved."""

from dataclasses import field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxprob._arrays import Floats
from jaxprob._columns import Names, by_name
from jaxprob._entry import entry
from jaxprob._record import Record, static
from jaxprob.deep._likelihoods import (
    DETACHED,
    Family,
    Likelihood,
    as_logits,
    as_normal,
    current,
    family_of,
    is_family,
)
from jaxprob.deep._modules import adapted
from jaxprob.deep._network import ApplyFn, Network, check_inputs, flatten, take
from jaxprob.deep._problem import NOISE_UNIT, Point, Problem
from jaxprob.deep.mixtures import mix
from jaxprob.deep.predictions import Prediction, checked, from_regressions, mix_logits
from jaxprob.deep.training import Descent

type Fields = tuple[Network, tuple[int, ...], Likelihood, int, Floats, bool]


class Attached(Record):
    """A fit that holds the caller's function, which no file can.

    Attributes:
        network: The function and the layout of its pytree, or None once detached.
        sizes: The size of each weight array, to recognise the network by.
        columns: The inputs' names, if they came as a frame.
        state: A module's buffers, such as BatchNorm's, or None if it has no state.
    """

    network: Network | None
    sizes: tuple[int, ...] = static()
    columns: Names = static(default=None, kw_only=True)
    state: list[Array] | None = field(default=None, kw_only=True)

    def detach(self) -> Self:
        """A copy without the caller's functions, which `jaxprob.storage` can save."""
        return self._with_own_likelihood(DETACHED).replace(network=None)

    def attach(self, apply_fn: ApplyFn, params: Any, *, likelihood: Family | None = None) -> Self:
        """Undo `detach`.

        Args:
            apply_fn: As for the fit.
            params: Any instance of the network. Its weights and state are not used.
            likelihood: The fit's, if it was a function.
        """
        if self.state is not None:
            apply_fn, params = adapted(apply_fn, params)
        network, _ = flatten(apply_fn, params)
        if tuple(network.sizes) != self.sizes:
            raise ValueError(f"need weight arrays of sizes {self.sizes}; got {network.sizes}")
        return self._with_own_likelihood(likelihood or DETACHED).replace(network=network)

    def _with_own_likelihood(self, likelihood: Any) -> Self:
        """A copy with this in place of a caller's likelihood. One of ours stays."""
        raise NotImplementedError

    @property
    def _network(self) -> Network:
        if self.network is None:
            raise ValueError("this fit is detached; call .attach(apply_fn, params) first")
        return self.network


class Posterior(Attached):
    """A distribution over networks.

    Attributes:
        likelihood: What the network's output means.
        num_samples: How many networks a prediction mixes.
        losses: The mean training loss in each round, in nats a row.
        converged: Whether validation loss had stopped improving, or the training loss fell by under
            0.05 nats in the last fifth of the steps. It says nothing of how a chain has mixed.
    """

    likelihood: Likelihood = static()
    num_samples: int = static()
    losses: Floats
    converged: bool

    @entry
    def predict(self, x: Any) -> Prediction:
        """The predictive distribution of each row. A row gets the same one in any batch."""
        inputs, _ = check_inputs(by_name(x, self.columns, "x"))
        now = self.replace(network=self._current(inputs))
        if callable(self.likelihood):
            outputs = jax.eval_shape(lambda: now._outputs(jnp.zeros((), int), inputs)[0])
            now = now.replace(likelihood=current(self.likelihood, outputs.shape))
        prediction: Prediction = _predict(now, inputs)
        return checked(prediction)

    def params(self, index: int) -> Any:
        """One of the `num_samples` networks, as a pytree, or a module in inference mode."""
        if not 0 <= index < self.num_samples:
            raise IndexError(f"index must be from 0 to {self.num_samples - 1}; got {index}")
        return self._member(index).model(self._draw(jnp.asarray(index)).weights)

    def _member(self, index: Array | int) -> Network:
        network = self._network
        return network if self.state is None else network.replace(buffers=take(self.state, index))

    def _with_own_likelihood(self, likelihood: Any) -> Self:
        is_own = callable(self.likelihood) or self.likelihood == DETACHED
        return self.replace(likelihood=likelihood) if is_own else self

    def _draw(self, index: Array) -> Point:
        raise NotImplementedError

    def _current(self, x: Any) -> Network:
        weights = jax.eval_shape(type(self)._draw, self, jnp.zeros((), int)).weights
        return self._network.current(weights, x)

    def _outputs(self, index: Array, x: Any) -> tuple[Array, Array]:
        point = self._draw(index)
        return self._member(index)(point.weights, x), NOISE_UNIT * point.noise


def shared_fields(problem: Problem, descent: Descent, num_samples: int) -> Fields:
    """The fields of `Posterior`, in order."""
    network = problem.network
    fit = descent.losses, descent.converged
    return network, tuple(network.sizes), problem.likelihood, num_samples, *fit


@jax.jit
def _predict(posterior: Posterior, x: Any) -> Prediction:
    count = posterior.num_samples
    if posterior.likelihood == "categorical":
        return mix_logits(lambda index: as_logits(posterior._outputs(index, x)[0]), count)
    if is_family(posterior.likelihood):
        outputs = jax.lax.map(lambda index: posterior._outputs(index, x)[0], jnp.arange(count))
        return mix(family_of(posterior.likelihood), outputs)
    normals = jax.lax.map(lambda index: as_normal(*posterior._outputs(index, x)), jnp.arange(count))
    return from_regressions(*normals)
