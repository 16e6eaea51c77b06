"""Our warm-up and SVI beside NumPyro's, in gradients: `python -m benchmarks.inference_quality`."""

from functools import partial

import arviz as az
import jax
import numpy as np
import optax
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide

from benchmarks.speed.inference import LEVELS, Merged, hazard_arguments
from benchmarks.speed.models import Svi, logistic
from jaxprob import inference, models


def regressions():
    """One logistic regression, on standardised features and on features as they might come."""
    x, y = Svi().data(np.random.default_rng(0), 2000, 5)
    raw = (x + np.float32([0, 3, 3, 0, 5])) * np.float32([1, 10, 100, 1000, 30])
    return {"standardised": (x, y), "raw units": (raw, y)}


def gradients_a_draw(draws, steps):
    """The gradients taken after warm-up, for each effective draw of the worst parameter."""
    sizes = az.ess(az.from_dict({"posterior": draws}))
    return np.sum(steps) / min(float(x.min()) for x in sizes.data_vars.values())


def nuts():
    rows = hazard_arguments(*Merged().data(np.random.default_rng(0), 200, 78))
    cases = {name: partial(logistic, *data) for name, data in regressions().items()}
    cases["merged hazard"] = partial(models.flexible_hazard, *rows, levels=LEVELS)
    for name, model in cases.items():
        fit = inference.fit(model, quiet=True)
        sites = fit.posterior.attrs["latent"]
        ours = {site: fit.posterior[site].to_numpy() for site in sites}
        found = {"jaxprob": gradients_a_draw(ours, fit.sample_stats["n_steps"].to_numpy())}
        for label, dense in {"NumPyro": False, "NumPyro, dense": True}.items():
            options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
            run = MCMC(NUTS(model, dense_mass=dense), num_warmup=500, num_samples=1000, **options)
            run.run(jax.random.key(0), extra_fields=["num_steps"])
            theirs = {site: np.asarray(run.get_samples(True)[site]) for site in sites}
            found[label] = gradients_a_draw(theirs, run.get_extra_fields()["num_steps"])
        print(f"NUTS, {name}:", ", ".join(f"{label} {x:.1f}" for label, x in found.items()))


def svi():
    for name, data in regressions().items():
        exact = inference.fit(logistic, *data).posterior["slope"].to_numpy().reshape(-1, 5)

        def error(draws, exact=exact):
            """The worst error of a mean or standard deviation, in the exact ones."""
            gaps = draws.mean(0) - exact.mean(0), draws.std(0) - exact.std(0)
            return (np.abs(gaps) / exact.std(0)).max()

        fit = inference.fit(logistic, *data, method="svi", num_samples=4000).posterior
        found = [f"jaxprob {error(fit['slope'].to_numpy()[0]):.2f} in {2 * fit.num_steps}"]
        for steps in (Svi.STEPS, 50_000):
            guide = autoguide.AutoMultivariateNormal(logistic)
            adam = optax.adam(optax.cosine_decay_schedule(0.05, steps), b2=0.99)
            key, search = jax.random.key(0), SVI(logistic, guide, adam, Trace_ELBO())
            params = search.run(key, steps, *data, progress_bar=False).params
            draws = guide.sample_posterior(key, params, sample_shape=(4000,))["slope"]
            found.append(f"NumPyro {error(np.asarray(draws)):.2f} in {steps}")
        print(f"SVI, {name}: error of", ", ".join(found), "gradients")


if __name__ == "__main__":
    svi()
    nuts()
