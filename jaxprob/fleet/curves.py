"""The numbers behind a review's charts, which the plots and the page both draw."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob._arrays import Floats
from jaxprob.fleet.config import Config
from jaxprob.fleet.evaluation.checks import Replays, gaps
from jaxprob.fleet.review import Review

_RANGE = (0.05, 0.95)
_STRETCHES, _GAP_LENGTHS = 24, 60


class Replayed(NamedTuple):
    """What was `observed` at each `x`, and the 90% range of the model's replays."""

    x: Floats
    observed: Floats
    low: Floats
    high: Floats


def furthest_wear(review: Review) -> NDArray[np.intp]:
    """`(assets,)` the way to wear that has gone furthest, in the riskiest part if that has one."""
    monitor = review.model.monitor
    ends = [mode.chain.heights[-1] for mode in monitor.modes]
    progress = np.nan_to_num(review.recent.wear.values[-1, :, :, 1] / np.array(ends)).clip(0, 1)
    risks = review.data.assets.select("asset").join(
        review.plan, "asset", "left", maintain_order="left"
    )
    if (by_part := risks.select("^p_fail_.*$")).width:
        riskiest = by_part.fill_null(0).to_numpy().argmax(1)
        progress += 2 * (riskiest[:, None] == [mode.component for mode in monitor.modes])
    return np.asarray(progress.argmax(1))


def cost_by_services(plan: pl.DataFrame) -> tuple[Floats, int]:
    """The change in expected cost with 0, 1, 2... services, and how many the plan orders."""
    plan = plan.filter(pl.col("action") != "inspect", down=False)
    chosen = plan["action"] == "service"
    savings = pl.concat([plan.filter(chosen), plan.filter(~chosen)])["expected_saving"]
    count = int(chosen.sum())
    return -np.cumsum([0.0, *savings.head(2 * count + 6)]), count


def failure_counts(replays: Replays, config: Config) -> tuple[Replayed, str]:
    """Failures in each stretch of the history, and a stretch's length in words."""
    horizons = len(replays.observed)
    width = max(1, horizons // _STRETCHES)
    starts = np.arange(horizons % width, horizons, width)
    seen, drawn = (np.add.reduceat(counts, starts, axis=-1) for counts in replays[1:])
    counts = Replayed(replays.ends[starts + width // 2], seen, *np.quantile(drawn, _RANGE, axis=0))
    return counts, config.clock.say_length(width * config.horizon)


def failure_gaps(replays: Replays, config: Config) -> Replayed:
    """The share of gaps between the fleet's failures that are longer than each length."""
    longest = 1.3 * gaps(replays.observed).max(initial=1) + 1
    lengths = np.unique(np.linspace(0, longest, _GAP_LENGTHS).round())

    def longer(counts: Floats) -> Floats:
        between = np.sort(gaps(counts))
        no_longer = np.searchsorted(between, lengths, "right")
        return np.array((len(between) - no_longer) / max(len(between), 1))

    low, high = np.quantile([*map(longer, replays.simulated)], _RANGE, axis=0)
    x = lengths * config.horizon / config.clock.unit
    return Replayed(x, longer(replays.observed), low, high)
