"""One call that fits any NumPyro model."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import jax
import numpy as np
from xarray import Dataset, DataTree

from jaxprob._arrays import ArrayLike, require
from jaxprob.inference import _nuts
from jaxprob.inference._problem import Layout, Model, Problem, evaluate, survey


def fit(
    model: Model,
    *args: Any,
    seed: int = 0,
    method: Literal["nuts", "svi"] = "nuts",
    num_chains: int = 4,
    num_warmup: int = 300,
    num_samples: int = 1000,
    target_accept: float = 0.85,
    init: Mapping[str, ArrayLike] | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
    **kwargs: Any,
) -> DataTree:
    """Draw from the posterior of `model(*args, **kwargs)`."""
    problem, rng = Problem.of(model, args, kwargs), np.random.default_rng(seed)
    layout, centre, observed, supported = jax.device_get(survey(problem, dict(init or {})))
    for name, ok in supported.items():
        require(ok, f"the data for {name!r} lie outside its distribution's support")
    starts = (centre + rng.uniform(-1, 1, (num_chains, len(centre)))).astype(centre.dtype)
    x64 = jax.config.jax_enable_x64

    with ThreadPoolExecutor(
        os.cpu_count(), initializer=lambda: jax.enable_x64(x64).__enter__()
    ) as pool:
        shape = jax.ShapeDtypeStruct((num_samples, len(centre)), centre.dtype)
        reader = pool.submit(lambda: evaluate.lower(problem, layout, shape).compile())
        positions, stats = _nuts.sample(
            problem, layout, starts, rng, pool, num_warmup, num_samples, target_accept
        )
        read = reader.result()
        chains = pool.map(lambda x: jax.device_get(read(problem, layout, x)), positions)
        posterior, log_likelihood = jax.tree.map(lambda *x: np.stack(x), *chains)
    groups = {"posterior": posterior, "sample_stats": stats, "log_likelihood": log_likelihood}
    datasets = {
        name: _dataset(sites, layout, coords, ("chain", "draw")) for name, sites in groups.items()
    }
    datasets["observed_data"] = _dataset(observed, layout, coords, ())
    datasets["posterior"].attrs |= {"method": method, "latent": [name for name, _ in layout.shapes]}
    return DataTree.from_dict(datasets)


def _dataset(
    sites: Mapping[str, Any], layout: Layout, coords: Any, lead: tuple[str, ...]
) -> Dataset:
    plates, variables = dict(layout.dims), {}
    for name, value in sites.items():
        own = plates.get(name, ())[: np.ndim(value) - len(lead)]
        own = (None,) * (np.ndim(value) - len(lead) - len(own)) + own
        variables[name] = ((*lead, *(d or f"{name}_dim_{i}" for i, d in enumerate(own))), value)
    dataset = Dataset(variables)
    labels = {
        dim: np.asarray((coords or {}).get(dim, range(n))) for dim, n in dataset.sizes.items()
    }
    return dataset.assign_coords(labels)
