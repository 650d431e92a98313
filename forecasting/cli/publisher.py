"""Replace the files of an output directory in one transaction.

The state is kept in the subdirectory `.feedercast`:

    stage/         the new files, until they are published
    previous/      the old files, during a transaction
    journal.json   the transaction in progress
    written.json   the ledger: the command and content of each published file

After the journal is written, the old files move to `previous/`, run.json first, and the staged
files move in, run.json last. That last rename is the commit: recovery rolls back a transaction
that stopped before it, and completes one that stopped after it. An old file is deleted only if
the ledger shows that the same command wrote it and that it is unmodified. Others are backed up.
"""

import hashlib
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from filelock import Timeout
from pydantic import BaseModel, StringConstraints, TypeAdapter, ValidationError

from forecasting.cli.console import log_message
from forecasting.core.errors import FeedercastError
from forecasting.storage.files import acquire_lock, flush_file, write_atomically

RUN_FILE = "run.json"
# The leading underscore excludes these when the output directory is read as DATA.
BACKUP_DIRECTORY, UNPUBLISHED_DIRECTORY = "_backup", "_unpublished"
LOCK_TIMEOUT_SECONDS = 600.0

# One path component without a leading dot, so that no entry points outside the directory.
type FileName = Annotated[str, StringConstraints(pattern=r"^[^./\\][^/\\]*$")]
type Ledger = dict[FileName, LedgerEntry]


class LedgerEntry(NamedTuple):
    """A file as it was published. It is a tuple because the ledger stores JSON arrays."""

    command: str
    size_bytes: int
    fingerprint: str | int | None
    """The SHA-256 digest; `st_mtime_ns` in a ledger of release 0.1.0; None if unknown."""

    @classmethod
    def from_file(cls, path: Path, command: str) -> Self:
        """Return the entry for the file at `path`, which `command` wrote."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(command, path.stat().st_size, digest)

    def matches_file(self, path: Path) -> bool:
        """Return whether `path` is a regular file with the published content."""
        if not path.is_file(follow_symlinks=False) or path.stat().st_size != self.size_bytes:
            return False
        if isinstance(self.fingerprint, int):
            return path.stat().st_mtime_ns == self.fingerprint
        return self.from_file(path, self.command) == self


_LEDGER_ADAPTER: TypeAdapter[Ledger] = TypeAdapter(Ledger)


class _RunManifest(BaseModel):
    """The keys that identify a run.json as feedercast's."""

    command: str
    files: list[FileName]
    versions: dict[str, str]


class _Journal(BaseModel):
    """What is needed to roll back or complete a transaction. Field names are stored keys."""

    incoming: list[FileName]
    """The staged files, in order of publication."""
    ledger: Ledger
    """The ledger after the commit."""
    superseded: Ledger
    """The same command's earlier files, which are deleted unless they were modified."""


class Publisher:
    """Runs the transactions of one output directory.

    Args:
        output_directory: The directory whose files are replaced.
    """

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory
        self._state_directory = output_directory / ".feedercast"
        self._staging = self._state_directory / "stage"
        self._previous = self._state_directory / "previous"
        self._ledger_path = self._state_directory / "written.json"
        self._journal_path = self._state_directory / "journal.json"

    def has_published(self) -> bool:
        """Return whether any run has written its results into the directory."""
        return (
            self._journal_path.exists() or self._ledger_path.exists() or bool(self._read_ledger())
        )

    @contextmanager
    def open_staging_directory(self) -> Iterator[Path]:
        """Lock the output directory, and recover the transaction of a killed run.

        Yields:
            An empty directory for the new files. Those left unpublished are deleted on exit.

        Raises:
            FeedercastError: The lock is not acquired within `LOCK_TIMEOUT_SECONDS`.
        """
        self._state_directory.mkdir(parents=True, exist_ok=True)
        with _acquire_lock(self._state_directory / "lock"):
            self._recover_transaction()
            shutil.rmtree(self._staging, ignore_errors=True)
            self._staging.mkdir()
            try:
                yield self._staging
            finally:
                if not self._journal_path.exists():  # Otherwise recovery needs the staged files.
                    shutil.rmtree(self._staging, ignore_errors=True)

    def publish_files(self, command: str, is_input: Callable[[Path], bool]) -> None:
        """Replace the earlier results with the staged files, within `open_staging_directory`.

        Args:
            command: The name of the command that wrote the files, which include run.json.
            is_input: Whether a path is an input of the run. Inputs are never moved.

        Raises:
            FeedercastError: A file cannot be replaced. The message says where the results are.
        """
        incoming = _sort_run_file_last(path.name for path in self._staging.iterdir())
        ledger = self._read_ledger()
        existing = {
            name for name in (*ledger, *incoming) if os.path.lexists(self._directory / name)
        }
        inputs = {name for name in existing if is_input(self._directory / name)}
        for name in incoming:
            flush_file(self._staging / name)
        if conflicts := inputs.intersection(incoming):
            raise self._save_unpublished(f"{self._directory / min(conflicts)} is an input")
        journal = _Journal(
            incoming=incoming,
            ledger={name: ledger[name] for name in inputs}
            | {name: LedgerEntry.from_file(self._staging / name, command) for name in incoming},
            superseded={name: entry for name, entry in ledger.items() if entry.command == command},
        )
        with _defer_signals():
            self._run_transaction(journal, outgoing=existing - inputs)

    def _read_ledger(self) -> Ledger:
        """Read the ledger, or rebuild it from run.json if it is missing or corrupt.

        A rebuilt entry has no fingerprint, so its file counts as modified and is never deleted.
        """
        with suppress(OSError, ValidationError):
            return _LEDGER_ADAPTER.validate_json(self._ledger_path.read_bytes())
        with suppress(OSError, ValidationError):
            run = _RunManifest.model_validate_json((self._directory / RUN_FILE).read_bytes())
            return dict.fromkeys([*run.files, RUN_FILE], LedgerEntry(run.command, 0, None))
        return {}

    def _run_transaction(self, journal: _Journal, outgoing: Iterable[str]) -> None:
        self._previous.mkdir()
        write_atomically(self._journal_path, journal.model_dump_json().encode())
        try:
            for name in reversed(_sort_run_file_last(outgoing)):
                (self._directory / name).replace(self._previous / name)
            for name in journal.incoming:
                (self._staging / name).replace(self._directory / name)
        except BaseException as error:
            self._recover_transaction()
            if not isinstance(error, OSError):
                raise
            reason = f"Cannot replace {self._directory / name}: {error.strerror}"
            if isinstance(error, PermissionError):
                reason += ". Close any program that has it open"
            raise self._save_unpublished(reason) from error
        try:
            self._recover_transaction()
        except OSError as error:  # The results are committed, so the run has succeeded.
            log_message(f"The next run will finish cleaning up {self._state_directory}: {error}")

    def _recover_transaction(self) -> None:
        """Roll back or complete the journaled transaction, if there is one. Idempotent."""
        try:
            journal = _Journal.model_validate_json(self._journal_path.read_bytes())
        except FileNotFoundError, ValidationError:
            pass  # Without a journal no file is known to be superseded, so all are backed up.
        else:
            if (self._staging / RUN_FILE).exists():
                self._roll_back(journal)
            else:
                self._complete_commit(journal)
        self._journal_path.unlink(missing_ok=True)
        if not self._previous.exists():
            return
        if file_names := ", ".join(sorted(path.name for path in self._previous.iterdir())):
            backup = self._previous.replace(self._allocate_path(BACKUP_DIRECTORY))
            log_message(f"Moved {file_names} to {backup}: edited, or not from this command.")
        else:
            self._previous.rmdir()

    def _roll_back(self, journal: _Journal) -> None:
        for name in journal.incoming:
            published, staged = self._directory / name, self._staging / name
            if not staged.exists() and journal.ledger[name].matches_file(published):
                published.replace(staged)
        for name in _sort_run_file_last(path.name for path in self._previous.glob("*")):
            target = self._directory / name
            if os.path.lexists(target):  # Modified or created since the run was killed.
                (backup := self._allocate_path(BACKUP_DIRECTORY)).mkdir()
                target.replace(backup / name)
                log_message(f"Moved {name} to {backup}: edited after an interrupted run.")
            (self._previous / name).replace(target)

    def _complete_commit(self, journal: _Journal) -> None:
        write_atomically(self._ledger_path, _LEDGER_ADAPTER.dump_json(journal.ledger))
        for name, entry in journal.superseded.items():
            with suppress(OSError):  # A file that cannot be read or deleted is backed up.
                if entry.matches_file(self._previous / name):
                    (self._previous / name).unlink()

    def _save_unpublished(self, reason: str) -> FeedercastError:
        """Move the staged files to a visible directory, and return the error to raise."""
        saved = self._staging.replace(self._allocate_path(UNPUBLISHED_DIRECTORY))
        return FeedercastError(
            f"{reason}. The earlier outputs are unchanged, and this run's results are in {saved}."
        )

    def _allocate_path(self, parent_name: str) -> Path:
        """Return an unused, timestamped path in a subdirectory of the output directory."""
        (parent := self._directory / parent_name).mkdir(exist_ok=True)
        while (path := parent / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}").exists():
            pass
        return path


def _sort_run_file_last(file_names: Iterable[str]) -> list[str]:
    return sorted(file_names, key=lambda name: (name == RUN_FILE, name))


def _acquire_lock(path: Path) -> AbstractContextManager[object]:
    try:
        return acquire_lock(path, LOCK_TIMEOUT_SECONDS)
    except Timeout as error:
        raise FeedercastError(
            f"{error.lock_file} is still locked after {LOCK_TIMEOUT_SECONDS:g} seconds. "
            "Delete it if no other run is writing to --out."
        ) from None


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the block, so that neither interrupts a rollback."""
    received: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    handler = signal.signal(number, lambda caught, _: received.append(caught))
                    stack.callback(signal.signal, number, handler)
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
