"""A monitor for a stream of forecasts, which may be looked at after every outcome."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxprob._arrays import ArrayLike, as_floats, require
from jaxprob._blocks import on_device
from jaxprob._entry import entry
from jaxprob._kernel import padded
from jaxprob._record import Record, static
from jaxprob._weights import on_host
from jaxprob.calibration._forecasts import check_forecasts

# Rival forecasters, each a slope and a shift applied to the log odds.
_RIVALS = (
    *((1.0, sign * shift) for shift in (0.125, 0.25, 0.5, 1.0, 2.0) for sign in (-1, 1)),
    *((slope, 0.0) for slope in (0.0, 0.35, 0.6, 0.8, 1.25, 1.7, 3.0)),
)
_HALF_SPENT = 300  # Half of the stake is placed by this row; the rest thins out as 1 / sqrt(rows).
_MAX_GAIN = 60.0


class DriftMonitor(Record):
    """Evidence that forecasts have stopped being calibrated. Start one with `drift_monitor`.

    Attributes:
        alpha: The chance that calibrated forecasts ever raise the alarm, however long they run.
        count: Rows seen.
        log_evidence: The log of an e-value: what bets against the forecasts have made of 1.
        log_peak: Its highest value so far.
        alarm_at: The row, counted from 0, where the evidence first reached `1 / alpha`, or -1.
        log_wealth: What has been made by betting on each rival forecaster.
    """

    alpha: float = static()
    count: Array
    log_evidence: Array
    log_peak: Array
    alarm_at: Array
    log_wealth: Array

    @property
    def alarm(self) -> Array:
        """Whether the alarm has been raised. It stays raised."""
        return self.alarm_at >= 0

    @property
    def p_value(self) -> Array:
        """Valid whenever it is read, even if the reading decides when to stop."""
        return jnp.exp(-self.log_peak)

    @entry
    def update(
        self, probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None
    ) -> "DriftMonitor":
        """Return the monitor after more rows, in time order. Batching does not change the result.

        Args:
            probs: `(n,)` probabilities of an event, or `(n, k)` to watch the top label. Each must
                have been made before its outcome was known.
            labels: `(n,)` outcomes.
            weights: `(n,)` shares from 0 to 1 of the usual bet, also fixed beforehand. Unlike
                other weights they are not relative, since that would depend on the batch.
        """
        return self._run(probs, labels, weights)[0]

    @entry
    def trace(
        self, probs: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None
    ) -> Array:
        """The `(n,)` values that `log_evidence` takes during the same `update`."""
        return self._run(probs, labels, weights)[1]

    def _run(
        self, probs: ArrayLike, labels: ArrayLike, weights: ArrayLike | None
    ) -> tuple["DriftMonitor", Array]:
        forecasts = check_forecasts(probs, labels, None)
        p, outcomes, _ = forecasts.events
        count = len(p)
        stakes = np.ones(count) if weights is None else on_host(as_floats(weights, "weights"))
        if stakes.shape != (count,):
            raise ValueError(f"weights must have shape ({count},); got {stakes.shape}")
        ok = forecasts.ok & require((stakes >= 0) & (stakes <= 1), "weights must be in [0, 1]")
        p = on_host(p)
        monitor, path = _advance(self, *padded(p, 1 - p, outcomes, stakes), count, ok)
        return monitor, on_device(on_host(path)[:count])


@entry
def drift_monitor(alpha: float = 0.01) -> DriftMonitor:
    """Start a monitor that raises a false alarm with probability at most `alpha`, ever.

    At each row it stakes a little more on rivals that shift or stretch the forecast. If each
    forecast is the outcome's probability given all earlier rows, its wealth is a martingale, and
    Ville's inequality gives the promise. Rows need not be independent or alike.

    Examples:
        >>> monitor = drift_monitor(alpha=0.01).update([0.05] * 20, [1, 0] * 10)
        >>> bool(monitor.alarm)
        True
    """
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1; got {alpha}")
    zero, nothing = jnp.zeros(()), jnp.full(len(_RIVALS), -jnp.inf, float)
    return DriftMonitor(alpha, jnp.zeros((), int), zero, zero, jnp.full((), -1, int), nothing)


@jax.jit
def _advance(
    monitor: DriftMonitor,
    probs: Array,
    complements: Array,
    outcomes: Array,
    stakes: Array,
    count: int,
    ok: Array | bool,
) -> tuple[DriftMonitor, Array]:
    dtype = monitor.log_wealth.dtype
    slopes, shifts = jnp.asarray(_RIVALS, dtype).T
    log_yes, log_no = jnp.log(probs.astype(dtype)), jnp.log(complements.astype(dtype))
    odds, signs = jnp.clip(log_yes - log_no, -16, 16), jnp.where(outcomes, 1, -1)
    own = jnp.where(outcomes, log_yes, log_no)
    steps = jnp.arange(len(probs))
    rows = (monitor.count + steps).astype(dtype)
    log_unplaced = -0.5 * jnp.log1p(3 * (rows + 1) / _HALF_SPENT)
    log_placed = log_unplaced + jnp.log(jnp.expm1(0.5 * jnp.log1p(3 / (3 * rows + _HALF_SPENT))))

    def bet(wealth: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        odds, sign, own, stake, placed, real = row
        gain = jnp.minimum(jax.nn.log_sigmoid(sign * (slopes * odds + shifts)) - own, _MAX_GAIN)
        after = jnp.logaddexp(wealth, placed) + jnp.log(1 - stake + stake * jnp.exp(gain))
        return jnp.where(real, after, wealth), jax.nn.logsumexp(after)

    real = steps < count
    inputs = odds, signs, own, stakes.astype(dtype), log_placed, real
    wealth, totals = jax.lax.scan(bet, monitor.log_wealth, inputs)
    path = jnp.logaddexp(totals - float(np.log(len(_RIVALS))), log_unplaced)
    path, wealth = jnp.where(ok, path, jnp.nan), jnp.where(ok, wealth, jnp.nan)
    crossed = real & (path >= -float(np.log(monitor.alpha)))
    alarm_at = jnp.where(
        ~monitor.alarm & crossed.any(), monitor.count + jnp.argmax(crossed), monitor.alarm_at
    )
    peak = jnp.maximum(monitor.log_peak, jnp.where(real, path, 0).max())
    total = monitor.count + count
    return DriftMonitor(monitor.alpha, total, path[count - 1], peak, alarm_at, wealth), path
