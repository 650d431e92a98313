"""Write files so that a crash leaves the old content or the new, and record what wrote them."""

import errno
import os
import platform
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from uuid import uuid4
lazy from importlib.metadata import version

from filelock import FileLock, SoftFileLock

TEMPORARY_SUFFIX = ".partial"
_NO_FLOCK_ERRNOS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)  # As on NFS without lockd.
_LIBRARIES = ("feedercast", "numpy", "scipy", "pandas", "numba", "holidays")


def acquire_lock(path: Path, timeout_seconds: float) -> AbstractContextManager[object]:
    """Acquire a file lock, or a marker file where the file system does not support `flock`.

    Raises:
        filelock.Timeout: The lock is still held after `timeout_seconds`. It is an `OSError`.
    """
    try:
        return FileLock(path).acquire(timeout_seconds)
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
        return SoftFileLock(path.with_suffix(".soft")).acquire(timeout_seconds)


def flush_file(path: Path) -> None:
    """Wait until the content of `path` is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one step. A killed process may leave a temporary file."""
    temporary_path = path.with_name(f".{uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        temporary_path.write_bytes(content)
        flush_file(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that determine a result, by name."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
