import pytest

from jaxprob.evaluation import Columns, read_predictions


@pytest.fixture
def read(tmp_path):
    def read_texts(*texts, suffix="csv", **columns):
        paths = [tmp_path / f"model{i}.{suffix}" for i in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text.replace("|", "\n"))
        return read_predictions(paths, Columns(**columns))

    return read_texts
