import re

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit
from typer.testing import CliRunner

from jaxprob.cli import app
from jaxprob.evaluation import Predictions, compare

RNG = np.random.default_rng(0)
ODDS = RNG.normal(0, 2, 4000)
LABELS = RNG.random(4000) < expit(ODDS)


def losses(odds):
    return np.logaddexp(0, np.where(LABELS, -odds, odds))


def test_two_files_are_compared_in_text_and_on_a_page(tmp_path):
    files = {tmp_path / "<b>sharp.csv": 2 * ODDS, tmp_path / "honest.csv": ODDS}
    for path, odds in files.items():
        pl.DataFrame({"label": LABELS, "prob": expit(odds)}).write_csv(path)
    out = tmp_path / "new" / "report.html"
    printed = CliRunner().invoke(app, ["evaluate", *map(str, files), "--out", str(out)]).output

    assert "honest has the best log loss, by more than chance." in printed
    assert "honest: outcomes from label, probabilities from prob." in printed
    gaps = losses(2 * ODDS) - losses(ODDS)
    found = re.search(r"minus honest\n.*\n<b>sharp +(\S+) \[(\S+), (\S+)\]", printed).groups()
    expected = gaps.mean(), *stats.ttest_1samp(gaps, 0).confidence_interval()
    np.testing.assert_allclose(np.array(found, float), expected, atol=1.5e-3)
    assert re.search(r"honest .* no fault found\n<b>sharp .* miscalibrated", printed)
    assert re.search(r"honest +none.*\n<b>sharp +temperature +-0", printed)
    page = out.read_text()
    assert ("<b>" in page, "&lt;b&gt;sharp" in page, page.count("<img")) == (False, True, 7)


def test_the_report_never_replaces_a_data_file(tmp_path):
    (data := tmp_path / "a.csv").write_text("label,prob\n1,0.5\n")
    result = CliRunner().invoke(app, ["evaluate", str(data), "--out", str(data)])
    assert ".html" in str(result.exception)
    assert data.read_text() == "label,prob\n1,0.5\n"


def test_weights_and_zeros_reach_the_scores():
    probs, weights = np.where(np.arange(4000) == 0, ~LABELS, expit(ODDS)), RNG.random(4000)
    (model,) = compare([Predictions("a", probs, LABELS, weights)]).models
    expected = np.average(np.r_[-np.log(1e-12), losses(ODDS)[1:]], weights=weights)
    assert (model.scores["log loss"].value, model.num_floored) == (pytest.approx(expected, 1e-5), 1)


def test_unlike_models_are_refused():
    full, top = Predictions("a", ODDS, LABELS), Predictions("b", ODDS, LABELS, top_only=True)
    with pytest.raises(ValueError, match="top label"):
        compare([full, top])
    with pytest.raises(ValueError, match=r"labels of \['b'\] differ"):
        compare([full, Predictions("b", ODDS, LABELS[::-1])])


def test_lists_and_columns_are_compared_and_print_their_verdict():
    models = [
        Predictions("honest", pl.Series(expit(ODDS)), LABELS.tolist()),
        Predictions("sharp", expit(2 * ODDS).tolist(), pl.Series(LABELS)),
    ]
    assert "honest has the best log loss, by more than chance." in repr(compare(models))
