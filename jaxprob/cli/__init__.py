"""The `jaxprob` command. Commands import JAX and the rest when they run, so that help is quick."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path

import typer

from jaxprob.cli import fleet
from jaxprob.cli.evaluate import evaluate
from jaxprob.cli.suggest import suggest

app = typer.Typer(
    help="Honest uncertainty in JAX, and a weekly service plan for a fleet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(fleet.demo)
app.command()(evaluate)
app.command()(suggest)
app.add_typer(fleet.app, name="fleet")


def main() -> None:
    """Run the command line, turning bad input into one message and a non-zero exit."""
    _cache_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal can show every asset's name.
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


def _cache_compiled_code() -> None:
    """Most of a command's time is compiling. The cache holds code, so it stays private."""
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxprob"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
