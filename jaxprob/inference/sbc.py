"""Simulation-based calibration: does fitting recover the parameters that made the data?"""

from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers
from scipy.special import bdtr

from jaxprob._entry import entry
from jaxprob._progress import progress
from jaxprob._record import Record
from jaxprob._traced import trace
from jaxprob.inference._calls import (
    Call,
    Model,
    at_needed_precision,
    tracing,
    with_arrays_if_needed,
)
from jaxprob.inference._problem import Reading, evaluate, pose, read_at, survey
from jaxprob.inference._refits import Refitter, Sampling
from jaxprob.inference._sites import Sites
from jaxprob.inference.predictive import draw_sites

NUM_RANKS = 100
FALSE_ALARMS = 0.01
_NULL_SETS = 20_000
_FEWEST_SIMULATIONS = 20
_FIT = "log likelihood"


class SimulationCalibration(Record):
    """The result of `simulation_calibration`. Each dict has the latent sites and "log likelihood".

    Attributes:
        ranks: `(simulations, ...)` how many of 99 draws fell below the truth: uniform if all is
            well.
        coverage: The share of central 90% intervals that held the truth.
        p_value: Of uniform ranks, allowing for every element that was tested.
        num_diverged: The fits that had a divergence.
        calibrated: Whether every p-value is over 0.01.
        verdict: The conclusion in words.
    """

    ranks: dict[str, NDArray[Any]]
    coverage: dict[str, float]
    p_value: dict[str, float]
    num_diverged: int
    calibrated: bool
    verdict: str

    def __repr__(self) -> str:
        return self.verdict


@entry
def simulation_calibration(
    model: Model,
    *args: Any,
    num_simulations: int = 100,
    num_warmup: int = 200,
    num_samples: int = 200,
    target_accept: float = 0.9,
    seed: int = 0,
    **kwargs: Any,
) -> SimulationCalibration:
    """Simulate data from the prior, fit each set by NUTS, and rank the truth among the draws.

    This tests the sampler on this model, and that the model scores data as it simulates them. It
    says nothing of whether the model suits real data. The method is that of Talts and others
    (2018), with the log likelihood ranked too (Modrák and others, 2023), and the test of
    Säilynoja, Bürkner and Vehtari (2022).

    Args:
        model: A NumPyro model with proper priors.
        *args: For the model, with observations. Only their shape is used.
        num_simulations: 100 find gross faults, and 1,000 subtle ones.
        num_warmup: For each fit's two chains.
        num_samples: Likewise. The draws are thinned to 99.
        target_accept: Likewise.
        seed: The same seed gives the same result.
        **kwargs: For the model.

    Returns:
        The ranks, and a verdict.
    """
    if num_simulations < _FEWEST_SIMULATIONS:
        raise ValueError(f"need {_FEWEST_SIMULATIONS} simulations or more; got {num_simulations}")
    sampling = Sampling(num_warmup, num_samples, target_accept)
    sampling.check()
    action = partial(with_arrays_if_needed, partial(_ranks, num_simulations, sampling, seed))
    ranks, diverged = at_needed_precision(action, Call(model, args, kwargs))
    tests = sum(own[0].size for own in ranks.values())
    each = {name: _p_values(own.reshape(num_simulations, -1)) for name, own in ranks.items()}
    p_value = {name: float(1 - (1 - own.min()) ** tests) for name, own in each.items()}
    tail = NUM_RANKS // 20
    coverage = {n: float(((x >= tail) & (x < NUM_RANKS - tail)).mean()) for n, x in ranks.items()}
    faults = [
        f"{name} {_fault(ranks[name].reshape(num_simulations, -1)[:, each[name].argmin()])}"
        for name, p in p_value.items()
        if p <= FALSE_ALARMS
    ]
    verdict = (
        f"In {num_simulations} simulations the fits recover the truth as often as they should."
    )
    if faults:
        verdict = (
            f"The fits are miscalibrated: the posterior of {'; of '.join(faults)}. Check that the "
            "model scores data as it simulates them, or reparameterise it."
        )
    verdict += f" {diverged} of the fits had divergences." * bool(diverged)
    return SimulationCalibration(ranks, coverage, p_value, diverged, not faults, verdict)


def _ranks(count: int, sampling: Sampling, seed: int, call: Call) -> tuple[Sites, int]:
    """The truth's ranks, and how many fits diverged."""
    posed = pose(call, {})
    layout, observed = posed[1].layout, list(posed[1].observed)
    if not observed:
        raise ValueError("the model observes nothing: pass data of the shape to be simulated")
    latent, simulated = [name for name, _ in layout.shapes], draw_sites(None, count, seed, call)[0]
    for name in (*latent, *observed):
        if not np.isfinite(simulated[name]).all():
            raise ValueError(f"the priors give {name!r} values that are not finite: narrow them")

    def given(data: Sites) -> Call:
        return Call(handlers.substitute(call, data), (), {})

    def read(position: Array, data: Sites) -> Reading:
        return read_at(given(data), layout, position)

    def pick(names: list[str], index: int) -> Sites:
        return {name: simulated[name][index] for name in names}

    refit = Refitter(read, pick(observed, 0), posed, sampling, seed)
    with tracing():
        locate = trace(lambda truth: survey(call, truth).centre, pick(latent, 0))
    rng, ranks, diverged = np.random.default_rng(seed), [], 0
    for index in progress(range(count), "Simulating and fitting"):
        fitted = refit(pick(observed, index), near_centre=False)
        truth = fitted.read(np.asarray(evaluate(locate, pick(latent, index)))[None])
        pairs = _quantities(fitted.draws, latent), _quantities(truth, latent)
        ranks.append(jax.tree.map(partial(_rank, rng), *pairs))
        diverged += fitted.diverged > 0
    return {name: np.stack([own[name] for own in ranks]) for name in (*latent, _FIT)}, diverged


def _quantities(reading: Reading, latent: list[str]) -> Sites:
    total = sum(x.reshape(len(x), -1).sum(axis=1, dtype=float) for x in reading.terms.values())
    return {name: reading.values[name] for name in latent} | {_FIT: total}


def _rank(rng: np.random.Generator, draws: NDArray[Any], truth: NDArray[Any]) -> Any:
    """Among thinned draws, with ties broken at random."""
    thinned = draws[np.linspace(0, len(draws) - 1, NUM_RANKS - 1).astype(int)]
    return (thinned < truth).sum(axis=0) + rng.integers((thinned == truth).sum(axis=0) + 1)


def _least_tail(counts: NDArray[Any]) -> NDArray[Any]:
    """For `(sets, ranks)` counts: the least binomial tail probability along each one's ECDF."""
    total, places = int(counts[0].sum()), np.arange(NUM_RANKS - 1)
    at_most = bdtr(np.arange(total + 1)[:, None], total, (places + 1) / NUM_RANKS)
    tails = np.minimum(at_most, at_most[::-1, ::-1])
    return np.asarray(tails[counts.cumsum(axis=1)[:, :-1], places].min(axis=1))


@cache
def _null(count: int) -> NDArray[Any]:
    uniform = np.full(NUM_RANKS, 1 / NUM_RANKS)
    return np.sort(_least_tail(np.random.default_rng(0).multinomial(count, uniform, _NULL_SETS)))


def _p_values(ranks: NDArray[Any]) -> NDArray[Any]:
    """For each column. Past the reach of the simulated null, Bonferroni's bound takes over."""
    found = _least_tail(np.array([np.bincount(own, minlength=NUM_RANKS) for own in ranks.T]))
    simulated = (np.searchsorted(_null(len(ranks)), found, "right") + 1) / (_NULL_SETS + 1)
    return np.asarray(np.minimum(simulated, 2 * NUM_RANKS * found))


def _fault(ranks: NDArray[Any]) -> str:
    """Whether the ranks' mean or their spread is further from a uniform's, in standard errors."""
    centred = (ranks + 0.5) / NUM_RANKS - 0.5
    shift, spread = centred.mean() * 12**0.5, (centred.var() - 1 / 12) * 180**0.5
    if abs(shift) > abs(spread):
        return "is too low" if shift > 0 else "is too high"
    return "is too narrow" if spread > 0 else "is too wide"
