"""Filters, smoothers and GPs on random ill-conditioned models, against textbook formulas.

The references work in 80-digit decimals, where conditioning does not matter.
`python -m benchmarks.differential` prints the errors over 500 models of each kind.
"""

import decimal
import math
from functools import partial

import jax
import numpy as np
from scipy.special import logsumexp

from benchmarks.harness import print_table
from jaxprob import gp
from jaxprob.statespace import hmm, kalman

STEPS, STATES, FEATURES, POINTS = 60, 3, 2, 24
DIGITS = decimal.Context(prec=80)
exact = np.vectorize(lambda x: decimal.Decimal(float(x)), [object])


def linear_gaussian(rng):
    """A model with singular shocks, a vague prior, exact readings or mixed units, and readings.

    Also return a root of each covariance, whose products are exactly semi-definite.
    """
    units = 10 ** rng.uniform(-3, 3, STATES)
    axes = np.linalg.qr(rng.normal(size=(STATES, STATES)))[0]
    move = [
        axes * rng.choice([0, 1e-3, 0.5, 0.999, 1], STATES) @ axes.T,
        np.triu(np.ones((STATES, STATES))) * rng.choice([0, 0.5, 1], STATES),
        np.c_[rng.uniform(-0.3, 0.3, STATES), np.eye(STATES, STATES - 1)],  # ARMA.
    ][rng.integers(3)]
    shocks = rng.normal(size=(STATES, STATES)) * [1, *rng.choice([0, 0, 0.01, 1], STATES - 1)]
    start = np.diag(10 ** rng.choice([0.0, 0, 3], STATES))
    noise = np.diag([rng.choice([0, 1e-3, 1]), rng.choice([0.1, 1, 100])])
    emission = rng.normal(size=(FEATURES, STATES))
    state, readings = rng.normal(size=STATES), []
    for _ in range(STEPS):
        readings.append(emission @ state + noise @ rng.normal(size=FEATURES))
        state = move @ state + shocks @ rng.normal(size=STATES)
    readings = np.where(rng.random((STEPS, FEATURES)) < rng.choice([0, 0.3]), np.nan, readings)
    roots = units[:, None] * start, units[:, None] * shocks, noise
    first, shock, _ = (root @ root.T for root in roots)
    move, emission = units[:, None] * move / units, emission / units
    model = kalman.LinearGaussian(0 * units, first, move, shock, emission, np.diag(noise) ** 2)
    return model, readings, roots, units


def textbook_kalman(model, readings, roots):
    """Filtered and smoothed moments and the likelihood, by Durbin and Koopman's scalar steps."""
    move, emission, mean = exact(model.transition), exact(model.emission), exact(model.initial_mean)
    cov, shock, noise = (exact(root) @ exact(root).T for root in roots)
    unit, log_likelihood, filtered, steps = exact(np.eye(len(mean))), 0.0, [], []
    for now in readings:
        steps.append((mean, cov, updates := []))
        for j in np.flatnonzero(~np.isnan(now)):
            row = emission[j]
            error, variance = decimal.Decimal(now[j]) - row @ mean, row @ cov @ row + noise[j, j]
            gain = cov @ row / variance
            mean, cov = mean + gain * error, cov - np.outer(gain, gain) * variance
            log_likelihood -= (
                math.log(2 * math.pi * float(variance)) + float(error**2 / variance)
            ) / 2
            updates.append((row, error, variance, unit - np.outer(gain, row)))
        filtered.append((mean, cov))
        mean, cov = move @ mean, move @ cov @ move.T + shock
    score, information, smoothed = 0 * mean, 0 * cov, []
    for mean, cov, updates in reversed(steps):
        for row, error, variance, kept in reversed(updates):
            score = row * error / variance + kept.T @ score
            information = np.outer(row, row) / variance + kept.T @ information @ kept
        smoothed.insert(0, (mean + cov @ score, cov - cov @ information @ cov))
        score, information = move.T @ score, move.T @ information @ move
    moments = (
        [np.array(x, float) for x in zip(*path, strict=True)] for path in (filtered, smoothed)
    )
    return *moments, log_likelihood


def kalman_errors(seed, dtype=np.float64):
    """Errors of moments in standard deviations, and of the likelihood in nats a step."""
    model, readings, roots, units = linear_gaussian(np.random.default_rng(seed))
    readings = readings.astype(dtype)
    with decimal.localcontext(DIGITS):
        *expected, log_likelihood = textbook_kalman(model, readings.astype(float), roots)
    errors = {}
    for run, (means, covs) in zip((kalman.filter, kalman.smooth), expected, strict=True):
        found = jax.device_get(run(model, readings))
        # A state that is known exactly is held to a hundredth of its shocks.
        stds = np.sqrt(covs.diagonal(axis1=1, axis2=2).clip(0)) + 0.01 * units
        errors[f"{run.__name__} mean"] = np.abs((found.means - means) / stds).max()
        scales = stds[:, None] * stds[..., None]
        errors[f"{run.__name__} covariance"] = np.abs((found.covs - covs) / scales).max()
    return errors | {"likelihood": abs(found.log_likelihood - log_likelihood) / STEPS}


def hmm_errors(seed):
    """For a chain with impossible or rare moves and wild evidence: errors of probabilities."""
    rng = np.random.default_rng(seed)
    rare = rng.choice([0, 1e-30, 1e-12])
    moves = np.where(np.triu(np.ones((STATES, STATES))), rng.random((STATES, STATES)), rare)
    moves /= moves.sum(1, keepdims=True)
    start = np.array([1 - 2 * rare, rare, rare])
    evidence = rng.normal(size=(STEPS, STATES)) * rng.choice([0.1, 3, 100], (STEPS, 1))
    with np.errstate(divide="ignore"):
        log_moves, forward, backward = np.log(moves), [np.log(start) + evidence[0]], [0 * start]
    for now, later in zip(evidence[1:], evidence[:0:-1], strict=True):
        forward.append(logsumexp(forward[-1][:, None] + log_moves, 0) + now)
        backward.insert(0, logsumexp(log_moves + later + backward[0], 1))
    errors = {}
    for run, logs in ((hmm.filter, np.array(forward)), (hmm.smooth, np.add(forward, backward))):
        found = jax.device_get(run(start, moves, evidence))
        expected = np.exp(logs - logsumexp(logs, 1, keepdims=True))
        errors[run.__name__] = np.abs(found.probs - expected).max()
    return errors | {"likelihood": abs(found.log_likelihood - logsumexp(forward[-1])) / STEPS}


def solved(matrix, columns):
    """Gauss-Jordan elimination of a positive definite matrix, and its log determinant."""
    both, log_determinant = np.hstack([matrix, columns]), 0.0
    for j in range(len(matrix)):
        log_determinant += float(both[j, j].ln())
        row = both[j] / both[j, j]
        both -= np.outer(both[:, j], row)
        both[j] = row
    return both[:, len(matrix) :], log_determinant


def gp_errors(seed):
    """For clustered, repeated and offset inputs and little noise: errors in standard deviations."""
    rng = np.random.default_rng(seed)
    unit, length = 10 ** rng.uniform(-6, 6), 10 ** rng.uniform(-1, 2)
    noise = 10 ** rng.uniform(-9, -1)
    places = rng.choice(rng.random(8), POINTS) + rng.choice([0, 1e-7, 0.1]) * rng.random(POINTS)
    new, offset = rng.uniform(-0.5, 1.5, 5), rng.choice([0, 1e6])
    y = np.sin(places / length) + noise**0.5 * rng.normal(size=POINTS)
    x, new, length = (places + offset) * unit, (new + offset) * unit, length * unit
    with decimal.localcontext(DIGITS):
        gaps = (exact(x)[:, None] - exact(np.r_[x, new])) / decimal.Decimal(length)
        gram, cross = np.hsplit(np.exp(-(gaps**2) / 2), [POINTS])
        weights, log_determinant = solved(
            gram + exact(noise * np.eye(POINTS)), np.c_[exact(y), cross]
        )
        mean = np.array(weights[:, 0] @ cross, float)
        variance = np.array(1 - (cross * weights[:, 1:]).sum(0), float) + noise
        misfit = float(exact(y) @ weights[:, 0])
    log_likelihood = -(misfit + log_determinant + POINTS * math.log(2 * math.pi)) / 2
    model = gp.RBF(length), x, y
    found = gp.condition(*model, noise_variance=noise).predict(new)
    return {
        "mean": np.abs((found.mean - mean) / variance**0.5).max(),
        "variance": np.abs(found.variance / variance - 1).max(),
        "likelihood": abs(gp.log_likelihood(*model, noise_variance=noise) - log_likelihood)
        / POINTS,
    }


KINDS = {
    "kalman": kalman_errors,
    "kalman, float32": partial(kalman_errors, dtype=np.float32),
    "hmm": hmm_errors,
    "gp": gp_errors,
}


def table(count):
    for kind, errors in KINDS.items():
        runs = [errors(seed) for seed in range(count)]
        for name in runs[0]:
            values = np.array([run[name] for run in runs], float)
            shares = {"median": 0.5, "99%": 0.99, "worst": 1}
            figures = {label: f"{np.quantile(values, q):.0e}" for label, q in shares.items()}
            yield {"model": kind, "error of": name, **figures, "worst seed": values.argmax()}


if __name__ == "__main__":
    print_table(list(table(500)))
