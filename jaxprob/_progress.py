"""Progress bars that show on a terminal and in a notebook, and are quiet in a pipe."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress[T](items: Iterable[T], description: str) -> Iterable[T]:
    """Iterate over `items` behind a bar, which appears once the work has taken a second."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar: Iterable[T] = tqdm(
        items, description, leave=False, delay=1, position=0, disable=not watched
    )
    return bar
