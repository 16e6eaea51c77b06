"""Cross-validation by refitting, for where PSIS-LOO is unreliable or asks the wrong question."""

from functools import partial
from typing import Any, Literal

import arviz_stats as azs
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers
from scipy.special import logsumexp
from xarray import DataArray, Dataset, DataTree

from jaxprob._arrays import ArrayLike
from jaxprob._entry import entry
from jaxprob._progress import progress
from jaxprob.inference import _draws
from jaxprob.inference._calls import (
    Call,
    Model,
    at_needed_precision,
    tracing,
    with_arrays_if_needed,
)
from jaxprob.inference._problem import Layout, Reading, pose, run
from jaxprob.inference._psis import array_stats
from jaxprob.inference._refits import NUM_CHAINS, Refitter, Sampling
from jaxprob.inference._trees import chosen, one_site
from jaxprob.inference.comparison import (
    LEAVE_FUTURE_OUT,
    Loo,
    by_unit,
    loo,
    standard_error,
    unit_codes,
)

_MOST_RHAT, _MOST_DIVERGED = 1.05, 0.01
_REFIT_K = 0.5
"""Stricter than the usual 0.7, under which a group with its own effect can be a nat too good."""

_arviz: Any = azs  # It is untyped.


@entry
def cross_validate(
    model: Model,
    *args: Any,
    posterior: DataTree,
    leave_out: Literal["one", "folds", "future"] = "one",
    groups: ArrayLike | None = None,
    num_folds: int = 10,
    min_history: int | None = None,
    site: str | None = None,
    num_warmup: int = 200,
    num_samples: int = 1000,
    target_accept: float = 0.9,
    seed: int = 0,
    **kwargs: Any,
) -> Loo:
    """Score a model on data left out, with refits by NUTS. The model needs no change.

    A unit is a row, or a group of them. Its observations are left out of the likelihood, and any
    parameter of its own follows its prior. All the refits share one compiled sampler.

    Args:
        model: The model that was fitted.
        *args: For the model: the data that it was fitted to.
        posterior: That fit.
        leave_out: "one" is `loo`, with an exact refit for each unit whose Pareto k is over 0.5.
            "folds" is K-fold. "future" predicts each unit from those before it, and refits
            whenever Pareto k rises over 0.7 (Bürkner, Gabry and Vehtari, 2020).
        groups: A label for each row. For "future" they are times, or else rows are in order.
        num_folds: For "folds". With fewer units than this, each is a fold.
        min_history: For "future", the units before the first prediction. By default, a third.
        site: Which observed site to score, if there are several. The others stay in every fit.
        num_warmup: For each refit's two chains, which start from the fit.
        num_samples: Likewise.
        target_accept: Likewise.
        seed: Fixes the folds and the draws. Models that are to be compared need the same.
        **kwargs: For the model.

    Returns:
        The scores, which `compare` takes as `scores=`.
    """
    if leave_out not in ("one", "folds", "future"):
        raise ValueError(f"leave_out must be 'one', 'folds' or 'future'; got {leave_out!r}")
    sampling = Sampling(num_warmup, num_samples, target_accept)
    sampling.check()

    def score(call: Call) -> Loo:
        build = partial(_Wrapper, posterior, site, groups, sampling, seed)
        wrapper = with_arrays_if_needed(build, call)
        if leave_out == "one":
            found = _refit_unreliable(wrapper, loo(posterior, groups=groups, site=site))
        elif leave_out == "folds":
            found = _k_fold(wrapper, num_folds, seed)
        else:
            found = _leave_future_out(wrapper, min_history)
        units = "rows" if groups is None else "times" if leave_out == "future" else "groups"
        return found.replace(units=units, num_refits=wrapper.refits, num_doubtful=wrapper.doubtful)

    call = _draws.as_fitted(Call(model, args, kwargs), posterior)
    return at_needed_precision(score, call, float64=_draws.is_float64(posterior))


def _read_without(call: Call, layout: Layout, name: str, position: Array, kept: Array) -> Reading:
    """The posterior given only a site's `kept` terms, and all that site's terms."""
    seen = handlers.trace(call)
    rest, _ = run(handlers.block(seen, hide=[name]), layout, position)
    site = seen.trace[name]
    terms = site["fn"].log_prob(site["value"])
    scaled = terms if site["scale"] is None else site["scale"] * terms
    return Reading({}, {name: terms}, {}, rest + jnp.where(kept, scaled, 0).sum(), 0.0)


class _Wrapper(_arviz.SamplingWrapper):  # type: ignore[misc]
    """Refits for ArviZ, to which each unit is one observation."""

    def __init__(
        self,
        fit: DataTree,
        site: str | None,
        groups: ArrayLike | None,
        sampling: Sampling,
        seed: int,
        call: Call,
    ) -> None:
        with tracing():
            _, sites, scanned = _draws.outline(call)
        start = {name: x[0] for name, x in _draws.matched_draws(fit, sites, scanned, 1).items()}
        posed = pose(call, start)
        terms = one_site(fit, "log_likelihood", site).transpose("chain", "draw", ...)
        self.name = chosen(list(posed[1].observed), str(terms.name))
        data, fitted = posed[1].observed[self.name], one_site(fit, "observed_data", self.name)
        if data.shape != fitted.shape or not np.allclose(data, fitted, 1e-6, 0, equal_nan=True):
            raise ValueError(f"the data of {self.name!r} are not those that the fit was given")
        self.codes = unit_codes(groups, terms.shape[2:])
        self.num_units = int(self.codes.max()) + 1
        read = partial(_read_without, call, posed[1].layout, self.name)
        self.refit = Refitter(read, self.codes >= 0, posed, sampling, seed)
        self.refits = self.doubtful = 0
        super().__init__(None, self._tree(terms.to_numpy(), terms.shape[0]))

    def _tree(self, terms: NDArray[Any], chains: int) -> DataTree:
        units = by_unit(terms.reshape(-1, self.codes.size), self.codes)
        array = DataArray(
            units.reshape(chains, -1, self.num_units),
            dims=("chain", "draw", "unit"),
            coords={"unit": np.arange(self.num_units)},
        )
        # From the posterior ArviZ takes only how many of the draws are effective.
        posterior = Dataset({"total": array.sum("unit")})
        return DataTree.from_dict({"posterior": posterior, "log_likelihood": Dataset({"y": array})})

    def sel_observations(self, idx: Any) -> tuple[Any, Any]:
        """Which terms to keep, and the units to score."""
        return ~np.isin(self.codes, idx), np.atleast_1d(idx)

    def sample(self, modified_observed_data: NDArray[np.bool_]) -> DataTree:
        """Refit to the terms that are kept."""
        draws, diverged, _ = self.refit(modified_observed_data, near_centre=True)
        rhat = array_stats.rhat(draws.log_density.reshape(NUM_CHAINS, -1).astype(float), 0, 1)
        self.refits += 1
        self.doubtful += bool(diverged > _MOST_DIVERGED or not rhat < _MOST_RHAT)
        return self._tree(draws.terms[self.name], NUM_CHAINS)

    def get_inference_data(self, fitted_model: DataTree) -> DataTree:
        """`sample` has made the tree already."""
        return fitted_model

    def log_likelihood__i(self, excluded_obs: NDArray[Any], idata__i: DataTree) -> Any:
        """Of the units left out, under each draw."""
        return idata__i["log_likelihood"]["y"].isel(unit=excluded_obs)


def _refit_unreliable(wrapper: _Wrapper, estimate: Loo) -> Loo:
    pointwise, unreliable = (
        estimate.pointwise.copy(),
        estimate.pareto_k > min(estimate.good_k, _REFIT_K),
    )
    for unit in progress(np.flatnonzero(unreliable).tolist(), "Refitting"):
        kept, left_out = wrapper.sel_observations(unit)
        terms = wrapper.log_likelihood__i(left_out, wrapper.sample(kept)).to_numpy()
        pointwise[unit] = logsumexp(terms) - np.log(terms.size)
    within = _within(wrapper).sum()
    exact = _exact(pointwise, within, estimate.method)
    return exact.replace(
        pareto_k=np.where(unreliable, 0, estimate.pareto_k), good_k=estimate.good_k
    )


def _k_fold(wrapper: _Wrapper, num_folds: int, seed: int) -> Loo:
    count = min(num_folds, wrapper.num_units)
    if count < 2:
        raise ValueError(f"need 2 folds, and as many units; got {num_folds}, {wrapper.num_units}")
    found = _arviz.loo_kfold(wrapper.idata_orig, wrapper, pointwise=True, k=count, seed=seed)
    method = f"{count}-fold cross-validation (seed {seed})"
    return _exact(found.elpd_i.to_numpy(), _within(wrapper).sum(), method)


def _leave_future_out(wrapper: _Wrapper, min_history: int | None) -> Loo:
    first = max(wrapper.num_units // 3, 1) if min_history is None else min_history
    if not 0 < first < wrapper.num_units:
        raise ValueError(f"min_history must be from 1 to {wrapper.num_units - 1}; got {first}")
    found = _arviz.lfo_cv(wrapper.idata_orig, wrapper, first, 1, "unit", pointwise=True)
    return _exact(found.elpd_i.to_numpy(), _within(wrapper)[first:].sum(), LEAVE_FUTURE_OUT)


def _within(wrapper: _Wrapper) -> NDArray[Any]:
    """Each unit's log predictive density when it is left in."""
    terms = wrapper.idata_orig["log_likelihood"]["y"].to_numpy().reshape(-1, wrapper.num_units)
    return np.asarray(logsumexp(terms, axis=0) - np.log(len(terms)))


def _exact(pointwise: NDArray[Any], within: float, method: str) -> Loo:
    total, reliable = float(pointwise.sum()), np.zeros(len(pointwise))
    error = standard_error(pointwise)
    return Loo(total, error, float(within - total), pointwise, reliable, 0.7, 0, method)
