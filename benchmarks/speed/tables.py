"""Turn the races' results into the tables of docs/performance.md."""

import math

import numpy as np

SLOW = 0.01
"""A peer that takes less than this many seconds sets no target."""


def duration(seconds):
    if seconds is None:
        return ""
    value, unit = (seconds, "s") if seconds >= 1 else (1e3 * seconds, "ms")
    return f"{float(f'{value:.3g}' if value >= 1 else f'{value:.2g}'):g} {unit}"


def times(ratio):
    # Rounded down, so that a narrow miss never reads as a hit.
    digits = 0 if ratio >= 10 else 1 if ratio >= 1 else 2
    return f"{math.floor(ratio * 10**digits) / 10**digits:.{digits}f}x"


def shape(size):
    return " x ".join(f"{n:,}" if isinstance(n, int) else str(n) for n in size)


def rounded(rows):
    return [
        {k: f"{v:.3g}" if isinstance(v, float) and v < 999 else v for k, v in row.items()}
        for row in rows
    ]


def fastest_peer(job, rows, index):
    """Its name and row at one size. A peer whose answer is not ours is marked."""
    peers = [(name, row[index]) for name, row in rows.items() if name != "jaxprob"]
    name, best = min(peers, key=lambda pair: pair[1]["warm"], default=(None, None))
    ours = rows["jaxprob"][index]["answer"]
    if best and not math.isclose(best["answer"], ours, rel_tol=job.tolerance):
        name += f" (its answer is {best['answer']:.4g}, ours {ours:.4g})"
    return name, best


def warm_table(results, slow):
    """A line for each job and size that has a target, or else that has none. The worst is first."""
    lines = []
    for job, rows in results:
        for index, size in enumerate(job.sizes):
            ours, (name, best) = rows["jaxprob"][index], fastest_peer(job, rows, index)
            theirs = best["warm"] if best else 0
            target = dict(job.targets).get(size, 2 * (theirs > SLOW)) if best else 0
            on_jax = ours["interfaces"].get("JAX")
            ratios = [theirs / seconds for seconds in (ours["warm"], on_jax) if seconds]
            line = {
                "Job": job.title(),
                "Size": shape(size),
                "NumPy input": duration(ours["warm"]),
                "JAX input": duration(on_jax),
                "Fastest peer": f"{name} {duration(theirs)}" if best else "",
                "Ratio": " / ".join(map(times, ratios)) if best else "",
            }
            margin = float(np.min(np.divide(ratios, target or 1)))
            if slow and target:
                wanted = " / ".join(f"{ratio}x" for ratio in np.atleast_1d(target))
                line["Target"] = wanted if margin >= 1 else f"**{wanted} missed**"
                line["Peak MB, ours / theirs"] = (
                    f"{ours['megabytes']:.0f} / {best['megabytes']:.0f}"
                )
            line["First call"] = duration(ours["first"])
            if bool(target) == slow:
                lines.append((margin, line))
    return [line for _, line in sorted(lines, key=lambda pair: pair[0])]


def interface_table(results):
    """Each job's smallest size: compiled by the caller, and from launch to first answer."""
    lines = []
    for job, rows in results:
        ours, peers = rows["jaxprob"][0], [r[0] for name, r in rows.items() if name != "jaxprob"]
        quickest = min((row["process"] for row in peers), default=None)
        line = {
            "Job": job.title(),
            "Eager": duration(ours["warm"]),
            "jit": duration(ours["interfaces"].get("jit")),
            "vmap, each": duration(ours["interfaces"].get("vmap")),
            "Process, cold": duration(ours["process"]),
            "Process, cached": duration(ours["cached process"]),
            "Fastest peer's process": duration(quickest),
        }
        lines.append(((quickest or 0) / ours["cached process"], line))
    return [line for _, line in sorted(lines, key=lambda pair: pair[0])]


def growth_table(results):
    """Time and memory at ten times the largest size, and the time over one pass of `max`."""
    lines = []
    for job, rows in results:
        usual, *larger = rows["jaxprob"][len(job.sizes) - 1 :]
        one_pass = usual["interfaces"].get("pass")
        if larger or one_pass:
            fastest = usual["interfaces"].get("JAX", usual["warm"])
            lines.append(
                {
                    "Job": job.title(),
                    "Size": shape(job.sizes[-1]),
                    "Time at tenfold": times(larger[0]["warm"] / usual["warm"]) if larger else "",
                    "Peak MB": " to ".join(f"{row['megabytes']:.0f}" for row in (usual, *larger)),
                    "Passes": f"{fastest / one_pass:.1f}" if one_pass else "",
                }
            )
    return lines
