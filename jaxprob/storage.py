"""Save and load whatever is fitted: an `.npz` of arrays with a JSON manifest, and no pickle."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import jaxprob
from jaxprob._files import PathLike, atomic_write
from jaxprob._record import Record

FORMAT_VERSION = 2

FROM_VERSION_1: dict[str, Callable[..., Any]] = {}
"""For each kind of record that has changed since version 1, what builds today's from its fields."""


def save(path: PathLike, value: Any) -> None:
    """Write a result, or any nest of results, arrays, containers and plain values, atomically.

    Raises:
        TypeError: If `value` holds something else, such as a function.
    """
    content = dumps(value)
    with atomic_write(path) as file:
        file.write(content)


def dumps(value: Any) -> bytes:
    """The bytes that `save` writes."""
    arrays: dict[str, Any] = {}
    manifest = {"format": "jaxprob", "version": FORMAT_VERSION, "value": _encode(value, arrays)}
    np.savez(
        content := io.BytesIO(),
        allow_pickle=False,
        manifest=json.dumps(manifest).encode(),
        **arrays,
    )
    return content.getvalue()


def load(path: PathLike) -> Any:
    """Read what `save` wrote. Arrays come back as the kind they were, NumPy or JAX.

    Raises:
        ValueError: If the file is damaged, is not ours, or comes from a newer release.
    """
    return loads(Path(path).read_bytes(), str(path))


def loads(content: bytes, source: str = "the content") -> Any:
    """Read what `dumps` made. Errors name `source`."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as archive:
            arrays = dict(archive)
        manifest = json.loads(arrays["manifest"].item())
        if manifest["version"] <= FORMAT_VERSION:
            return _decode(manifest["value"], arrays, manifest["version"])
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{source} is damaged or was not saved by jaxprob ({error})") from None
    raise ValueError(
        f"{source} has format version {manifest['version']}, and this release reads up to "
        f"{FORMAT_VERSION}; upgrade jaxprob"
    )


def _encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    match value:
        case jax.Array() if jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            data = _encode(jax.random.key_data(value), arrays)
            return {"key": data, "impl": str(jax.random.key_impl(value))}
        case jax.Array() | np.ndarray() | np.generic():
            name = f"array{len(arrays)}"
            arrays[name] = np.asarray(value)
            if arrays[name].dtype.kind in "OV":
                raise TypeError(f"cannot save an array of dtype {value.dtype}")
            return {"jax" if isinstance(value, jax.Array) else "numpy": name}
        case None | bool() | int() | float() | str():
            return value
        case Record() if value.kind in Record.kinds:
            kept = (f.name for f in dataclasses.fields(value) if "unsaved" not in f.metadata)  # type: ignore[arg-type]
            fields = {name: _encode(getattr(value, name), arrays) for name in kept}
            return {"record": value.kind, "fields": fields}
        case dict():
            return {"dict": [[_encode(k, arrays), _encode(v, arrays)] for k, v in value.items()]}
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple() if type(value) is tuple:
            return {"tuple": _encode(list(value), arrays)}
    raise TypeError(f"cannot save a {type(value).__name__}")


def _decode(node: Any, arrays: dict[str, NDArray[Any]], version: int) -> Any:
    match node:
        case {"key": data, "impl": impl}:
            return jax.random.wrap_key_data(_decode(data, arrays, version), impl=impl)
        case {"jax": name}:
            return jax.numpy.asarray(arrays[name])
        case {"numpy": name}:
            return arrays[name][()]
        case {"record": kind, "fields": fields}:
            unready = kind not in Record.kinds or version == 1
            if unready and (name := kind.partition(".")[0]) in jaxprob.__all__:
                module = import_module(f"jaxprob.{name}")
                # A module that loads its names on first use registers its records, and their
                # migrations, then.
                for public in getattr(module, "__all__", ()):
                    getattr(module, public)
            build = (version == 1 and FROM_VERSION_1.get(kind)) or Record.kinds[kind]
            return build(**{k: _decode(v, arrays, version) for k, v in fields.items()})
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays, version))
        case {"tuple": items}:
            return tuple(_decode(items, arrays, version))
        case list():
            return [_decode(item, arrays, version) for item in node]
    return node
