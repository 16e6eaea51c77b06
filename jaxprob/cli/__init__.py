"""The `jaxprob` command. Commands import JAX and the rest when they run, so that help is quick."""

import sys

import typer

from jaxprob.cli.evaluate import evaluate

app = typer.Typer(
    help="Honest uncertainty in JAX, and a weekly service plan for a fleet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(evaluate)


def main() -> None:
    """Run the command line, turning bad input into one message and a non-zero exit."""
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
