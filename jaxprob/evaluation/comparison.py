"""Scores with intervals, paired differences and calibration, for models of the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxprob import calibration
from jaxprob._arrays import check_level
from jaxprob._progress import progress
from jaxprob.calibration._repair import FLOOR
from jaxprob.evaluation import _checks, _inputs, _intervals, _scores
from jaxprob.evaluation._checks import Calibrator, Check, Trial
from jaxprob.evaluation._intervals import Estimate, Sample
from jaxprob.evaluation._scores import Scorers
from jaxprob.evaluation.findings import MIN_ROWS_TO_REPAIR, summary
from jaxprob.evaluation.kinds import Labels, Model, Predictions, Regression, Scores

_RARE = 0.05
_RARE_EDGES = (0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1)
_LUCK_OF_REPAIR = 3.0
"""The nats, over all rows, by which fitting a repair to other folds can move a log loss."""
_CRITERIA = "CRPS", "pinball loss", "interval score", "log loss", "RMSE"


@dataclass(frozen=True)
class Assessment:
    """One model's results. What its kind of prediction cannot give is None, or empty.

    Attributes:
        name: The model's.
        scores: By name.
        ece: In the bins of `curve`.
        p_value: Of the test of calibration.
        curve: The reliability curve.
        num_floored: Rows where what happened had a probability under 1e-12, and counted as that.
        repair: None too when there are too few rows.
        columns: The columns of probabilities, in the order in which the repair takes them.
        checks: A regression's coverage or bias, or the precision and recall of each label.
        trend: A regression's mean error, by the mean prediction of bins of rows.
    """

    name: str
    scores: dict[str, Estimate]
    ece: Estimate | None = None
    p_value: float | None = None
    curve: calibration.ReliabilityCurve | None = None
    num_floored: int = 0
    repair: Trial | None = None
    columns: tuple[str, ...] = ()
    checks: Sequence[Check] = ()
    trend: dict[float, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class Ranking:
    """Models' scores on some rows.

    Attributes:
        scores: By model, with the leader first, and then by score.
        differences: For each other model, its scores minus the leader's.
        more_needed: For each model that ties with the leader, how many more rows, or clusters,
            would tell them apart four times in five if the gap seen is the true one.
        num_rows: How many rows have weight.
    """

    scores: dict[str, dict[str, Estimate]]
    differences: dict[str, dict[str, Estimate]]
    more_needed: dict[str, float]
    num_rows: int

    @property
    def leader(self) -> str:
        """The model that the others are set against."""
        return next(iter(self.scores))


@dataclass(frozen=True)
class Comparison:
    """Everything that the report shows.

    Attributes:
        models: Best first, by `criterion`.
        ranking: The models as they stand.
        repaired: The ranking once each classifier has its repair, if any needs one.
        slices: A ranking for each slice, led by the model that is best overall.
        criterion: The score that ranks the models.
        higher_is_better: For that score.
        unit: What a row is: "row" or "item".
        num_rows: The rows of each model.
        num_clusters: None if rows are independent.
        num_classes: None unless there is a probability for each class.
        weighted: Whether rows have weights.
        rare: Whether the event is rare, and bins are spaced by ratio.
        level: Of each interval. Those of differences hold together over all pairs of models.
        origin: Sentences on which columns were read, and how the rows were paired.
    """

    models: list[Assessment]
    ranking: Ranking
    repaired: Ranking | None
    slices: dict[str, Ranking]
    criterion: str
    higher_is_better: bool
    unit: str
    num_rows: int
    num_clusters: int | None
    num_classes: int | None
    weighted: bool
    rare: bool
    level: float
    origin: tuple[str, ...] = ()

    @property
    def differences(self) -> dict[str, dict[str, Estimate]]:
        """For each model but the best, its scores minus the best one's."""
        return self.ranking.differences

    @property
    def repairs(self) -> dict[str, calibration.ChosenRepair]:
        """Each classifier's repair, fitted to all the rows. Its `predict` takes probabilities."""
        return {model.name: model.repair.fitted for model in self.models if model.repair}

    def __repr__(self) -> str:
        return summary(self)


@dataclass(frozen=True)
class _Judge:
    """How models are ranked. Differences use `joint`, a level shared among all that are shown.

    Those in the criterion are widened by `slack` either way.
    """

    criterion: str
    higher_is_better: bool
    level: float
    joint: float
    slack: float = 0.0

    def rank(
        self, scorers: dict[str, Scorers], sample: Sample, order: Sequence[str] = ()
    ) -> Ranking:
        """Score the models on a sample, best first unless an `order` is given."""
        found = {
            model: {name: scorer(sample) for name, scorer in own.items()}
            for model, own in scorers.items()
        }
        sign = -1 if self.higher_is_better else 1
        leader, *others = order or sorted(
            found, key=lambda m: sign * found[m][self.criterion].value
        )
        scores = {
            model: {n: _intervals.estimate(x, sample, self.level) for n, x in found[model].items()}
            for model in (leader, *others)
        }
        differences = {
            model: {
                name: _intervals.difference(own.minus(found[leader][name]), sample, self.joint)
                for name, own in found[model].items()
                if name in found[leader]
            }
            for model in others
        }
        for gaps in differences.values():
            value, low, high = gaps[self.criterion]
            gaps[self.criterion] = Estimate(value, low - self.slack, high + self.slack)
        more = {
            model: _intervals.more_needed(gaps[self.criterion], sample, self.joint)
            for model, gaps in differences.items()
            if not gaps[self.criterion].excludes(0)
        }
        return Ranking(scores, differences, more, len(sample.rows))


def compare(
    models: Sequence[Model],
    *,
    level: float = 0.95,
    num_bins: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Assess models that predict the same rows, under the first one's weights, clusters and slices.

    Args:
        models: `Predictions`, `Labels`, `Regression`s or `Scores`, as from `read_predictions`.
        level: The confidence level.
        num_bins: Equal-width bins for probabilities. By default there are 15, but an event that is
            forecast under 5% of the time gets two for each power of ten.
        seed: Fixes the test of calibration, and the folds on which repairs are judged.

    Returns:
        The results, which print as a verdict and tables. `report.evaluation_page` draws them.
    """
    check_level(level)
    models = _inputs.comparable(models)
    first, scorers = models[0], _scores.scorers(models)
    weights, sample, slices = _inputs.samples(first)
    criterion = _criterion(first, scorers)
    higher = criterion in _scores.HIGHER_IS_BETTER and not getattr(first, "lower_is_better", False)
    # The best is picked by looking, so the level is shared among all the pairs there could be.
    pairs = max(len(models) * (len(models) - 1) // 2, 1)
    judge = _Judge(criterion, higher, level, 1 - (1 - level) / pairs)
    ranking = judge.rank(scorers, sample)

    rare = num_bins is None and any(map(_is_rare_event, models))
    binning: dict[str, Any] = {"num_bins": 15 if num_bins is None else num_bins}
    calibrator = Calibrator(
        sample, weights, {"bins": _RARE_EDGES} if rare else binning, level, seed
    )
    assessed, repaired = {}, {}
    for model in progress(models, "Assessing models"):
        assessed[model.name], better = _assess(model, ranking.scores[model.name], calibrator)
        if better is not None:
            repaired[model.name] = _scores.of_probabilities(better)

    by_slice = replace(judge, joint=1 - (1 - judge.joint) / max(len(slices), 1))
    after = replace(judge, slack=_LUCK_OF_REPAIR / sample.num_units * (criterion == "log loss"))
    order = list(ranking.scores)
    classes = first.probs.shape[1:] if isinstance(first, Predictions) else ()
    return Comparison(
        models=[assessed[name] for name in order],
        ranking=ranking,
        repaired=after.rank(scorers | repaired, sample) if repaired else None,
        slices={name: by_slice.rank(scorers, own, order) for name, own in slices.items()},
        criterion=criterion,
        higher_is_better=higher,
        unit="item" if isinstance(first, Scores) else "row",
        num_rows=len(weights),
        num_clusters=None if sample.clusters is None else sample.num_units,
        num_classes=classes[0] if classes else None,
        weighted=first.weights is not None,
        rare=rare,
        level=level,
        origin=tuple(dict.fromkeys(sentence for model in models for sentence in model.origin)),
    )


def _criterion(first: Model, scorers: dict[str, Scorers]) -> str:
    if isinstance(first, Predictions) and first.top_only:
        return "accuracy"
    shared = [name for name in scorers[first.name] if all(name in own for own in scorers.values())]
    proper = [name for name in _CRITERIA if name in shared]
    if isinstance(first, Regression) and not proper and len(scorers) > 1:
        raise ValueError(
            "these regressions share no proper score: give each a point prediction, the same "
            "quantiles, or intervals and the share that they should hold (--coverage)"
        )
    return (proper or shared)[0]


def _is_rare_event(model: Model) -> bool:
    if not isinstance(model, Predictions) or model.top_only:
        return False
    return bool(model.probs.ndim == 1 and model.probs.mean() < _RARE)


def _assess(
    model: Model, scores: dict[str, Estimate], calibrator: Calibrator
) -> tuple[Assessment, Predictions | None]:
    """A model's checks, and its predictions once repaired, if they need that."""
    found, on = Assessment(model.name, scores), (calibrator.sample, calibrator.level)
    if isinstance(model, Regression):
        checks = _checks.of_regression(model, *on)
        return replace(found, checks=checks, trend=_checks.trend(model, *on)), None
    if isinstance(model, Labels):
        return replace(found, checks=_checks.of_labels(model, *on)), None
    if isinstance(model, Scores):
        return found, None
    curve, trial, repaired = calibrator.curve(model), None, model
    if len(calibrator.sample.rows) >= MIN_ROWS_TO_REPAIR:
        trial, repaired = calibrator.repair(model, curve)
    found = replace(
        found,
        ece=calibrator.ece(model, float(curve.ece)),
        p_value=calibrator.p_value(model),
        curve=curve,
        num_floored=int((_scores.log_losses(model) >= -np.log(FLOOR) - 1e-5).sum()),
        repair=trial,
        columns=model.columns,
    )
    return found, None if repaired is model else repaired
