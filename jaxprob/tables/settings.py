"""Files of settings."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxprob.tables.table import InputError

if TYPE_CHECKING:
    import pydantic


def from_toml[T: "pydantic.BaseModel"](
    model: type[T],
    text: str,
    path: Path | str,
    prepare: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> T:
    """Parse and check TOML, reporting all of its mistakes at once.

    Args:
        model: What the settings must be.
        text: The file's content.
        path: Its name, for messages.
        prepare: Changes the parsed settings before they are checked.

    Raises:
        InputError: If anything is wrong.
    """
    import pydantic

    try:
        return model.model_validate(prepare(tomllib.loads(text)))
    except pydantic.ValidationError as error:
        mistakes = (
            ".".join(map(str, item["loc"])) + ": " * bool(item["loc"]) + item["msg"]
            for item in error.errors()
        )
        said = "; ".join(mistakes).replace("Extra inputs are not permitted", "no such setting")
        raise InputError(f"{path}: {said.replace('Value error, ', '')}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
