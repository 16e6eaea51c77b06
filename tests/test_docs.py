import re
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from jaxprob.fleet.config import read_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def languages(page):
    return re.findall(r"^```(.*)", page.read_text(), re.MULTILINE)[::2]


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "python")], ids=lambda p: p.name)
def test_python_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)  # No sample may join a cluster.
    exec(compile("\n".join(samples(page, "python")), page.name, "exec"), {"__name__": "sample"})
    plt.close("all")


def test_no_sample_escapes_being_run():
    fences = {(page.name, fence) for page in PAGES for fence in languages(page)}
    assert [f for f in fences if f[1] not in ("python", "sh", "toml", "sql", "text")] == []


def test_links_lead_somewhere():
    pages = [*PAGES, *ROOT.glob("notebooks/*.py"), *ROOT.glob("models/*/README.md")]
    links = [
        (p, link)
        for p in pages
        for link in re.findall(r"\]\((?!http)([^)#\s]+)[)#]", p.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_page_is_in_the_sites_menu():
    sections = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    listed = {page for section in sections for pages in section.values() for page in pages}
    assert listed == {p.relative_to(ROOT / "docs").as_posix() for p in ROOT.glob("docs/**/*.md")}


def test_the_reference_fleet_toml_is_valid_and_shows_every_setting(tmp_path):
    (text,) = samples(ROOT / "docs/fleet-data.md", "toml")
    (tmp_path / "fleet.toml").write_text(text)
    config, shown = read_config(tmp_path / "fleet.toml"), tomllib.loads(text)
    assert set(shown) == set(type(config).model_fields) - {"calendar", "period_given"}
    for section in ("costs", "crew", "policy", "model"):
        assert set(shown[section]) == set(type(getattr(config, section)).model_fields)
