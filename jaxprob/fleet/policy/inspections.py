"""Which assets to inspect."""

import numpy as np
import polars as pl

from jaxprob.fleet.data import FleetData
from jaxprob.fleet.features import Period
from jaxprob.fleet.features.cleaning import Flags
from jaxprob.fleet.policy.assessment import Assessment
from jaxprob.fleet.policy.rule import PLANS_BETWEEN_LOOKS


def worth_a_look(found: Assessment, data: FleetData, as_of: float, now: Period) -> Flags:
    """`(assets,)` those that are due an inspection, or in doubt and not lately inspected."""
    config, policy = data.config, data.config.policy
    if config.costs.inspection is None:
        return np.zeros(data.assets.height, bool)
    looks = data.events.filter(pl.col("time") < as_of, event="inspection")
    since_look = np.full(data.assets.height, np.inf)
    np.minimum.at(since_look, looks["asset"].to_numpy(), as_of - looks["time"].to_numpy())
    if policy.inspect_above:
        doubtful = found.p_fail > policy.inspect_above
    else:
        doubtful = found.look.sum(1) > config.costs.inspection
    unseen = np.minimum(since_look, now.age.max(1) * config.period)
    due = unseen >= (policy.inspect_every or np.inf)
    return np.array(due | (doubtful & (since_look > PLANS_BETWEEN_LOOKS * config.horizon)))
