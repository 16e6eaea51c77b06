"""The parts that a simulated pump can have: how fast each wears, how it shows, what it costs."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from jaxprob import tables
from jaxprob.fleet.config import component_name

MAX_COMPONENTS = 16


class Component(NamedTuple):
    """One kind of part.

    Attributes:
        stress: How readily its wear starts, against a pump that is one piece.
        pace: How fast wear then grows, likewise.
        signature: How far its damage moves vibration, temperature, pressure and current, where 1
            is as plain as wear is in a pump that is one piece.
    """

    name: str
    stress: float
    pace: float
    signature: tuple[float, ...]
    service_cost: int
    failure_cost: int


_USUAL = (
    Component("bearing", 0.6, 1.0, (1.0, 0.5, 0.0, 0.1), 600, 8000),
    Component("seal", 0.8, 1.3, (0.0, 0.2, -1.0, 0.0), 400, 4000),
    Component("impeller", 0.4, 0.7, (0.5, 0.0, -0.6, -0.6), 900, 9000),
    Component("motor", 0.25, 0.9, (0.1, 1.0, 0.0, 1.0), 1500, 15000),
)


def components_of(wanted: int | Sequence[str] | None) -> tuple[Component, ...]:
    """That many parts, or parts with those names. A usual name, such as seal, brings its kind."""
    if isinstance(wanted, int):
        if not 0 <= wanted <= MAX_COMPONENTS:
            raise ValueError(f"components must be from 0 to {MAX_COMPONENTS}; got {wanted}")
        return tuple(_kind(number) for number in range(wanted))
    given = [wanted] if isinstance(wanted, str) else wanted or ()
    names = [component_name(name) for name in given]
    folded = {tables.fold(name) for name in names}
    if len(names) > MAX_COMPONENTS or len(folded) < len(names) or "" in folded:
        raise ValueError(f"components must be up to {MAX_COMPONENTS} different names; got {wanted}")
    usual = {part.name: part for part in _USUAL}
    spare = (part for part in map(_kind, count()) if part.name not in usual.keys() & names)
    return tuple(usual.get(name) or next(spare)._replace(name=name) for name in names)


def _kind(number: int) -> Component:
    """Past the usual four, their signatures are turned so that no two parts look alike."""
    turns, position = divmod(number, len(_USUAL))
    part = _USUAL[position]
    signature = part.signature[turns:] + part.signature[:turns]
    return part._replace(name=f"part{number + 1}", signature=signature) if turns else part
