"""From files of predictions to a comparison of the models that made them."""

from jaxprob.evaluation._cells import Columns
from jaxprob.evaluation.comparison import Assessment, Comparison, Ranking, compare
from jaxprob.evaluation.kinds import Labels, Predictions, Regression, Scores
from jaxprob.evaluation.predictions import read_predictions

__all__ = [
    "Assessment",
    "Columns",
    "Comparison",
    "Labels",
    "Predictions",
    "Ranking",
    "Regression",
    "Scores",
    "compare",
    "read_predictions",
]
