"""From arrays to the labelled groups of an ArviZ DataTree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xarray import DataArray, Dataset, DataTree

from jaxprob._record import Record
from jaxprob.inference._problem import Layout

type Coords = Mapping[str, Sequence[Any]]


def labels(arguments: Sequence[Any], coords: Coords | None) -> Coords:
    """`coords`, over those that arguments such as a `models.Design` carry."""
    carried = (getattr(x, "coords", {}) for x in arguments if isinstance(x, Record))
    return {dim: names for given in (*carried, coords or {}) for dim, names in given.items()}


def dataset(
    sites: Mapping[str, Any], layout: Layout, coords: Coords, drawn: bool = True
) -> Dataset:
    """Name each axis after its plate. With `drawn`, chain and draw come first."""
    plates, lead, variables = dict(layout.plates), ("chain", "draw") * drawn, {}
    for name, value in sites.items():
        rank = np.ndim(value) - len(lead)
        own = plates.get(name, ())[:rank]
        own = (None,) * (rank - len(own)) + own
        # xarray would turn a site that shares its plate's name into a coordinate.
        dims = (
            f"{name}_dim_{i}" if dim is None or dim in plates else dim for i, dim in enumerate(own)
        )
        variables[name] = ((*lead, *dims), value)
    group = Dataset(variables)
    sizes = {str(dim): size for dim, size in group.sizes.items()}
    for dim in sizes.keys() & coords.keys():
        if len(coords[dim]) != sizes[dim]:
            raise ValueError(f"coords has {len(coords[dim])} labels for {sizes[dim]} of {dim!r}")
    return group.assign_coords(
        {d: np.asarray(coords[d]) if d in coords else np.arange(n) for d, n in sizes.items()}
    )


def one_site(tree: DataTree, group: str, site: str | None) -> DataArray:
    """The named variable of a group, or its only one."""
    names = list(tree[group].data_vars) if group in tree.children else []
    if not names:
        raise ValueError(f"the tree has no {group}: the model must observe data, and keep it")
    if site not in names and (site is not None or len(names) > 1):
        raise ValueError(f"site must be one of {names}; got {site!r}")
    return tree[group].dataset[site or names[0]]
