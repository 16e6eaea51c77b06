"""Writes that either finish or leave the old files as they were."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

type PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a scratch file that replaces `path` only if the block ends without an error.

    The file keeps its permissions, and a symbolic link keeps pointing to it.
    """
    target = target_of(path)
    with _scratch(target) as scratch:
        with _opened(scratch, target) as file:
            yield file
        scratch.replace(target)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Write all of several files or, if any cannot be written, none."""
    with ExitStack() as scratches, ExitStack() as undo:
        staged = {}
        for path, content in files.items():
            target = target_of(path)
            staged[target] = scratches.enter_context(_scratch(target))
            with _opened(staged[target], target) as file:
                file.write(content)
        for target, scratch in staged.items():
            if existed := target.exists():
                old = scratches.enter_context(_scratch(target))
                with _opened(old, target) as copy, target.open("rb") as original:
                    shutil.copyfileobj(original, copy)
            scratch.replace(target)
            undo.callback(*((old.replace, target) if existed else (target.unlink,)))
        undo.pop_all()


def target_of(path: PathLike) -> Path:
    """The ordinary file that `path` leads to, which need not exist yet."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to write")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not an ordinary file; name one to write")
    return target


@contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _opened(scratch: Path, like: Path) -> Iterator[BinaryIO]:
    with scratch.open("xb") as file:
        if like.exists():
            shutil.copymode(like, scratch)
        yield file
        file.flush()
        os.fsync(file.fileno())
