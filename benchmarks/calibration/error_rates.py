"""False alarms, power and coverage: `python -m benchmarks.calibration.error_rates`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from benchmarks.calibration.datasets import simulate
from benchmarks.harness import print_table
from jaxprob import calibration

RUNS = 2000
RNG = np.random.default_rng(0)


def each_run(function, truth):
    """Apply `function(key, labels)` to outcomes drawn with the true probabilities."""
    runs = jax.random.split(jax.random.key(0), RUNS), RNG.random((RUNS, len(truth))) < truth
    return jax.jit(partial(jax.lax.map, lambda run: function(*run)))(runs)


def one_sample(name, odds, true_odds):
    probs, truth = expit(odds), expit(true_odds)
    bins = np.ceil(15 * probs).astype(int) - 1
    true_ece = np.abs(np.bincount(bins, truth - probs)).sum() / len(probs)
    true_rates = np.bincount(bins, truth, 15) / np.bincount(bins, minlength=15).clip(1)

    def judge(key, labels):
        curve = calibration.reliability_curve(probs, labels)
        low, high = calibration.ece_interval(probs, labels)
        in_band = (curve.low <= true_rates) & (true_rates <= curve.high)
        return (
            calibration.calibration_test(key, probs, labels).p_value <= 0.05,
            in_band.mean(where=curve.counts > 0),
            (low <= true_ece) & (true_ece <= high),
        )

    columns = "test rejects at 5%", "95% bands cover", "95% ECE interval covers"
    shares = (f"{values.mean():.1%}" for values in each_run(judge, truth))
    return {"forecasts": name, **dict(zip(columns, shares, strict=True))}


def stream(name, slope, shift):
    odds = RNG.normal(-1, 1.5, 10_000)
    true_odds = np.where(np.arange(10_000) < 2000, odds, slope * odds + shift)
    start = calibration.drift_monitor(alpha=0.05)
    at = each_run(lambda _, labels: start.update(expit(odds), labels).alarm_at, expit(true_odds))
    late = at[at >= 2000] - 2000
    delay = "" if (slope, shift) == (1, 0) else f"{jnp.median(late):.0f}"
    return {
        "from row 2,000 of 10,000": name,
        "alarms": f"{(at >= 0).mean():.1%}",
        "median delay": delay,
    }


def left_alone(count, num_classes):
    runs = (simulate(np.random.default_rng(seed), (count, num_classes), 1) for seed in range(100))
    share = np.mean([calibration.fit(*run).method == "none" for run in runs])
    return {"calibrated model": f"{count} x {num_classes}", "left alone": f"{share:.0%}"}


if __name__ == "__main__":
    small, large, rare = RNG.normal(0, 1.5, 50), RNG.normal(0, 1.5, 1000), RNG.normal(-6, 1.5, 1000)
    samples = {
        "calibrated, n = 50": (small, small),
        "calibrated, n = 1,000": (large, large),
        "calibrated, rare events, n = 1,000": (rare, rare),
        "1.25 times too sharp, n = 1,000": (large, large / 1.25),
        "rare events at 3 times the odds, n = 1,000": (rare, rare + np.log(3)),
    }
    print_table([one_sample(name, *odds) for name, odds in samples.items()])
    changes = {
        "no change": (1, 0),
        "odds double": (1, np.log(2)),
        "1.5 times too sharp": (2 / 3, 0),
    }
    print_table([stream(name, *change) for name, change in changes.items()])
    print_table([left_alone(*shape) for shape in [(200, 2), (2000, 2), (200, 5), (2000, 5)]])
