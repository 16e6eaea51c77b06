"""Self-consistency of GPT-3.5 on 500 last-letter questions, and repairs of its agreement score."""

import numpy as np
import polars as pl

from benchmarks.harness import DATA, print_table
from jaxprob import calibration, deep


def load(folder):
    """Each question's sampled answers, and its gold answer."""
    table = pl.read_csv(folder / "last_letters_gpt35.csv.gz", infer_schema=False).fill_null("")
    questions = table.group_by("item", maintain_order=True).agg("answer", pl.col("gold").first())
    return questions["answer"].to_list(), questions["gold"].to_list()


def held_out_scores(vote, correct, seed):
    fit, test = np.random.default_rng(seed).permutation(len(correct)).reshape(2, -1)
    repair = calibration.fit_platt(vote.log_odds[fit], correct[fit])
    reports = (
        deep.confidence_report(p, correct[test])
        for p in (vote.agreement[test], repair.predict(vote.log_odds[test]))
    )
    return [(report.ece, report.curve.noise_floor, report.brier) for report in reports]


if __name__ == "__main__":
    answers, gold = load(DATA / "llm_self_consistency")
    vote = deep.self_consistency(answers)
    correct = vote.correct(gold)
    print(f"One sample: {np.mean(np.array(answers) == np.array(gold)[:, None]):.4f}")
    print(deep.confidence_report(vote.agreement, correct))
    scores = np.array([held_out_scores(vote, correct, seed) for seed in range(100)])
    print(f"The repair lowers ECE in {np.sum(scores[:, 1, 0] < scores[:, 0, 0])} of 100 splits")
    columns = "ECE", "ECE by chance", "Brier"
    means = zip(("as it is", "repaired"), scores.mean(axis=0).tolist(), strict=True)
    print_table([{"agreement": name} | dict(zip(columns, m, strict=True)) for name, m in means])
