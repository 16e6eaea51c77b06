"""Compiled calls side by side. On a CPU, XLA runs a loop of small steps on one core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import jax

from jaxprob._entry import usual_settings


@cache
def wide_vectors() -> dict[str, Any]:
    """Compiler options that speed up long elementwise loops, or none if XLA no longer has them.

    Only an outermost program may ask.
    """
    options = {"xla_cpu_prefer_vector_width": 512}
    try:
        jax.jit(jax.lax.neg).lower(1.0).compile(options)
    except (RuntimeError, ValueError):
        return {}
    return options


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(cores(), "jaxprob")


def spawn[T](function: Callable[..., T], *args: Any) -> Future[T]:
    """Start a call in another thread, with this one's precision and device."""
    precise, device = jax.enable_x64.value, jax.default_device.value
    products = jax.default_matmul_precision.value

    def call() -> T:
        with (
            jax.enable_x64(precise),
            jax.default_device(device),
            jax.default_matmul_precision(products),
            usual_settings(),
        ):
            result: T = jax.block_until_ready(function(*args))  # type: ignore[no-untyped-call]
            return result

    return _pool(os.getpid()).submit(call)


def in_threads[T](function: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """A parallel `map`. `function` must not itself call it."""
    jobs = [spawn(function, *row) for row in zip(*columns, strict=True)]
    return [job.result() for job in jobs]
