"""Each kind of page that `jaxprob evaluate` writes, in a browser."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(0, 2, 400), RNG.normal(size=400)
Y, HAPPENED = X + NOISE, RNG.random(400) < expit(X)
PETS = np.where(HAPPENED, "cat", "dog")
PAGES = {
    "probabilities": (lambda k: {"label": HAPPENED, "prob": expit(3 * X + k * NOISE)}, "log loss"),
    "labels": (lambda k: {"y_true": PETS, "y_pred": np.where(k < X, "cat", "dog")}, "accuracy"),
    "points": (lambda k: {"y_true": Y, "y_pred": X + k}, "RMSE"),
    "normals": (lambda k: {"y_true": Y, "mean": X, "std": np.full(400, 1.0 + k)}, "CRPS"),
    "quantiles": (lambda k: {"y": Y, "q10": X - 1.3, "q50": X + k, "q90": X + 1.3}, "pinball loss"),
    "intervals": (
        lambda k: {"y": Y, "lower_90": X - 1.6 - k, "upper_90": X + 1.6},
        "interval score",
    ),
    "passes": (lambda k: {"question_id": np.arange(400) // 4, "correct": k < X}, "pass rate"),
    "judged": (lambda k: {"question_id": np.arange(400), "score": (Y - k).round()}, "mean score"),
}


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_has_a_verdict_tables_and_figures(kind, command, open_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns, criterion = PAGES[kind]
    topics = np.where(np.arange(400) < 200, "<i>$early$", "late")
    for name, flaw in ("<b>good", 0), ("bad", 2):
        pl.DataFrame(columns(flaw) | {"topic": topics}).write_ndjson(f"{name}.jsonl")
    status, printed = command("evaluate", "bad.jsonl", "<b>good.jsonl", "--by", "topic")
    assert status == 0, printed

    page = open_page(tmp_path / "evaluation.html", width=390)
    leads = " ".join(page.locator(".lead").all_inner_texts())
    assert f"<b>good has the best {criterion}" in leads
    assert "Keep <b>good" in leads
    assert {"Scores", "By slice"} <= set(page.locator("h2").all_inner_texts())
    assert page.locator("b, i").count() == 0
    assert page.evaluate(
        "document.images.length > 3 && [...document.images].every(i => i.naturalWidth)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    if kind == "probabilities":
        exec(page.locator("code").inner_text(), names := {})
        assert f"with its {names['repair'].method} repair" in leads
        assert names["repaired"][1] == pytest.approx(expit(np.log(9) / 3), abs=0.05)
