"""From files of predictions to a comparison of the models that made them."""

from jaxprob.evaluation.comparison import Assessment, Comparison, compare
from jaxprob.evaluation.predictions import Columns, Predictions, read_predictions

__all__ = ["Assessment", "Columns", "Comparison", "Predictions", "compare", "read_predictions"]
