"""PyTorch's side of the benchmarks. It runs in its own environment, through `ask`."""

import pickle
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, best_time, peer_python

REQUIREMENTS = "torch==2.13.0", "laplace-torch", "transformers", "scikit-learn"


def ask(*jobs):
    """Run `(function name, *arguments)` jobs from this module, and return their results."""
    python = peer_python("deep", *REQUIREMENTS, python="3.11")
    if any(python.parents[1].glob("lib/*/site-packages/torchvision")):
        # It comes with laplace-torch, and cannot be imported beside PyTorch's CPU build.
        subprocess.run([python, "-m", "pip", "uninstall", "-qy", "torchvision"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "jobs").write_bytes(pickle.dumps(jobs))
        subprocess.run([python, "-m", "benchmarks.deep.peers", path], check=True, cwd=ROOT)
        return pickle.loads(path.read_bytes())


def ensemble(sizes, x, y, num_steps):
    """Seconds and final loss for five networks, trained in turn with fused Adam."""
    import torch
    from torch import nn

    x, y, losses = torch.tensor(x), torch.tensor(y), []

    def train():
        for _ in range(5):
            layers = [m for pair in pairwise(sizes) for m in (nn.Linear(*pair), nn.ReLU())]
            network = nn.Sequential(*layers[:-1])
            adam = torch.optim.Adam(
                network.parameters(), 5e-3, (0.9, 0.95), weight_decay=0.1 / len(y), fused=True
            )
            for step, rows in enumerate(torch.randint(len(y), (num_steps, 128)), 1):
                done = step / num_steps
                adam.param_groups[0]["lr"] = 5e-3 * min(20 * done, (1 - done) / 0.95)
                adam.zero_grad()
                nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
                adam.step()
            losses.append(nn.functional.cross_entropy(network(x), y).item())

    return min(best_time(train, 1)), np.mean(losses)


def laplace(features, y, head, new, structure, timed=False):
    """Seconds to fit, tune and predict, or else what laplace-torch finds."""
    import torch
    from laplace import Laplace

    features, y, new, weight = map(torch.tensor, (features, y, new, head[0]))
    layer = torch.nn.Linear(*weight.shape, bias=head[1] is not None)
    layer.weight.data = weight.T.contiguous()
    if head[1] is not None:
        layer.bias.data = torch.tensor(head[1])
    regression = y.is_floating_point()
    targets = y[:, None] if regression else y
    # Handing over whole batches spares the peer the loader's row-by-row collation.
    rows = torch.utils.data.TensorDataset(features, targets)
    batches = [slice(start, start + 512) for start in range(0, len(y), 512)]
    loader = torch.utils.data.DataLoader(rows, batch_size=None, sampler=batches)

    def run():
        kind = "regression" if regression else "classification"
        model = torch.nn.Sequential(torch.nn.Identity(), layer)
        fitted = Laplace(model, kind, "last_layer", structure)
        fitted.fit(loader)
        steps = 100 if timed else 500  # Its default, or enough to converge.
        fitted.optimize_prior_precision(pred_type="glm", method="marglik", n_steps=steps)
        for block in new.split(128):
            fitted(block)
        return fitted

    if timed:
        return min(best_time(run, 1))
    fitted = run()
    return {
        "covariance": fitted._glm_predictive_distribution(new)[1].detach().numpy(),
        "prior_precision": fitted.prior_precision.item(),
        "log_evidence": fitted.log_marginal_likelihood().item(),
    }


def resnet_features(images):
    """The 512 pooled features of an ImageNet ResNet-18, for 8 x 8 images with values up to 1."""
    import torch
    from transformers import ResNetModel

    model = ResNetModel.from_pretrained("microsoft/resnet-18").eval()
    pixels = torch.tensor(images, dtype=torch.float32).reshape(-1, 1, 8, 8)
    pixels = torch.nn.functional.interpolate(pixels, size=32, mode="bilinear").expand(-1, 3, -1, -1)
    with torch.no_grad():
        pooled = [model((block - 0.45) / 0.225).pooler_output for block in pixels.split(128)]
    return torch.cat(pooled).flatten(1).numpy()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    results = [globals()[name](*arguments) for name, *arguments in pickle.loads(path.read_bytes())]
    path.write_bytes(pickle.dumps(results))
