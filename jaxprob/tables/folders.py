"""A table that is kept as many files."""

from pathlib import Path
from urllib.parse import unquote

SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".txt.gz", ".parquet", ".xlsx")
_HIDDEN = (".", "~$", "__")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parts(path: Path) -> list[Path]:
    """The file itself, or the tables in a folder and in its subfolders, linked ones included.

    Hidden files, Excel's lock files and a writer's own folders, such as `_temporary`, are left out.
    """
    if not path.is_dir():
        return [path]
    found, visited = [], set()
    for folder, subfolders, names in path.walk(on_error=_raise, follow_symlinks=True):
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(("_", *_HIDDEN)))
        found += [folder / name for name in names if is_table(name)]
    return sorted(found)


def is_table(name: str) -> bool:
    """Whether a file of this name is a table, and not a hidden one."""
    return name.lower().endswith(SUFFIXES) and not name.startswith(_HIDDEN)


def stem(path: Path) -> str:
    """A file's name without its ending, which may be double, as in `.csv.gz`."""
    ending = next((end for end in SUFFIXES if path.name.lower().endswith(end)), "")
    return path.name[: len(path.name) - len(ending)]


def partition(file: Path, root: Path) -> dict[str, str | None]:
    """The columns that a file's folders below `root` stand for, as in `asset=P001/part.parquet`."""
    folders = file.parent.relative_to(root).parts if file.is_relative_to(root) else ()
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {key: None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _raise(error: OSError) -> None:
    raise error
