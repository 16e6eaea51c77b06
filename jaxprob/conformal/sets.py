"""Sets of labels that hold the true one with a stated probability."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxprob._arrays import AnyArray, ArrayLike, as_floats, library
from jaxprob._columns import column_names, require_order
from jaxprob._entry import entry
from jaxprob._kernel import kernel
from jaxprob._record import Record, static
from jaxprob.conformal._inputs import Names, Rows, class_names
from jaxprob.conformal._label_scores import LabelScore, ScoreName
from jaxprob.conformal._rank import parse_alpha
from jaxprob.conformal.thresholds import Threshold, calibrate, require_as_fitted

_CELLS_AT_ONCE = 2**15


class LabelSets(Record):
    """A calibrated rule for label sets.

    Attributes:
        threshold: The largest score in a set, on the scale of the published score less 1.
        score: The score function.
        key: The source of randomness, or None if sets are not randomised.
        class_weights: `(k,)` label-shift weights, or None.
        classes: The label of each column.
        by_class: Whether each class has its own threshold.
        allow_empty: If false, an empty set gets the most probable label.
        binary: Whether probabilities come as `(m,)`, those of the second class.
        columns: The names of the probabilities' columns, if they came as a frame.
    """

    threshold: Threshold
    score: LabelScore
    key: Array | None
    class_weights: AnyArray | None
    classes: Names = static()
    by_class: bool = static()
    allow_empty: bool = static()
    binary: bool = static()
    columns: tuple[str, ...] | None = static(default=None)

    def __repr__(self) -> str:
        kind = f"{self.score.name}{'' if self.key is None else ', randomised'}"
        return f"LabelSets({kind}, {len(self.classes)} classes, {self.threshold})"

    @entry
    def predict(
        self,
        probs: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        key: Array | None = None,
    ) -> Array:
        """`(m, k)` booleans, or `(a, m, k)` for several alphas; all false for bad traced input.

        Args:
            probs: Class probabilities, laid out as in the fit.
            groups: `(m,)` labels, exactly when the fit had groups.
            weights: `(m,)` density ratios, exactly when the fit had weights.
            key: For randomised sets, replaces the key kept from the fit. With that one, the same
                call always gives the same sets.
        """
        rows = Rows(single=True)
        table = rows.probabilities(probs, "probs", binary=self.binary)
        if table.shape[-1] != len(self.classes):
            raise ValueError(f"probs must have {len(self.classes)} classes; got {table.shape}")
        require_order(probs, self.columns, "probs")
        if self.key is None:
            require_as_fitted("key", key, False)
        if self.class_weights is None:
            require_as_fitted("weights", weights, self.threshold.table is not None)
        else:
            require_as_fitted("weights", weights, False)
        names = None if self.by_class else self.threshold.groups
        require_as_fitted("groups", groups, names is not None)
        codes = None if names is None else rows.codes(groups, "groups", names)
        masses = rows.weights(weights)
        if not self.by_class:
            self.threshold.warn_if_outweighed(codes, masses)
        fitted = self if key is None else self.replace(key=key)
        if table.ndim == 1:
            one_row = jax.tree.map(lambda column: column[None], (table, codes, masses))
            sets = _sets(*one_row, fitted=fitted)[..., 0, :]
        else:
            sets = _sets(table, codes, masses, fitted=fitted)
        return sets if rows.ok is True else sets & rows.ok


@entry
def fit_sets(
    probs: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike = 0.1,
    score: ScoreName = "lac",
    *,
    key: Array | None = None,
    tight: bool = False,
    penalty: float = 0.01,
    free_labels: int = 1,
    allow_empty: bool = True,
    classes: Sequence[Hashable] | ArrayLike | None = None,
    by_class: bool = False,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    weights: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
) -> LabelSets:
    """Calibrate sets that hold a new point's label with probability at least `1 - alpha`.

    Args:
        probs: `(n, k)` probabilities for points that the model was not trained on, or `(n,)`
            probabilities of the second of two classes.
        labels: `(n,)` true labels: column numbers, or members of `classes`.
        alpha: The miscoverage rate, or `(a,)` of them.
        score: Static. "lac" gives the smallest sets on average. "aps" adds labels in order of
            probability until their mass reaches a threshold, so it adapts to hard points.
            "raps" is "aps" with a penalty on long sets.
        key: Randomises the last label of "aps" and "raps" sets, which makes coverage exact.
            Without it that label is always kept, and the sets cover more than was asked.
        tight: Static. For "aps" and "raps" without a key: calibrate on the mass before the true
            label. Coverage is then exact unless the top label alone is right more often.
        penalty: What "raps" adds for each label after the first `free_labels`.
        free_labels: See `penalty`.
        allow_empty: Static. If false, an empty set gets the most probable label.
        classes: The label of each column, such as a scikit-learn model's `classes_`.
        by_class: Static. Guarantee coverage within each true class.
        mask: `(n,)` true for the rows that count. The others may hold anything.
        groups: `(n,)` labels known at test time, for a guarantee within each group.
        num_groups: Static. Declares `groups` to be codes from 0; needed when they are traced.
        weights: `(n,)` ratios of test to calibration density, for covariate shift.
        class_weights: `(k,)` ratios of test to calibration class frequency, for label shift.

    Examples:
        >>> fitted = fit_sets([[0.7, 0.3]] * 6 + [[0.3, 0.7]] * 3, [0] * 9, alpha=0.2)
        >>> fitted.predict([[0.9, 0.1], [0.6, 0.4]]).tolist()
        [[True, False], [True, True]]
    """
    if by_class and groups is not None:
        raise ValueError("give by_class or groups, not both")
    if class_weights is not None and (by_class or weights is not None):
        raise ValueError("class_weights cannot be combined with weights or by_class")
    rows = Rows(mask)
    given = as_floats(probs, "probs", ndim=(1, 2))
    table = rows.probabilities(given, "probs", binary=given.ndim == 1)
    columns = class_names(classes, table.shape[1])
    truth = rows.codes(labels, "labels", columns)
    rule = _label_score(rows, score, tight, penalty, free_labels, randomised=key is not None)
    codes, names = (truth, columns) if by_class else rows.groups(groups, num_groups)
    masses, shift = rows.weights(weights), _class_weights(rows, class_weights, len(columns))
    if shift is not None:
        masses = library(shift, truth).asarray(shift)[truth]
    scores = _true_scores(table, truth, rule=rule)
    noun = "class" if by_class else "group"
    threshold = calibrate(scores, parse_alpha(alpha), rows, codes, names, masses, noun=noun)
    if names is None:
        threshold.warn_if_outweighed(None, shift)
    settings = by_class, allow_empty, given.ndim == 1, column_names(probs)
    return LabelSets(threshold, rule, key, shift, columns, *settings)


def _label_score(
    rows: Rows, name: ScoreName, tight: bool, penalty: Any, free_labels: Any, *, randomised: bool
) -> LabelScore:
    if name not in ("lac", "aps", "raps"):
        raise ValueError(f"score must be lac, aps or raps; got {name!r}")
    if tight and randomised:
        raise ValueError("give tight or key, not both: each makes coverage exact in its own way")
    if name != "raps":
        return LabelScore(None, None, name, tight)
    rows.require((penalty >= 0) & (penalty < np.inf), "penalty must be finite and not negative")
    rows.require(free_labels >= 0, "free_labels must not be negative")
    return LabelScore(penalty, free_labels, name, tight)


def _class_weights(rows: Rows, values: ArrayLike | None, count: int) -> AnyArray | None:
    classes = Rows()
    weights = classes.weights(values, "class_weights")
    if weights is not None and len(weights) != count:
        raise ValueError(f"class_weights must have one value for each of the {count} classes")
    rows.ok &= classes.ok
    return weights


def _shares(bits: Array, probs: Array) -> Array:
    """Uniform draws from 32 bits a row. Its values enter too, or one-row calls would all agree."""
    top = lax.bitcast_convert_type(probs.max(axis=1).astype(jnp.float32), jnp.uint32)
    return (((bits + top * jnp.uint32(2654435761)) >> 9).astype(probs.dtype) + 0.5) / 2**23


@kernel(row_axis=-1, interim=True)
def _true_scores(probs: Array, labels: Array, *, rule: LabelScore) -> Array:
    def one(row: Array, label: Array, share: Array) -> Array:
        return rule.of_truth(jnp.maximum(row, 0), jnp.maximum(row[label], 0), share)

    # Steps of the golden ratio spread equal rows evenly. Using no key gives randomised and plain
    # sets one threshold, so that the first always lie inside the second.
    steps = jnp.arange(len(probs), dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    return jax.vmap(one)(probs, labels, _shares(steps, probs))


@kernel(row_axis=-2)
def _sets(probs: Array, codes: Array | None, weights: Array | None, *, fitted: LabelSets) -> Array:
    threshold, classes = fitted.threshold, jnp.arange(probs.shape[1])

    def one(point: tuple[Array, Array | None, Array | None, Array | None]) -> Array:
        row, code, weight, share = point
        row = jnp.maximum(row, 0)
        if fitted.by_class:
            limits = jax.vmap(threshold.at, (0, None), -1)(classes, weight)
        elif fitted.class_weights is not None:
            limits = jax.vmap(threshold.at, (None, 0), -1)(code, jnp.asarray(fitted.class_weights))
        else:
            limits = threshold.at(code, weight)

        def within(limit: Array) -> Array:
            members = fitted.score.members(row, share, limit)
            if fitted.allow_empty:
                return members
            return members | (~members.any() & ~jnp.isnan(limit) & (row == row.max()))

        return jax.vmap(within)(limits) if threshold.alpha.ndim else within(limits)

    bits = None if fitted.key is None else jax.random.bits(fitted.key, (len(probs),), jnp.uint32)
    points = probs, codes, weights, None if bits is None else _shares(bits, probs)
    if fitted.score.name == "lac" or probs.size <= 8 * _CELLS_AT_ONCE:
        return jax.vmap(one, out_axes=-2)(points)
    # Repeated passes are quicker over a chunk that stays in the cache.
    chunk = max(1, _CELLS_AT_ONCE // len(classes))
    return jnp.moveaxis(lax.map(one, points, batch_size=chunk), 0, -2)
