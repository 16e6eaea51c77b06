"""Matrix products at full precision. By default an accelerator keeps about three digits."""

from typing import cast

import jax


def exact_products[F](function: F) -> F:
    """Decorate a function so that its matrix products keep full precision on accelerators."""
    return cast(F, jax.default_matmul_precision("highest")(function))


def full_precision() -> str | None:
    """A CPU is exact already, and asking there selects a routine several times slower."""
    return None if jax.default_backend() == "cpu" else "highest"
