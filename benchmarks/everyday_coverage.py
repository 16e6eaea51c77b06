"""How often the intervals of `survival`, `fit_structural` and `evaluation` hold the truth."""

import numpy as np
from scipy.special import expit

from benchmarks.harness import print_table
from jaxprob import evaluation, survival
from jaxprob.statespace import kalman

TIMES = np.array([0.3, 0.6, 1.0])


def inside(band, truth):
    return np.mean((band.low <= truth) & (truth <= band.high))


def lifetimes(model, scale):
    def trial(rng):
        x, new = rng.normal(size=(2, 600)), rng.normal(size=(2, 40))
        life, later = (rng.weibull(1.5, own.shape[1]) * scale(*own) for own in (x, new))
        frame, units = ({"a": own[0], "b": own[1]} for own in (x, new))
        fit = survival.fit(np.minimum(life, 1.2), life < 1.2, covariates=frame, model=model)
        ahead, truth = fit.predict(units, TIMES), np.exp(-((TIMES / scale(*new)[:, None]) ** 1.5))
        return {"survival": inside(ahead.survival, truth), "life": inside(ahead.life, later)}

    return trial


def structural(rng):
    level = np.cumsum(np.cumsum(rng.normal(0, 0.03, 132)) + rng.normal(0, 0.3, 132))
    y = level + 3 * np.sin(np.arange(132) * np.pi / 6) + rng.normal(size=132)
    ahead = kalman.fit_structural(y[:120], seasons=[12]).predict(y[:120], 12)
    hits = abs(y[120:] - ahead.means[:, 0]) < 1.645 * np.sqrt(ahead.covs[:, 0, 0])
    return {"1 step": hits[0], "12 steps": hits[-1]}


def comparison(rng):
    clusters = np.repeat(np.arange(30), np.arange(30) % 7 + 2)
    ease = rng.normal(size=30)[clusters] + rng.normal(size=len(clusters))
    a, b = (rng.random((len(ease), 3)) < expit(slope * ease)[:, None] for slope in (1, 3))
    marks = [evaluation.Scores("a", a, clusters=clusters), evaluation.Scores("b", b)]
    ranking = evaluation.compare(marks, level=0.9).ranking
    errors = evaluation.Regression("a", rng.laplace(size=200), np.zeros(200))
    (scores,) = evaluation.compare([errors], level=0.9).ranking.scores.values()
    (gaps,) = ranking.differences.values()
    return {
        "clustered pass rate": not ranking.scores["a"]["pass rate"].excludes(0.5),
        "its paired difference": not gaps["pass rate"].excludes(0),
        "RMSE of 200 Laplace errors": not scores["RMSE"].excludes(2**0.5),
        "MAE": not scores["MAE"].excludes(1),
    }


STUDIES = {
    "weibull": (lifetimes("weibull", lambda a, b: np.exp(-a / 2)), 100),
    "flexible": (lifetimes("flexible", lambda a, b: np.exp(-a / 2)), 100),
    "additive, a bowl": (lifetimes("additive", lambda a, b: np.exp(-a / 2 - b**2 / 5)), 25),
    "additive, a wave": (lifetimes("additive", lambda a, b: np.exp(np.sin(1.5 * a) / 2)), 25),
    "structural": (structural, 300),
    "evaluation": (comparison, 2000),
}


def main():
    rows = []
    for study, (trial, count) in STUDIES.items():
        rng = np.random.default_rng(1)
        hits = [trial(rng) for _ in range(count)]
        rows += [
            {"study": study, "90% interval": name, "data sets": count}
            | {"covered": f"{np.mean([own[name] for own in hits]):.1%}"}
            for name in hits[0]
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
