"""From probabilities and costs to actions, and from logged actions to what they achieved."""

from jaxprob.decision.actions import (
    Replacement,
    one_step_saving,
    optimal_replacement,
    value_of_looking,
)

__all__ = ["Replacement", "one_step_saving", "optimal_replacement", "value_of_looking"]
