"""What a timed job declares. Peers import it too, so it needs only NumPy and Python 3.11."""

from importlib import import_module

import numpy as np

from benchmarks.harness import best_time

TOPICS = (
    "likelihood",
    "bootstrap",
    "calibration",
    "conformal",
    "gp",
    "bayesopt",
    "hmm",
    "kalman",
    "particle",
    "inference",
    "models",
    "deep",
)


def peer(environment=None, **variables):
    """Mark a contender that runs in one of `harness.ENVIRONMENTS`, or else in the project's."""

    def mark(method):
        method.environment, method.variables = environment, variables
        return method

    return mark


class Job:
    """One task, done by jaxprob and by each peer in a process of its own.

    A subclass's first line of docstring is its title. It defines `data(rng, *size)`, a tuple of
    NumPy arrays or numbers, then `jaxprob(*data)` and a `@peer` method for each other library.
    Each of those imports what it needs, does any untimed set-up, and returns the call to time.
    """

    sizes = ()
    """Tuples of arguments for `data`, the smallest first."""
    targets = ()
    """Pairs of a size and the ratio to reach, or one each for NumPy and JAX input. Elsewhere it is
    2, if the peer takes 10 ms."""
    interfaces = ("NumPy", "JAX", "jit", "vmap")
    """How jaxprob is called. A peer gets NumPy. jit and vmap are timed on the first size."""
    tolerance = 1e-3
    """How far a peer's `answer` may lie from ours, relatively, for the race to be fair."""
    memory_bound = False
    """Whether to show the time over one pass through the input."""
    grows = None
    """Which entry of the last size to make ten times as large, if any."""

    def answer(self, result):
        """One number that shows whether two libraries did the same work."""
        return float(np.mean(np.asarray(result, float)))

    def seconds(self, call):
        """The time of a warm call. Override it to charge for a unit of work instead."""
        return best_time(call)

    @classmethod
    def title(cls):
        return cls.__doc__.splitlines()[0].rstrip(".")

    @classmethod
    def peers(cls):
        return {name: f for name in dir(cls) if hasattr(f := getattr(cls, name), "environment")}


def jobs_in(topic):
    """The jobs of one topic by name. A class without sizes is only a base for others."""
    members = vars(import_module(f"benchmarks.speed.{topic}")).items()
    return {
        f"{topic}.{name}": job
        for name, job in members
        if isinstance(job, type) and issubclass(job, Job) and job.sizes and name[0] != "_"
    }
