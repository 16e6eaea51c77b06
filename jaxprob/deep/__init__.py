"""Uncertainty for neural networks and language models."""

from jaxprob.deep._last_layer import Laplace
from jaxprob.deep.confidence import (
    ConfidenceReport,
    TokenScores,
    answer_confidence,
    choice_probs,
    confidence_report,
    parse_confidence,
    token_scores,
)
from jaxprob.deep.consistency import Consistency, self_consistency
from jaxprob.deep.deferral import Deferral, RiskCoverage, fit_deferral, risk_coverage
from jaxprob.deep.detection import Detection, ood_detection
from jaxprob.deep.dropouts import Dropout, dropout, fit_dropout, mc_dropout
from jaxprob.deep.ensembles import Ensemble, fit_ensemble, fit_network
from jaxprob.deep.evaluation import ClassReport, RegressionReport, evaluate
from jaxprob.deep.gaussians import GaussianWeights, fit_swag, fit_variational
from jaxprob.deep.laplace import NetworkLaplace, fit_laplace, fit_laplace_features
from jaxprob.deep.mixtures import MixturePrediction
from jaxprob.deep.posterior import Posterior
from jaxprob.deep.predictions import (
    ClassPrediction,
    RegressionPrediction,
    from_logits,
    from_regressions,
)
from jaxprob.deep.sgmcmc import fit_sgmcmc
from jaxprob.deep.tabular import Classifier, Regressor, fit_classifier, fit_regressor
from jaxprob.deep.training import Training

__all__ = [
    "ClassPrediction",
    "ClassReport",
    "Classifier",
    "ConfidenceReport",
    "Consistency",
    "Deferral",
    "Detection",
    "Dropout",
    "Ensemble",
    "GaussianWeights",
    "Laplace",
    "MixturePrediction",
    "NetworkLaplace",
    "Posterior",
    "RegressionPrediction",
    "RegressionReport",
    "Regressor",
    "RiskCoverage",
    "TokenScores",
    "Training",
    "answer_confidence",
    "choice_probs",
    "confidence_report",
    "dropout",
    "evaluate",
    "fit_classifier",
    "fit_deferral",
    "fit_dropout",
    "fit_ensemble",
    "fit_laplace",
    "fit_laplace_features",
    "fit_network",
    "fit_regressor",
    "fit_sgmcmc",
    "fit_swag",
    "fit_variational",
    "from_logits",
    "from_regressions",
    "mc_dropout",
    "ood_detection",
    "parse_confidence",
    "risk_coverage",
    "self_consistency",
    "token_scores",
]
