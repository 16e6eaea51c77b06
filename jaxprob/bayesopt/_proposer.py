"""Decides how the next point is chosen: by design, from a list, or by a search of the cube."""

import math
from functools import partial
from typing import Literal, NamedTuple, get_args

import jax
import numpy as np

from jaxprob.bayesopt import _estimates, _programs, _search
from jaxprob.bayesopt._cube import Rows
from jaxprob.bayesopt._descriptors import WidePool, summary_of
from jaxprob.bayesopt._design import design, design_size
from jaxprob.bayesopt._embedding import Embedding
from jaxprob.bayesopt._history import MAX_ROWS, History
from jaxprob.bayesopt._modeller import Modeller
from jaxprob.bayesopt._shortlist import CHUNK, around, shortlist, without
from jaxprob.bayesopt._space import Space
from jaxprob.bayesopt._tradeoffs import Tradeoffs
from jaxprob.bayesopt._view import View

Strategy = Literal["auto", "global", "trust_region", "additive", "embedding"]

RECHECK_EVERY, MOST_MEASUREMENTS = 5, 3
"""A noisy study of listed points measures its leader again this often, up to so many times."""
REFINEMENTS, REFINED = 2, 8
"""A shortlist grows this many times, by steps from so many of its best points."""


class SpaceExhaustedError(Exception):
    """Every point of a finite space has been suggested."""


class _Turn(NamedTuple):
    """What one suggestion is made from. `taken` are the rows that it must differ from."""

    history: History
    view: View
    taken: Rows
    rng: np.random.Generator
    number: int


class Proposer:
    """Suggests points from a history. It keeps nothing else but the modeller's memory."""

    def __init__(
        self,
        space: Space,
        *,
        seed: int,
        noisy: bool,
        strategy: Strategy,
        reference: Rows | None = None,
    ) -> None:
        if strategy not in get_args(Strategy):
            raise ValueError(f"strategy must be one of {get_args(Strategy)}; got {strategy!r}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}")
        self.space, self._seed, self._strategy = space, seed, strategy
        self.modeller = Modeller(additive=strategy == "additive", noisy=noisy, reference=reference)
        self._view = View(space.cube, summary_of(space))

    def propose(self, history: History, number: int) -> tuple[Rows, float]:
        """The row for trial `number`, and the largest expected improvement (NaN with no model)."""
        taken = history.rows[history.pending] if self.modeller.is_noisy(history) else history.rows
        rng = np.random.default_rng([self._seed, 1, number])
        turn = _Turn(history, self._view_for(history), taken, rng, number)
        options = self._options(turn)
        row, gain = None, math.nan
        if len(history.rows) < design_size(turn.view.cube):
            row = self._designed(turn, options)
        elif history.informative():
            with jax.enable_x64(True):
                row, gain = self._guided(turn, options)
        if row is None or not len(without(row[None], taken)):
            row = self._far_from(turn, options)
        return row, gain

    def predict(self, history: History, index: int, rows: Rows, shares: Rows) -> Rows:
        """Quantiles of the loss numbered `index` at `rows`, one row for each of `shares`."""
        memory, view = dict(self.modeller.memory), self._view_for(history)
        told = history.subset(~history.pending)
        kept = told.capped()
        data = kept, index, view.points(kept.rows)
        with jax.enable_x64(True):
            if self.modeller.is_noisy(history):
                fit = partial(self.modeller.afresh, *data, view.device_cube)
                found = _estimates.averaged_quantiles(fit, view.points(rows), shares)
            else:
                model = self.modeller.objective(*data, view.device_cube, len(told.rows))
                found = _estimates.quantiles(model, view.points(rows), shares)
        # Looking must not change the next suggestion.
        self.modeller.memory = memory
        origin, span = kept.loss_scale()
        losses: Rows = origin[index] + span[index] * found
        return losses

    def _view_for(self, history: History) -> View:
        cube, projection = self.space.cube, self._view.projection
        if isinstance(projection, WidePool) and projection.screens:
            projection.screen(cube.to_unit(history.rows), history.losses)
            self.modeller.memory = {}  # The last fit was of other columns.
        if self._strategy != "embedding" or projection:
            return self._view
        rng = np.random.default_rng([self._seed, 2])
        return View(cube, Embedding(cube, rng, len(history.rows)))

    def _options(self, turn: _Turn) -> Rows | None:
        """The new points to choose from, or None if the whole cube can be searched."""
        space = self.space
        if space.listed is None and not space.has_rules:
            return None
        options = space.listed
        if options is None:
            options = self._new(turn, shortlist(turn.history, space.cube, turn.rng))
            if not len(options):
                options = space.some_points(turn.rng)
        if not len(options := without(options, turn.taken)):
            raise SpaceExhaustedError("every point of the space has been suggested")
        return options

    def _new(self, turn: _Turn, rows: Rows) -> Rows:
        """Valid points near `rows` that have not been tried, clear of pending ones if any are."""
        rows, view = without(self.space.valid(rows, turn.rng), turn.taken), turn.view
        gaps = view.distances(
            view.points(rows), view.points(turn.history.rows[turn.history.pending])
        )
        clear = (gaps >= _search.BESIDE_PENDING**2).all(axis=1)
        return rows[clear] if clear.any() else rows

    def _designed(self, turn: _Turn, options: Rows | None) -> Rows:
        history, view = turn.history, turn.view
        size = design_size(view.cube)
        draws = np.random.default_rng([self._seed, 0]).random((2, size, len(view.cube.low)))
        point = design(draws, view.cube)[len(history.rows)]
        if options is None:
            return self.space.tidied(view.rows(point))
        nearest: Rows = options[view.distances(view.points(options), point[None]).argmin()]
        return nearest

    def _guided(self, turn: _Turn, options: Rows | None) -> tuple[Rows, float]:
        history, view = turn.history, turn.view
        cube, width = view.device_cube, len(view.cube.low)
        is_plain = not history.constraints.size and "failed" not in history.states
        if options is None and is_plain and np.isnan(history.stds).all():
            size = _programs.padded_rows(min(len(history.rows), MAX_ROWS))
            _programs.compile_together(size, width, history.losses.shape[1])
        kept, count = history.capped(), int(np.sum(~history.pending))
        beliefs = self.modeller.beliefs(kept, view.points(kept.rows), cube, count)
        unit = float(kept.loss_scale()[1].prod())
        # A greedy step beside a pending one would nearly repeat it.
        greedy = turn.number % 2 == 1 and self._strategy != "global" and not history.pending.any()
        greedy &= not history.outside.all()
        if options is not None:
            row, gain = self._best_listed(turn, beliefs, options, greedy)
            return row, unit * gain
        search = _programs.search_front if isinstance(beliefs, Tradeoffs) else _programs.search
        draws = turn.rng.random(_search.draws_shape(width))
        point, gain = search(beliefs, cube, draws, greedy, self._strategy == "trust_region")
        return self.space.tidied(view.rows(np.asarray(point))), unit * float(gain)

    def _best_listed(
        self, turn: _Turn, beliefs: _search.Beliefs | Tradeoffs, options: Rows, greedy: bool
    ) -> tuple[Rows, float]:
        view, noisy = turn.view, self.modeller.is_noisy(turn.history)

        def rank(rows: Rows) -> Rows:
            """The score that decides, and the expected improvement."""
            shape = math.ceil(len(rows) / CHUNK), CHUNK, len(view.cube.low)
            chunks = np.resize(view.points(rows), shape)
            ranked = np.hstack([_programs.rank(beliefs, view.device_cube, c) for c in chunks])
            return ranked[[int(greedy and not noisy), 2], : len(rows)]

        # Shuffled, so that ties do not favour the first rows.
        options = turn.rng.permutation(options)
        ranked = rank(options)
        for _ in range(REFINEMENTS if self.space.listed is None else 0):
            leaders = options[np.argsort(-ranked[0])[:REFINED]]
            if len(more := self._new(turn, around(leaders, self.space.cube, turn.rng))):
                options, ranked = np.vstack([options, more]), np.hstack([ranked, rank(more)])
        row = options[np.nan_to_num(ranked[0], nan=-np.inf).argmax()]
        if noisy and turn.number % RECHECK_EVERY == 0 and not isinstance(beliefs, Tradeoffs):
            leader = self._unconfirmed_leader(turn.history.capped(), beliefs)
            row = row if leader is None else leader
        return row, float(ranked[1].max())

    def _unconfirmed_leader(self, history: History, beliefs: _search.Beliefs) -> Rows | None:
        """The best point, if it should be measured again. Only repeats tell noise from roughness.

        Where the noise is known, the score itself says when a repeat pays.
        """
        standings = np.asarray(_programs.standings(beliefs))
        best = standings.argmin()
        if not np.isfinite(standings[best]) or not np.isnan(history.stds[best, 0]):
            return None
        leader: Rows = history.rows[best]
        states = history.states[(history.rows == leader).all(axis=1)]
        unconfirmed = len(states) < MOST_MEASUREMENTS and "pending" not in states
        return leader if unconfirmed and self.space.offers(leader) else None

    def _far_from(self, turn: _Turn, options: Rows | None) -> Rows:
        """Of a few random new points, the one furthest from all trials."""
        view, rng = turn.view, turn.rng
        for tries in (16, 65536):
            if options is None:
                rows = self.space.tidied(view.rows(rng.random((tries, len(view.cube.low)))))
                found = without(rows, turn.taken)[:16]
            else:
                found = rng.permutation(options)[:16]
            if len(found):
                gaps = view.distances(view.points(found), view.points(turn.history.rows))
                row: Rows = found[gaps.min(axis=1).argmax()]
                return row
        raise SpaceExhaustedError("no untried point of the space could be found")
