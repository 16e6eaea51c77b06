"""The optimiser beside Optuna and BoTorch."""

from benchmarks.harness import ROOT, peer_python


def peer_interpreter():
    packages = "torch==2.13.0", "botorch", "optuna", "greenlet"
    return peer_python("bayesopt", *packages, python="3.11")


def cached_run(peer, problem, seed):
    folder = ROOT / ".peers" / "bayesopt-runs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{peer} {problem} {seed}.json"
