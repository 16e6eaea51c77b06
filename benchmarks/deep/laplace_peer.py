"""Last-layer Laplace against laplace-torch, on the same weights."""

import numpy as np

from benchmarks.deep.peers import ask, problem
from benchmarks.harness import print_table
from jaxprob import deep

if __name__ == "__main__":
    cases = [(1, "full"), (4, "full"), (4, "kron"), (4, "kron")]
    data = [problem(300, 10, outputs) for outputs, _ in cases]
    features, y, (weight, _), new = data[2]
    data[2] = features, y, (weight, None), new
    answers = ask(*(("laplace", *d, case[1]) for d, case in zip(data, cases, strict=True)))
    rows = []
    for (outputs, structure), (features, y, head, new), peer in zip(
        cases, data, answers, strict=True
    ):
        options = {"likelihood": "categorical", "structure": structure}
        if outputs == 1:
            options = {"likelihood": "gaussian", "noise": 1}
        fitted = deep.fit_laplace_features(features, y, head=head, **options)
        gap = np.abs(fitted.output_covariance(new) - peer["covariance"]).max()
        rows.append(
            {
                "case": f"{options['likelihood']}, {structure}" + ", no bias" * (head[1] is None),
                "prior precision": f"{fitted.prior_precision:.5f}",
                "theirs": f"{peer['prior_precision']:.5f}",
                "log evidence": f"{fitted.log_evidence:.3f}",
                "theirs ": f"{peer['log_evidence']:.3f}",
                "largest gap in covariance, relative": f"{gap / peer['covariance'].max():.0e}",
            }
        )
    print_table(rows)
