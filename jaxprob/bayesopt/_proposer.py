"""Decides how the next point is chosen: by design, from a list, or by a search of the cube."""

import math
from functools import cached_property, partial
from typing import Literal, get_args

import jax
import numpy as np

from jaxprob.bayesopt import _estimates, _programs, _search
from jaxprob.bayesopt._conditions import Conditions
from jaxprob.bayesopt._cube import Cube
from jaxprob.bayesopt._design import design, design_size
from jaxprob.bayesopt._embedding import Embedding
from jaxprob.bayesopt._modeller import MAX_ROWS, History, Modeller
from jaxprob.bayesopt._space import Rows, Space

Strategy = Literal["auto", "global", "trust_region", "additive", "embedding"]

CHUNK = 1024
RECHECK_EVERY, MOST_MEASUREMENTS = 5, 3
"""A noisy study of listed points measures its leader again this often, up to so many times."""


class SpaceExhaustedError(Exception):
    """Every point of a finite space has been suggested."""


class View:
    """The space as the model sees it: a unit cube, perhaps embedded, padded to a common width."""

    def __init__(self, space: Space, embedding: Embedding | None) -> None:
        self._full, self._embedding = space.cube, embedding
        inner = embedding.cube if embedding else space.cube
        self._width = len(inner.low)
        self.cube = inner.padded(-(-self._width // 8) * 8)

    @cached_property
    def device_cube(self) -> Cube:
        """The cube, copied once for compiled code. Ask for it with float64 turned on."""
        on_device: Cube = jax.device_put(self.cube)
        return on_device

    def points(self, rows: Rows) -> Rows:
        """Where `(n, d)` rows lie."""
        unit = self._full.to_unit(rows)
        points = np.zeros((len(rows), len(self.cube.low)))
        points[:, : self._width] = self._embedding.project(unit) if self._embedding else unit
        return points

    def rows(self, points: Rows) -> Rows:
        """The rows that points stand for."""
        unit = points[..., : self._width]
        rows: Rows = self._full.from_unit(self._embedding.lift(unit) if self._embedding else unit)
        return rows

    def distances(self, a: Rows, b: Rows) -> Rows:
        """Squared distances between two sets of points; another category is far away."""
        squares = (a[:, None] - b) ** 2
        distances: Rows = np.where(self.cube.categorical, squares > 0, squares).sum(axis=-1)
        return distances


class Proposer:
    """Suggests points from a history. It keeps nothing else but the modeller's memory."""

    def __init__(self, space: Space, *, seed: int, noisy: bool, strategy: Strategy) -> None:
        if strategy not in get_args(Strategy):
            raise ValueError(f"strategy must be one of {get_args(Strategy)}; got {strategy!r}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}")
        self._space, self._seed, self._noisy, self._strategy = space, seed, noisy, strategy
        self.modeller = Modeller(additive=strategy == "additive", noisy=noisy)
        self._view = View(space, None)

    def propose(
        self, history: History, number: int, conditions: Conditions | None = None
    ) -> tuple[Rows, float]:
        """The row for trial `number`, and the largest expected improvement (NaN with no model).

        With `conditions`, a parameter that a row lacks has the value that they fill in.
        """
        view, rng = self._view_for(history), np.random.default_rng([self._seed, 1, number])
        taken = history.rows[history.states == "pending"] if self._noisy else history.rows
        listed = self._space.listed
        if conditions is not None:
            listed = _shortlist(history, self._space.cube, rng) if listed is None else listed
            listed = np.unique(conditions.filled(conditions.pruned(listed)), axis=0)
        options = None if listed is None else _without(listed, taken)
        if options is not None and not len(options):
            raise SpaceExhaustedError("every point of the space has been suggested")

        row, gain = None, math.nan
        if len(history.rows) < (size := design_size(view.cube)):
            draws = np.random.default_rng([self._seed, 0]).random((2, size, len(view.cube.low)))
            point = design(draws, view.cube)[len(history.rows)]
            row = view.rows(point)
            if options is not None:
                row = options[view.distances(view.points(options), point[None]).argmin()]
        elif history.informative():
            with jax.enable_x64(True):
                row, gain = self._guided(history, view, options, rng, number)
        if row is None or not len(_without(row[None], taken)):
            row = self._far_from(history, view, options, taken, rng)
        return row, gain

    def predict(self, history: History, rows: Rows, shares: Rows) -> Rows:
        """Quantiles of the modelled loss at `rows`, one row for each of `shares`."""
        view, memory = self._view_for(history), dict(self.modeller.memory)
        told = history.subset(history.states != "pending")
        kept = told.capped()
        with jax.enable_x64(True):
            if self._noisy:
                fit = partial(self.modeller.afresh, kept, view.points(kept.rows), view.device_cube)
                found = _estimates.averaged_quantiles(fit, view.points(rows), shares)
            else:
                model = self._beliefs(told, view)[0].objective
                found = _estimates.quantiles(model, view.points(rows), shares)
        # Looking must not change the next suggestion.
        self.modeller.memory = memory
        origin, span = kept.loss_scale()
        losses: Rows = origin + span * found
        return losses

    def _view_for(self, history: History) -> View:
        if self._strategy != "embedding":
            return self._view
        rng = np.random.default_rng([self._seed, 2])
        return View(self._space, Embedding(self._space.cube, rng, len(history.rows)))

    def _beliefs(self, history: History, view: View) -> tuple[_search.Beliefs, tuple[float, float]]:
        kept, count = history.capped(), int(np.sum(history.states != "pending"))
        beliefs = self.modeller.beliefs(kept, view.points(kept.rows), view.device_cube, count)
        return beliefs, kept.loss_scale()

    def _guided(
        self,
        history: History,
        view: View,
        options: Rows | None,
        rng: np.random.Generator,
        number: int,
    ) -> tuple[Rows, float]:
        cube, width = view.device_cube, len(view.cube.low)
        if options is None and not history.constraints.size and "failed" not in history.states:
            _programs.compile_together(
                _programs.padded_rows(min(len(history.rows), MAX_ROWS)), width
            )
        beliefs, (_, span) = self._beliefs(history, view)
        # A greedy step beside a pending one would nearly repeat it.
        greedy = number % 2 == 1 and self._strategy != "global" and "pending" not in history.states
        if options is None:
            draws, confined = (
                rng.random(_search.draws_shape(width)),
                self._strategy == "trust_region",
            )
            point, gain = _programs.search(beliefs, cube, draws, greedy, confined)
            return view.rows(np.asarray(point)), span * float(gain)
        # Shuffled, so that ties do not favour the first rows.
        options = rng.permutation(options)
        chunks = np.resize(view.points(options), (math.ceil(len(options) / CHUNK), CHUNK, width))
        ranked = np.hstack([_programs.rank(beliefs, cube, chunk) for chunk in chunks])
        far, near, gains = ranked[:, : len(options)]
        if self._noisy and number % RECHECK_EVERY == 0:
            leader = _unconfirmed_leader(history.capped(), np.asarray(_programs.standings(beliefs)))
            if leader is not None:
                return leader, span * float(gains.max())
        return options[(near if greedy and not self._noisy else far).argmax()], span * float(
            gains.max()
        )

    def _far_from(
        self,
        history: History,
        view: View,
        options: Rows | None,
        taken: Rows,
        rng: np.random.Generator,
    ) -> Rows:
        """Of a few random new points, the one furthest from all trials."""
        for tries in (16, 65536):
            if options is None:
                found = _without(view.rows(rng.random((tries, len(view.cube.low)))), taken)[:16]
            else:
                found = rng.permutation(options)[:16]
            if len(found):
                gaps = view.distances(view.points(found), view.points(history.rows)).min(axis=1)
                row: Rows = found[gaps.argmax()]
                return row
        raise SpaceExhaustedError("no untried point of the space could be found")


def _unconfirmed_leader(history: History, standings: Rows) -> Rows | None:
    """The best point, if it should be measured again. Only repeats tell noise from roughness."""
    if not np.isfinite(standings.min()):
        return None
    leader: Rows = history.rows[standings.argmin()]
    states = history.states[(history.rows == leader).all(axis=1)]
    return leader if len(states) < MOST_MEASUREMENTS and "pending" not in states else None


def _shortlist(history: History, cube: Cube, rng: np.random.Generator) -> Rows:
    """Points to score in place of a climb: random ones, and steps from good trials."""
    shape = CHUNK, len(cube.low)
    anywhere = rng.random(shape)
    if not len(history.rows):
        return cube.from_unit(anywhere)  # type: ignore[no-any-return]
    ranked = cube.to_unit(history.rows[history.ranking()])
    # Half start from the best trial, and the rest mostly from the next few.
    places = rng.geometric(0.15, CHUNK) * (np.arange(CHUNK) % 2) % len(ranked)
    steps = 10 ** rng.uniform(-2.5, -0.5, (CHUNK, 1)) * rng.normal(size=shape)
    near = np.where(cube.categorical, ranked[places], ranked[places] + steps)
    near = np.where(rng.random(shape) < 0.5 / shape[1], rng.random(shape), near)
    rows: Rows = cube.from_unit(np.vstack([anywhere, near]))
    return rows


def _without(rows: Rows, taken: Rows) -> Rows:
    def keys(array: Rows) -> Rows:
        # Adding zero turns -0.0, which has other bytes, into 0.0.
        return np.ascontiguousarray(array + 0.0).view(f"V{8 * array.shape[1]}")[:, 0]

    return rows[~np.isin(keys(rows), keys(taken))]
