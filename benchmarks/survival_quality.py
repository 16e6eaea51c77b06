"""Held-out log likelihood on field data, beside lifelines: python -m benchmarks.survival_quality.

A fifth of the units are held out. Name `titan`, `drives` or `smart` to run one study.
"""

import subprocess
import sys
import time

import numpy as np
import polars as pl

from benchmarks.harness import DATA, ROOT, peer_python, print_table
from jaxprob import inference, models

HOURS_A_YEAR = 8766
RARE = 50
SMART = ["smart_5", "smart_187", "smart_197", "smart_198"]


def titan():
    """One row a GPU. A "model" is a batch in one of the three cages, which differ in heat.

    The `x_` columns say the same, for the regression in lifelines.
    """
    gpus = pl.read_csv(DATA / "titan_gpu" / "gc_summary_loc.csv.gz", schema_overrides={"SN": str})
    old = pl.col("batch") == "old"
    return gpus.filter(pl.col("years") > 0).select(
        unit="SN",
        start=0.0,
        stop="years",
        failed="dead",
        model=pl.format("{}-{}", "batch", "cage"),
        cabinet=pl.format("{}-{}", "col", "row"),
        x_old=old.cast(float),
        x_middle=(pl.col("cage") == 1).cast(float),
        x_top=(pl.col("cage") == 2).cast(float),
    )


def smart():
    """Each drive's stretches up to its first failure. No column that knows the future is read."""
    known = ["serial_number", "model", "manufacturer", "tstart", "tstop", "fails", *SMART]
    rows = pl.read_csv(
        DATA / "backblaze_hds" / "hds.csv.gz", columns=known, infer_schema_length=None
    )
    earlier = (pl.col("fails").cum_sum() - pl.col("fails")).over("serial_number")
    rows = rows.sort("serial_number", "tstart").filter(
        earlier == 0, pl.col("tstop") > pl.col("tstart")
    )
    return rows.select(
        "model",
        "manufacturer",
        unit="serial_number",
        start=pl.col("tstart") / HOURS_A_YEAR,
        stop=pl.col("tstop") / HOURS_A_YEAR,
        failed=pl.col("fails") == 1,
        **{f"x_{name}": pl.col(name).cast(float).fill_null(0).log1p() for name in SMART},
    )


def drives():
    """One row a drive, with late entry and no covariates."""
    return (
        smart()
        .group_by("unit", maintain_order=True)
        .agg(pl.first("model", "manufacturer", "start"), pl.last("stop", "failed"))
    )


def encode(rows, like=None):
    return models.spells(
        rows["stop"],
        rows["failed"],
        start=rows["start"],
        covariates=rows.select("^x_smart.*$"),
        groups=rows.select("^(model|manufacturer|cabinet)$"),
        like=like,
    )


def ours(train, test, study):
    seen = encode(train)
    new = encode(test, like=seen)
    options = {"method": "svi", "batch_size": 8192}
    if study == "titan":
        options = {"num_samples": 500}
    flexible = (models.flexible_survival, (seen,), {})
    if study != "smart":
        flexible = (models.flexible_hazard, (), models.merged_exposure(seen))
    shapes = {"shape_by": ("model",)}
    for name, (model, args, kwargs), scorer, extra in [
        ("Weibull", (models.weibull_survival, (seen,), shapes), models.weibull_survival, shapes),
        ("flexible", flexible, models.flexible_survival, {}),
    ]:
        began = time.perf_counter()
        fitted = inference.fit(model, *args, **kwargs, **options, log_likelihood=False)
        seconds = time.perf_counter() - began
        scores = inference.predict(scorer, new, posterior=fitted, groups=test["unit"], **extra)
        yield f"jaxprob {name}", np.asarray(scores.log_prob, float), seconds


def lifelines(rows, study):
    source, target = (ROOT / ".peers" / f"survival-{study}-{end}.npz" for end in ("rows", "scores"))
    if not target.exists():
        python = peer_python("statespace")
        columns = rows.select(
            "start", "stop", "failed", "held_out", "^x_.*$", pl.col("model").rank("dense")
        )
        np.savez(source, **{column.name: column.to_numpy() for column in columns})
        subprocess.run(
            [python, "-m", "benchmarks.survival_peers", source, target], cwd=ROOT, check=True
        )
    unit = np.unique(rows.filter("held_out")["unit"].to_numpy(), return_inverse=True)[1]
    for name, values in np.load(target).items():
        yield f"lifelines {name}", np.bincount(unit, values[:-1]), values[-1]


def main():
    for study in sys.argv[1:] or ["titan", "drives", "smart"]:
        rows = {"titan": titan, "drives": drives, "smart": smart}[study]()
        units, codes = np.unique(rows["unit"].to_numpy(), return_inverse=True)
        rows = rows.with_columns(
            held_out=(np.random.default_rng(0).random(len(units)) < 0.2)[codes],
            rare=pl.col("unit").n_unique().over("model") < RARE,
        )
        train, test = rows.filter(~pl.col("held_out")), rows.filter("held_out")
        rare = test["rare"].to_numpy()[np.unique(test["unit"].to_numpy(), return_index=True)[1]]
        peers = list(lifelines(rows, study))
        best = max((scores for _, scores, _ in peers), key=np.sum)
        print(f"\n{study}: {len(rows):,} rows; {len(rare):,} units held out, {rare.sum()} rare")

        def lead(scores, among, best=best):
            gaps = (scores - best)[among]
            return f"{gaps.sum():+.1f} ± {np.sqrt(len(gaps)) * gaps.std():.1f}" if len(gaps) else ""

        print_table(
            [
                {
                    "fit": name,
                    "log likelihood": f"{scores.sum():.1f}",
                    "over the best peer": lead(scores, slice(None)),
                    "rare models": f"{scores[rare].sum():.1f}",
                    "over that peer": lead(scores, rare),
                    "seconds": f"{seconds:.0f}",
                }
                for name, scores, seconds in [*peers, *ours(train, test, study)]
            ]
        )


if __name__ == "__main__":
    main()
