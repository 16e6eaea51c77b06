"""One call that fits any NumPyro model."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from xarray import DataTree

from jaxprob._arrays import ArrayLike, as_floats
from jaxprob._threads import in_threads
from jaxprob.inference import _nuts, _svi
from jaxprob.inference._batches import count_rows, plan_batches
from jaxprob.inference._problem import Model, Problem, survey
from jaxprob.inference._reader import Reader, scatter
from jaxprob.inference._trees import Coords, dataset, labels
from jaxprob.inference.diagnostics import diagnose

MOST_TERMS = 500_000_000
"""The most pointwise log likelihoods, over all draws, that a fit will keep."""


def fit(
    model: Model,
    *args: Any,
    seed: int = 0,
    method: Literal["nuts", "svi"] = "nuts",
    num_chains: int = 4,
    num_warmup: int = 300,
    num_samples: int = 1000,
    target_accept: float = 0.9,
    max_steps: int = 50_000,
    batch_size: int | None = None,
    init: Mapping[str, ArrayLike] | None = None,
    coords: Coords | None = None,
    log_likelihood: bool = True,
    quiet: bool = False,
    **kwargs: Any,
) -> DataTree:
    """Draw from the posterior of `model(*args, **kwargs)`, and log a warning if it is doubtful.

    Arrays and floats among the arguments are traced, and the rest are static, so a refit on data
    of the same shapes compiles nothing.

    Args:
        model: A NumPyro model whose unobserved sites are continuous.
        *args: For the model.
        seed: The same seed gives the same draws.
        method: NUTS, or a normal approximation in the unconstrained parameters.
        num_chains: For NUTS. They share the devices, or a CPU's cores.
        num_warmup: For NUTS, the transitions that each chain discards.
        num_samples: The draws kept from each chain. SVI returns one chain.
        target_accept: For NUTS. Nearer to 1 is slower, with fewer divergences.
        max_steps: For SVI, which stops sooner once its answer no longer moves.
        batch_size: For SVI, how many rows each step samples. Every array argument that is as
            long as the observed data is taken to hold rows.
        init: Values near which to start some sites. The others start at their prior means.
        coords: Labels for the model's plates.
        log_likelihood: Keep each observation's log likelihood under each draw, for `compare`.
        quiet: Skip the checks, and their warning. `diagnose` makes them at any time.
        **kwargs: For the model.

    Returns:
        An ArviZ DataTree of `posterior`, `sample_stats`, `log_likelihood` and `observed_data`.
    """
    if method not in ("nuts", "svi") or (batch_size is not None and method != "svi"):
        raise ValueError(
            f"method must be 'nuts' or 'svi', and 'svi' for a batch_size; got {method!r}"
        )
    if min(num_chains, num_warmup + 1, num_samples, max_steps) < 1 or not 0 < target_accept < 1:
        raise ValueError(
            "the numbers of chains, draws and steps must be positive, and target_accept in (0, 1)"
        )
    problem, rng = Problem.of(model, args, kwargs), np.random.default_rng(seed)
    guesses = {name: as_floats(value, name) for name, value in (init or {}).items()}
    layout, centre, observed = jax.device_get(survey(problem, guesses))
    batches = plan_batches(problem, layout, observed, batch_size)
    chains = num_chains if method == "nuts" else 1
    attrs: dict[str, Any] = {"method": method, "latent": [name for name, _ in layout.shapes]}

    read = Reader(problem, layout, centre, sum(map(np.size, observed.values())))
    if log_likelihood and read.num_terms * chains * num_samples > MOST_TERMS:
        raise ValueError(
            f"{read.num_terms:,} observations by {chains * num_samples:,} draws is too many "
            "log likelihoods to keep: lower num_samples, or pass log_likelihood=False"
        )
    if method == "nuts":
        advance = _nuts.prepare(problem, layout, centre, chains)
        starts = scatter(read, centre, chains, bool(init), rng)
        lengths = num_warmup, num_samples
        positions, stats = _nuts.sample(advance, starts, rng, *lengths, target_accept)
    else:
        mixed = batches.shuffled(problem, rng) if batches else problem
        search = _svi.prepare(mixed, layout, centre, batches, count_rows(observed))
        [start] = scatter(read, centre, chains, bool(init), rng)
        normal, settled, steps = _svi.approximate(search, start, rng, max_steps)
        positions, log_q = (x[None] for x in normal.draw(rng, num_samples))
        stats = {"log_q": log_q}
        attrs |= {"converged": int(settled), "num_steps": steps}
    results = in_threads(partial(read, pointwise=log_likelihood), positions)
    posterior, terms, stats["lp"] = jax.tree.map(lambda *x: np.stack(x), *results)

    coords = labels([*args, *kwargs.values()], coords)
    drawn = {"posterior": posterior, "sample_stats": stats, "log_likelihood": terms}
    groups = {name: dataset(sites, layout, coords) for name, sites in drawn.items() if sites}
    groups["observed_data"] = dataset(observed, layout, coords, drawn=False)
    groups["posterior"].attrs |= attrs
    tree = DataTree.from_dict(groups)
    if not quiet and not (diagnosis := diagnose(tree)).trusted:
        logging.getLogger("jaxprob").warning("This fit should not be trusted. %s", diagnosis)
    return tree
