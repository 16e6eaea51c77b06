import pytest

from jaxprob import tables


def test_a_dot_before_three_digits_is_refused_among_both_decimal_marks(tmp_path):
    (path := tmp_path / "mixed.csv").write_text("x;y\n2,5;1\n3.25;2\n1.100;3\n")
    with pytest.raises(tables.InputError, match="could be read two ways"):
        tables.numbers(tables.read(path), ["x"])
