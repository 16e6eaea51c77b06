import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from benchmarks.deep.language import held_out_scores, load
from jaxprob import calibration, deep


def test_votes_of_any_size_with_ties_and_missing_answers():
    vote = deep.self_consistency([["b", "a", "a", "b"], [None, np.nan, pd.NA, "c"], [None], [3]])
    assert vote.answers == ("b", "c", None, 3)
    np.testing.assert_allclose(vote.agreement, [0.5, 0.25, 0, 1])
    np.testing.assert_allclose(vote.entropy, np.log([2, 4, 1, 1]))
    assert vote.num_distinct.tolist() == [2, 1, 0, 1]
    assert vote.correct(["a", "c", None, 3]).tolist() == [False, True, False, True]


def test_the_callers_rule_decides_what_is_equal():
    rule = {"normalize": float, "same": lambda a, b: abs(a - b) < 0.01}
    vote = deep.self_consistency([["2", "2", "0.333", ".3333", "0.33"]], **rule)
    assert (vote.answers, vote.agreement[0]) == (("0.333",), 0.6)
    assert vote.correct([1 / 3], **rule)[0]


def test_a_frame_has_a_question_in_each_row_and_a_flat_list_is_refused():
    frame = pd.DataFrame({"first": ["a", "b"], "second": ["a", "c"]})
    assert deep.self_consistency(frame).agreement.tolist() == [1, 0.5]
    with pytest.raises(TypeError, match="question 0 must be a list"):
        deep.self_consistency(["yes", "no"])


def test_published_samples_and_their_repair(shared_data):
    answers, gold = load(shared_data("llm_self_consistency"))
    vote = deep.self_consistency(answers)
    singles = [
        deep.self_consistency(column[:, None]).correct(gold) for column in np.array(answers).T
    ]
    assert np.mean(singles) == pytest.approx(0.8036, abs=1e-4)
    assert vote.correct(gold).mean() == 0.83
    (before, *_), (after, *_) = held_out_scores(vote, vote.correct(gold), seed=0)
    assert after < before


def test_token_scores_match_scipy_and_ignore_padding():
    rng = np.random.default_rng(0)
    logits, tokens = rng.integers(0, 4, (8, 20, 6)).astype(float), rng.integers(0, 6, (8, 20))
    mask, probs = rng.uniform(size=(8, 20)) < 0.8, special.softmax(logits, axis=2)
    padded = np.where(mask[..., None], logits, np.nan), np.where(mask, tokens, -100)
    scores = deep.token_scores(*padded, mask=mask)
    own = np.take_along_axis(probs, tokens[..., None], 2)[..., 0]
    np.testing.assert_allclose(scores.log_probs, np.log(own) * mask, atol=1e-5)
    np.testing.assert_allclose(scores.entropy, stats.entropy(probs, axis=2) * mask, atol=1e-5)
    np.testing.assert_array_equal(scores.correct, (logits.argmax(axis=2) == tokens) & mask)
    expected = float(calibration.ece(probs[mask], tokens[mask]))
    assert scores.reliability_curve().ece == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="mask out padding"):
        deep.token_scores(*padded)


@pytest.mark.parametrize(("reduce", "expected"), [("product", 0.09), ("mean", 0.3), ("min", 0.1)])
def test_answer_confidence(reduce, expected):
    logs = np.log([[0.9, 0.1, np.nan]])
    assert deep.answer_confidence(logs, mask=[[1, 1, 0]], reduce=reduce)[0] == pytest.approx(
        expected
    )
    with pytest.raises(ValueError, match="at most 0"):
        deep.answer_confidence([0.9, 0.1], reduce=reduce)


def test_choices_are_renormalised():
    np.testing.assert_allclose(deep.choice_probs([[-900, -900, -np.inf]]), [[0.5, 0.5, 0]])
    with pytest.raises(ValueError, match="finite option"):
        deep.choice_probs([[-np.inf, -np.inf]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I am 85 % sure.", 0.85),
        ("The answer is 12%. CONFIDENCE: 0.9.", 0.9),
        ("90% confidence", 0.9),
        ("Confidence: 7 out of 10", 0.7),
        ("99,5 per cent", 0.995),
        (".5", 0.5),
        ("0", 0),
        ("1.0", 1),
        (0.25, 0.25),
        *(
            (text, np.nan)
            for text in (
                "1",
                "85",
                "150%",
                "70-80%",
                "70 to 80%",
                "60% or 70%",
                "-0.5",
                "1/0",
                "",
                None,
            )
        ),
        ("Answer: 0.5. Confidence: high", np.nan),
        ("Answer: 0.5. Confidence: 8", np.nan),
    ],
)
def test_stated_confidence_is_read_or_left_missing(text, expected):
    np.testing.assert_allclose(deep.parse_confidence([text]), [expected])


def test_stated_against_measured_confidence():
    stated, correct = [0.9] * 4 + [0.6] * 2 + [np.nan], [1, 1, 1, 0, 0, 0, 1]
    with pytest.raises(ValueError, match=r"skip_missing.*row 6"):
        deep.confidence_report(stated, correct)
    report = deep.confidence_report(stated, correct, skip_missing=True)
    figures = report.accuracy, report.overconfidence, report.ece, report.auroc, report.num_missing
    assert figures == pytest.approx((0.5, 0.3, 0.3, 5 / 6, 1))
    with pytest.raises(ValueError, match="percentages"):
        deep.confidence_report([90, 60], [1, 0])
