"""The look that all plots share, applied to each Axes so that no global setting changes."""

from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
GREY, PALE_BLUE = "#6b7280", "#b2d5e8"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, GREY)


def styled(ax: Axes | None, size: tuple[float, float] = (5.5, 3.8)) -> Axes:
    """Return `ax`, or a new pyplot Axes of `size` inches, with a light frame and our colours."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    if not ax.has_data():
        ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e5e7eb", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def legend_above(ax: Axes, columns: int = 5) -> Axes:
    """Put the legend where it can hide no data, and cannot be taken for any."""
    spacing: dict[str, Any] = {"columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.5}
    ax.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        **spacing,
    )
    return ax


def legend_entry(label: str | None, summary: str = "") -> str:
    """A user's label, kept as text, and then our summary."""
    if not label:
        return summary
    # A dollar sign would start mathtext, and the legend drops labels that begin with "_".
    text = "\N{ZERO WIDTH SPACE}" + label.replace("$", r"\$")
    return f"{text}: {summary}" if summary else text
