from jaxprob.report.page import render


def test_the_base_page_opens_with_its_style(open_page, tmp_path):
    (path := tmp_path / "page.html").write_text(render("base.html"), encoding="utf-8")
    page = open_page(path)
    assert "system-ui" in page.evaluate("getComputedStyle(document.body).fontFamily")
