"""Small models that between them use each of NumPyro's handlers and control-flow primitives.

`collapse` is left out, since it needs funsor.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro import deterministic, handlers, plate, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer import reparam

_rng = np.random.default_rng(0)
X, Y = _rng.normal(size=(2, 6))
SEEN = np.array([True, False, True, True, False, True])
ZOO = {}


def exhibit(*args):
    def keep(model):
        ZOO[model.__name__] = model, args
        return model

    return keep


def normal(y=None):
    mean, noise = sample("mean", dist.Normal()), sample("noise", dist.LogNormal(0, 0.3))
    with plate("row", 6):
        return sample("y", dist.Normal(mean, noise), obs=y)


@exhibit(Y)
def scaled(y):
    handlers.scale(normal, 0.5)(y)


@exhibit(Y)
def weighted(y):
    mean = sample("mean", dist.Normal())
    with plate("row", 6), handlers.scale(scale=np.arange(1.0, 7)):
        sample("y", dist.Normal(mean), obs=y)


@exhibit(np.where(SEEN, Y, np.nan))
def masked(y):
    noise = sample("noise", dist.LogNormal())
    with plate("row", 6), handlers.mask(mask=SEEN):
        sample("y", dist.Normal(0, noise), obs=y)


@exhibit(np.exp(Y))
def partly_observed(y):
    mean = sample("mean", dist.Normal())
    with plate("row", 6):
        sample("y", dist.LogNormal(mean), obs=y, obs_mask=SEEN)


@exhibit(Y)
def scoped(y):
    handlers.scope(normal, "left")(y)
    handlers.scope(handlers.scope(normal, "inner"), "right")(-y)


@exhibit(Y)
def conditioned(y):
    handlers.condition(normal, {"y": y})()


@exhibit(Y)
def unconditioned(y):
    sample("z", dist.Normal(handlers.uncondition(normal)(y)), obs=y)


@exhibit(Y)
def substituted(y):
    handlers.block(handlers.substitute(normal, {"noise": 2.0}), hide=["noise"])(y)


@exhibit(Y)
def intervened(y):
    handlers.do(normal, {"mean": 3.0})(y)


@exhibit(Y)
def replayed(y):
    with handlers.block():
        earlier = handlers.trace(handlers.seed(normal, 1)).get_trace()
    handlers.block(handlers.replay(normal, {"mean": earlier["mean"]}), hide=["mean"])(y)


@exhibit(Y)
def lifted(y):
    with handlers.lift(prior={"noise": dist.Gamma(5.0, 5.0)}):
        sample("y", dist.Normal(jnp.zeros(6), numpyro.param("noise", 1.0)), obs=y)


@exhibit(Y)
def configured(y):
    handlers.infer_config(normal, lambda site: {"note": site["name"]})(y)


@exhibit(Y)
def decentred(y):
    spread = sample("spread", dist.HalfNormal())
    with plate("row", 6), handlers.reparam(config={"effect": reparam.LocScaleReparam(0)}):
        sample("y", dist.Normal(sample("effect", dist.Normal(1, spread))), obs=y)


@exhibit(Y)
def circular(y):
    with handlers.reparam(config={"angle": reparam.CircularReparam()}):
        angle = sample("angle", dist.VonMises(0.0, 2.0))
    sample("y", dist.Normal(jnp.full(6, jnp.sin(angle))), obs=y)


@exhibit(Y)
def factored(y):
    with plate("row", 6):
        numpyro.factor("pull", -(sample("shift", dist.Normal()) ** 2))
    normal(y)


@exhibit(Y)
def autoregressive(y):
    keep, noise = sample("keep", dist.Uniform(-1, 1)), sample("noise", dist.LogNormal(0, 0.3))

    def step(last, now):
        return sample("y", dist.Normal(keep * last, noise), obs=now), None

    scan(step, 0.0, y)


@exhibit(np.c_[X, Y])
def growing(y):
    def step(level, _):
        level = sample("level", dist.Uniform(level, level + 1))  # Its support moves.
        with plate("gauge", 2):
            sample("y", dist.Normal(deterministic("twice", 2 * level)))
        return level, None

    with handlers.condition(data={"y": y if y is None else jnp.asarray(y)}):
        scan(step, 0.0, None, length=6)


@exhibit(Y)
def branching(y):
    side = sample("side", dist.Normal())

    def branch(noise):
        return lambda _: sample(
            "y", dist.Normal(sample("mean", dist.Gamma(2.0)), noise).expand([6]), obs=y
        )

    cond(side > 0, branch(1.0), branch(1.5), None)


@exhibit(np.c_[X, Y])
def constrained(y):
    root = sample("root", dist.LKJCholesky(2, 2.0))
    shares = sample("shares", dist.Dirichlet(jnp.ones(2)))
    with plate("row", 6):
        sample("y", dist.MultivariateNormal(shares, scale_tril=root), obs=y)


@exhibit(np.array([[0, 1, 2], [2, 2, 1]]))
def nested_plates(y):
    cuts = dist.TransformedDistribution(
        dist.Normal().expand([2]), dist.transforms.OrderedTransform()
    )
    cuts = sample("cuts", cuts)
    with numpyro.plate_stack("cell", (2, 3)):
        sample("y", dist.OrderedLogistic(sample("skill", dist.Normal()), cuts), obs=y)


@exhibit({"z": X, "a": np.ones(6)}, Y)
def dict_argument(columns, y):
    slopes = sample("slopes", dist.Normal(), sample_shape=(2,))
    sample("y", dist.Normal(jnp.stack(list(columns.values()), 1) @ slopes), obs=y)


@exhibit(pd.DataFrame({"time": 1e3 + X, "y": Y, "ward": list("abacab")}))
def frame_argument(frame):
    wards, codes = np.unique(frame.ward, return_inverse=True)
    effect = sample("effect", dist.Normal().expand([len(wards)]))
    time = frame.time.to_numpy()
    sample("y", dist.Normal(effect[codes] * (time - time.mean())), obs=frame.y.to_numpy())


@exhibit(Y)
def with_state(y):
    """As NumPyro's network modules do: weights that are drawn only for their shapes."""
    weights = numpyro.param("net$params")
    if weights is None:
        weights = {"w": jax.random.normal(numpyro.prng_key(), (6,))}
    state = numpyro.primitives.mutable("state", {"count": 2.0})
    mean = sample("net/w", dist.Normal().expand(weights["w"].shape).to_event())
    sample("y", dist.Normal(mean, state["count"] * numpyro.param("noise", 0.5)), obs=y)
