"""A small study. Run with a release first on the path, this writes `study-VERSION.npz`."""

from pathlib import Path

import jaxprob
from jaxprob import bayesopt

SPACE = {
    "x": bayesopt.Real(0.01, 1, log=True),
    "n": bayesopt.Integer(1, 9),
    "kind": bayesopt.Categorical(["a", "b"]),
}


def objective(p):
    return (p["x"] - 0.3) ** 2 + abs(p["n"] - 4) + (p["kind"] == "a")


if __name__ == "__main__":
    path = Path(__file__).with_name(f"study-{jaxprob.__version__}.npz")
    bayesopt.minimize(objective, SPACE, 9, path=path)
    bayesopt.Optimizer(SPACE, path=path).ask()
