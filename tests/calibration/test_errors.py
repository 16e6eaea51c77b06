import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import norm

from jaxprob import calibration

RNG = np.random.default_rng(0)
PROBS, LABELS = softmax(RNG.normal(size=(60, 3)), axis=1), RNG.integers(0, 3, 60)
EVENT, HAPPENED = PROBS[:, 0], LABELS == 0
EVEN = np.arange(16) / 15


def by_bin(probs, outcomes, edges=EVEN):
    """Each filled bin's rows, frequency and mean forecast, by a plain loop."""
    lows = [-1, *edges[1:-1]]
    masks = [(probs > low) & (probs <= high) for low, high in zip(lows, edges[1:], strict=True)]
    return np.array([(m.sum(), outcomes[m].mean(), probs[m].mean()) for m in masks if m.any()]).T


def plain_ece(probs, outcomes, edges=EVEN):
    rows, frequencies, means = by_bin(probs, outcomes, edges)
    return rows @ np.abs(frequencies - means) / rows.sum()


@pytest.mark.parametrize(
    ("probs", "labels", "expected"),
    [
        pytest.param([0.95, 1], [1, 0], 0.475, id="one shares the last bin"),
        pytest.param([0, 0.05], [1, 0], 0.475, id="zero shares the first bin"),
        pytest.param([0.3, 0.7], [0, 0], 0.5, id="of the event"),
        pytest.param([[0.7, 0.3], [0.3, 0.7]], [0, 0], 0.2, id="of the top label"),
        pytest.param([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1]], [0, 1], 0.25, id="an unseen class"),
    ],
)
def test_worked_values(probs, labels, expected):
    assert calibration.ece(probs, labels, num_bins=10) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=60, max_size=60))
def test_values_on_edges_fall_in_the_lower_bin(rows):
    steps, outcomes = np.array(rows).T
    expected = plain_ece(steps / 30, outcomes)
    assert calibration.ece(steps / 30, outcomes) == pytest.approx(expected, abs=1e-6)


def test_binned_measures_match_plain_loops():
    rows, frequencies, means = by_bin(EVENT, HAPPENED)
    gaps = frequencies - means
    assert calibration.max_calibration_error(EVENT, HAPPENED) == pytest.approx(abs(gaps).max())
    squares = np.where(rows > 1, gaps**2 - frequencies * (1 - frequencies) / (rows - 1).clip(1), 0)
    expected = np.sqrt(rows @ squares / 60)
    assert calibration.debiased_ece(EVENT, HAPPENED) == pytest.approx(expected, rel=1e-4)
    classes = [plain_ece(PROBS[:, k], np.equal(LABELS, k)) for k in range(3)]
    np.testing.assert_allclose(calibration.classwise_ece(PROBS, LABELS), classes, rtol=1e-5)


def test_equal_mass_and_given_edges():
    quantiles = np.quantile(PROBS, EVEN, axis=0)
    classes = [plain_ece(PROBS[:, k], np.equal(LABELS, k), quantiles[:, k]) for k in range(3)]
    np.testing.assert_allclose(calibration.classwise_ece(PROBS, LABELS, bins="mass"), classes, 1e-5)
    expected = plain_ece(EVENT, HAPPENED, EVEN**3)
    assert calibration.ece(EVENT, HAPPENED, bins=EVEN**3) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("bins", ["width", "mass"])
def test_whole_weights_act_as_repeats_eagerly_and_compiled(bins):
    repeats = np.tile([0, 1, 2], 20)
    expected = calibration.ece(EVENT.repeat(repeats), HAPPENED.repeat(repeats), bins=bins).item()

    def weighted(probs, weights):
        return calibration.ece(probs, HAPPENED, bins=bins, weights=weights)

    assert weighted(EVENT, 1e-3 * repeats) == pytest.approx(expected, rel=1e-5)
    assert jax.jit(weighted)(EVENT, repeats) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_bins": 0}, "at least 1"),
        ({"bins": "quantile"}, "'width', 'mass'"),
        ({"bins": 10}, "num_bins"),
        ({"bins": [0, 0.5, 0.4, 1]}, "increase"),
        ({"bins": [0, 0.1]}, "between the first and last edge"),
    ],
)
def test_bad_bins_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        calibration.ece(EVENT, HAPPENED, **options)


def test_smooth_ece_matches_direct_integration_and_has_its_gradient():
    grid = (np.arange(1000)[:, None] + 0.5) / 1000

    def direct(probs):
        def error(width):
            kernel = sum(norm.pdf(grid, image, width) for image in (probs, -probs, 2 - probs))
            return np.abs(kernel @ (HAPPENED - probs)).mean() / 60

        return brentq(lambda width: error(width) - width, 0.01, 0.5)

    value, slope = jax.jit(
        jax.value_and_grad(lambda s: calibration.smooth_ece(s * EVENT, HAPPENED))
    )(1.0)
    assert value == pytest.approx(direct(EVENT), rel=1e-3)
    assert slope == pytest.approx((direct(1.01 * EVENT) - direct(0.99 * EVENT)) / 0.02, rel=0.05)


def test_the_brier_parts_are_murphys_when_bins_hold_one_value():
    probs = np.array([0.1, 0.5, 0.9])[LABELS[::-1]]
    rows, frequencies, means = by_bin(probs, HAPPENED)
    parts = calibration.brier_decomposition(probs, HAPPENED)
    assert parts.reliability == pytest.approx(rows @ (frequencies - means) ** 2 / 60, rel=1e-5)
    assert parts.uncertainty == pytest.approx(HAPPENED.var())
    assert parts.within_bins == pytest.approx(0, abs=1e-6)
    classes = calibration.brier_decomposition(PROBS, LABELS)
    assert classes.score == pytest.approx(np.square(PROBS - np.eye(3)[LABELS]).sum(axis=1).mean())


def test_a_bad_replicate_spoils_only_itself_and_good_ones_have_gradients():
    batch = np.stack([PROBS, 3 * PROBS])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda p: calibration.ece(p, LABELS))))(
        batch
    )
    assert values[0] == pytest.approx(plain_ece(PROBS.max(axis=1), PROBS.argmax(axis=1) == LABELS))
    assert np.isnan(values[1])
    np.testing.assert_allclose(np.abs(gradients[0]), np.eye(3)[PROBS.argmax(axis=1)] / 60, 1e-5)


PUBLISHED = {  # Percent in 10 bins, and where given, ECE and maximum error in 15.
    "resnet110_c10": (4.75, 0.047503518641, 0.295798957),
    "resnet110_c100": (18.48, 0.184804543945, 0.398817125),
    "densenet40_c10": (5.50, 0.055002704373, 0.333955179),
    "densenet40_c100": (21.16, 0.211562852757, 0.454003315),
    "resnet50_birds": (1.42, 0.023534982225, 0.272882421),
    "imagenet_efficientnet_b1": (10.00,),
    "imagenet_gluon_senet154": (5.06,),
    "imagenet_resnet34": (7.79,),
    "imagenet_densenet161": (5.64,),
    "imagenet_inception_v3": (1.63,),
    "imagenet_resnext101_32x8d": (8.07,),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_errors(name, shared_data):
    with np.load(shared_data("top1_confidence") / f"{name}.npz") as data:
        top = data["confidence"], data["pred"] == data["labels"]
    percent, *precise = PUBLISHED[name]
    assert 100 * calibration.ece(*top, num_bins=10) == pytest.approx(percent, abs=0.005)
    if precise:
        found = calibration.ece(*top), calibration.max_calibration_error(*top)
        np.testing.assert_allclose(found, precise, atol=2e-7)


@pytest.mark.parametrize(
    ("folder", "name", "expected"),
    [
        ("probs_netcal", "lenet-5-cifar-10", 0.1079),
        ("probs_netcal", "densenet-bc-100-cifar-100", 0.1422),
        ("probs_cleanlab", "imdb", 0.0404),
        ("probs_cleanlab", "20news", 0.2011),
    ],
)
def test_real_probabilities_are_accepted(folder, name, expected, shared_data):
    with np.load(shared_data(folder) / f"{name}.npz") as data:
        assert calibration.ece(data["probs"], data["labels"]) == pytest.approx(expected, abs=5e-5)
