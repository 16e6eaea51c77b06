"""The look that all plots share, applied to each Axes so that no global setting changes."""

from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
GREY = "#6b7280"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, GREY)


def styled(ax: Axes | None) -> Axes:
    """Return `ax`, or a new pyplot Axes, with a light frame and our colours."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
    if not ax.has_data():
        ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e5e7eb", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax
