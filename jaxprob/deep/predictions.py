"""What every method predicts: a distribution for each row, with its uncertainty in two parts."""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from jaxprob._arrays import (
    AnyArray,
    ArrayLike,
    as_array,
    as_cells,
    as_floats,
    is_traced,
    library,
    nan_unless,
    require,
    require_codes,
)
from jaxprob._entry import entry
from jaxprob._prediction import (
    RealPrediction,
    check_prob,
    errors_from,
    invert_cdf,
    one_a_row,
    student_cdf,
)
from jaxprob._record import Record, static
from jaxprob._weights import on_host
from jaxprob.deep.mixtures import MixturePrediction


class RegressionPrediction(Record, RealPrediction):
    """For each of `n` rows, an equal mixture of normal or Student-t parts, in the target's units.

    Attributes:
        mean: `(n,)`.
        aleatoric: `(n,)` variance of the noise, which more rows would not remove.
        epistemic: `(n,)` variance of the function, which more rows would.
        shifts: `(parts, n)` centres of the parts, relative to `mean`.
        scales: `(parts, n)` scales of the parts.
        dof: Their degrees of freedom, or None if they are normal.
    """

    mean: AnyArray
    aleatoric: AnyArray
    epistemic: AnyArray
    shifts: AnyArray
    scales: AnyArray
    dof: AnyArray | None = None

    @entry
    def log_prob(self, y: ArrayLike) -> Array:
        """`(n,)` log densities of the targets."""
        errors, ok = errors_from(self.mean, y)
        result: Array = _log_density(errors, self.shifts, self.scales, self.dof)
        return nan_unless(ok, result)

    @entry
    def cdf(self, y: ArrayLike) -> Array:
        """`(n,)` probabilities of falling below the targets: uniform if calibrated."""
        errors, ok = errors_from(self.mean, y)
        result: Array = _cdf(errors, self.shifts, self.scales, self.dof)
        return nan_unless(ok, result)

    @entry
    def quantile(self, prob: float) -> AnyArray:
        """`(n,)` values that a new observation falls below with probability `prob`, a static."""
        check_prob(prob)
        return self.mean + on_host(_quantile(prob, self.std, self.shifts, self.scales, self.dof))

    @entry
    def sample(self, key: Array, num_samples: int) -> AnyArray:
        """`(n, num_samples)` new observations, drawn independently for each row."""
        part_key, noise_key = jax.random.split(key)
        shape = (num_samples, len(self.mean))
        parts = jax.random.randint(part_key, shape, 0, len(self.scales)), jnp.arange(shape[1])
        if self.dof is None:
            noise = jax.random.normal(noise_key, shape)
        else:
            noise = jax.random.t(noise_key, self.dof, shape)
        errors = jnp.asarray(self.shifts)[parts] + jnp.asarray(self.scales)[parts] * noise
        return (self.mean + on_host(errors)).T


class ClassPrediction(Record):
    """Class probabilities for each of `n` rows, averaged over plausible networks.

    Attributes:
        log_probs: `(n, k)`. These are logits to `jaxprob.calibration`.
        aleatoric: `(n,)` mean entropy of each network's own prediction, in nats.
        epistemic: `(n,)` mutual information between the label and the network, in nats.
        classes: The label of each column, or None if labels are column numbers.
    """

    log_probs: Array
    aleatoric: Array
    epistemic: Array
    classes: tuple[Hashable, ...] | None = static(default=None)

    @property
    def probs(self) -> Array:
        """`(n, k)` probabilities."""
        return jnp.exp(self.log_probs)

    @property
    def entropy(self) -> Array:
        """`(n,)` entropy of `probs`: the sum of both parts."""
        return self.aleatoric + self.epistemic

    @property
    def mutual_information(self) -> Array:
        """Another name for `epistemic`."""
        return self.epistemic

    @property
    def labels(self) -> AnyArray:
        """`(n,)` likeliest labels."""
        best = self.log_probs.argmax(axis=-1)
        return best if self.classes is None else np.array(self.classes)[np.asarray(best)]

    @entry
    def codes(self, y: ArrayLike) -> AnyArray:
        """The `(n,)` column numbers of labels, which is how `jaxprob.calibration` takes them."""
        if self.classes is None:
            codes = as_array(y, "y")
            require_codes(codes, "y", self.log_probs.shape[-1])
        else:
            column = {label: index for index, label in enumerate(self.classes)}
            codes = np.vectorize(lambda label: column.get(label, -1), [int])(as_cells(y))
            require(codes >= 0, f"y must hold the labels seen in training, {self.classes[:10]}")
        return one_a_row(codes, len(self.log_probs)).astype(np.int32)

    @entry
    def log_prob(self, y: ArrayLike) -> Array:
        """`(n,)` log probabilities of the labels."""
        columns = self.codes(y)[:, None]
        return jnp.take_along_axis(self.log_probs, columns, 1, wrap_negative_indices=False)[:, 0]


type Prediction = RegressionPrediction | ClassPrediction | MixturePrediction


@entry
def from_regressions(means: ArrayLike, stds: ArrayLike) -> RegressionPrediction:
    """Mix the `(networks, n)` means and noise standard deviations of any set of networks.

    Examples:
        >>> mixed = from_regressions([[0.0], [2.0]], [[3.0], [3.0]])
        >>> print(mixed.mean, mixed.aleatoric, mixed.epistemic)
        [1.] [9.] [1.]
    """
    centres, scales = as_floats(means, "means", ndim=2), as_floats(stds, "stds", ndim=2)
    if centres.shape != scales.shape:
        raise ValueError(f"shapes must match; got means {centres.shape}, stds {scales.shape}")
    usable = (centres > -np.inf) & (centres < np.inf) & (scales > 0)
    require(usable.T, "means must be finite and stds positive")
    if is_traced(usable):
        centres, scales = jnp.where(usable, centres, jnp.nan), jnp.where(usable, scales, jnp.nan)
    mean = centres.mean(axis=0)
    shifts = centres - mean
    parts = (scales**2).mean(axis=0), (shifts**2).mean(axis=0)
    return RegressionPrediction(mean, *parts, shifts, scales)


@entry
def from_logits(logits: ArrayLike) -> ClassPrediction:
    """Mix the `(networks, n, k)` logits, or log probabilities, of any set of networks.

    Examples:
        >>> mixed = from_logits([[[50.0, 0.0]], [[0.0, 50.0]]])
        >>> print(f"{mixed.aleatoric[0]:.3f} {mixed.epistemic[0]:.3f}")
        0.000 0.693
    """
    mixed: ClassPrediction = _mix_stack(as_floats(logits, "logits", ndim=3))
    message = "logits must not be NaN, and each row's largest must be finite"
    return nan_unless(require(~library(mixed).isnan(mixed.log_probs), message), mixed)


def mix_logits(draw: Callable[[Array], Array], count: int) -> ClassPrediction:
    """Mix `draw(0)`, `draw(1)` and so on, holding one `(n, k)` table of logits at a time."""

    def add(index: Array, totals: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        probs, highest, entropy = totals
        logs = jax.nn.log_softmax(draw(index))
        return probs + jnp.exp(logs), jnp.maximum(highest, logs), entropy + _entropy(logs)

    zero = jnp.zeros_like(jax.eval_shape(draw, 0))
    probs, highest, entropy = jax.lax.fori_loop(0, count, add, (zero, zero - jnp.inf, zero[:, 0]))
    # Where the sum underflows, its largest term stands for it.
    tiny = np.finfo(probs.dtype).tiny * count
    log_means = jnp.log(jnp.maximum(probs, tiny) / count)
    log_probs = jnp.where(probs < tiny, highest - float(np.log(count)), log_means)
    aleatoric = entropy / count
    return ClassPrediction(log_probs, aleatoric, jnp.maximum(_entropy(log_probs) - aleatoric, 0))


@jax.jit
def _mix_stack(stack: Array) -> ClassPrediction:
    return mix_logits(lambda index: stack[index], len(stack))


def checked[T: Prediction](prediction: T) -> T:
    """Refuse a known prediction that holds NaN, naming its rows."""
    if not is_traced(prediction):
        total = np.asarray(prediction.aleatoric) + np.asarray(prediction.epistemic)
        require(np.isfinite(total), "the network's output must be finite")
    return prediction


def _entropy(log_probs: Array) -> Array:
    return -(jnp.exp(log_probs) * jnp.maximum(log_probs, -1e30)).sum(axis=-1)


@jax.jit
def _log_density(errors: Array, shifts: Array, scales: Array, dof: Array | None) -> Array:
    z = (errors - shifts) / scales
    logs = stats.norm.logpdf(z) if dof is None else stats.t.logpdf(z, dof)
    return jax.nn.logsumexp(logs - jnp.log(scales), axis=0) - float(np.log(len(scales)))


@jax.jit
def _cdf(errors: Array, shifts: Array, scales: Array, dof: Array | None) -> Array:
    z = (errors - shifts) / scales
    return (special.ndtr(z) if dof is None else student_cdf(z, dof)).mean(axis=0)


@jax.jit
def _quantile(prob: float, std: Array, shifts: Array, scales: Array, dof: Array | None) -> Array:
    return invert_cdf(lambda errors: _cdf(errors, shifts, scales, dof), prob, 0 * std, std)
