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
