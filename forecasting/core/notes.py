"""Notes on input that was dropped or converted, for the log, run.json and the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_LOGGED_NOTES = 20

# The distinct messages in order, and whether logging is suppressed.
_COLLECTOR: ContextVar[tuple[dict[str, None], bool] | None] = ContextVar("notes", default=None)

logger = logging.getLogger(__name__)


def log_note(template: str, *values: object) -> None:
    """Log the warning `template % values`. Within `collect_notes`, duplicates are skipped."""
    message = template % values
    messages, quiet = _COLLECTOR.get() or ({}, False)
    if message in messages:
        return
    messages[message] = None
    if not quiet and len(messages) <= MAX_LOGGED_NOTES + 1:
        is_listed = len(messages) <= MAX_LOGGED_NOTES
        logger.warning(message if is_listed else "run.json lists further notes.")


@contextmanager
def collect_notes(quiet: bool = False) -> Iterator[None]:
    """Collect this thread's notes for `get_collected_notes`; with `quiet`, without logging them."""
    with _COLLECTOR.set(({}, quiet)):
        yield


def get_collected_notes() -> list[str]:
    """Return the notes since `collect_notes` was entered, in order; none outside it."""
    collector = _COLLECTOR.get()
    return list(collector[0]) if collector else []
