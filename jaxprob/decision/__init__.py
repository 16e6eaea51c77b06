"""From probabilities and costs to actions, and from logged actions to what they achieved."""

from jaxprob.decision.actions import (
    Replacement,
    one_step_saving,
    optimal_replacement,
    value_of_looking,
)
from jaxprob.decision.effects import Estimate, action_effect, policy_value

__all__ = [
    "Estimate",
    "Replacement",
    "action_effect",
    "one_step_saving",
    "optimal_replacement",
    "policy_value",
    "value_of_looking",
]
