"""The bytes of one input: a file, standard input or a pipe, decompressed within size limits."""

import io
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO

import pyarrow as pa

from forecasting.core.errors import InputError
from forecasting.io.raw import cache_weakly

STANDARD_INPUT = Path("-")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".zst", ".zip")
MAX_FILE_BYTES = 4 * 2**30
MAX_EXPANSION_RATIO = 100  # Exports of load compress by factors of 5 to 30.
UNCHECKED_EXPANSION_BYTES = 16 * 2**20
UNCHECKED_TABLE_BYTES = 512 * 2**20
BYTES_PER_CELL = 8
COPY_CHUNK_BYTES = 2**24


@dataclass(frozen=True, kw_only=True)
class InputFile:
    """An input as an uncompressed file that can be read repeatedly.

    Attributes:
        origin: The input's name in messages.
        default_feeder: The name of the series if no column gives one.
        suffix: That of the content in lower case, such as `.json` for `load.json.gz`.
        path: Of the content; a temporary file if the input is compressed or a stream.
    """

    origin: str
    default_feeder: str
    suffix: str
    path: Path

    @cached_property
    def size_bytes(self) -> int:
        """The size of the content."""
        return self.path.stat().st_size

    def open_text(self, encoding: str) -> io.TextIOWrapper:
        """Open the content as text, with line endings preserved for the `csv` module."""
        return self.path.open(encoding=encoding, newline="")

    def check_table_size(self, decoded_bytes: int, unchecked_bytes: int | None = None) -> None:
        """Raise `InputError` if a sparse or encoded table is far larger than its file.

        Args:
            decoded_bytes: The size of the table.
            unchecked_bytes: The size up to which any ratio is accepted, if not the default.
        """
        unchecked_bytes = unchecked_bytes or UNCHECKED_TABLE_BYTES
        _check_expansion(self.origin, decoded_bytes, self.size_bytes, unchecked_bytes)


def format_origin(path: Path) -> str:
    """Return the name of `path` in messages."""
    return "Standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def open_input(path: Path) -> Iterator[InputFile]:
    """Yield the content of `path`, or of standard input if it is `STANDARD_INPUT`.

    Raises:
        InputError: The content exceeds a size limit, or a zip archive is unsupported.
    """
    origin, suffix = format_origin(path), path.suffix.lower()
    file = InputFile(origin=origin, default_feeder=path.stem, suffix=suffix, path=path)
    if path == STANDARD_INPUT:
        yield replace(file, default_feeder="load", path=_spool_standard_input(sys.stdin.buffer))
    elif path.is_file() and suffix not in COMPRESSION_SUFFIXES:
        check_size(origin, file.size_bytes, MAX_FILE_BYTES, "bytes")
        yield file
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            content_path = Path(directory, "content")
            suffix = PurePath(_extract_content(path, content_path)).suffix.lower()
            yield replace(file, suffix=suffix, path=content_path)


def check_size(origin: str, size: int, max_size: int, unit: str) -> None:
    """Raise `InputError` if `size` exceeds `max_size`. Both count `unit`, such as "rows"."""
    if size > max_size:
        raise InputError(
            f"{origin} has {size:,} {unit}, and the limit is {max_size:,}. "
            "Save a large fleet as Parquet, partitioned by feeder."
        )


@cache_weakly
def _spool_standard_input(stream: IO[bytes]) -> Path:
    """Copy `stream` to a file that lasts as long as it does, since a command may read it twice."""
    directory = tempfile.mkdtemp()
    weakref.finalize(stream, shutil.rmtree, directory, ignore_errors=True)
    _copy_stream(format_origin(STANDARD_INPUT), stream, path := Path(directory, "content"))
    return path


def _extract_content(path: Path, target: Path) -> str:
    """Write the uncompressed content of a compressed file or a pipe, and return its file name."""
    origin, suffix = str(path), path.suffix.lower()
    with path.open("rb") as stored:
        if suffix not in COMPRESSION_SUFFIXES:
            _copy_stream(origin, stored, target)
            return path.name
        if suffix != ".zip":
            codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}[suffix]
            _copy_stream(origin, pa.input_stream(stored, compression=codec), target, stored)
            return path.stem
        with zipfile.ZipFile(stored) as archive:
            member = _select_member(origin, archive)
            with archive.open(member) as content:
                _copy_stream(origin, content, target, stored)
            return member.filename


def _select_member(origin: str, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise InputError(f"{origin} contains {len(members)} files, not one. Extract them first.")
    # With other methods, `zipfile` does not bound the output of one read.
    is_bounded = members[0].compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not is_bounded or members[0].flag_bits & 1:
        raise InputError(f"{origin} is encrypted, or not compressed by deflate. Extract it first.")
    return members[0]


def _copy_stream(
    origin: str, content: IO[bytes], target: Path, stored: IO[bytes] | None = None
) -> None:
    """Copy `content` to `target`, checking each chunk against the bytes consumed from `stored`."""
    with target.open("wb") as file:
        while chunk := content.read(COPY_CHUNK_BYTES):
            size = file.tell() + len(chunk)
            check_size(origin, size, MAX_FILE_BYTES, "bytes or more")
            if stored:
                _check_expansion(origin, size, stored.tell(), UNCHECKED_EXPANSION_BYTES)
            file.write(chunk)


def _check_expansion(origin: str, size: int, stored_size: int, unchecked_size: int) -> None:
    if size > max(unchecked_size, MAX_EXPANSION_RATIO * stored_size):
        raise InputError(
            f"{origin} expands to over {unchecked_size // 2**20} MiB, and to over "
            f"{MAX_EXPANSION_RATIO} times its stored size, which is the limit. If the data is "
            "valid, save it in several files, or as plain CSV without blank rows."
        )
