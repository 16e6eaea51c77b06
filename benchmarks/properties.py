"""What must hold for every public function, tried on the calls in `catalogue`.

`python -m benchmarks.properties` tries everything, on four CPU devices. Give names of properties or
functions to try only those. The test suite runs the `QUICK` ones, which compile nothing anew.
"""

import inspect
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl

from benchmarks import catalogue
from benchmarks.catalogue import ROWS
from jaxprob._blocks import aligned_empty

OFFSET, UNIT = 1.8e9, 2.0**-20
TABLES = {"x", "few_x", "features", "test_features"}
LOCATIONS = {
    *("mean", "predictions", "test_predictions", "location", "a", "b", "targets", "data", "y"),
    *("few_y", "outcomes", "lower", "upper", "means", "samples", "best", "observations"),
}
SPREADS = {"std", "scale", "stds", "scores", "test_scores", "times"}
SUM_TO_ONE = {"probs", "test_probs", "initial", "transition", "surviving", "log_probs"}

NETWORKS = (
    *("deep.fit_ensemble", "deep.fit_sgmcmc", "deep.fit_network", "deep.fit_dropout"),
    *("deep.fit_swag", "deep.fit_variational", "deep.mc_dropout", "deep.fit_laplace"),
)
"""These take the caller's network, which sets the inputs' number and units."""

BY_POSITION = (
    *("hmm.", "kalman.", "particle.", "conformal.adaptive", "conformal.run_stream"),
    *("calibration.drift_monitor", "bootstrap.", "calibration.sample_pit", "deep.dropout"),
    *("calibration.calibration_test", "calibration.fit ", "deep.fit_regressor"),
    *("deep.fit_classifier", "bayesopt.thompson_sample", *NETWORKS[:-2]),
    *("deep.fit_laplace_features", "models.merged_exposure"),
)
"""Rows are steps in time, or their order decides the random numbers or the result's layout."""

IN_FIXED_UNITS = (
    *("kalman.filter", "kalman.smooth", "kalman.log_likelihood", "kalman.fit ", "kalman.forecast"),
    *("kalman.extended_filter", "kalman.unscented_filter"),
    *("kalman.step", "kalman.local", "particle.", "gp.condition", "gp.log_likelihood"),
    *("bayesopt.thompson_sample", "likelihood.fit ", "deep.dropout", "models.age_basis"),
    *("deep.fit_laplace_features", "conformal.adaptive_step", "conformal.tracking_step", *NETWORKS),
)
"""The catalogue's call also gives a model or a start, in the units of the usual inputs."""

OWN_ARRAYS = (
    "deep.dropout",
    "models.age_basis",
    "models.design",
    "models.spells",
    "models.merged_exposure",
    "inference.fit",
)
"""Layers for a caller's compiled code, and calls in which the catalogue itself slices the input."""


class NotApplicableError(Exception):
    """The property says nothing about this function."""


class Case:
    """One function's call, with its usual float64 inputs and its result on them."""

    def __init__(self, name):
        self.name = name
        self.call = calls()[name]
        self.inputs = {n: inputs()[n] for n in catalogue.required(self.call)}
        self.arrays = {n: x for n, x in self.inputs.items() if isinstance(x, np.ndarray)}
        self.expected = self.run()
        # Rounding can flip the axes along which Laplace draws, which then are other draws.
        self.rounding = 0.3 if name == "deep.fit_laplace_features" else 0.02

    def run(self, **changes):
        return leaves(self.call(*(self.inputs | changes).values()))

    def mapped(self, change, names=None):
        """The inputs among `names`, each changed. There must be some."""
        changed = {n: change(x) for n, x in self.arrays.items() if names is None or n in names}
        needs(changed)
        return changed

    def is_among(self, prefixes):
        return f"{self.name} ".startswith(prefixes)

    @contextmanager
    def given(self, **options):
        """Pass further options to the function under test."""
        function = catalogue.public_functions()[self.name]
        short, _, name = self.name.partition(".")
        module = next(sys.modules[f"jaxprob.{m}"] for m in catalogue.MODULES if m.endswith(short))
        call = partial(function, **options) if self.call is function else self.call
        with (
            mock.patch.object(module, name, partial(function, **options)),
            mock.patch.object(self, "call", call),
        ):
            yield


@cache
def calls():
    return catalogue.kernels() | catalogue.DRIVERS


@cache
def inputs():
    return catalogue.inputs(np.float64)


def needs(condition):
    if not condition:
        raise NotApplicableError


def leaves(result):
    """A result's numbers, without the counts of steps, which rounding can change."""
    if hasattr(result, "posterior") and hasattr(result, "children"):
        # Rounding sends a sampler along another path, so only the means can be compared.
        result = [
            result.posterior[name].mean(("chain", "draw")).values for name in ("slope", "noise")
        ]
    found = []
    for path, leaf in jax.tree.leaves_with_path(result):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        if np.asarray(leaf).dtype.kind in "biuf" and "num_iters" not in jax.tree_util.keystr(path):
            found.append(np.asarray(leaf))
    return found


def is_close(found, expected, tolerance):
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    slack = tolerance * size + 1e-6
    return found.shape == expected.shape and np.allclose(found, expected, 0, slack, equal_nan=True)


def assert_same(found, expected, tolerance=2e-3, what=""):
    assert expected, "the result holds no numbers"
    for index, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert is_close(one, other, tolerance), f"{what} leaf {index}: {one} for {other}"


def take_rows(array, rows):
    """Index every axis that has one entry for each row."""
    for axis in np.flatnonzero(np.array(np.shape(array)) == ROWS):
        array = np.take(array, rows, axis)
    return array


def as_pandas(array):
    return {1: pd.Series, 2: pd.DataFrame}.get(array.ndim, np.asarray)(array)


def as_polars(array):
    kinds = {1: pl.Series, 2: partial(pl.from_numpy, orient="row")}
    return kinds.get(array.ndim, np.asarray)(array)


def oddly_stored(array):
    """Big-endian, strided and read-only."""
    stored = np.stack([array, array], -1).astype(array.dtype.newbyteorder(">"))[..., 0]
    stored.flags.writeable = False
    return stored


def containers(case):
    """Lists, frames and any layout in memory give what a plain array does."""
    needs(not case.is_among(OWN_ARRAYS))
    # The particle filter cannot tell whether a frame's columns are series, and so refuses one.
    frames = () if case.name == "particle.filter" else (as_pandas, as_polars)
    for kind in (np.ndarray.tolist, *frames, oddly_stored, np.ma.masked_array):
        assert_same(case.run(**case.mapped(kind)), case.expected, what=kind.__name__)


def narrow_types(case):
    """Half precision and small integers give what the same numbers do in full width."""
    needs(not case.is_among((*OWN_ARRAYS[:2], "inference.fit")))
    for half, small in ((jnp.bfloat16, np.uint8), (np.float16, np.int8)):
        names = case.arrays.keys() - SUM_TO_ONE
        narrow = case.mapped(lambda x: x.astype(half if x.dtype == float else small), names)  # noqa: B023
        wide = {
            name: x.astype(np.float32 if x.dtype == half else case.arrays[name].dtype)
            for name, x in narrow.items()
        }
        assert_same(case.run(**narrow), case.run(**wide), what=half.__name__)


def overwriting(case):
    """The inputs are not changed, and changing them afterwards does not change the result."""

    def adoptable(array):
        dtype = np.dtype(np.float32 if array.dtype == float else array.dtype)
        buffer = aligned_empty(array.shape, dtype)
        buffer[...] = array
        return buffer

    needs(not case.is_among(OWN_ARRAYS[:2]))
    buffers = case.mapped(adoptable)
    result = case.call(*(case.inputs | buffers).values())
    for name, buffer in buffers.items():
        np.testing.assert_array_equal(buffer, case.arrays[name])
        buffer[...] = 0
    assert_same(leaves(result), case.run(**case.mapped(adoptable)), 0)


def hidden_values(case):
    """What a masked array hides is never used: it is refused, or taken for a gap."""
    needs(not case.is_among(OWN_ARRAYS[:2]))
    for name, array in case.mapped(np.asarray).items():
        hidden = np.arange(array.size).reshape(array.shape) == 0
        try:
            found = case.run(**{name: np.ma.masked_array(array, hidden)})
        except ValueError:
            continue
        assert_same(found, case.run(**{name: np.where(hidden, np.nan, array)}), what=name)


def reordered_index(case):
    """A pandas argument whose rows come in another order is matched by its index, or refused."""
    names = [n for n, x in case.arrays.items() if x.shape[:1] == (ROWS,) and x.ndim < 3]
    names = [name for name in names if not name.startswith(("test_", "unfamiliar"))]
    needs(len(names) > 1 and not case.is_among((*OWN_ARRAYS, "deep.evaluate")))
    frames = case.mapped(as_pandas, names)
    try:
        found = case.run(**frames | {names[0]: frames[names[0]][::-1]})
    except ValueError as error:
        assert "index" in str(error)  # noqa: PT017
    else:
        assert_same(found, case.expected)


def reordered_columns(case):
    """New rows whose named columns come in another order are matched by name, or refused."""
    tables = {n for n, x in case.arrays.items() if x.ndim == 2}
    new = [name for name in tables if name.startswith("test_")]
    needs(new)
    frames = case.mapped(lambda x: pd.DataFrame(x).add_prefix("column "), tables)
    try:
        found = case.run(**frames | {new[0]: frames[new[0]].iloc[:, ::-1]})
    except ValueError as error:
        assert "order" in str(error)  # noqa: PT017
    else:
        assert_same(found, case.expected)


def reordered_rows(case):
    """The order of independent rows changes at most the order of the results."""
    needs(any(ROWS in x.shape for x in case.arrays.values()))
    needs(not case.is_among((*BY_POSITION, "inference.fit")))
    rows = np.random.default_rng(0).permutation(ROWS)
    changed = case.mapped(lambda x: x[::-1] if len(x) == 40 else take_rows(x, rows), _vectors(case))
    for found, expected in zip(case.run(**changed), case.expected, strict=True):
        assert any(is_close(found, x, 5e-3) for x in (expected, take_rows(expected, rows)))


def _vectors(case):
    return {name for name, array in case.arrays.items() if array.ndim}


def masking(case):
    """A row that is masked, or has no weight, counts as one that was dropped."""
    options = inspect.signature(catalogue.public_functions()[case.name]).parameters
    option = next((name for name in ("mask", "weights") if name in options), None)
    needs(option and option not in case.inputs)
    needs(
        not case.is_among(
            ("deep.answer_confidence", "deep.token_scores", "calibration.calibration_test")
        )
    )
    rows = [n for n, x in case.arrays.items() if not n.startswith("test_") and x.ndim]
    rows = [name for name in rows if (case.name, name) != ("conformal.fit_cv_plus", "samples")]
    kept = np.arange(len(case.arrays[rows[0]])) % 33 != 1
    with case.given(**{option: kept if option == "mask" else 1.0 * kept}):
        masked = case.run()
    dropped = case.run(**case.mapped(lambda x: x[kept], rows))
    for found, expected in zip(masked, dropped, strict=True):
        if found.shape != expected.shape:
            found = take_rows(found, np.flatnonzero(kept))
        assert is_close(found, expected, 5e-3), f"{found} for {expected}"


def offset(case):
    """A large offset in the targets moves the results that are locations, and no others."""
    needs(not case.is_among(IN_FIXED_UNITS))
    moved = case.run(**case.mapped(lambda x: x + OFFSET, LOCATIONS))
    for found, expected in zip(moved, case.expected, strict=True):
        shifts = (0, OFFSET, OFFSET * (np.abs(found) > OFFSET / 2))
        assert any(is_close(found - shift, expected, 0.02) for shift in shifts), (found, expected)


def units(case):
    """In other units, each result scales by a power of the unit, or moves by its log."""
    needs(not case.is_among(IN_FIXED_UNITS))
    scaled = case.run(**case.mapped(lambda x: x * UNIT, LOCATIONS | SPREADS))
    for found, expected in zip(scaled, case.expected, strict=True):
        found = found.astype(float)
        candidates = [found / UNIT**power for power in (0, 1, 2, -1, -2)]
        with np.errstate(invalid="ignore"):
            candidates.append(found - np.round((found - expected) / np.log(UNIT)) * np.log(UNIT))
        assert any(is_close(x, expected, 0.02) for x in candidates), (found, expected)


def feature_units(case):
    """Predictions do not depend on the features' units and offsets."""
    needs("test_features" in case.inputs and not case.is_among(IN_FIXED_UNITS))
    moved = case.run(**case.mapped(lambda x: x * [UNIT, 1, 1 / UNIT] + [0, OFFSET, 0], TABLES))
    assert_same(moved, case.expected, 0.02)


def constant_column(case):
    """A column that is constant but for rounding has no effect, even if new rows differ in it."""
    needs("test_features" in case.inputs and not case.is_among(IN_FIXED_UNITS))
    wider = case.mapped(lambda x: np.c_[x, np.resize([0.3, 0.1 + 0.2], len(x))], TABLES)
    if case.name != "conformal.fit_covariate_shift":  # There a difference is a shift.
        wider["test_features"][:, -1] = 0.31
    assert_same(case.run(**wider), case.expected, 0.02)


def strict_jax(case):
    """JAX's checks for a caller's own code, and its older kind of key, change nothing."""
    needs(not case.is_among(OWN_ARRAYS[:2]))
    changes = {"key": jax.random.PRNGKey(0)} if "key" in case.inputs else {}
    with jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
        assert_same(case.run(**changes), case.expected)


def _single(array):
    return array.astype(np.float32) if array.dtype == float else array


def device_arrays(case):
    """JAX's own float32 arrays give what float64 on the host does."""
    needs("key" not in case.inputs or not case.is_among(("bayesopt.", "inference.")))
    assert_same(case.run(**case.mapped(jnp.asarray)), case.expected, case.rounding)


def single_under_x64(case):
    """Float32 inputs work with float64 switched on. Random numbers then differ."""
    changes = case.mapped(_single)
    with jax.enable_x64(True):
        found = case.run(**changes)
    if "key" in case.inputs or case.is_among(("inference.", "deep.fit_laplace_features")):
        assert [np.isnan(x).any() for x in found] == [np.isnan(x).any() for x in case.expected]
    else:
        assert_same(found, case.expected, 0.02)


def sharded(case):
    """Inputs spread over a mesh with explicit axes work: as they are, under `jit`, and in it."""
    needs(not case.is_among(OWN_ARRAYS))
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))

    def spread(array):
        spec = jax.P("rows") if array.ndim and len(array) % mesh.size == 0 else jax.P()
        return jax.device_put(array, jax.NamedSharding(mesh, spec))

    expected, changes = case.run(**case.mapped(jnp.asarray)), case.mapped(spread)
    assert_same(case.run(**changes), expected, case.rounding)
    with jax.set_mesh(mesh):
        assert_same(case.run(**changes), expected, case.rounding, "in the mesh")
    if case.name in catalogue.kernels():
        found = jax.jit(partial(case.call))(*(case.inputs | changes).values())
        assert_same(leaves(found), expected, case.rounding, "under jit")


QUICK = (
    *(containers, narrow_types, overwriting, hidden_values, reordered_index, reordered_columns),
    *(reordered_rows, masking, offset, units, feature_units, constant_column, strict_jax),
)
SLOW = device_arrays, single_under_x64, sharded


def failures(name, properties, tried=None):
    """What went wrong for one function, by property. `tried` counts those that applied."""
    case, found = Case(name), {}
    for check in properties:
        try:
            check(case)
        except NotApplicableError:
            continue
        except Exception as error:
            found[check.__name__] = f"{type(error).__name__}: {' '.join(str(error).split())[:250]}"
        if tried is not None:
            tried[check.__name__] += 1
    return found


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    words, tried, failed = set(sys.argv[1:]), Counter(), False
    chosen = [p for p in QUICK + SLOW if p.__name__ in words] or QUICK + SLOW
    for name in [name for name in calls() if name in words] or calls():
        for check, message in failures(name, chosen, tried).items():
            print(f"{name}, {check}: {message}", flush=True)
            failed = True
    print(*(f"{check}: {count} functions" for check, count in tried.items()), sep="\n")
    sys.exit(failed)
