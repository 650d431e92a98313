"""Assemble the registered commands into the `feedercast` program."""

import atexit
import gc
import logging
import pkgutil
from importlib import import_module
from typing import Annotated
lazy from importlib.metadata import version

import typer

import forecasting
from forecasting.cli import commands
from forecasting.cli.command import COMMANDS, EXIT_FAILURE
from forecasting.cli.console import ConsoleLogHandler

GROUP_DESCRIPTIONS = frozendict(study="Model and compare tables that are not load forecasts.")
HELP_WIDTH = 100
GC_ALLOCATION_THRESHOLD = 100_000
"""Imports allocate about a million long-lived objects, which each collection would traverse."""


def build_app() -> typer.Typer:
    """Return the Typer application, with every command of `forecasting.cli.commands`."""
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Rich's panels would double the run time of `--help`.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": HELP_WIDTH},
    )
    app.callback(help=forecasting.__doc__)(_declare_global_options)
    groups = {"": app}
    for full_name in sorted(COMMANDS):
        group, _, name = full_name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
            app.add_typer(groups[group], name=group, help=GROUP_DESCRIPTIONS[group])
        groups[group].command(name)(COMMANDS[full_name])
    return app


def main() -> None:
    """Run the command in `sys.argv`.

    Raises:
        SystemExit: Always, with the command's exit status.
    """
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)  # Skips the final collection.
    logger = logging.getLogger("forecasting")
    logger.addHandler(ConsoleLogHandler())
    try:
        # On Windows, Typer would expand wildcards and variables in every value, such as a query.
        build_app()(prog_name="feedercast", windows_expand_args=False)
    except Exception:
        logger.exception("Unexpected failure")
        # Python's default status, 1, would indicate that outputs were written.
        raise SystemExit(EXIT_FAILURE) from None


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"feedercast {version('feedercast')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Typer reads the options that precede a command from this signature."""
