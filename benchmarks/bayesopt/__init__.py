"""The optimiser beside Optuna and BoTorch."""

from benchmarks.harness import ROOT


def cached_run(peer, problem, seed):
    folder = ROOT / ".peers" / "bayesopt-runs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{peer} {problem} {seed}.json"
