import numpy as np

from jaxprob._precision import high_word


def test_the_high_word_is_that_of_the_exact_product():
    words = np.random.default_rng(0).integers(2**32, size=200, dtype=np.uint32)
    words[:4] = 0, 1, 2**16 - 1, 2**32 - 1
    exact = words[:, None].astype(np.uint64) * words >> 32
    np.testing.assert_array_equal(high_word(words[:, None], words), exact)
