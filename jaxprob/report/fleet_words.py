"""How a fleet's page says money, time and work. `templates/fleet/format.js` keeps in step."""

from dataclasses import dataclass
from datetime import datetime

from jaxprob.fleet import Review
from jaxprob.fleet.clock import DAY
from jaxprob.fleet.config import Config

# With fewer held-out failures than this, a backtest says little.
_FEWEST_TO_JUDGE = 5
# From this size on, an amount is shown as a whole number.
_WHOLE_FROM = 20


@dataclass(frozen=True)
class Words:
    """One fleet's terms."""

    config: Config

    @property
    def work(self) -> str:
        """Where a failure does not renew an asset, the only work that does is a replacement."""
        return "service" if self.config.after_failure == "renewed" else "replacement"

    @property
    def verb(self) -> str:
        """To do that work."""
        return "service" if self.config.after_failure == "renewed" else "replace"

    @property
    def horizon(self) -> str:
        """Such as "7 days"."""
        return self.horizons(1)

    @property
    def unit(self) -> str:
        """In which lives are given."""
        return "days" if self.config.calendar else "time units"

    def horizons(self, count: float) -> str:
        """The length of that many."""
        return self.config.clock.say_length(count * self.config.horizon)

    def time(self, time: float | datetime) -> str:
        """A date, with the time of day only where the fleet's periods are shorter than a day."""
        if not self.config.calendar:
            return f"{time:.2f}".rstrip("0").rstrip(".")
        moment = time if isinstance(time, datetime) else self.config.clock.show(time)
        return f"{moment:%Y-%m-%d %H:%M}" if self._hourly else f"{moment:%Y-%m-%d}"

    def amount(self, value: float) -> str:
        """A mean count, or money without its currency."""
        if abs(value) >= _WHOLE_FROM:
            return f"{value:,.0f}"
        return f"{round(value, 1 if abs(value) >= 1 else 2):g}"

    def life(self, length: float) -> str:
        """In whole units, unless the horizon is shorter than one."""
        return f"{length:,.0f}" if self._whole_lives else self.amount(length)

    def money(self, value: float) -> str:
        """A symbol goes before the amount, and a name or a code after it."""
        currency, digits = self.config.costs.currency, self.amount(abs(value))
        sign = "\N{MINUS SIGN}" if value < 0 and digits != "0" else ""
        if currency[-1:].isalpha() or currency.endswith("."):
            return f"{sign}{digits}\N{NO-BREAK SPACE}{currency}"
        return f"{sign}{currency}{digits}"

    def rough_money(self, value: float) -> str:
        """To three digits, which is all that a simulation can tell."""
        return self.money(float(f"{value:.3g}"))

    def count(self, number: float, noun: str) -> str:
        """Such as "1 asset" and "2.5 failures"."""
        digits = self.amount(number)
        return f"{digits} {noun}{'s' * (digits != '1')}"

    def for_scripts(self) -> dict[str, object]:
        """What the page's scripts need to say the same."""
        config = self.config
        return {
            "work": self.work,
            "verb": self.verb,
            "horizon": self.horizon,
            "unit": self.unit,
            "currency": config.costs.currency,
            "calendar": config.calendar,
            "hourly": self._hourly,
            "wholeLives": self._whole_lives,
        }

    @property
    def _whole_lives(self) -> bool:
        return self.config.horizon >= self.config.clock.unit

    @property
    def _hourly(self) -> bool:
        return self.config.period < DAY


def trust(review: Review, words: Words) -> str:
    """How far the forecasts can be trusted, in a few plain sentences."""
    doubts = sum(check.verdict == "look into this" for check in review.checks)
    warning = f"Take care: {words.count(doubts, 'check')} failed. " if doubts else ""
    learned = f"The model learned from {words.count(review.model.failures, 'failure')}."
    if review.backtest is None or review.backtest.outcomes.is_empty():
        record = [check.evidence for check in review.checks if "coming true" in check.question]
        untested = "It could not be tested on time that it had not seen, so its risks are rough."
        return f"{warning}{learned} {record[0] if record else untested}"
    score = review.backtest.scores.row(0, named=True)
    tested = (
        f"{warning}Tested on time that it had not seen, the model expected "
        f"{words.count(score['expected'], 'failure')}, and {score['observed']:,} happened."
    )
    if score["observed"] < _FEWEST_TO_JUDGE:
        return f"{tested} That is too few to judge it by, so its risks are rough."
    return (
        f"{tested} Of those, {score['caught']:,.0f} fell among its riskiest 5% of forecasts, where "
        f"chance would put {words.amount(0.05 * score['observed'])}. A low risk is no guarantee."
    )
