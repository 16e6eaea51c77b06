"""PyTorch's side of the benchmarks. It runs in its own environment, through `ask`."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, peer_python


def problem(rows, width, outputs, seed=0, dtype=np.float32):
    """Features, targets, a head that explains them, and a fifth as many new rows."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows + rows // 5, width)).clip(0).astype(dtype)
    weight = rng.normal(0, 4 / width**0.5, (width, outputs)).astype(dtype)
    head = weight, -0.4 * weight.sum(axis=0)
    exact = features[:rows] @ weight + head[1]
    noisy = (exact[:, 0] + rng.normal(size=rows)).astype(dtype)
    y = noisy if outputs == 1 else (exact + rng.gumbel(size=exact.shape)).argmax(axis=1)
    return features[:rows], y, head, features[rows:]


def ask(*jobs):
    """Run `(function name, *arguments)` jobs from this module, and return their results."""
    python = peer_python("deep")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "jobs").write_bytes(pickle.dumps(jobs))
        subprocess.run([python, "-m", "benchmarks.deep.peers", path], check=True, cwd=ROOT)
        return pickle.loads(path.read_bytes())


def laplace_run(features, y, head, new, structure, steps):
    """A call that fits, tunes and predicts with laplace-torch."""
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
        fitted.optimize_prior_precision(pred_type="glm", method="marglik", n_steps=steps)
        for block in new.split(128):
            fitted(block)
        return fitted

    return run


def laplace(features, y, head, new, structure):
    """What laplace-torch finds, given enough steps to converge."""
    import torch

    fitted, new = laplace_run(features, y, head, new, structure, 500)(), torch.tensor(new)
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
