import pytest

from benchmarks import differential


@pytest.mark.parametrize("kind", differential.KINDS)
def test_ill_conditioned_models_match_exact_arithmetic(kind):
    for seed in range(40):
        errors = differential.KINDS[kind](seed)
        assert all(error < 0.02 for error in errors.values()), (seed, errors)
