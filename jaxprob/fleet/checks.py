"""Can the model be believed? Each check ends in a verdict in words."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import polars as pl

from jaxprob._arrays import Floats
from jaxprob.fleet import risk, scoring
from jaxprob.fleet.config import Config
from jaxprob.fleet.data import FleetData
from jaxprob.fleet.model import Study

type Verdict = Literal["passed", "cannot tell", "look into this"]


class Check(NamedTuple):
    """One question, its verdict, and the evidence."""

    question: str
    verdict: Verdict
    evidence: str


class Replays(NamedTuple):
    """Failures by period: `(periods,)` as they happened, and `(draws, periods)` from the model."""

    ends: Floats
    observed: Floats
    simulated: Floats


def _passed_if(ok: bool | np.bool_) -> Verdict:
    return "passed" if ok else "look into this"


def convergence(study: Study) -> Check:
    """R-hat, effective sample size and divergences, or Pareto k for SVI."""
    found = study.posterior.diagnosis
    if found.rhat is None:
        figures = f"Fitted by variational inference; Pareto k is {found.pareto_k:.2f}."
    else:
        figures = (
            f"The worst R-hat is {found.rhat:.3f}, the lowest effective sample size is "
            f"{found.ess:,.0f}, and {found.divergences} steps diverged."
        )
    evidence = " ".join([figures, *found.problems])
    return Check("Did the fit converge?", _passed_if(study.model.converged), evidence)


def warning(study: Study) -> Check:
    """Whether the sensors rise before failures, and how many failures come unannounced."""
    question, model = "Do the sensors warn of failure?", study.model
    if model.health.index is None:
        evidence = (
            f"No clear rise was found before the {model.failures} failures on record, so risk "
            "comes from age and group alone."
        )
        return Check(question, "cannot tell", evidence)
    exposure, failures = study.rows.exposure, study.rows.failures
    wear = exposure.causes[:, 0] * model.risk.weight.mean()
    sudden = exposure.ages @ model.risk.baseline.mean(0)
    share = (wear / (wear + sudden + 1e-20)) @ failures / failures.sum()
    evidence = (
        f"About {share:.0%} of the {model.failures} failures came from wear that the sensors "
        "showed. The rest gave no warning."
    )
    return Check(question, "passed", evidence)


def prior_predictive(study: Study, config: Config) -> Check:
    """Whether the priors allow a failure rate like the one seen."""
    import numpyro

    from jaxprob import models

    args, options = study.rows.inputs(config, risk.FACTORS)

    def expected_failures(args: Any, key: jax.Array) -> jax.Array:
        seeded = numpyro.handlers.seed(models.flexible_hazard, key)
        sites = numpyro.handlers.trace(seeded).get_trace(*args, **options)
        total: jax.Array = sites["events"]["fn"].mean.sum()
        return total

    keys = jax.random.split(jax.random.key(0, impl="rbg"), 500)  # Far quicker to compile.
    totals = jax.jit(jax.vmap(expected_failures, (None, 0)))((*args, study.rows.failures), keys)
    counts = np.random.default_rng(0).poisson(np.minimum(np.asarray(totals), 1e12))
    low, high = np.quantile(counts, [0.025, 0.975])
    horizons = study.timeline.lives().watched.sum() * config.period / config.horizon / 1000
    seen = study.model.failures
    evidence = (
        f"Given the wear that the filter saw, the priors allow {low / horizons:.1f} to "
        f"{high / horizons:,.0f} failures in 1,000 forecasts. There were {seen / horizons:.1f}."
    )
    return Check("Are the priors reasonable?", _passed_if(low <= seen <= high), evidence)


def replay(study: Study, data: FleetData) -> Replays:
    """Draw failures from each posterior draw's hazards, along the histories that assets had."""
    from jaxprob import models

    fitted, timeline, rng = study.model.risk, study.timeline, np.random.default_rng(0)
    lives = timeline.lives()
    periods, owners = np.nonzero(lives.watched)
    basis = np.asarray(models.age_basis(risk.age_during(timeline)[lives.watched], fitted.knots))
    wear, stress = (
        np.asarray(x)[lives.watched] for x in (study.trace.wear_hazard, study.trace.stress)
    )
    stress, effects = (
        risk.standardised(stress, fitted.centre, fitted.scale),
        fitted.group_effects(data.assets),
    )

    def counts(draw: int) -> Floats:
        multiplier = np.exp(effects[draw, owners] + stress @ fitted.coefficient[draw])
        hazard = multiplier * (basis @ fitted.baseline[draw] + fitted.weight[draw] * wear)
        expected = np.bincount(periods, -np.expm1(-hazard), len(timeline.ends))
        return np.array(rng.poisson(expected, (8, len(expected))))

    simulated = np.vstack([counts(draw) for draw in range(len(effects))])
    return Replays(timeline.ends, lives.failed.sum(1), simulated)


def gaps(counts: Floats) -> Floats:
    """Periods between one failure in the fleet and the next."""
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
        return np.quantile(np.append(gaps(counts), 0), [0.5, 1]) * config.period

    typical, (low, high) = (
        summary(observed),
        np.quantile([*map(summary, simulated)], [0.005, 0.995], 0),
    )
    median, longest = (
        "{} ({} to {})".format(*map(config.clock.say_length, figures))
        for figures in zip(typical, low, high, strict=True)
    )
    evidence = f"Across the fleet, with the model's 99% range: median {median}, longest {longest}."
    return [
        *checks,
        Check(question, _passed_if(((low <= typical) & (typical <= high)).all()), evidence),
    ]


def group_effect(study: Study, config: Config, factor: str, seed: int) -> Check:
    """PSIS-LOO, leaving out one asset at a time, with and without a factor's effect."""
    from jaxprob import inference

    question = {"asset": "Would an effect for each asset help?"}.get(
        factor, f"Does the {factor} matter?"
    )
    if len(study.rows.names[factor]) < 2 or study.model.failures < 5:
        return Check(question, "cannot tell", "There are too few groups or failures to compare.")
    used = factor in risk.FACTORS
    factors = tuple(f for f in (*risk.FACTORS, factor) if f != factor or not used)
    other = risk.sample(study.rows, config, seed, factors)
    if not (diagnosis := other.diagnosis).trusted:
        return Check(question, "cannot tell", f"The rival model did not converge. {diagnosis}")
    names = ("with", "without") if used else ("without", "with")
    fits = dict(zip(names, (study.posterior.tree, other.tree), strict=True))
    found = inference.compare(fits, groups=study.rows.exposure.groups["asset"])
    gain, error = found.elpd["with"] - found.elpd["without"], max(found.difference_se.values())
    evidence = (
        f"Leave-one-asset-out log density (PSIS-LOO) changes by {gain:+.1f} ± {error:.1f} with it."
    )
    if doubtful := max(found.high_k.values()):
        evidence += f" The estimate is unreliable for {doubtful} assets (high Pareto k)."
    if found.best is None:
        return Check(question, "cannot tell", f"{evidence} That is too small to tell from chance.")
    evidence += f" The model is better {found.best} it."
    return Check(question, _passed_if((found.best == "with") == used), evidence)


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
