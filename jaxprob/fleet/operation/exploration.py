"""A little chance near the threshold, without which the log cannot show what a service does."""

import hashlib

import polars as pl

from jaxprob.fleet.data import FleetData

# A decision is close if getting it wrong costs under this share of a service.
_CLOSE = 0.25


def randomised(plan: pl.DataFrame, data: FleetData, time: float, seed: int) -> pl.DataFrame:
    """Reverse each close decision with the chance `crew.explore`, and record the probabilities."""
    crew, action = data.config.crew, pl.col("action")
    cost = plan.join(data.assets, "asset", maintain_order="left")["service_cost"]
    close = (pl.col("expected_saving").abs() < _CLOSE * cost) & ~pl.col("down")
    # Chance has no say over an asset that needs a person's eye, or may have left the fleet.
    close &= pl.col("alert").is_null()
    chosen, passed = close & (action == "service"), close & (action == "wait")
    if crew.max_services is not None:
        passed &= passed.cum_sum() <= crew.max_services - (action == "service").sum().cast(pl.Int64)
    chance = crew.explore * (chosen | passed)
    # Hashing makes each draw the same on a rerun, whatever else has changed.
    digests = (
        hashlib.sha256(f"{seed} {time} {asset}".encode()).digest() for asset in plan["asset"]
    )
    reverse = chance > pl.Series(int.from_bytes(digest[:6]) / 2**48 for digest in digests)
    other = pl.when(chosen).then(pl.lit("wait")).otherwise(pl.lit("service"))
    note = pl.format("A close call, set to {} by chance, to learn what a service achieves.", other)
    return plan.with_columns(
        action=pl.when(reverse).then(other).otherwise(action),
        reason=pl.when(reverse).then(note).otherwise("reason"),
        component=pl.when(~reverse).then("component"),
        p_action=pl.when(reverse).then(chance).otherwise(1 - chance),
        p_service=pl.when(action == "service").then(1 - chance).otherwise(chance),
    )
