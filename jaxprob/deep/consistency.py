"""Self-consistency: how far a language model's sampled answers agree."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from scipy.special import entr

from jaxprob._arrays import Floats, as_cells, is_missing
from jaxprob._entry import entry
from jaxprob._record import Record, static

type Same = Callable[[Any, Any], bool]
type Normalize = Callable[[Any], Hashable]


class Consistency(Record):
    """A vote for each of `n` questions.

    Attributes:
        answers: The majority answers, each as it was first written; None where all are missing.
        agreement: `(n,)` shares of the samples that gave it.
        entropy: `(n,)` entropies of the distinct answers' shares, in nats.
        num_distinct: `(n,)` counts of distinct answers.
        num_samples: `(n,)`.
    """

    answers: tuple[Any, ...] = static()
    agreement: Floats
    entropy: Floats
    num_distinct: Floats
    num_samples: Floats

    @property
    def log_odds(self) -> Floats:
        """`(n,)` log odds of `agreement`, kept finite by half a vote each way, for a repair."""
        votes = self.agreement * self.num_samples
        return np.asarray(np.log((votes + 0.5) / (self.num_samples - votes + 0.5)))

    def correct(
        self, gold: Iterable[Any], *, normalize: Normalize | None = None, same: Same | None = None
    ) -> Floats:
        """`(n,)` booleans: whether each majority answer is the gold one. Repeat your rules."""
        truths = _listed(gold, "gold")
        if len(truths) != len(self.answers):
            raise ValueError(f"gold must have {len(self.answers)} answers; got {len(truths)}")
        pairs = zip(truths, self.answers, strict=True)
        return np.array([_tally(list(pair), normalize, same)[0][1] == 2 for pair in pairs])


@entry
def self_consistency(
    answers: Iterable[Iterable[Any]],
    *,
    normalize: Normalize | None = None,
    same: Same | None = None,
) -> Consistency:
    """Take the majority of each question's sampled answers. A tie goes to the earliest.

    Args:
        answers: For each question, its samples' final answers, in any number. None or NaN marks a
            sample with no answer: it cannot win, and disagrees with every other.
        normalize: Maps an answer to the form in which it is compared, such as `str.casefold`, or to
            None if it holds no answer. By default answers are compared exactly.
        same: Says whether two normalised answers mean the same, where no one form exists. Each
            distinct answer joins the first group whose first answer it matches.

    Examples:
        >>> vote = self_consistency([["Paris", "paris", "Lyon", None]], normalize=str.casefold)
        >>> vote.answers, vote.agreement.tolist()
        (('Paris',), [0.5])
    """
    rows = []
    for index, question in enumerate(_listed(answers, "answers")):
        samples = _listed(question, f"the samples of question {index}")
        groups = _tally(samples, normalize, same)
        winner, votes = max(groups, key=lambda group: group[1])
        counts = [count for _, count in groups if count]
        shares = np.array(counts + [1] * (len(samples) - sum(counts))) / len(samples)
        rows.append((winner, votes / len(samples), entr(shares).sum(), len(counts), len(samples)))
    winners, *figures = zip(*rows, strict=True)
    return Consistency(winners, *map(np.array, figures))


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list; got a {type(values).__name__}")
    # Iterating over a data frame would give its columns.
    listed: list[Any] = as_cells(values).tolist() if hasattr(values, "__array__") else list(values)
    if not listed:
        raise ValueError(f"{name} must not be empty")
    return listed


def _tally(samples: list[Any], normalize: Normalize | None, same: Same | None) -> list[list[Any]]:
    """`[first answer, count]` for each group of equal answers, in order of appearance."""
    groups: dict[Hashable, list[Any]] = {}
    for answer, count in Counter(samples).items():
        form = normalize(answer) if normalize and not is_missing(answer) else answer
        if is_missing(form):
            continue
        if same and form not in groups:
            form = next((first for first in groups if same(first, form)), form)
        groups.setdefault(form, [answer, 0])[1] += count
    return list(groups.values()) or [[None, 0]]
