"""When a service pays, by optimal stopping under the fitted model."""

from dataclasses import dataclass, field

import jax
import numpy as np
from numpy.typing import NDArray

from jaxprob import decision
from jaxprob._arrays import Floats, padded_size
from jaxprob.fleet.config import Config
from jaxprob.fleet.outlook import exposure_ahead
from jaxprob.fleet.risk import RiskModel
from jaxprob.statespace.wear import WearChain

_MOST_AGES = 4096
# Assets whose hazards, and cost ratios, agree to these log steps share one solution.
HAZARD_STEP, _COST_STEP = 0.15, 0.03


@dataclass
class StoppingRule:
    """Solves `decision.optimal_replacement` once for each kind of asset, a horizon at a step."""

    chain: WearChain
    risk: RiskModel
    config: Config
    _solved: dict[tuple[float, float], Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.horizon = self.config.horizon_periods
        lead = round(self.config.crew.lead_time / self.config.period)
        self._lead_time = lead / self.horizon
        step = self.chain.surviving()
        self._step, after_lead = (np.linalg.matrix_power(step, n) for n in (self.horizon, lead))
        self._lead_survival = after_lead.sum(1)
        self.oldest = min(int(self.risk.knots[-1]) // self.horizon + 1, _MOST_AGES // 2)
        # The hazard is flat past the oldest age seen. Solving well beyond it hides the far end.
        ages = self.horizon * np.arange(padded_size(2 * self.oldest + 200), dtype=np.float32)
        ahead = jax.jit(jax.vmap(exposure_ahead, (0, None, None)))
        exposure = np.asarray(ahead(ages, np.float32([self.horizon]), self.risk.knots))[:, 0]
        self._sudden = exposure @ self.risk.baseline.mean(0)

    def tables(self, multiplier: Floats, cost_ratio: Floats) -> tuple[Floats, NDArray[np.intp]]:
        """Savings `(kinds, ages, states)` in units of one service, and each asset's kind."""
        steps = np.array([HAZARD_STEP, _COST_STEP])
        usual = np.array([1, self.config.costs.failure / self.config.costs.service])
        rounded = np.round(np.log(np.column_stack([multiplier, cost_ratio]) / usual) / steps)
        kinds, kind = np.unique(usual * np.exp(rounded * steps), axis=0, return_inverse=True)
        return np.stack([self._solve(*pair) for pair in kinds]), kind

    def savings(self, multiplier: Floats, cost_ratio: Floats, age: Floats) -> Floats:
        """`(assets, states)` from ordering a service now, in units of one service."""
        tables, kind = self.tables(multiplier, cost_ratio)
        return np.array(tables[kind, np.minimum(age / self.horizon, self.oldest).astype(int)])

    def _solve(self, multiplier: float, cost_ratio: float) -> Floats:
        if (multiplier, cost_ratio) not in self._solved:
            power = multiplier * self.risk.weight.mean()
            survival = np.clip(self._step.sum(1, keepdims=True), 1e-30, 1)
            rule = decision.optimal_replacement(
                self.chain.initial,
                self._step * survival ** (power - 1),
                np.exp(-multiplier * self._sudden),
                replace_cost=1.0,
                failure_cost=cost_ratio,
                lead_survival=np.minimum(self._lead_survival, 1) ** power,
                lead_time=self._lead_time,
            )
            self._solved[multiplier, cost_ratio] = np.asarray(rule.savings)[: self.oldest + 1]
        return self._solved[multiplier, cost_ratio]
