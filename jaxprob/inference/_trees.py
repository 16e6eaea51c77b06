"""From arrays to the labelled groups of an ArviZ DataTree."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from xarray import DataArray, Dataset, DataTree

from jaxprob.inference._sites import Plates

type Coords = Mapping[str, Sequence[Any]]

_DRAWN = ("chain", "draw")


def tree_name(name: str) -> str:
    """A site's or plate's name in a DataTree, where `/` parts groups and two names are taken."""
    return f"{name}_" if name in _DRAWN else name.replace("/", ".")


def dataset(
    sites: Mapping[str, Any], plates: Plates, coords: Coords, drawn: bool = True
) -> Dataset:
    """Name each axis after its plate. With `drawn`, chain and draw come first."""
    dims_of, lead, variables = dict(plates), _DRAWN * drawn, {}
    # A deterministic site may hold a dict or tuple of arrays.
    for path, value in jax.tree.leaves_with_path(dict(sites)):
        site = jax.tree_util.keystr(path, simple=True, separator=".")
        name, rank = tree_name(site), np.ndim(value) - len(lead)
        if name in variables:
            raise ValueError(f"two sites would both be named {name!r} in the result: rename one")
        own = dims_of.get(site, ())[:rank]
        own = (None,) * (rank - len(own)) + own
        # xarray would turn a site that shares its plate's name into a coordinate.
        dims = (
            f"{name}_dim_{i}" if dim is None or dim in dims_of else tree_name(dim)
            for i, dim in enumerate(own)
        )
        variables[name] = ((*lead, *dims), value)
    group, labels = Dataset(variables), {tree_name(dim): x for dim, x in coords.items()}
    sizes = {str(dim): size for dim, size in group.sizes.items()}
    for dim in sizes.keys() & labels.keys():
        if len(labels[dim]) != sizes[dim]:
            raise ValueError(f"coords has {len(labels[dim])} labels for {sizes[dim]} of {dim!r}")
    return group.assign_coords(
        {d: np.asarray(labels[d]) if d in labels else np.arange(n) for d, n in sizes.items()}
    )


def one_site(tree: DataTree, group: str, site: str | None) -> DataArray:
    """The named variable of a group, or its only one."""
    names = [str(name) for name in tree[group].data_vars] if group in tree.children else []
    if not names:
        raise ValueError(f"the tree has no {group}: the model must observe data, and keep it")
    return tree[group].dataset[chosen(names, site)]


def chosen(names: Sequence[str], site: str | None) -> str:
    """The one of `names` that `site` means. `obs_mask` files the data of `y` as `y_observed`."""
    if site is None and len(names) == 1:
        return names[0]
    for wanted in (site, f"{site}_observed") if site else ():
        for name in names:
            if tree_name(name) == tree_name(wanted):
                return name
    raise ValueError(f"site must be one of {list(names)}; got {site!r}")
