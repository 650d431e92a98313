"""Tables on standard output, and messages and progress on standard error."""

import logging
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

import typer
lazy import pandas as pd
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

PROGRESS_LOG_INTERVAL_SECONDS = 30
MAX_PRINTED_ROWS = 40


def log_message(message: str) -> None:
    """Write `message` as one line to standard error, timestamped unless that is a terminal."""
    prefix = "" if sys.stderr.isatty() else f"{datetime.now().astimezone():%Y-%m-%dT%H:%M:%S%z} "
    print(prefix + escape_control_characters(message), file=sys.stderr, flush=True)


def print_table(title: str, table: pd.DataFrame) -> None:
    """Write `title` and `table` to standard output, omitting the middle rows of a long table."""
    lines = table.to_string(index=False, max_rows=MAX_PRINTED_ROWS).split("\n")
    typer.echo("\n".join(["", title, *map(escape_control_characters, lines)]))


def escape_control_characters(text: str) -> str:
    """Escape `text`, so that a name from an input file cannot inject lines or terminal codes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class ConsoleLogHandler(logging.Handler):
    """Routes the library's log records through `log_message`."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write the message of `record`, and its traceback if it has one."""
        log_message(record.getMessage())
        if record.exc_info:
            traceback.print_exception(*record.exc_info)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Display a progress bar on a terminal, and otherwise log the progress periodically.

    Args:
        description: The label of the bar or log line.

    Yields:
        A callback that takes the completed and total task counts.
    """
    if sys.stderr.isatty():
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(description, total=None)
            yield lambda completed, total: bar.update(task, completed=completed, total=total)
        return

    last_log_time = time.monotonic()

    def log_progress(completed: int, total: int) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= PROGRESS_LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            log_message(f"{description}: {completed} of {total}")

    yield log_progress
