"""Sales against price, in closed form and by NUTS: python fit.py."""

import tomllib
from pathlib import Path

import numpy as np

from jaxprob import inference, models

config = tomllib.loads(Path(__file__).with_name("model.toml").read_text())
truth, asked, rng = config["truth"], config["data"]["predict_at"], np.random.default_rng(0)

# Replace this block by your own rows.
price = rng.uniform(1, 10, config["data"]["rows"])
sales = rng.normal(truth["intercept"] + truth["slope"] * price, truth["noise"])

seen = models.design({"price": price})
fit = inference.fit(models.linear_regression, seen, sales, **config["fit"])
new = models.design({"price": asked}, like=seen)
predictions = {
    "closed form": models.fit_linear_regression(price, sales).predict(asked),
    "NUTS": inference.predict(models.linear_regression, new, posterior=fit),
}
for name, found in predictions.items():
    for row in zip(asked, found.mean, found.aleatoric, found.epistemic, strict=True):
        print(name, "at {:g}: mean {:.1f}, aleatoric {:.1f}, epistemic {:.1f}".format(*row))
