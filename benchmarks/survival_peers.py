"""lifelines' Weibull fits, in their own environment: each held-out row's log likelihood."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from lifelines import WeibullAFTFitter, WeibullFitter


def score(rows, scale, shape):
    reached, entered = (rows.stop / scale) ** shape, (rows.start / scale) ** shape
    return rows.failed * np.log(shape * reached / rows.stop) - reached + entered


def weibull(rows):
    fitted = WeibullFitter().fit(rows.stop, rows.failed, entry=rows.start)
    return fitted.lambda_, fitted.rho_


def per_model(train, test, pooled, fewest):
    """A model with too few failures to fit falls back on the pooled fit."""
    scores = pooled.copy()
    for model, rows in train.groupby("model"):
        if rows.failed.sum() >= fewest:
            scores[test.model == model] = score(test[test.model == model], *weibull(rows))
    return scores


def regression(train, test, names):
    columns = train[["start", "stop", "failed", *names]]
    params = WeibullAFTFitter().fit(columns, "stop", "failed", entry_col="start").params_
    log_scale = params["lambda_"]["Intercept"] + test[names] @ params["lambda_"][names]
    return score(test, np.exp(log_scale), np.exp(params["rho_"]["Intercept"]))


def main(source, target):
    warnings.simplefilter("ignore")
    rows = pd.DataFrame(dict(np.load(source)))
    train, test = rows[~rows.held_out], rows[rows.held_out]
    names, results = [name for name in rows if name.startswith("x_")], {}
    fits = {"pooled": lambda: score(test, *weibull(train))}
    fits["per model"] = lambda: per_model(train, test, results["pooled"][:-1], 2)
    fits["per model with 10 failures"] = lambda: per_model(train, test, results["pooled"][:-1], 10)
    if names:
        fits["pooled, with covariates"] = lambda: regression(train, test, names)
    for name, fit in fits.items():
        began = time.perf_counter()
        results[name] = np.append(fit(), time.perf_counter() - began)  # Seconds come last.
    np.savez(target, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
