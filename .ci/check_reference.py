"""Fail unless every public function and class has a docstring and an entry in the built manual."""

import inspect
import re
import sys
from importlib import import_module
from pathlib import Path


def public(module):
    """What a module exports, or else what it defines, and so on into its submodules."""
    defined = [n for n, x in vars(module).items() if getattr(x, "__module__", 0) == module.__name__]
    for name in getattr(module, "__all__", defined):
        if inspect.ismodule(value := getattr(module, name)):
            yield from public(value)
        elif callable(value) and not name.startswith("_"):
            yield f"{module.__name__}.{name}", value


roots = ["jaxprob", "jaxprob.sklearn", "jaxprob.bayesopt.optuna"]
names = dict(entry for root in roots for entry in public(import_module(root)))
site = "".join(page.read_text() for page in Path("site/api").rglob("*.html"))
listed = set(re.findall(r'id="(jaxprob[\w.]+)"', site))
if missing := [name for name, value in names.items() if name not in listed or not value.__doc__]:
    sys.exit(f"Not in the API reference, or with no docstring: {', '.join(missing)}")
print(f"The API reference has all {len(names)} public names.")
