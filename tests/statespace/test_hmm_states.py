import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxprob import likelihood
from jaxprob.statespace import hmm

NO_WAY_BACK = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])


def enumerate_paths(initial, transition, evidence):
    steps, states = evidence.shape
    probs = np.zeros((steps, states))
    for path in itertools.product(range(states), repeat=steps):
        prior = initial[path[0]] * transition[path[:-1], path[1:]].prod()
        probs[range(steps), path] += prior * np.exp(evidence[range(steps), path].sum())
    return probs / probs[0].sum(), np.log(probs[0].sum())


def random_model(seed, states=3, steps=5):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(states), states + 1)
    return rows[0], rows[1:], rng.normal(size=(steps, states))


@pytest.mark.parametrize(("states", "steps"), [(3, 5), (10, 3)])
def test_matches_the_sum_over_all_paths(dtype, states, steps):
    initial, transition, evidence = random_model(0, states, steps)
    probs, log_likelihood = enumerate_paths(initial, transition, evidence)
    smoothed, filtered = (f(initial, transition, evidence) for f in (hmm.smooth, hmm.filter))
    assert smoothed.probs.dtype == dtype
    np.testing.assert_allclose(smoothed.probs, probs, atol=1e-5)
    np.testing.assert_allclose(filtered.log_likelihood, log_likelihood, atol=1e-5)
    earlier, _ = enumerate_paths(initial, transition, evidence[:2])
    np.testing.assert_allclose(filtered.probs[1], earlier[1], atol=1e-5)


def test_a_surprising_reading_cannot_make_an_impossible_move():
    evidence = stats.norm.logpdf(np.array([[0], [20], [20]]), [0, 5, 20])
    result = hmm.filter([1, 0, 0], NO_WAY_BACK, evidence)
    assert result.log_likelihood == pytest.approx(-119.862, abs=1e-3)
    np.testing.assert_allclose(result.probs, np.eye(3), atol=1e-6)


def test_a_long_left_to_right_chain_never_loses_its_first_state():
    evidence = 8 * np.random.default_rng(1).normal(size=(2000, 3))
    evidence[1000:, 0] += 5
    alpha = np.array([0, -np.inf, -np.inf]) + evidence[0]
    for row in evidence[1:]:
        alpha = special.logsumexp(alpha[:, None], b=NO_WAY_BACK, axis=0) + row
    result = hmm.filter([1, 0, 0], NO_WAY_BACK, evidence)
    assert result.log_likelihood == pytest.approx(special.logsumexp(alpha), rel=1e-5)


def test_gaps_padding_and_resets():
    initial, transition, evidence = random_model(2)
    batch = np.stack([evidence] * 3)
    batch[0, 1], batch[1, 2:] = np.nan, np.nan
    resets = np.zeros((3, 5), bool)
    resets[2, 2] = True
    result = hmm.smooth(initial, transition, batch, resets=resets)
    gap, head, tail = (
        enumerate_paths(initial, transition, part)
        for part in (np.nan_to_num(batch[0]), evidence[:2], evidence[2:])
    )
    np.testing.assert_allclose(result.log_likelihood, [gap[1], head[1], head[1] + tail[1]], 1e-4)
    np.testing.assert_allclose(result.probs[2], np.vstack([head[0], tail[0]]), atol=1e-5)


def test_the_gradient_is_the_smoothed_state_even_with_gaps_and_zeros():
    evidence = jnp.asarray(random_model(3)[2]).at[3:].set(jnp.nan)

    def score(transition, evidence):
        return hmm.filter(jnp.array([1.0, 0, 0]), transition, evidence).log_likelihood

    by_transition, by_evidence = jax.jit(jax.grad(score, (0, 1)))(NO_WAY_BACK, evidence)
    assert np.isfinite(by_transition).all()
    smoothed = hmm.smooth([1, 0, 0], NO_WAY_BACK, evidence).probs
    np.testing.assert_allclose(by_evidence, smoothed.at[3:].set(0), atol=1e-5)


def test_bad_probabilities_raise_or_spoil_only_their_replicate(lower_for_accelerators):
    initial, transition, evidence = random_model(4)
    with pytest.raises(ValueError, match="transition's rows must be probabilities"):
        hmm.filter(initial, transition.T, evidence)
    pair = np.stack([transition, transition.T])
    batched = jax.vmap(lambda moves: hmm.filter(initial, moves, evidence).log_likelihood)
    assert np.isnan(batched(pair)).tolist() == [False, True]
    assert "while" in lower_for_accelerators(batched, pair)


@pytest.mark.parametrize("left_to_right", [False, True])
def test_viterbi_finds_the_best_of_all_paths_and_ignores_padding(left_to_right):
    initial, transition, _ = random_model(5)
    transition = NO_WAY_BACK if left_to_right else transition
    evidence = 2 * np.random.default_rng(6).normal(size=(3, 5, 3))
    evidence[0, 2], evidence[1, 3:] = np.nan, np.nan
    resets = np.arange(15).reshape(3, 5) == 12

    def best(part):
        def joint(path):
            prior = initial[path[0]] * transition[path[:-1], path[1:]].prod()
            return prior * np.exp(np.nansum(part[range(len(part)), path]))

        path = max(itertools.product(range(3), repeat=len(part)), key=joint)
        return list(path), np.log(joint(path))

    gap, short, head, tail = map(best, [evidence[0], evidence[1, :3], *np.split(evidence[2], [2])])
    found = hmm.viterbi(initial, transition, evidence, resets=resets)
    assert found.states.tolist() == [gap[0], [*short[0], -1, -1], head[0] + tail[0]]
    np.testing.assert_allclose(found.log_probability, [gap[1], short[1], head[1] + tail[1]], 1e-4)


def test_steps_repeat_the_batch_even_when_a_state_underflows():
    evidence = np.array([[0, 0, 0], [-300, 0, 0], [np.nan] * 3, [0, -900, -900], [0, 1, 2]])
    resets, state, total = np.arange(5) == 4, hmm.init([1, 0, 0]), 0
    batch = hmm.filter([1, 0, 0], NO_WAY_BACK, evidence, resets=resets)
    for now, reset, probs in zip(evidence, resets, batch.probs, strict=True):
        state, term = hmm.step([1, 0, 0], NO_WAY_BACK, state, now, reset=reset)
        np.testing.assert_allclose(state.probs, probs, atol=1e-6)
        total += float(term)
    assert total == pytest.approx(-300 + 3 * np.log(0.9), abs=1e-3)
    np.testing.assert_allclose(batch.last.probs, state.probs)


def test_samples_follow_the_forecast():
    resets = np.tile(np.arange(8) == 7, (4000, 1))
    paths = np.array(
        hmm.sample(jax.random.key(0), [1, 0, 0], NO_WAY_BACK, (4000, 8), resets=resets)
    )
    ahead = hmm.forecast(NO_WAY_BACK, [1, 0, 0], 6)
    np.testing.assert_allclose(ahead[-1], np.linalg.matrix_power(NO_WAY_BACK, 6)[0], rtol=1e-5)
    np.testing.assert_allclose(np.eye(3)[paths[:, 1:7]].mean(0), ahead, atol=0.025)
    assert set(np.diff(paths[:, :7]).ravel()) == {0, 1}
    assert not paths[:, 7].any()


@pytest.mark.parametrize(("states", "structure"), [(3, (0, 1)), (10, "dense")])
def test_the_fast_gradient_is_that_of_the_filter(states, structure):
    initial, transition, evidence = random_model(7, states, 12)
    transition = transition if structure == "dense" else NO_WAY_BACK
    evidence = evidence.reshape(2, 6, states)
    evidence[0, 4:] = np.nan
    resets = np.arange(12).reshape(2, 6) == 9

    def gradient(score):
        weighted = jax.grad(lambda *x: score(*x) @ jnp.array([2.0, -1.0]), (0, 1, 2))
        return jax.jit(weighted)(initial, transition, evidence)

    fast = gradient(lambda *x: hmm.log_likelihood(*x, resets=resets, structure=structure))
    taped = gradient(lambda *x: hmm.filter(*x, resets=resets).log_likelihood)
    for a, b in zip(fast, taped, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_an_impossible_series_has_no_states():
    initial, transition, evidence = random_model(0)
    evidence[2] = -np.inf
    seen = hmm.filter(initial, transition, evidence)
    assert seen.log_likelihood == -np.inf
    assert np.isnan(seen.probs).all()


@pytest.mark.parametrize(("states", "structure"), [(2, None), (3, "dense"), (9, "dense")])
def test_second_derivatives_match_those_of_a_plain_recursion(states, structure):
    rng = np.random.default_rng(0)
    readings, logits = rng.normal(size=(2, 7)), rng.normal(size=(states + 1, states))

    def parts(params):
        probs = jax.nn.softmax(params[0] * logits)
        return probs[0], probs[1:], -((readings[..., None] - params[1] * np.arange(states)) ** 2)

    def plain(params):
        belief, moves, evidence = parts(params)
        for now in evidence.swapaxes(0, 1):
            belief = (belief * jnp.exp(now)) @ moves
        return jnp.log(belief.sum(1))

    def ours(params):
        return hmm.log_likelihood(*parts(params), structure=structure)

    found, expected = (jax.jit(jax.hessian(f))(jnp.array([0.7, 0.4])) for f in (ours, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_a_chain_is_fitted_by_maximum_likelihood_with_standard_errors():
    readings = 2.0 * np.repeat([0, 1] * 5, 40) + np.random.default_rng(0).normal(size=400)

    def log_likelihood(params, y):
        stay = jax.nn.sigmoid(params[2])
        moves = jnp.array([[stay, 1 - stay], [1 - stay, stay]])
        return hmm.log_likelihood([0.5, 0.5], moves, -((y[:, None] - params[:2]) ** 2) / 2)

    fitted = likelihood.fit(log_likelihood, [0.5, 1.5, 2.0], readings)
    assert fitted.converged
    np.testing.assert_allclose(fitted.params[:2], [0, 2], atol=0.2)
    np.testing.assert_allclose(fitted.std_errors[:2], 200**-0.5, rtol=0.1)
