"""Every method on scikit-learn's digits: trained on 0 to 6, with 7, 8 and 9 as unfamiliar."""

import sys
import time

import jax
import numpy as np
from sklearn.datasets import load_digits

from benchmarks.deep.networks import METHODS, fit
from benchmarks.harness import print_table
from jaxprob import deep

KNOWN, TRAINING_ROWS, SEEDS = 7, 500, 3


def one_run(method, images, labels, seed):
    known = np.random.default_rng(seed).permutation(np.flatnonzero(labels < KNOWN))
    train, test, key = known[:TRAINING_ROWS], known[TRAINING_ROWS:], jax.random.key(seed)
    start = time.process_time()
    if method == "fit_classifier":
        fitted = deep.fit_classifier(key, images[train], labels[train])
    else:
        fitted = fit(method, key, (64, 64, KNOWN), images[train], labels[train], "categorical")
    familiar, novel = (
        jax.block_until_ready(fitted.predict(images[i])) for i in (test, labels >= KNOWN)
    )
    seconds = time.process_time() - start
    report = deep.evaluate(familiar, labels[test])
    detection = deep.ood_detection(familiar.entropy, novel.entropy)
    by_information = deep.ood_detection(familiar.epistemic, novel.epistemic).auroc
    wrong = np.r_[familiar.labels != labels[test], np.ones(len(novel.entropy))]
    curve = deep.risk_coverage(np.r_[familiar.entropy, novel.entropy], wrong)
    return {
        "NLL": report.nll,
        "ECE": report.ece,
        "accuracy": report.accuracy,
        "accuracy after rejection": 1 - curve.risk_at(0.5),
        "AUROC, entropy": detection.auroc,
        "AUROC, mutual information": np.nan if method == "single" else by_information,
        "false positives at 95%": detection.false_positive_rate,
        "CPU seconds": seconds,
    }


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    rows = []
    for method in sys.argv[1:] or ("single", *METHODS, "fit_classifier"):
        runs = [one_run(method, images / 16, labels, seed) for seed in range(SEEDS)]
        means = {name: f"{np.mean([run[name] for run in runs]):.3f}" for name in runs[0]}
        warm = min(run["CPU seconds"] for run in runs)
        rows.append({"method": method} | means | {"CPU seconds": f"{warm:.2f}"})
    print_table(rows)
