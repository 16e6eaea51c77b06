"""The one builder of self-contained HTML pages. Users' text is always escaped."""

import base64
import hashlib
import io
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup


def render(template: str, **context: Any) -> str:
    """Fill a template from `templates/`, which extends `base.html`."""
    return _environment().get_template(template).render(**context)


def picture(draw: Callable[..., object], size: tuple[float, float] = (5.2, 3.4)) -> str:
    """Call `draw(ax=...)` on a figure of `size` inches, and return a data address for `<img>`."""
    import matplotlib as mpl  # It is slow to load, and some pages draw in the browser.
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxprob", "font.size": 9}):
        figure = Figure(figsize=size, layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def bundle(*names: str) -> Markup:
    """Our own scripts or styles from `templates/`, joined, to stand inside the page."""
    folder = files("jaxprob.report") / "templates"
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


def as_json(value: object) -> Markup:
    """Data for a `<script type="application/json">`, which no text inside it can close."""
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)


def script_hash(script: str) -> str:
    """The name by which a content security policy allows this script, and no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def percent(share: float) -> str:
    """A probability with as many digits as its size deserves, never rounded to 0 or 100."""
    if not 0.0005 <= share < 0.995:
        return "<0.1%" if share < 0.5 else ">99%"
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxprob.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "whole": lambda x: f"{round(x):,}"}
    return environment
