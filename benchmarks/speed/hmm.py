"""Hidden Markov models with three states and two Gaussian sensors."""

import numpy as np

from benchmarks.harness import best_time
from benchmarks.speed.job import Job, peer

MEANS = np.array([[0.0, 0.0], [1.5, 1.0], [3.0, 2.5]], np.float32)
INITIAL, TRANSITION = np.ones(3) / 3, 0.01 + 0.97 * np.eye(3)
USUAL = 200, 8760
SHORT, LONG = 2, 22


def ours():
    from jaxprob.statespace import hmm

    return hmm.HMM(INITIAL, TRANSITION, hmm.Gaussian(MEANS, np.ones_like(MEANS)))


def with_hmmlearn(readings, means=MEANS, **options):
    from hmmlearn.hmm import GaussianHMM

    # Scaling is three times as fast as its default.
    model = GaussianHMM(3, init_params="", implementation="scaling", **options)
    model.startprob_, model.transmat_, model.n_features = INITIAL, TRANSITION, 2
    model.means_, model.covars_ = means.astype(float), np.ones((3, 2))
    return model, readings.reshape(-1, 2).astype(float), [readings.shape[1]] * len(readings)


def with_dynamax(readings, means=MEANS):
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    model = DiagonalGaussianHMM(3, 2)
    params, properties = model.initialize(
        jax.random.key(0),
        initial_probs=INITIAL.astype(np.float32),
        transition_matrix=TRANSITION.astype(np.float32),
        emission_means=means,
        emission_scale_diags=np.ones_like(means),
    )
    return model, *jax.device_put((params, readings)), properties


def each_series(one, params, readings):
    import jax

    run = jax.jit(jax.vmap(one, (None, 0)))
    return lambda: run(params, readings)


class Readings(Job):
    def data(self, rng, *shape):
        state = np.cumsum(rng.random(shape) < 0.02, axis=1) % 3
        return ((MEANS[state] + rng.normal(size=(*shape, 2))).astype(np.float32),)

    def answer(self, result):
        return float(np.mean(np.square(result)))


class EmStep(Readings):
    """HMM, one EM step.

    For every library, it is the gap between a long and a short fit, over the extra steps.
    """

    sizes = (1, 500), (1, 200_000), (731, 1100), USUAL
    targets = ((USUAL, 6),)
    interfaces, tolerance = ("NumPy", "JAX"), 0.05

    def seconds(self, fit):
        fit(LONG)
        short, long = (best_time(lambda n=n: fit(n)) for n in (SHORT, LONG))
        return (long - short) / (LONG - SHORT)

    def jaxprob(self, readings):
        import jax

        from jaxprob.statespace import hmm

        key, options = jax.random.key(0), {"tol": 0, "initial_means": MEANS + 0.3}
        return lambda steps=SHORT: hmm.fit(key, readings, max_iters=steps, **options).means

    @peer()
    def hmmlearn(self, readings):
        def fit(steps=SHORT):
            model, *rows = with_hmmlearn(readings, MEANS + 0.3, n_iter=steps, tol=-np.inf)
            return model.fit(*rows).means_

        return fit

    @peer("dynamax")
    def dynamax(self, readings):
        import jax

        model, params, readings, properties = with_dynamax(readings, MEANS + 0.3)

        # Jitted from outside, since fit_em would otherwise compile again on every call.
        @jax.jit(static_argnums=2)
        def fit(params, readings, steps):
            found = model.fit_em(params, properties, readings, num_iters=steps, verbose=False)
            return found[0].emissions.means

        return lambda steps=SHORT: fit(params, readings, steps)


class Filter(Readings):
    """HMM filter."""

    sizes = (1, 500), (1, 1_000_000), (300, 5000)
    grows = 0

    def jaxprob(self, readings):
        model = ours()
        return lambda: model.filter(readings).probs

    @peer("dynamax")
    def dynamax(self, readings):
        model, params, readings, _ = with_dynamax(readings)
        return each_series(lambda p, y: model.filter(p, y).filtered_probs, params, readings)


class Smoother(Filter):
    """HMM smoother."""

    def jaxprob(self, readings):
        model = ours()
        return lambda: model.smooth(readings).probs

    @peer()
    def hmmlearn(self, readings):
        model, *rows = with_hmmlearn(readings)
        return lambda: model.predict_proba(*rows)

    @peer("dynamax")
    def dynamax(self, readings):
        model, params, readings, _ = with_dynamax(readings)
        return each_series(lambda p, y: model.smoother(p, y).smoothed_probs, params, readings)


class Viterbi(Filter):
    """HMM Viterbi path."""

    def jaxprob(self, readings):
        model = ours()
        return lambda: model.viterbi(readings).states

    @peer()
    def hmmlearn(self, readings):
        model, *rows = with_hmmlearn(readings)
        return lambda: model.predict(*rows)

    @peer("dynamax")
    def dynamax(self, readings):
        model, params, readings, _ = with_dynamax(readings)
        return each_series(model.most_likely_states, params, readings)
