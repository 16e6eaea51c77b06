import re

import arviz as az
import numpy as np
from scipy import stats

from jaxprob import inference
from jaxprob.report import compare_models


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    rng = np.random.default_rng(0)
    y, mean = rng.normal(size=50), rng.normal(0, 0.14, (4, 300))

    def tree(noise, drift):
        return az.from_dict(
            {
                "posterior": {"mean": mean + drift * np.arange(4)[:, None]},
                "log_likelihood": {"y": stats.norm.logpdf(y, mean[..., None], noise)},
                "posterior_predictive": {"y": rng.normal(0, noise, (4, 300, 50))},
                "observed_data": {"y": y},
            }
        )

    name = r"<script>$\oops$"
    fits = {name: tree(3, 1), "plain": tree(1, 0)}
    checks = {name: inference.check(fits[name], {"spread": np.std})}
    found = compare_models(fits, tmp_path / "report.html", checks=checks)
    page = (tmp_path / "report.html").read_text()
    assert found.best == "plain"
    for text in ("plain predicts new rows best", "The chains disagree", "spread: not reproduced"):
        assert text in page
    assert f"{found.elpd['plain']:.1f} ± " in page
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"] * 4


def test_a_tie_has_its_reason_and_advice_and_short_labels(open_page, tmp_path):
    rng = np.random.default_rng(0)
    terms, knots = rng.normal(-1, 0.1, (4, 500, 50)), [0.0, 0.7092875242233276]

    def tree(terms):
        groups = {"posterior": {"baseline": rng.normal(size=(4, 500, 2))}}
        groups |= {"log_likelihood": {"y": terms}}
        return az.from_dict(groups, coords={"knot": knots}, dims={"baseline": ["knot"]})

    fits = {"bendy": tree(terms), "plain": tree(terms.mean((0, 1)) - 0.05 + 0 * terms)}
    found = compare_models(fits, tmp_path / "report.html")
    # The gap is many standard errors, and the bar that is drawn still reaches zero.
    assert 10 * found.difference_se["plain"] < -found.difference["plain"] < found.margin["plain"]
    page = open_page(tmp_path / "report.html", width=390)
    assert re.search("is under 4.*Keep plain", page.locator(".lead").inner_text())
    assert page.get_by_role("cell", name="baseline[0.709]", exact=True).count() == 2
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
