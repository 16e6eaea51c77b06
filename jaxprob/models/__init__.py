"""NumPyro models. Each can simulate as well as score."""

from jaxprob.models.hazards import Exposure, age_basis, flexible_hazard

__all__ = ["Exposure", "age_basis", "flexible_hazard"]
