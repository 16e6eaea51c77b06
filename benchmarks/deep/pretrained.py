"""Laplace on the features of a frozen ImageNet ResNet, for digits 0 to 6; 7 to 9 are unfamiliar."""

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.deep.peers import ask
from benchmarks.harness import ROOT, print_table
from jaxprob import calibration, deep

if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    if not (cache := ROOT / ".peers" / "deep" / "digit_features.npy").exists():
        np.save(cache, ask(("resnet_features", images / 16))[0])
    features = np.load(cache)
    known = np.random.default_rng(0).permutation(np.flatnonzero(labels < 7))
    train, held, test = np.split(known, [500, 700])
    data = features[train], labels[train]
    fitted = deep.fit_laplace_features(*data, likelihood="categorical")
    tuned = deep.fit_laplace_features(
        *data, likelihood="categorical", validation=(features[held], labels[held])
    )
    repair = calibration.fit_temperature(fitted.predict(features[held]).log_probs, labels[held])
    models = {
        "the head alone": fitted.replace(prior_precision=1e20, sharpening=1.0).predict,
        "plain Laplace": fitted.replace(sharpening=1.0).predict,
        "sharpened (the default)": fitted.predict,
        "with validation rows": tuned.predict,
        "the default, then a temperature": lambda x: deep.from_logits(
            repair.predict_log(fitted.predict(x).log_probs)[None]
        ),
    }
    rows = []
    for name, predict in models.items():
        familiar, novel = predict(features[test]), predict(features[labels >= 7])
        report = deep.evaluate(familiar, labels[test])
        auroc = deep.ood_detection(familiar.entropy, novel.entropy).auroc
        figures = {
            "NLL": report.nll,
            "ECE": report.ece,
            "accuracy": report.accuracy,
            "AUROC": auroc,
        }
        rows.append({"model": name} | {title: f"{value:.3f}" for title, value in figures.items()})
    print_table(rows)
