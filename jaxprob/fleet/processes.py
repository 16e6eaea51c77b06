"""Processes that share one fleet, on `jax.distributed`. Each reads its own assets' readings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

_SECONDS_SILENT = 100


@dataclass
class Processes:
    """This process's place among `count`. All of them must make the same calls, in one order."""

    index: int = 0
    count: int = 1
    _open: bool = True

    def share(self, size: int) -> range:
        """This process's part of `range(size)`."""
        return range(size * self.index // self.count, size * (self.index + 1) // self.count)

    def gather[T](self, value: T) -> list[T]:
        """Every process's value, in order. It may be whatever `jaxprob.storage` can save.

        Raises:
            ConnectionError: If another process has failed or gone.
        """
        if self.count == 1:
            return [value]
        if not self._open:
            raise ConnectionError("the processes have parted; use their data inside `connect`")
        return self._exchange(value, None)

    def divide[T](self, work: Callable[[range], list[T]], size: int) -> list[T]:
        """Have each process do its `share`, and join their results."""
        return [result for results in self.gather(work(self.share(size))) for result in results]

    def stack(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Every process's rows, in order."""
        if self.count == 1:
            return rows
        sent = self.gather(np.frombuffer(rows.write_ipc(None).getvalue(), np.uint8))
        return pl.concat(pl.read_ipc(each.tobytes()) for each in sent)

    def _exchange[T](self, value: T, failure: str | None) -> list[T]:
        """A failure travels like any value, so it reaches the others wherever they next wait."""
        from jax.errors import JaxRuntimeError
        from jax.experimental.multihost_utils import process_allgather

        from jaxprob import storage
        from jaxprob._arrays import padded_size

        content = np.frombuffer(storage.dumps((value, failure)), np.uint8)
        self._open = False
        try:
            sizes = process_allgather(np.int32(len(content)))
            sent = process_allgather(np.resize(content, padded_size(int(sizes.max()), 2**16)))
        except (JaxRuntimeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise ConnectionError(f"another process has gone: {cause}") from None
        heard = [storage.loads(row[:size].tobytes()) for row, size in zip(sent, sizes, strict=True)]
        for index, (_, failure) in enumerate(heard):
            if failure:
                raise ConnectionError(f"process {index} failed: {failure}")
        self._open = True
        return [value for value, _ in heard]


@contextmanager
def connect(
    coordinator: str | None = None, processes: int = 1, process: int = 0
) -> Iterator[Processes]:
    """Join the other processes, for `fleet.load`. An error inside the block stops them all.

    Call it before any other use of JAX, or with no arguments after `jax.distributed.initialize`.

    Args:
        coordinator: The address and a free port of process 0, which listens there alone.
        processes: How many there are.
        process: Which this is, from 0.
    """
    import jax

    if not 0 <= process < processes or bool(coordinator) != (processes > 1):
        raise ValueError(
            "give a coordinator, two or more processes, and this one's number from 0; got "
            f"{coordinator}, {processes} and {process}"
        )
    if coordinator:
        if not coordinator.rpartition(":")[2].isdecimal() or ":" not in coordinator:
            raise ValueError(f"the coordinator must be ADDRESS:PORT; got {coordinator!r}")
        # That service swallows SIGTERM, for programs that save their work when told to stop.
        jax.config.update("jax_enable_preemption_service", False)  # type: ignore[no-untyped-call]
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_SECONDS_SILENT,
        )
    joined = Processes(jax.process_index(), jax.process_count())
    joined.gather(None)  # The first exchange allows little waiting, so make it while in step.
    try:
        yield joined
        joined.gather(None)
    except BaseException as error:
        if joined.count > 1 and joined._open:
            with suppress(ConnectionError):
                joined._exchange(None, str(error) or type(error).__name__)
        raise
    finally:
        joined._open = False
