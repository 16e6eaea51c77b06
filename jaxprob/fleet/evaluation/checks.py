"""Can the model be believed? Each check ends in a verdict in words."""

import warnings
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.evaluation import scoring
from jaxprob.fleet.evaluation.backtesting import Backtest
from jaxprob.fleet.model import FleetModel, Study
from jaxprob.fleet.plurals import counted
from jaxprob.fleet.risk.fit import sample

type Verdict = Literal["passed", "cannot tell", "look into this"]

_REPLAYS, _PRIOR_DRAWS = 1000, 500
_HIGH_K = 0.7
# The share of assets that may have a high Pareto k, as a few dozen draws give by chance.
_MOST_WITH_HIGH_K = 0.1


class Check(NamedTuple):
    """One question, its verdict, and the evidence."""

    question: str
    verdict: Verdict
    evidence: str


class Replays(NamedTuple):
    """Failures in each horizon: `(horizons,)` as they came, and `(draws, horizons)` replayed."""

    ends: Floats
    observed: Floats
    simulated: Floats


def _passed_if(ok: bool | np.bool_) -> Verdict:
    return "passed" if ok else "look into this"


def convergence(study: Study) -> Check:
    """R-hat, effective sample size and divergences, or Pareto k for SVI, and every other part."""
    found, model = [posterior.diagnosis for posterior in study.risk.posteriors], study.model
    if found[0].rhat is None:
        worst = max(each.pareto_k or 0 for each in found)
        figures = f"Risk was fitted by variational inference; Pareto k is {worst:.2f}."
    else:
        figures = (
            f"In the risk model the worst R-hat is {max(each.rhat or 0 for each in found):.3f}, "
            f"the lowest effective sample size is {min(each.ess or 0 for each in found):,.0f}, and "
            f"{sum(each.divergences or 0 for each in found)} steps diverged."
        )
    if model.monitor.modes:
        then = "".join({f" and then {p.method.upper()}" for p in study.health.posteriors})
        figures += f" Hidden wear was fitted by EM{then}."
    evidence = " ".join([figures, *model.problems, *model.doubts])
    return Check("Did the fit converge?", _passed_if(model.converged), evidence)


def log_is_believed(model: FleetModel) -> Check:
    """Whether failures seem to be entered twice, or late."""
    evidence = " ".join(model.corrections) or "No sign of failures entered twice, or dated late."
    return Check("Can the log be taken as it is?", _passed_if(not model.corrections), evidence)


def warning(study: Study) -> Check:
    """Whether the sensors warn of failure, and what each kind of evidence adds to the hazard."""
    question, model = "Do the sensors warn of failure?", study.model
    if not model.risk.warns:
        evidence = (
            f"No clear warning was found before the {counted(model.failures, 'failure')} on "
            "record, so risk comes from age, attributes and past failures."
        )
        return Check(question, "cannot tell", evidence)
    shares = np.zeros(3)
    for hazard, rows in zip(model.risk.hazards, study.risk.rows, strict=True):
        causes: Any = rows.exposure.causes, rows.forecasts, rows.exposure.ages
        draws = hazard.weight, hazard.trust, hazard.baseline
        parts = np.array([x @ each.mean(0) for x, each in zip(causes, draws, strict=True)])
        shares += parts / (parts.sum(0) + 1e-20) @ (rows.weights * rows.failed)
    wear, learned, age = shares / shares.sum()
    ways = len(model.monitor.modes)
    evidence = (
        f"Of the hazard before the {model.failures:,} failures, {wear:.0%} came from hidden wear "
        f"({ways} way{'s' * (ways != 1)} to wear), {learned:.0%} from learned effects, and "
        f"{age:.0%} from age and group alone."
    )
    return Check(question, "passed", evidence)


def wear_by_asset(study: Study) -> list[Check]:
    """PSIS-LOO of each wear chain that has a posterior, leaving out one asset at a time."""
    import arviz

    checks, components = [], study.model.monitor.tracker.layout.components
    for mode, posterior in zip(study.model.monitor.modes, study.health.posteriors, strict=False):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # High values of k are reported below.
            found = arviz.loo(posterior.tree(), pointwise=True)
        high, assets = int((found.pareto_k > _HIGH_K).sum()), found.pareto_k.size
        evidence = (
            f"Leave-one-asset-out log density (PSIS-LOO) is {found.elpd:,.0f} ± {found.se:,.0f}, "
            f"with {found.p:.0f} effective parameters. Pareto k is over {_HIGH_K} for {high} of "
            f"{assets} assets: the fit leans on each of those."
        )
        subject = (
            f"the {components[mode.component]}'s wear" if components[mode.component] else "wear"
        )
        verdict: Verdict = "passed" if high <= _MOST_WITH_HIGH_K * assets else "cannot tell"
        checks.append(Check(f"Does the model of {subject} hold for each asset?", verdict, evidence))
    return checks


def prior_predictive(study: Study) -> Check:
    """Whether the priors allow a failure rate like the one seen."""
    import numpyro

    from jaxprob import models

    rows = study.risk.rows[_busiest(study)]

    def expected_failures(arguments: Any, key: jax.Array, shares: jax.Array) -> jax.Array:
        given = numpyro.handlers.substitute(models.stacked_hazard, {"share": shares})
        seeded = numpyro.handlers.seed(given, key)
        sites = numpyro.handlers.trace(seeded).get_trace(*arguments, **rows.options())
        total: jax.Array = (sites["failed"]["fn"].hazard * ~rows.failed).sum()
        return total

    # JAX's usual keys, and its Dirichlet sampler, take seconds to compile.
    rng, keys = (
        np.random.default_rng(0),
        jax.random.split(jax.random.key(0, impl="rbg"), _PRIOR_DRAWS),
    )
    shares = rng.dirichlet(np.ones(1 + rows.forecasts.shape[1]), _PRIOR_DRAWS)
    totals = jax.jit(jax.vmap(expected_failures, (None, 0, 0)))(rows[:-1], keys, shares)
    counts = rng.poisson(np.minimum(np.asarray(totals), 1e12))
    low, high = np.quantile(counts, [0.025, 0.975])
    thousands, seen = study.landmarks.weight.sum() / 1000, rows.weights @ rows.failed
    evidence = (
        f"Given the signs that were seen, the priors allow {low / thousands:.1f} to "
        f"{high / thousands:,.0f} failures in 1,000 forecasts. There were {seen / thousands:.1f}."
    )
    return Check("Are the priors reasonable?", _passed_if(low <= seen <= high), evidence)


def replay(study: Study, config: Config) -> Replays:
    """Draw failures from the held-out hazards, along the histories that the assets had."""
    landmarks, horizon = study.landmarks, study.model.monitor.tracker.layout.horizon
    count = max(int(landmarks.back.max()) // horizon, 1)
    step, weight = (count - landmarks.back // horizon).clip(0, count - 1), landmarks.grid_weight
    failed = landmarks.failed & (landmarks.time <= horizon)
    watched = np.where(failed, 1, np.minimum(landmarks.time / horizon, 1))
    risk = -np.expm1(-watched * study.risk.held_out)
    expected, observed = (np.bincount(step, weight * x.sum(1), count) for x in (risk, failed))
    rng = np.random.default_rng(0)
    # Each replay has its own path of the fleet's level, of a kind that the history supports.
    kinds = study.model.risk.level.probs.sum(1, keepdims=True)
    prior = study.model.risk.level.prior().probs
    levels = study.model.risk.level.replace(probs=kinds * prior / prior.sum(1, keepdims=True))
    simulated = rng.poisson(expected * levels.paths(rng, _REPLAYS, count).T)
    ends = study.model.until - config.horizon * np.arange(count)[::-1]
    return Replays(ends, observed.round().astype(int), simulated)


def gaps(counts: Floats) -> Floats:
    """Horizons between one failure in the fleet and the next."""
    return np.diff(np.repeat(np.arange(len(counts)), counts.astype(int)))


def posterior_predictive(replays: Replays, config: Config) -> list[Check]:
    """Failure counts by quarter of the history, and the times between failures."""
    _, observed, simulated = replays
    quarters = np.linspace(0, len(observed), 4, endpoint=False).astype(int)
    seen, drawn = (np.add.reduceat(x, np.unique(quarters), axis=-1) for x in replays[1:])
    low, high = np.quantile(drawn, [0.005, 0.995], axis=0)
    ranges = "; ".join(f"{n} ({a:.0f} to {b:.0f})" for n, a, b in zip(seen, low, high, strict=True))
    checks = [
        Check(
            "Does it reproduce the number of failures?",
            _passed_if(((low <= seen) & (seen <= high)).all()),
            f"In each quarter of the history, with the model's 99% range: {ranges}.",
        )
    ]
    question = "Does it reproduce the times between failures?"
    if observed.sum() < 5:
        return [*checks, Check(question, "cannot tell", "There were too few failures.")]

    def summary(counts: Floats) -> Floats:
        return np.quantile(np.append(gaps(counts), 0), [0.9, 1]) * config.horizon

    typical = summary(observed)
    low, high = np.quantile([*map(summary, simulated)], [0.005, 0.995], 0)
    long, longest = (
        "{} ({} to {})".format(*map(config.clock.say_length, figures))
        for figures in zip(typical, low, high, strict=True)
    )
    evidence = (
        f"Across the fleet, with the model's 99% range: 9 in 10 under {long}, longest {longest}."
    )
    return [
        *checks,
        Check(question, _passed_if(((low <= typical) & (typical <= high)).all()), evidence),
    ]


def station_effect(study: Study, config: Config, seed: int) -> Check:
    """PSIS-LOO, leaving out one asset at a time, with and without the station's own effect."""
    from jaxprob import inference

    question, component = "Does the station matter?", _busiest(study)
    rows, posterior = study.risk.rows[component], study.risk.posteriors[component]
    if rows.levels["station"] < 2 or study.model.failures < 5:
        return Check(question, "cannot tell", "There are too few stations or failures to compare.")
    # With every asset at one station its effect is a constant, and the sampler is compiled already.
    groups = rows.exposure.groups | {"station": 0 * rows.exposure.groups["station"]}
    other = sample(rows._replace(exposure=rows.exposure.replace(groups=groups)), config, seed)
    if not (diagnosis := other.diagnosis).trusted:
        return Check(question, "cannot tell", f"The rival model did not converge. {diagnosis}")
    fits = {"with": posterior.tree, "without": other.tree}
    found = inference.compare(fits, groups=rows.exposure.groups["asset"])
    gain, error = found.elpd["with"] - found.elpd["without"], max(found.difference_se.values())
    evidence = (
        f"Leave-one-asset-out log density (PSIS-LOO) changes by {gain:+.1f} ± {error:.1f} with it."
    )
    if doubtful := max(found.high_k.values()):
        evidence += f" The estimate is unreliable for {counted(doubtful, 'asset')} (high Pareto k)."
    if found.best != "with":
        return Check(question, "cannot tell", f"{evidence} That is no clear gain.")
    return Check(question, "passed", f"{evidence} The model is better with it.")


def _busiest(study: Study) -> int:
    """The component with the most failures."""
    return int(np.argmax([rows.weights @ rows.failed for rows in study.risk.rows]))


def against_rivals(backtest: Backtest | None) -> Check:
    """Whether a simpler forecaster, or gradient boosting, did better in held-out time."""
    question = "Does it beat the other forecasters?"
    if backtest is None or not backtest.verdict or backtest.outcomes["failed"].sum() < 5:
        return Check(question, "cannot tell", "Too few failures fell in held-out time.")
    verdict: Verdict = "cannot tell"
    if "within chance" not in backtest.verdict:
        verdict = _passed_if("lost to" not in backtest.verdict)
    return Check(question, verdict, backtest.verdict)


def held_out_calibration(outcomes: pl.DataFrame | None) -> Check:
    """Whether held-out risks came true as often as they said."""
    question = "Do the risks come true as often as they say?"
    if outcomes is None or outcomes["failed"].sum() < 5:
        return Check(question, "cannot tell", "Too few failures fell in held-out time.")
    p_value = scoring.miscalibration(outcomes)
    evidence = (
        f"In held-out time it expected {outcomes['p_fail'].dot(outcomes['weight']):.0f} failures "
        f"and there were {outcomes['failed'].sum()}. A test of calibration gives p = {p_value:.2g}."
    )
    return Check(question, _passed_if(p_value > 0.01), evidence)
