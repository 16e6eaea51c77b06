from pathlib import Path

import numpy as np
import pytest

from jaxprob import storage
from tests.stored.results import USES


@pytest.fixture(scope="module")
def stored():
    return storage.load(Path(__file__).with_name("results-0.1.0.npz"))


@pytest.mark.parametrize("name", USES)
def test_a_result_of_the_first_release_opens_and_answers_as_it_did(name, stored):
    fitted, expected = stored[name]
    for copy in (fitted, storage.loads(storage.dumps(fitted))):
        np.testing.assert_allclose(USES[name](copy), expected, rtol=1e-4, atol=1e-6)
