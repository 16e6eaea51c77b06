"""A language model's confidence: in its tokens, in its answers, and as it states it."""

import re
from collections.abc import Iterable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob import calibration
from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    Floats,
    as_array,
    as_floats,
    is_missing,
    nan_unless,
    require,
    require_codes,
    same_shape,
)
from jaxprob._blocks import by_blocks, on_device
from jaxprob._entry import entry
from jaxprob._record import Record
from jaxprob._weights import on_host
from jaxprob.deep.detection import ood_detection

_ROUNDING = 1e-3
_NUMBER = r"\d*[.,]?\d+"
_LABEL = re.compile(r"(?:confidence|probability)[\w ()*\"'%-]{0,20}[:=]", re.IGNORECASE)
_RANGE = re.compile(r"\d\s*%?\s*(?:[-\u2013]|to|or|and)\s*\.?\d")
_STATED = re.compile(
    rf"(?<![\w.,-])({_NUMBER})\s*(?:(%|per\s?cent)|(?:/|out of|in)\s*({_NUMBER}))?(?!\w|[.,]\d)",
    re.IGNORECASE,
)


class TokenScores(Record):
    """Figures for each position, shaped like the tokens. Masked positions hold zeros.

    Attributes:
        log_probs: Of the token that came.
        confidence: The probability of the likeliest token.
        correct: Whether that token came.
        entropy: Of the whole distribution, in nats.
        mask: True where a position counts.
    """

    log_probs: Array
    confidence: Array
    correct: Array
    entropy: Array
    mask: Array

    def reliability_curve(self, num_bins: int = 15) -> calibration.ReliabilityCurve:
        """Top-token calibration. Tokens of one text are not independent, so bands are too tight."""
        events = self.confidence.ravel(), self.correct.ravel()
        curve = calibration.reliability_curve(*events, num_bins, weights=self.mask.ravel())
        return curve.replace(top_label=True)


@entry
def token_scores(
    logits: ArrayLike, tokens: ArrayLike, *, mask: ArrayLike | None = None
) -> TokenScores:
    """Reduce `(..., vocabulary)` logits to a few figures a position, a block of rows at a time.

    Args:
        logits: At each position, the prediction *of* that position's token. For a causal model,
            pass `logits[:, :-1]` with `tokens[:, 1:]`.
        tokens: `(...)` token numbers.
        mask: `(...)`, false for padding and prompts, whose logits and tokens may hold anything.
    """
    table, ids = as_floats(logits, "logits"), on_host(as_array(tokens, "tokens"))
    if table.ndim < 2 or table.shape[:-1] != ids.shape or not table.size:
        raise ValueError(f"logits must be tokens' {ids.shape} by a vocabulary; got {table.shape}")
    keep = _check_mask(mask, ids)
    ids = ids * keep
    ok = require_codes(ids, "tokens (mask out padding)", table.shape[-1])
    scores: TokenScores = _token_scores(on_device(table), ids.astype(np.int32), keep)
    ok &= require(~jnp.isnan(scores.entropy), "logits must not be NaN, nor all infinite")
    return nan_unless(ok, scores)


@jax.jit
def _token_scores(logits: Array, tokens: Array, mask: Array) -> TokenScores:
    def summarise(rows: Array, ids: Array) -> tuple[Array, ...]:
        gaps = rows - rows.max(axis=1, keepdims=True)
        odds, own = jnp.exp(gaps), jnp.take_along_axis(gaps, ids[:, None], axis=1)[:, 0]
        total = odds.sum(axis=1)
        entropy = jnp.log(total) - (odds * jnp.maximum(gaps, -1e30)).sum(axis=1) / total
        # As in argmax, an earlier token wins a tie.
        beaten = ((gaps == 0) & (jnp.arange(rows.shape[1]) < ids[:, None])).any(axis=1)
        return own - jnp.log(total), 1 / total, (own == 0) & ~beaten, entropy

    figures = by_blocks(summarise, logits.reshape(tokens.size, -1), tokens.ravel())
    kept = (jnp.where(mask, f.reshape(mask.shape), f.dtype.type(0)) for f in figures)
    return TokenScores(*kept, mask)  # type: ignore[call-arg]


@entry
def answer_confidence(
    log_probs: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    reduce: Literal["product", "mean", "min"] = "product",
) -> Array:
    """One probability for each answer, from its tokens' `(..., length)` log probabilities.

    "product" is the probability of the exact text, "mean" its geometric mean for each token, and
    "min" that of the weakest token. Only the first is a probability of anything: repair the others
    with `calibration.fit` before you read them as one.

    Examples:
        >>> print(f"{answer_confidence(np.log([0.5, 0.8])):.2f}")
        0.40
    """
    logs = on_host(as_floats(log_probs, "log_probs"))
    if reduce not in ("product", "mean", "min") or logs.ndim == 0:
        raise ValueError(
            f'need (..., length) values and "product", "mean" or "min"; got {reduce!r}'
        )
    keep = _check_mask(mask, logs)
    ok = require((logs <= _ROUNDING) | ~keep, "log_probs must be at most 0, not NaN or logits")
    ok &= require(keep.any(axis=-1), "every answer needs a token")
    kept = jnp.where(keep, jnp.minimum(logs, 0), 0)
    total = kept.min(axis=-1) if reduce == "min" else kept.sum(axis=-1)
    return nan_unless(ok, jnp.exp(total / keep.sum(axis=-1) if reduce == "mean" else total))


@entry
def choice_probs(log_probs: ArrayLike) -> Array:
    """Renormalise the `(n, choices)` log probabilities or logits of a multiple choice's options.

    Give minus infinity for an option that an API left out of its likeliest tokens.
    """
    logs = as_floats(log_probs, "log_probs", ndim=2)
    probs = jax.nn.softmax(logs)
    return nan_unless(
        require(~jnp.isnan(probs), "each row needs a finite option, and no NaN"), probs
    )


def parse_confidence(texts: Iterable[str | None]) -> Floats:
    """Read the confidence that each text states, or NaN where it is absent or ambiguous.

    It reads percentages, fractions such as "8/10" and "8 out of 10", and decimals from 0 to 1. If
    the text has a label such as "Confidence:" or "probability =", only what follows the last one is
    read. A range is ambiguous, and so is a bare whole number above 0, whose scale is unknown.

    Examples:
        >>> parse_confidence(["Answer: 42. Confidence: 85%", "0,7", "9/10", "8", "sure"]).tolist()
        [0.85, 0.7, 0.9, nan, nan]
    """
    if isinstance(texts, str):
        raise TypeError("texts must be a list of strings; got one string")
    return np.array([np.nan if is_missing(text) else _stated(str(text)) for text in texts])


def _stated(text: str) -> float:
    text = _LABEL.split(text)[-1]
    if _RANGE.search(text):
        return np.nan
    values = set()
    for number, percent, scale in _STATED.findall(text):
        top, bottom = (float(part.replace(",", ".")) for part in (number, scale or "1"))
        if percent or scale or top == 0 or (top <= 1 and not number.isdigit()):
            values.add(top / (100 if percent else bottom or np.nan))
    return values.pop() if len(values) == 1 and max(values) <= 1 else np.nan


class ConfidenceReport(Record):
    """Confidence in answers, against how often they were right.

    Attributes:
        accuracy: The share of answers that were right.
        mean_confidence: What the model expected that share to be.
        overconfidence: The second less the first.
        ece: The expected calibration error.
        brier: The mean squared error of the confidence.
        auroc: The chance that a right answer had more confidence than a wrong one, or NaN.
        num_missing: Answers with no confidence, which all other figures leave out.
        curve: Measured accuracy, with its band, at each level of confidence.
    """

    accuracy: float
    mean_confidence: float
    overconfidence: float
    ece: float
    brier: float
    auroc: float
    num_missing: int
    curve: calibration.ReliabilityCurve


@entry
def confidence_report(
    confidence: ArrayLike, correct: ArrayLike, *, num_bins: int = 15, skip_missing: bool = False
) -> ConfidenceReport:
    """Compare `(n,)` confidences of any origin with whether the answers were right, on the host.

    NaN, as `parse_confidence` gives, is an error unless `skip_missing` is set.
    """
    stated = np.asarray(as_floats(confidence, "confidence", ndim=1, gaps=True))
    right = np.asarray(as_floats(correct, "correct", ndim=1))
    same_shape(confidence=stated, correct=right)
    known = ~np.isnan(stated)
    require(known | skip_missing, "confidence is missing; pass skip_missing=True to leave it out")
    in_range = ~known | (np.abs(stated - 0.5) <= 0.5 + _ROUNDING)
    require(in_range, "confidence must be from 0 to 1; divide percentages by 100")
    require((right == 0) | (right == 1), "correct must be true or false")
    stated, right = stated[known], right[known] == 1
    curve = calibration.reliability_curve(stated, right, num_bins)
    both = right.any() and not right.all()
    auroc = ood_detection(stated[~right], stated[right]).auroc if both else np.nan
    accuracy, mean, brier = right.mean(), stated.mean(), calibration.brier_score(stated, right)
    means = float(accuracy), float(mean), float(mean - accuracy)
    scores = float(curve.ece), float(brier), float(auroc)
    return ConfidenceReport(*means, *scores, int((~known).sum()), curve)


def _check_mask(mask: ArrayLike | None, like: AnyArray) -> AnyArray:
    keep = np.ones(like.shape, bool) if mask is None else on_host(as_array(mask, "mask"))
    same_shape(mask=keep, tokens=like)
    require((keep == 0) | (keep == 1), "mask must be true or false")
    return keep.astype(bool)
