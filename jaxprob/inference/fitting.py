"""One call that fits any NumPyro model."""

import json
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from xarray import DataTree

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, require_finite
from jaxprob._entry import entry
from jaxprob.inference import _nuts, _svi
from jaxprob.inference._batches import count_rows, plan_batches
from jaxprob.inference._calls import (
    Call,
    Model,
    TooCoarseError,
    at_needed_precision,
    with_arrays_if_needed,
)
from jaxprob.inference._problem import Problem, Survey, pose
from jaxprob.inference._reader import Reader, scatter
from jaxprob.inference._trees import Coords, dataset, tree_name
from jaxprob.inference.diagnostics import diagnose

MOST_TERMS = 500_000_000
"""The most pointwise log likelihoods, over all draws, that a fit will keep."""

_MOST_ROUNDING = 0.02
"""If float32 rounds data by more of their fitted noise than this, the fit is redone in float64."""

_log = logging.getLogger("jaxprob")


class _Options(NamedTuple):
    """Those of `fit`."""

    seed: int
    method: str
    num_chains: int
    num_warmup: int
    num_samples: int
    target_accept: float
    max_steps: int
    batch_size: int | None
    init: Mapping[str, AnyArray]
    coords: Coords
    log_likelihood: bool


@entry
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

    The model means what it does in NumPyro, and sees its arguments and globals as they are now. A
    refit on data of the same shapes compiles nothing. Data that float32 would blur are fitted in
    float64.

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
        init: Values near which to start some sites, for NUTS or SVI. The others
            start at their prior means.
        coords: Labels for the model's plates.
        log_likelihood: Keep each observation's log likelihood under each draw, for `compare`,
            and each site's log prior, for ArviZ's checks of sensitivity.
        quiet: Skip the checks, and their warning. `diagnose` makes them at any time.
        **kwargs: For the model.

    Returns:
        An ArviZ DataTree of `posterior`, `sample_stats`, `log_likelihood`, `log_prior` and
        `observed_data`.
    """
    if method not in ("nuts", "svi") or (batch_size is not None and method != "svi"):
        raise ValueError(
            f"method must be 'nuts' or 'svi', and 'svi' for a batch_size; got {method!r}"
        )
    if min(num_chains, num_warmup + 1, num_samples, max_steps) < 1 or not 0 < target_accept < 1:
        raise ValueError(
            "the numbers of chains, draws and steps must be positive, and target_accept in (0, 1)"
        )
    call = Call(model, args, kwargs)
    guesses = {name: as_floats(value, name) for name, value in (init or {}).items()}
    for name, guess in guesses.items():
        require_finite(guess, f"init for {name!r}")
    options = _Options(
        seed=seed,
        method=method,
        num_chains=num_chains if method == "nuts" else 1,
        num_warmup=num_warmup,
        num_samples=num_samples,
        target_accept=target_accept,
        max_steps=max_steps,
        batch_size=batch_size,
        init=guesses,
        coords=call.carried("coords") | dict(coords or {}),
        log_likelihood=log_likelihood,
    )
    tree = at_needed_precision(partial(_fit, options), call)
    if not quiet and not (diagnosis := diagnose(tree)).trusted:
        _log.warning("This fit should not be trusted. %s", diagnosis)
    return tree


def _fit(options: _Options, given: Call) -> DataTree:
    call, problem, found = with_arrays_if_needed(lambda c: (c, *pose(c, options.init)), given)
    _check_params(found.layout.params, options.method)
    label = partial(dataset, plates=found.layout.plates, coords=options.coords)
    # Names and labels that cannot be used are refused before the sampling.
    label(jax.tree.map(lambda x: np.empty((0, 0, *x.shape)), problem.read.shapes.values))
    groups = {"observed_data": label(found.observed, drawn=False)}

    read = Reader(problem, found.centre, options.log_likelihood)
    draws = options.num_chains * options.num_samples
    if options.log_likelihood and read.num_terms * draws > MOST_TERMS:
        raise ValueError(
            f"{read.num_terms:,} observations by {draws:,} draws is too many "
            "log likelihoods to keep: lower num_samples, or pass log_likelihood=False"
        )
    if options.method == "nuts":
        positions, stats, attrs = _by_nuts(problem, found, read, options)
    else:
        positions, stats, attrs = _by_svi(call, problem, found, read, options)
    reading = read(positions.reshape(draws, -1))
    reading = jax.tree.map(lambda x: x.reshape(*positions.shape[:2], *x.shape[1:]), reading)
    if not jax.enable_x64.value and np.median(reading.rounding) > _MOST_ROUNDING:
        raise TooCoarseError

    drawn = {
        "posterior": reading.values,
        "sample_stats": stats | {"lp": reading.log_density},
        "log_likelihood": reading.terms,
        "log_prior": reading.priors,
    }
    groups = {name: label(sites) for name, sites in drawn.items() if sites} | groups
    groups["posterior"].attrs |= attrs | {
        "method": options.method,
        "latent": [tree_name(name) for name, _ in found.layout.shapes],
        "precision": str(found.centre.dtype),
        "columns": json.dumps(given.columns()),
        "encoding": json.dumps(call.carried("encoding")),
    }
    return DataTree.from_dict(groups)


def _check_params(names: tuple[str, ...], method: str) -> None:
    """NumPyro's NUTS holds a `numpyro.param` fixed, and its SVI would learn it."""
    if names and method == "svi":
        raise ValueError(f"{names[0]!r} is a numpyro.param: give it a prior instead")
    if names:
        _log.warning("NUTS holds the numpyro.param sites %s at their first values.", list(names))


type _Draws = tuple[NDArray[Any], dict[str, Any], dict[str, Any]]
"""Positions `(chains, draws, size)`, the statistics of each, and the attributes of them all."""


def _by_nuts(problem: Problem, found: Survey, read: Reader, options: _Options) -> _Draws:
    rng = np.random.default_rng(options.seed)
    advance = _nuts.prepare(problem, found.centre, options.num_chains)
    starts = scatter(read, found.centre, options.num_chains, bool(options.init), rng)
    positions, stats = _nuts.sample(
        advance, starts, rng, options.num_warmup, options.num_samples, options.target_accept
    )
    return positions, stats, {}


def _by_svi(call: Call, problem: Problem, found: Survey, read: Reader, options: _Options) -> _Draws:
    rng = np.random.default_rng(options.seed)
    batches = plan_batches(call, found, options.batch_size, rng)
    search = _svi.prepare(problem, found.centre, batches, count_rows(found.observed))
    [start] = scatter(read, found.centre, 1, bool(options.init), rng)
    normal, settled, steps = _svi.approximate(search, start, rng, options.max_steps)
    positions, log_q = normal.draw(rng, options.num_samples)
    return positions[None], {"log_q": log_q[None]}, {"converged": int(settled), "num_steps": steps}
