import numpy as np
import polars as pl
import pytest

from jaxprob.evaluation import read_predictions
from jaxprob.tables import InputError

PROBS = np.array([[0.7, 0.2, 0.1], [0.25, 0.25, 0.5]])


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("label,prob|1,0.9|0,0.25", {}),
        ("My results||Y True;Probability|TRUE;0,9||False;0,25", {}),
        ("target,p,price|1.0,0.9,3|0.0,0.25,4", {}),
        ("outcome,p_fail|Fail,0.9|ok,0.25", {}),
        ("label,logit|yes,2.1972246|no,-1.0986123", {}),
        ("mail,score|spam,0.9|ham,0.25", {"label": "mail", "probs": ["score"], "positive": "Spam"}),
        ("label,pred,confidence|cat,Cat,0.9|dog,cat,0.25", {}),
        ("correct,confidence|1,0.9|0,0.25", {}),
        ("y_true,y_score|1,0.9|0,0.25", {}),
        ("y_true,y_pred,y_score|1,1,2.1972246|0,0,-1.0986123", {}),
        ("y_true,y_pred|1,0.9|0,0.25", {}),
    ],
)
def test_an_event_as_people_write_it(read, text, columns):
    (model,) = read(text, **columns)
    np.testing.assert_allclose(model.probs, [0.9, 0.25], rtol=1e-6)
    assert (model.labels.tolist(), model.top_only) == ([1, 0], "confidence" in text)


@pytest.mark.parametrize(
    "text",
    [
        "prob_z,prob_b,prob_c,label|0.1,0.7,0.2,B|0.5,0.25,0.25,z",
        "p1,p2,p10,y|0.7,0.2,0.1,1|0.25,0.25,0.5,10.0",
        "label,ant,Bee,cow,size|ant,0.7,0.2,0.1,3|cow,0.25,0.25,0.5,4",
        "y,prob_0,prob_1,prob_2,std|0,0.7,0.2,0.1,3|2,0.25,0.25,0.5,4",
        "y,0,1,2|0,0.7,0.2,0.1|2,0.25,0.25,0.5",
        "y,a_prob,b_prob,c_prob|a,0.7,0.2,0.1|c,0.25,0.25,0.5",
        "y,y_score_0,y_score_1,y_score_2|0,0.7,0.2,0.1|2,0.25,0.25,0.5",
        "P(A),P(B),P(C),y|0.7,0.2,0.1,a|0.25,0.25,0.5,c",
    ],
)
def test_labels_find_their_column_by_name(read, text):
    (model,) = read(text)
    assert (model.probs.tolist(), model.labels.tolist()) == (PROBS.tolist(), [0, 2])


def test_npz_and_parquet_vectors(tmp_path):
    np.savez(tmp_path / "a.npz", test_logits=np.log(PROBS), test_labels=[0, 2], val_labels=[1])
    pl.DataFrame({"probs": PROBS.tolist(), "label": [0, 2]}).write_parquet(tmp_path / "b.parquet")
    a, b = read_predictions([tmp_path / "a.npz", tmp_path / "b.parquet"])
    np.testing.assert_allclose([a.probs, b.probs], [PROBS, PROBS])
    assert (a.name, b.name, b.labels.tolist()) == ("a", "b", [0, 2])


def test_rows_are_matched_by_id_and_columns_can_be_models(read):
    texts = "id,y,a,b,w|x,1,0.1,0.2,3|z,1,0.3,0.4,1", "id,y,a,b|z,1,0.5,0.6|x,1,0.7,0.8"
    models = read(*texts, probs=["a", "b"], weight="w")
    assert [model.probs[0] for model in models] == [0.1, 0.2, 0.7, 0.8]
    assert (models[3].name, models[3].weights.tolist()) == ("model1: b", [3, 1])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["label,prob|1,0.5|0,"], "row 3: prob is missing"),
        (["label,prob|1,0.5|,0.5"], "row 3: label is empty"),
        (["label,prob|1,0.5|0,high"], "row 3: prob 'high' is not a number"),
        (["label,prob|1,0.5|0,-2.5"], "row 3.*not a probability.*--logit"),
        (["label,prob|1,0.5|2,0.5"], "row 3.*--positive"),
        (["label,p0,p1,p2|1,0.5,0.5,0|0,0.5,0.2,0"], "row 3.*sum to 1"),
        (["label,p0,p1,p2|1,0.5,0.5,0|3,0.5,0.5,0"], "row 3: label '3' has no column"),
        (["label,score|1,0.5"], "--prob or --logit; its columns are label, score"),
        (["answer,prob|1,0.5"], "--label"),
        (["label,prob"], "no rows"),
        (["y,p|1,0.5|0,0.5", "y,p|1,0.5"], "same rows"),
        (["y,p|1,0.5|0,0.5", "y,p|0,0.5|1,0.5"], "model1.csv, row 2.*differs from"),
        (["id,y,p|a,1,0.5|b,0,0.5", "id,y,p|a,1,0.5|c,0,0.5"], "'c' is not in"),
        (["id,y,p|a,1,0.5|a,0,0.5", "id,y,p|a,1,0.5|c,0,0.5"], "is repeated|is not in"),
    ],
)
def test_bad_files_name_the_row_and_cause(read, texts, message):
    with pytest.raises(InputError, match=message):
        read(*texts)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": np.array([{}, {}]), "probs": PROBS}, "plain arrays"),
        ({"labels": [0, 1, 2], "probs": PROBS}, r"probs \(2, 3\)"),
        ({"answers": [0, 1], "probs": PROBS}, "--label"),
    ],
)
def test_bad_archives_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_predictions([tmp_path / "bad.npz"])


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("true_label,label,prob|1,1,0.9|1,0,0.2", "label and true_label", {"label": "true_label"}),
        ("label,prob,logit|1,0.9,-3|1,0.2,3", "prob and logit", {"probs": ["prob"]}),
        ("label,prob,prob_raw|1,0.9,0.5|1,0.2,0.5", "prob_raw and prob", {"probs": ["prob"]}),
        ("y_true,y_pred,prob|1,0.4,0.9|1,0.6,0.2", "prob and y_pred", {"probs": ["prob"]}),
        ("y_true,y_pred,p|0,0,0.9|1,1,0.7|1,0,0.6", "--confidence p", {"confidence": "p"}),
        ("label,correct,p|0,1,0.9|1,1,0.7|1,0,0.6", "--confidence p", {"confidence": "p"}),
    ],
)
def test_rival_columns_are_named_and_never_picked_among(read, text, message, remedy):
    with pytest.raises(InputError, match=message):
        read(text)
    (model,) = read(text, **remedy)
    assert (model.probs[0], model.labels[:2].tolist()) == (0.9, [1, 1])
    assert model.top_only == ("confidence" in remedy)


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("label,logit,p_value|1,2.1972246,0.01|0,-1.0986123,0.7", "label, logits from logit"),
        ("label,y,prob,logit|1,1,0.9,2.197|0,0,0.25,-1.099", "label, probabilities from prob"),
        ("y,pred,p,confidence|1,1,0.9,0.9|0,0,0.25,0.75", "y, probabilities from p"),
        ("y_true,y_pred,p|1,1,0.9|0,1,0.25", "y_true, probabilities from p"),
    ],
)
def test_columns_that_agree_are_no_rivals_and_those_used_are_said(read, text, used):
    (model,) = read(text)
    np.testing.assert_allclose(model.probs, [0.9, 0.25], rtol=1e-6)
    assert model.origin == (f"model0: outcomes from {used}.",)


@pytest.mark.parametrize("name", ["question_id", "itemId", "question"])
def test_shuffled_rows_are_paired_by_any_id(read, name):
    header = f"{name},run_id,correct,confidence|"
    _, model = read(header + "aa,1,1,0.9|bb,1,0,0.8", header + "bb,2,1,0.7|aa,2,0,0.6")
    assert (model.probs.tolist(), model.origin[1]) == ([0.6, 0.7], f"Rows were paired by {name}.")


def test_ids_that_disagree_are_refused_and_none_is_said(read):
    with pytest.raises(InputError, match="id and item_id pair the rows differently"):
        read("id,item_id,y,p|0,a,1,0.9|1,b,1,0.8", "id,item_id,y,p|0,b,1,0.7|1,a,1,0.6")
    assert "by their order" in read("y,p|1,0.9", "y,p|1,0.8")[0].origin[1]
