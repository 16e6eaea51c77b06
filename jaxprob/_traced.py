"""Users' functions as arguments of compiled code, keyed on what they compute.

`jax.jit` knows a static function by its identity, so it keeps the globals and closures that the
function read on its first call. Here the function is traced on every call, which takes
milliseconds, and compiled code is reused exactly when the trace is the same.
"""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Literal, Var

_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")

# JAX reuses the programs of its own compiled functions, such as `jnp.where`, between traces.
_inner_keys: WeakKeyDictionary[Any, dict[bool, Hashable]] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Program:
    """A jaxpr that holds no data, and the structures of its arguments and result."""

    key: Hashable
    arguments: Any
    result: Any
    jaxpr: Any = field(compare=False, repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function at fixed shapes, as a pytree whose leaves are the numbers that it read."""

    constants: list[Any]
    program: _Program = field(metadata={"static": True})

    @property
    def shapes(self) -> Any:
        """The result, with each array's `shape` and `dtype` in its place."""
        return jax.tree.unflatten(self.program.result, (x.aval for x in self.program.jaxpr.outvars))

    def __call__(self, *args: Any) -> Any:
        """Replay the function, on arguments shaped as those that it was traced with."""
        leaves = self.program.arguments.flatten_up_to(args)
        results = jax.core.eval_jaxpr(self.program.jaxpr, (), *self.constants, *leaves)
        return jax.tree.unflatten(self.program.result, map(jnp.asarray, results))


@dataclass(frozen=True)
class Keyed:
    """A function that equals another only if they computed the same, from the same numbers."""

    key: Hashable
    function: Callable[..., Any] = field(compare=False)

    def __call__(self, *args: Any) -> Any:
        """Call the function, at any shapes."""
        # Through copies: while a program holds a float64 array, JAX does not see it change.
        return trace(lambda: self.function(*args))()


def trace(function: Callable[..., Any], *args: Any, differentiated: bool = False) -> Traced:
    """Freeze what `function` computes now, to pass to compiled code as an ordinary argument.

    New values in the arrays and floats that it closes over then need no new compilation. Trace it
    at the precision, of floats and of matrix products, at which it is to run.

    Args:
        function: Maps pytrees of arrays to a pytree of arrays.
        *args: Examples of its arguments: arrays, or `jax.ShapeDtypeStruct`s.
        differentiated: Its gradient will be taken, so custom derivative rules count too.
    """
    # The new lambda keeps JAX from looking up an earlier trace.
    closed, result = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*args)
    jaxpr, constants = _without_data(closed)
    key = _key(jaxpr, differentiated)
    program = _Program(key, jax.tree.structure(args), jax.tree.structure(result), jaxpr)
    return Traced(constants, program)


def keyed(function: Callable[..., Any], *args: Any, differentiated: bool = False) -> Keyed:
    """Wrap `function` as a static argument, for compiled code that calls it at several shapes.

    Unlike with `trace`, whose arguments these are, a change in the numbers that it closes over
    compiles again.
    """
    traced = trace(function, *args, differentiated=differentiated)
    return Keyed((traced.program.key, *map(_value_key, traced.constants)), function)


def in_order(tree: Any, like: Any) -> Any:
    """`tree` with its dicts in the order of those in `like`, which JAX has since sorted."""
    if isinstance(tree, dict) and type(like) is dict:
        return {name: in_order(tree[name], part) for name, part in like.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map(in_order, tree, like))
    return tree


def _without_data(closed: Any) -> tuple[Any, list[Any]]:
    """The program with its arrays and floats turned into leading arguments, and their values."""
    jaxpr = closed.jaxpr
    inputs = list(jaxpr.constvars)
    # Host arrays are copied, since their owner may write to them.
    values = [x if isinstance(x, Array) else np.array(x) for x in closed.consts]

    def lifted(atom: Any) -> Any:
        aval = atom.aval
        if not isinstance(atom, Literal) or not jnp.issubdtype(aval.dtype, jnp.floating):
            return atom
        inputs.append(Var(aval))
        values.append(np.array(atom.val, aval.dtype))
        return inputs[-1]

    equations = [eqn.replace(invars=list(map(lifted, eqn.invars))) for eqn in jaxpr.eqns]
    outputs = list(map(lifted, jaxpr.outvars))
    inputs += jaxpr.invars
    return jaxpr.replace(constvars=(), invars=inputs, eqns=equations, outvars=outputs), values


def _key(program: Any, differentiated: bool) -> Hashable:
    """All that decides a jaxpr's result, with its variables numbered in order of appearance."""
    jaxpr = getattr(program, "jaxpr", program)
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, _value_key(atom.val)
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def step(eqn: Any) -> Hashable:
        settings, gradient = eqn.params, None
        if eqn.primitive.name in _CUSTOM_DERIVATIVES:
            # The rules are new objects in each trace, so they are known by what they compute.
            gradient = _key(_pullback(jaxpr, eqn), False) if differentiated else None
            settings = {"value": eqn.params["call_jaxpr"]}
        atoms = tuple(map(name, [*eqn.invars, *eqn.outvars]))
        return (
            eqn.primitive,
            atoms,
            _setting_key(sorted(settings.items()), differentiated),
            gradient,
        )

    return (
        tuple(map(_value_key, getattr(program, "consts", ()))),
        tuple(map(name, [*jaxpr.constvars, *jaxpr.invars])),
        tuple(map(step, jaxpr.eqns)),
        tuple(map(name, jaxpr.outvars)),
    )


def _setting_key(setting: Any, differentiated: bool) -> Hashable:
    if isinstance(getattr(setting, "jaxpr", setting), Jaxpr):
        known = _inner_keys.setdefault(setting, {})
        if differentiated not in known:
            known[differentiated] = _key(setting, differentiated)
        return known[differentiated]
    if isinstance(setting, list | tuple):
        return tuple(_setting_key(item, differentiated) for item in setting)
    if isinstance(setting, np.ndarray | Array | float):
        return _value_key(setting)
    # What cannot be compared is taken to have changed.
    return setting if isinstance(setting, Hashable) else object()


def _value_key(value: Any) -> Hashable:
    if isinstance(value, jax.core.Tracer):
        return object()
    if isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()


def _pullback(jaxpr: Any, eqn: Any) -> Any:
    """The program of one step's gradient, in which its custom rule is spelt out."""
    inputs = [Var(atom.aval) for atom in eqn.invars]
    outputs = [Var(atom.aval) for atom in eqn.outvars]
    step = eqn.replace(invars=inputs, outvars=outputs)
    alone = jaxpr.replace(constvars=(), invars=inputs, eqns=[step], outvars=outputs)

    def gradients(*args: Array) -> Any:
        results, pull = jax.vjp(lambda *x: jax.core.eval_jaxpr(alone, (), *x), *args)
        return pull(results)

    return jax.make_jaxpr(gradients)(*(variable.aval for variable in inputs))
