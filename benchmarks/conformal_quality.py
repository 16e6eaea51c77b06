"""Coverage and size on outside data beside MAPIE and crepes, and under drift and shift."""

import jax
import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.conformal_peers import ask
from benchmarks.harness import DATA, print_table
from jaxprob import conformal

SPLITS = 20


def compare(rows, data, cases, measure):
    """`cases` maps a method to one `(our result, peer's job or None, truth)` for each split."""
    jobs = [job for splits in cases.values() for _, job, _ in splits if job]
    answers = iter(ask(jobs))
    for method, splits in cases.items():
        ours = [np.asarray(result) for result, _, _ in splits]
        truths, job = [truth for *_, truth in splits], splits[0][1]
        covered, size = np.mean(list(map(measure, ours, truths)), axis=0)
        row = {"data": data, "method": method, "coverage": covered, "size": size}
        row |= dict.fromkeys(["peer", "its coverage", "its size", "equal"], "")
        if job:
            theirs = [next(answers) for _ in splits]
            covered, size = np.mean(list(map(measure, theirs, truths)), axis=0)
            same = np.isclose(np.array(ours, float), np.array(theirs, float), atol=1e-6).mean()
            row |= {"peer": job[0].split("_")[0], "its coverage": covered, "its size": size}
            row |= {"equal": f"{same:.3%}"}
        rows.append(row)


def measure_sets(sets, labels):
    return sets[np.arange(len(labels)), labels].mean(), sets.sum(axis=1).mean()


def measure_intervals(bounds, targets):
    return np.mean((bounds[0] <= targets) & (targets <= bounds[1])), np.mean(bounds[1] - bounds[0])


def classification():
    rows = []
    files = {
        "CIFAR-10": "probs_netcal/lenet-5-cifar-10.npz",
        "CIFAR-100": "probs_netcal/densenet-bc-100-cifar-100.npz",
        "MMLU": "llm_mmlu_llama13b/data.npz",
    }
    for name, file in files.items():
        with np.load(DATA / file) as archive:
            probs, labels = archive["probs"], archive["labels"]
        probs = probs.mean(axis=0) if probs.ndim == 3 else probs
        cases = {}
        for seed in range(SPLITS):
            held, test = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
            data, key = (probs[held], labels[held], probs[test]), jax.random.key(seed)
            methods = {
                "LAC": ({}, ("mapie_sets", *data, "lac")),
                "LAC, beside crepes": ({}, ("crepes_sets", *data)),
                "APS": ({"score": "aps"}, ("mapie_sets", *data, "aps")),
                "APS tight": ({"score": "aps", "tight": True}, None),
                "APS randomised": (
                    {"score": "aps", "key": key},
                    ("mapie_sets", *data, "aps", "randomized"),
                ),
                "RAPS": ({"score": "raps"}, ("mapie_sets", *data, "raps")),
                "RAPS randomised": (
                    {"score": "raps", "key": key},
                    ("mapie_sets", *data, "raps", "randomized"),
                ),
            }
            for method, (options, job) in methods.items():
                sets = conformal.fit_sets(*data[:2], **options).predict(data[2])
                cases.setdefault(method, []).append((sets, job, labels[test]))
        compare(rows, name, cases, measure_sets)
    return rows


def regression_splits(name):
    """Features, predicted 5%, 95% and 50% quantiles and targets, for calibration and for test."""
    with np.load(DATA / "cqr_regression" / f"{name}.npz") as archive:
        x, y = archive["X"].astype(float), archive["y"].astype(float)
    train, rest = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 2 // 5])
    y /= np.abs(y[train]).mean()
    options = {"loss": "quantile", "max_iter": 60, "max_leaf_nodes": 15, "random_state": 0}
    models = (HistGradientBoostingRegressor(quantile=q, **options) for q in (0.05, 0.95, 0.5))
    quantiles = np.stack([model.fit(x[train], y[train]).predict(x) for model in models], axis=1)
    for seed in range(SPLITS):
        parts = np.split(np.random.default_rng(seed).permutation(rest), [len(train)])
        yield [(x[part], quantiles[part], y[part]) for part in parts]


def regression(splits):
    rows = []
    for name, parts in splits.items():
        cases = {}
        for (_, q, y), (_, test_q, test_y) in parts:
            data = q[:, 2], y, test_q[:, 2]
            scale, test_scale = (abs(table[:, 1] - table[:, 0]) + 0.01 for table in (q, test_q))
            plain = conformal.fit_intervals(*data[:2]).predict(data[2])
            scaled = conformal.fit_intervals(*data[:2], scale=scale)
            methods = {
                "absolute": (plain, ("mapie_intervals", *data)),
                "scaled": (
                    scaled.predict(data[2], scale=test_scale),
                    ("crepes_intervals", *data, {"sigmas": scale}, {"sigmas": test_scale}),
                ),
            }
            for sides in ("symmetric", "asymmetric"):
                cqr = conformal.fit_quantile_intervals(q[:, 0], q[:, 1], y, sides=sides)
                job = "mapie_cqr", q, y, test_q, sides == "symmetric"
                methods[f"CQR {sides}"] = cqr.predict(test_q[:, 0], test_q[:, 1]), job
            for method, case in methods.items():
                cases.setdefault(method, []).append((*case, test_y))
        compare(rows, name, cases, measure_intervals)
    return rows


def covariate_shift(splits):
    """Test points are redrawn with odds exp(z), z being the standardised predicted median."""
    rng, results = np.random.default_rng(0), {}
    for (x, q, y), (test_x, test_q, test_y) in splits:
        f, test_f = q[:, 2], test_q[:, 2]
        odds, test_odds = (np.exp((values - f.mean()) / f.std()) for values in (f, test_f))
        drawn = rng.choice(len(test_y), 2000, p=test_odds / test_odds.sum())
        shift = conformal.fit_covariate_shift(np.c_[x, f], np.c_[test_x, test_f][drawn])
        methods = {
            "unweighted": (None, None),
            "true weights": (odds, test_odds[drawn]),
            "estimated weights": (shift.weights, shift.predict(np.c_[test_x, test_f][drawn])),
        }
        for method, (weights, test_weights) in methods.items():
            fitted = conformal.fit_intervals(f, y, weights=weights)
            bounds = fitted.predict(test_f[drawn], weights=test_weights)
            size = len(y) if weights is None else conformal.effective_sample_size(weights)
            covered, width = measure_intervals(bounds, test_y[drawn])[0], bounds[1] - bounds[0]
            results.setdefault(method, []).append([covered, np.median(width), size])
    columns = "coverage", "median width", "effective sample size"
    return [
        {"method": method, **dict(zip(columns, np.mean(values, axis=0), strict=True))}
        for method, values in results.items()
    ]


def elec2_scores():
    """Absolute errors of demand forecast from the day and week before, fitted on 2,000 rows."""
    demand = pl.read_csv(DATA / "drift_elec2" / "elec2.csv.gz")["nswdemand"].to_numpy()
    x = np.c_[np.ones(len(demand) - 336), demand[288:-48], demand[:-336]]
    y = demand[336:]
    return np.abs(y - x @ np.linalg.lstsq(x[:2000], y[:2000])[0])[2000:]


def drift():
    held, stream = np.split(elec2_scores(), [1000])
    thresholds = {
        "fixed": np.full(len(stream), conformal.quantile(held)),
        "adaptive": conformal.run_stream(conformal.adaptive_init(held), stream)[1].threshold,
        "tracking": conformal.run_stream(conformal.tracking_init(held), stream)[1].threshold,
    }
    rows = []
    for method, threshold in thresholds.items():
        limit = np.asarray(threshold)
        rolling = np.convolve(stream <= limit, np.ones(1000) / 1000, "valid")
        row = {"method": method, "coverage": np.mean(stream <= limit)}
        row |= {"worst 1,000 steps": rolling.min(), "median width": 2 * float(np.median(limit))}
        rows.append(row | {"infinite": np.mean(limit == np.inf)})
    return rows


if __name__ == "__main__":
    splits = {name: list(regression_splits(name)) for name in ("bike", "community")}
    for table in (classification(), regression(splits), covariate_shift(splits["bike"]), drift()):
        print_table(table)
        print()
