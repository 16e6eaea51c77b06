"""Choose a repair, or none, by cross-validation."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike, is_traced, library
from jaxprob._blocks import on_device
from jaxprob._entry import entry
from jaxprob._progress import progress
from jaxprob._record import static
from jaxprob._threads import in_threads
from jaxprob._weights import as_counts
from jaxprob.calibration._repair import Repair, Training, check_training
from jaxprob.calibration.binning import solve_isotonic
from jaxprob.calibration.linear import solve_linear
from jaxprob.calibration.logistic import solve_beta, solve_platt
from jaxprob.calibration.temperature import TemperatureScaling, solve_temperature

type _Solver = Callable[[Training], Repair]

_MAX_CELLS = 2_000_000
_MIN_ROWS = 2_000
_FEW_CLASSES = 32


class ChosenRepair(Repair):
    """The repair that cross-validation chose, refitted on all the data.

    Attributes:
        methods: The candidates, simplest first. The first is "none".
        losses: Their mean log losses on held-out folds.
        choice: The chosen one's position.
        fits: The chosen fit alone, or every candidate's if the choice was traced.
    """

    methods: tuple[str, ...] = static()
    losses: Array
    choice: Array
    fits: tuple[Repair, ...]

    @property
    def method(self) -> str:
        """The name of the chosen repair."""
        return self.methods[int(self.choice)]

    @property
    def repair(self) -> Repair:
        """The chosen fit, with its parameters."""
        return self.fits[min(int(self.choice), len(self.fits) - 1)]

    def _log_probs(self, logits: Array) -> Array:
        # With one fit, `switch` clamps the choice to it.
        chosen: Array = jax.lax.switch(self.choice, [fit._log_probs for fit in self.fits], logits)
        return jnp.where(jnp.isnan(self.losses[0]), jnp.nan, chosen)

    def __repr__(self) -> str:
        if is_traced(self) or self.losses.ndim > 1:
            return super().__repr__()
        losses = zip(self.methods, self.losses.tolist(), strict=True)
        listed = ", ".join(f"{name} {loss:.4f}" for name, loss in losses)
        return f"ChosenRepair({self.method}; held-out log loss: {listed})"


@entry
def fit(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    from_probs: bool | None = None,
    num_folds: int = 5,
    margin: float = 3.0,
    seed: int = 0,
) -> ChosenRepair:
    """Pick the simplest repair that predicts held-out rows about as well as any, and fit it.

    For an event the candidates are none, temperature, Platt, beta and isotonic. For more classes
    they are none, temperature, spline, and vector and matrix scaling on top of the spline. Over 32
    classes matrix scaling is left out, and vector scaling needs 10 rows a class. Past two million
    logits the choice is made on a sample of the rows.

    Args:
        logits: As for `fit_temperature`. Rows are taken to be independent.
        labels: Likewise.
        weights: Likewise.
        from_probs: Likewise.
        num_folds: Static. Folds are stratified by label.
        margin: A simpler candidate wins unless another's total held-out loss is lower by this many
            nats. At 3, the other must make the held-out labels 20 times as likely.
        seed: Static. Fixes the folds.
    """
    if num_folds < 2 or not margin >= 0:
        raise ValueError(f"need num_folds >= 2 and margin >= 0; got {num_folds}, {margin}")
    data, source = check_training(logits, labels, weights, from_probs)
    sample, folds = _sample_and_folds(data, num_folds, seed)
    solvers = _candidates(min(np.shape(labels)[0], len(folds)), data.logits.shape[1])
    totals = jnp.stack(
        [
            _cross_validate(solver, sample, folds, num_folds)
            for solver in progress(solvers.values(), "Comparing repairs")
        ]
    )
    choice, losses = _choose(totals, sample.weights, margin)
    wanted = list(solvers.values())
    if not is_traced(choice):
        wanted = [wanted[int(choice)]]
    fits = tuple(solver(data) for solver in wanted)
    chosen = ChosenRepair(
        **data.input_kind, methods=tuple(solvers), losses=losses, choice=choice, fits=fits
    )
    return source.finish(chosen)


def refit(chosen: ChosenRepair, logits: ArrayLike, labels: ArrayLike, weights: ArrayLike) -> Repair:
    """Fit the method that was chosen again, with no new choice, such as without one fold."""
    data, source = check_training(logits, labels, weights, chosen.from_probs)
    return source.finish(_candidates(*data.logits.shape)[chosen.method](data))


def _candidates(count: int, num_classes: int) -> dict[str, _Solver]:
    simple: dict[str, _Solver] = {
        "none": lambda data: Repair(**data.input_kind),
        "temperature": solve_temperature,
    }
    if num_classes == 2:
        return simple | {"platt": solve_platt, "beta": solve_beta, "isotonic": solve_isotonic}
    few = num_classes <= _FEW_CLASSES
    # These differ in their strengths alone, and so share one compiled program.
    strengths = {"spline": (np.inf, np.inf)}
    if few or count >= 10 * num_classes:
        strengths |= {"shrunk vector": (16.0, np.inf), "vector": (1.0, np.inf)}
    if few:
        strengths |= {
            "shrunk matrix": (1.0, 16.0),
            "matrix": (1.0, 1.0),
            "loose matrix": (1.0, 1 / 16),
        }
    solve = partial(solve_linear, bent=True, mixed=few)
    return simple | {
        name: partial(solve, class_strength=own, matrix_strength=mixed)
        for name, (own, mixed) in strengths.items()
    }


def _sample_and_folds(data: Training, num_folds: int, seed: int) -> tuple[Training, Array]:
    count, num_classes = data.logits.shape
    # Unlike a permutation, this orders the first rows alike however many are added as padding.
    rows = np.random.default_rng(seed).random(count).argsort()
    size = max(_MAX_CELLS // num_classes, _MIN_ROWS)
    if count > size:
        data = jax.tree.map(lambda column: column[rows[:size]], data)
        rows = np.arange(size)
    # Deal the shuffled rows out class by class, with those of weight zero last.
    xp = library(data.labels, data.weights)
    strata = xp.where(xp.asarray(data.weights) > 0, xp.asarray(data.labels), num_classes)
    dealt = xp.asarray(rows)[xp.argsort(strata[rows], stable=True)]
    return data, on_device(xp.argsort(dealt) % num_folds)


def _cross_validate(solver: _Solver, data: Training, folds: Array, num_folds: int) -> Array:
    def held_out_loss(fold: Array | int) -> Array:
        repair = solver(data.replace(weights=_without(data.weights, folds, fold)))
        loss: Array = _loss_on(repair, data, folds, fold)
        return loss

    if is_traced(data):
        losses: Array = jax.lax.map(held_out_loss, jnp.arange(num_folds))
        return losses
    return jnp.stack(in_threads(held_out_loss, range(num_folds)))


@jax.jit
def _without(weights: Array, folds: Array, fold: Array) -> Array:
    return as_counts(jnp.where(folds == fold, 0, weights))


@jax.jit
def _loss_on(repair: Repair, data: Training, folds: Array, fold: Array) -> Array:
    own = jnp.take_along_axis(repair._log_probs(data.logits), data.labels[:, None], axis=1)[:, 0]
    loss = -jnp.where((folds == fold) & (data.weights > 0), data.weights * own, 0).sum()
    if isinstance(repair, TemperatureScaling):
        # A run of right answers is no ground for certainty.
        return jnp.where(repair.at_bound & (repair.temperature < 1), jnp.inf, loss)
    return loss


@jax.jit
def _choose(by_fold: Array, weights: Array, margin: float) -> tuple[Array, Array]:
    totals = jnp.nan_to_num(by_fold.sum(axis=1), nan=jnp.inf, posinf=jnp.inf)
    return jnp.argmax(totals <= totals.min() + margin), totals / weights.sum()
