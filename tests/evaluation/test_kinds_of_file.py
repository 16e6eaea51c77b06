import numpy as np
import polars as pl
import pytest

from jaxprob.evaluation import Labels, Regression, read_predictions
from jaxprob.tables import InputError


@pytest.mark.parametrize(
    ("text", "columns", "kind"),
    [
        ("y_true,y_pred|1.5,2|3,4", {}, Regression),
        ("Y True;Y Pred|1,5;2|3;4", {}, Regression),
        ("y_true,y_pred|1,2.5|0,-1", {}, Regression),
        ("actual,forecast|" + "|".join(f"{3 * i},{3 * i + 1}" for i in range(30)), {}, Regression),
        ("y_true,y_pred|1,2|2,2|1,1", {"kind": "numbers"}, Regression),
        ("y_true,y_pred|1,2|2,2|1,1", {}, Labels),
        ("y_true,y_pred|" + "|".join(f"{i},{i + i % 2}" for i in range(300)), {}, Labels),
        ("label,prediction|Cat,cat|dog,cat", {}, Labels),
    ],
)
def test_labels_are_told_from_numbers(read, text, columns, kind):
    (model,) = read(text, **columns)
    assert type(model) is kind


@pytest.mark.parametrize(
    ("header", "columns", "quantiles"),
    [
        ("q05,q95", {}, {0.05: 1, 0.95: 4}),
        ("p10,p90", {}, {0.1: 1, 0.9: 4}),
        ("Quantile 0.025,q975", {}, {0.025: 1, 0.975: 4}),
        ("0.1,0.9", {}, {0.1: 1, 0.9: 4}),
        ("lower_80,upper_80", {}, {0.1: 1, 0.9: 4}),
        ("yhat_lower,yhat_upper", {"coverage": 0.5}, {0.25: 1, 0.75: 4}),
        ("a,b", {"lower": "a", "upper": "b", "coverage": 0.5}, {0.25: 1, 0.75: 4}),
    ],
)
def test_quantiles_and_intervals_as_people_name_them(read, header, columns, quantiles):
    (model,) = read(f"y,{header}|2,1,4|3,1,4", **columns)
    assert {round(p, 9): x[0] for p, x in model.quantiles.items()} == quantiles


def test_normals_and_several_models_in_a_file(read):
    assert read("y_true,mean,variance|1.5,2,9|3,4,16")[0].std.tolist() == [3, 4]
    a, b = read("y,a,a_std,b,b_lower,b_upper|1.5,1,2,3,0,5|2,1,2,3,0,5", preds=["a", "b"])
    assert (a.std[0], a.interval, b.std, b.interval[1][0]) == (2, None, None, 5)
    assert "give its --coverage" in b.origin[0]


def test_samples_of_an_item_are_gathered_and_items_are_paired(read):
    a, b = read(
        "question_id,sample,correct|q1,0,TRUE|q2,0,false|q1,1,false",
        "correct,Question ID|pass,q2|fail,q1",
    )
    np.testing.assert_array_equal(a.scores, [[1, 0], [0, np.nan]])
    assert b.scores.tolist() == [[0], [1]]
    assert "1 to 2 samples" in a.origin[0]


@pytest.mark.parametrize(
    "text",
    [
        "question_id,model,correct|1,a,1|2,a,0|2,b,1|1,b,0",
        "item,a,b|1,1,0|2,0,1",
        "model,prompt,answer,score|a,x,7,1|b,y,8,1|a,y,9,0|b,x,3,0",
    ],
)
def test_long_and_wide_files_of_several_models(read, text):
    a, b = read(text)
    assert (a.name[-1], a.scores.tolist(), b.scores.tolist()) == ("a", [[1], [0]], [[0], [1]])


def test_a_column_called_model_that_describes_the_rows_splits_nothing(read):
    (model,) = read("id,model,label,prob|1,a,1,0.9|2,a,0,0.1|3,b,1,0.8|4,b,0,0.3")
    assert len(model.labels) == 4


def test_an_item_under_several_slices_is_one_cluster(read):
    (model,) = read("item,judge,score|1,x,7|1,y,8|2,x,3|2,y,4|2,y,6", by="judge")
    assert np.nanmean(model.scores, 1).tolist() == [7, 8, 3, 5]
    assert (model.slices.tolist(), model.clusters.tolist()) == (list("xyxy"), [1, 1, 2, 2])


def test_repeated_questions_are_clusters_and_other_ids_are_pointed_out(read):
    (model,) = read("question_id,correct,confidence|a,1,0.9|a,0,0.8|b,1,0.7")
    assert model.clusters.tolist() == [1, 1, 2]
    (model,) = read("patient_id,y,p|a,1,0.9|a,0,0.8|b,1,0.7")
    assert (model.clusters, "patient_id" in model.origin[1]) == (None, True)


def test_json_lines(read):
    (model,) = read(
        '{"label": "cat", "probs": {"cat": 0.7, "dog": 0.3}, "tokens": ["a"]}||'
        '{"probs": {"dog": 1, "cat": 0}, "label": "dog"}',
        suffix="jsonl",
    )
    assert (model.probs.tolist(), model.labels.tolist()) == ([[0.7, 0.3], [0, 1]], [0, 1])
    (model,) = read(
        '{"id": 1, "correct": [true, false]}|{"id": "b", "correct": [1]}', suffix="jsonl"
    )
    np.testing.assert_array_equal(model.scores, [[1, 0], [1, np.nan]])
    (model,) = read('[{"y_true": 1.5, "y_pred": 1e-7}, {"y_true": 2, "y_pred": 3}]', suffix="json")
    assert model.mean.tolist() == [1e-7, 3]


def test_stored_types_need_no_text(tmp_path):
    frame = pl.DataFrame({"question_id": [2, 1, 2], "correct": [True, False, False]})
    frame.write_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "b.npz", question_id=[1, 2], correct=[True, False])
    a, b = read_predictions([tmp_path / "a.parquet", tmp_path / "b.npz"])
    assert (np.nanmean(a.scores, 1).tolist(), b.scores.tolist()) == ([0.5, 0], [[0], [1]])


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["y_true,y_pred|1.5,2|2,"], {}, "row 3: y_pred is missing"),
        (["y_true,y_pred|1.5,2|2,inf"], {}, "row 3.*must be finite"),
        (["y_true,y_pred|1.5,2|n/a,2.5"], {}, "row 3.*not a number"),
        (["y_true,y_pred|1.5,2|2.5,oops"], {}, "row 3.*not a number"),
        (["y_true,y_pred,std|1.5,2,1|2,2,0"], {}, "row 3.*must be positive"),
        (["y,lower,upper|1.5,1,2|2,3,2"], {}, "row 3.*is above upper"),
        (["y,y_pred,lower|1.5,1,2|2,3,2"], {}, "do not pair"),
        (["y,pred,y_pred|1.5,1,2|2,3,2"], {}, "pred and y_pred could each be"),
        (["y,y_pred|1.5,1|2,3", "y,y_pred|2,1|1.5,3"], {}, "row 2.*differs from"),
        (["label,pred|cat,0|dog,1"], {}, "no pred, such as '0', is among the outcomes"),
        (["item,correct|1,1|2,"], {}, "row 3: correct is empty"),
        (["item,correct|1,1|2,maybe"], {}, "row 3.*'maybe' is not a number"),
        (["item,correct|1,1|2,1|Total,2"], {}, "row 4: item 'Total' is no item"),
        (["item,model,correct|1,a,1|1,b,1|2,a,0|2,,1"], {}, "row 5: model is empty"),
        (["y_true,y_pred|kg,kg|1.5,2.5|2.5,3"], {}, "row 2.*'kg' is not a number"),
        (["item,correct|1,1|,0"], {}, "row 3: item is empty"),
        (["item,correct,score|1,1,3|2,0,4"], {}, "correct and score could each be"),
        (["item,correct|1,1|2,0", "item,correct|1,1|3,0"], {}, "'3' is not in"),
        (["item,correct|1,1|2,0"], {"by": "topic"}, "no column 'topic'"),
        (["item,w,correct|1,1,1|1,2,0"], {"weight": "w"}, "row 3.*differs from this item's"),
        (['{"y": 1, "p": 0.5}||{"y": 1,'], {"suffix": "jsonl"}, "line 3 is not JSON"),
        (['{"y": 1, "p": 0.5}||{"y": 1}'], {"suffix": "jsonl"}, "row 3: p is missing"),
        (["3"], {"suffix": "jsonl"}, "row 1: expected an object"),
    ],
)
def test_bad_files_name_the_row_and_cause(read, texts, options, message):
    with pytest.raises(InputError, match=message):
        read(*texts, **options)
