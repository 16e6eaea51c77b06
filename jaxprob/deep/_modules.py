"""Flax NNX and Equinox models with state, such as BatchNorm's, as pure functions.

Neither library is imported here: whoever has such a model has imported its library already.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax import Array


class Split(NamedTuple):
    """What is trained, and the state, which changes only by running the model."""

    trained: Any
    state: Any


@dataclass(frozen=True, eq=False)
class Module:
    """Runs a caller's `apply_fn` on a `Split`.

    With a key the model runs in the mode that it came in, and its new state follows its outputs.
    With none it runs in inference mode.
    """

    apply_fn: Callable[..., Any]

    def model(self, split: Split, *, inference: bool) -> Any:
        """The model as its library has it."""
        raise NotImplementedError

    def __call__(self, split: Split, x: Any, key: Array | None = None) -> Any:
        """The outputs, and with a key the state too."""
        model = self.model(split, inference=key is None)
        takes_key = "key" in inspect.signature(self.apply_fn).parameters
        result = self.apply_fn(model, x, **({"key": key} if takes_key else {}))
        if key is None:
            return result[0] if isinstance(result, tuple) else result
        return self._with_state(model, result)

    def _with_state(self, model: Any, result: Any) -> tuple[Array, Any]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _Nnx(Module):
    graph: Any

    def model(self, split: Split, *, inference: bool) -> Any:
        # New containers, since NNX changes its variables in place.
        model = sys.modules["flax.nnx"].merge(self.graph, *jax.tree.map(lambda x: x, split))
        if inference:
            model.eval()
        return model

    def _with_state(self, model: Any, result: Any) -> tuple[Array, Any]:
        nnx = sys.modules["flax.nnx"]
        return result, nnx.split(model, nnx.Param, ...)[2]


class _Equinox(Module):
    def model(self, split: Split, *, inference: bool) -> Any:
        layers = sys.modules["equinox"].nn
        # A copy, since Equinox lets each state be used only once.
        model, state = jax.tree.map(lambda x: x, split)
        return layers.inference_mode(model) if inference else model, state

    def _with_state(self, model: Any, result: Any) -> tuple[Array, Any]:
        if not _is_equinox_pair(result):
            raise TypeError("for a model with state, apply_fn must return (outputs, state)")
        return result[0], result[1]


def _is_equinox_pair(value: Any) -> bool:
    equinox = sys.modules.get("equinox")
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and equinox is not None and isinstance(value[1], equinox.nn.State)


def adapted(apply_fn: Callable[..., Any], params: Any) -> tuple[Callable[..., Any], Any]:
    """A `Module` and a `Split` for a model with state. Anything else is left as it is."""
    if (nnx := sys.modules.get("flax.nnx")) is not None and isinstance(params, nnx.Module):
        graph, trained, state = nnx.split(params, nnx.Param, ...)
        return _Nnx(apply_fn, graph), Split(trained, state)
    if _is_equinox_pair(params):
        return _Equinox(apply_fn), Split(*params)
    return apply_fn, params
