"""A fleet's readings, a few assets at a time, so that they need not fit in memory."""

import math
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import IO, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jaxprob.fleet.processes import Processes

_BYTES_IN_MEMORY = 2**28

type Stored = Callable[[], pl.DataFrame]


class Shelf:
    """Keeps frames in memory at first, and then in a temporary file that has no name."""

    def __init__(self) -> None:
        self._size, self._lock = 0, threading.Lock()

    def put(self, rows: pl.DataFrame) -> Stored:
        """Keep `rows`, and return the way to get them back."""
        self._size += int(rows.estimated_size())
        if self._size <= _BYTES_IN_MEMORY:
            return rows.clone
        content = rows.write_ipc(None).getbuffer()
        with self._lock:
            try:
                return partial(self._get, self._file.seek(0, 2), self._file.write(content))
            except OSError as error:
                advice = "set TMPDIR to a folder with more room"
                raise OSError(f"{tempfile.gettempdir()}: {error.strerror}; {advice}") from None

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _get(self, start: int, size: int) -> pl.DataFrame:
        with self._lock:
            self._file.seek(start)
            content = self._file.read(size)
        return pl.read_ipc(content)


class Block(NamedTuple):
    """All the rows of some assets, with their part of `Readings.census`."""

    rows: Stored
    census: pl.DataFrame

    @classmethod
    def of(cls, rows: pl.DataFrame, stored: Stored | None = None) -> Self:
        """From sorted rows, which are held as they are unless they are `stored` elsewhere."""
        runs = rows["asset"].rle().struct.unnest()
        count, stop = runs["len"].cast(pl.Int64), runs["len"].cum_sum()
        first, last = rows["time"].gather(stop - count), rows["time"].gather(stop - 1)
        census = pl.DataFrame({"asset": runs["value"], "rows": count, "first": first, "last": last})
        return cls(stored or rows.clone, census)


@dataclass(frozen=True, repr=False)
class Readings:
    """Rows of `asset`, `time` and a column for each sensor, sorted by asset and time.

    Attributes:
        blocks: This process's share. The methods answer for the whole fleet.
    """

    blocks: tuple[Block, ...]
    processes: Processes = field(default_factory=Processes)

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """From one sorted frame."""
        return cls((Block.of(rows),))

    def frame(self) -> pl.DataFrame:
        """All the rows at once."""
        return self.processes.stack(pl.concat(block.rows() for block in self.blocks))

    @cached_property
    def census(self) -> pl.DataFrame:
        """For each `asset` that has any: its number of `rows`, and its `first` and `last` time."""
        return self.processes.stack(pl.concat(block.census for block in self.blocks))

    def __len__(self) -> int:
        return int(self.census["rows"].sum())

    @property
    def first(self) -> float:
        """The earliest time, or infinity."""
        return float(self.census["first"].to_numpy().min(initial=math.inf))

    @property
    def last(self) -> float:
        """The latest time, or minus infinity."""
        return float(self.census["last"].to_numpy().max(initial=-math.inf))

    @cached_property
    def interval(self) -> float:
        """The usual time from one reading to the next, or infinity if no asset has two."""
        gaps = np.diff(self.take(np.arange(max(len(self) - 10_000, 0), len(self)))["time"])
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else math.inf

    def take(self, positions: NDArray[np.integer]) -> pl.DataFrame:
        """The rows at these ascending positions."""
        own = pl.concat(block.census["asset"] for block in self.blocks)
        earlier = self.census.filter(pl.col("asset") < (own[0] if len(own) else 0))
        start, taken = int(earlier["rows"].sum()), list[pl.DataFrame]()
        for block in self.blocks:
            stop = start + int(block.census["rows"].sum())
            wanted = positions[(positions >= start) & (positions < stop)] - start
            if len(wanted) or not taken:
                taken.append(block.rows()[wanted])
            start = stop
        return self.processes.stack(pl.concat(taken))

    def before(self, time: float) -> Self:
        """Only the rows strictly before `time`."""

        def cut(block: Block) -> Block:
            earlier = partial(_earlier, block.rows, time)
            return block if (block.census["last"] < time).all() else Block.of(earlier(), earlier)

        return self if self.last < time else replace(self, blocks=tuple(map(cut, self.blocks)))

    def __repr__(self) -> str:
        return f"{len(self):,} rows of readings from {self.census.height:,} assets"


def _earlier(rows: Stored, time: float) -> pl.DataFrame:
    return rows().filter(pl.col("time") < time)
