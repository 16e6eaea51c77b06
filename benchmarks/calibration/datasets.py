"""Inputs that jaxprob and its peers share. This imports only NumPy, so any environment can."""

import numpy as np

from benchmarks.harness import DATA

FLOOR = 1e-12


def softmax(logits):
    mass = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return mass / mass.sum(axis=-1, keepdims=True)


def simulate(rng, shape, sharpness=2.5, spread=1.5):
    """Overconfident float32 logits, and labels drawn from the honest ones."""
    logits = spread * rng.standard_normal(shape, dtype=np.float32)
    labels = (logits + rng.gumbel(size=shape)).argmax(axis=-1)
    return sharpness * logits, labels


def real_sets():
    """Each public set with a probability for every class, floored as float64."""
    cifar = np.load(DATA / "logits_cifar10_resnet50" / "data.npz")
    mmlu = np.load(DATA / "llm_mmlu_llama13b" / "data.npz")
    sets = {
        "resnet50-cifar-10": (softmax(cifar["test_logits"].astype(float)), cifar["test_labels"]),
        "llama13b-mmlu": (mmlu["probs"].mean(axis=0), mmlu["labels"]),
    }
    for path in sorted(DATA.glob("probs_*/*.npz")):
        sets[path.stem] = np.load(path)["probs"], np.load(path)["labels"]
    return {name: (floored(probs), labels.astype(int)) for name, (probs, labels) in sets.items()}


def floored(probs):
    probs = np.maximum(np.asarray(probs, float), FLOOR)
    return probs / probs.sum(axis=1, keepdims=True)


def held_out_loss(calibrate, probs, labels, num_splits=3):
    """The mean log loss of `calibrate(probs, labels, new_probs)` over random halvings."""
    losses = []
    for seed in range(num_splits):
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
        repaired = np.asarray(calibrate(probs[train], labels[train], probs[test]), float)
        if repaired.ndim == 1:
            repaired = np.stack([1 - repaired, repaired], axis=1)
        losses.append(-np.log(floored(repaired)[np.arange(len(test)), labels[test]]).mean())
    return float(np.mean(losses))
