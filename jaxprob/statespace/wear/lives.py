"""When each unit was watched, failed and was renewed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Lives(NamedTuple):
    """Flags of shape `(time, units)`. A failure also renews; the new life starts a step later."""

    watched: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    renewed: NDArray[np.bool_]

    @property
    def starts(self) -> NDArray[np.bool_]:
        """The first watched step of each life."""
        continues = self.watched & ~self.renewed
        return self.watched & ~np.vstack([np.zeros_like(continues[:1]), continues[:-1]])

    @property
    def steps_watched(self) -> NDArray[np.intp]:
        """Steps since the life's first watched one."""
        clock = np.arange(len(self.watched))[:, None]
        return clock - np.maximum.accumulate(np.where(self.starts, clock, 0))

    @property
    def steps_to_failure(self) -> NDArray[np.float64]:
        """Steps until the life fails, and infinity if it ends some other way."""
        remaining, ahead = np.empty(self.failed.shape), np.full(self.failed.shape[1], np.inf)
        for t in reversed(range(len(remaining))):
            ahead = np.where(self.failed[t], 0, np.where(self.renewed[t], np.inf, ahead + 1))
            remaining[t] = ahead
        return remaining
