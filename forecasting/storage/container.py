"""The container: a zip file of `document.json` and `arrays.bin`. It cannot name code to run."""

import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, TypedDict
from zipfile import BadZipFile, ZipFile, ZipInfo

from forecasting.core.errors import InputError
from forecasting.storage.codec import structure_value, unstructure_value
from forecasting.storage.files import get_library_versions
from forecasting.storage.migrations import MIGRATIONS
from forecasting.storage.schema import DOCUMENT_TYPES

FORMAT_VERSION = 2
MAX_MEMBER_BYTES = 2**30  # A feeder's model takes about 150 kB.

# What the zip reader, the JSON parser, the migrations and the codec raise for invalid bytes.
_PARSE_ERRORS = (
    *(BadZipFile, EOFError, zlib.error),
    *(AttributeError, KeyError, OverflowError, RuntimeError, TypeError, ValueError),
)


class DamagedFileError(InputError):
    """A stored file cannot be parsed."""


class NewerFormatError(InputError):
    """A stored file comes from a later release."""


class Document(TypedDict, closed=True):
    """The content of `document.json`. `kind` is a key of `DOCUMENT_TYPES`."""

    format: int
    kind: str
    versions: dict[str, str]
    value: dict[str, Any]


def serialize_document(kind: str, value: object) -> bytes:
    """Return the content of a file that holds `value`. Equal values give equal bytes."""
    node, array_bytes = unstructure_value(value, DOCUMENT_TYPES[kind])
    document = Document(
        format=FORMAT_VERSION, kind=kind, versions=get_library_versions(), value=node
    )
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        archive.writestr(ZipInfo("document.json"), json.dumps(document, separators=(",", ":")))
        archive.writestr(ZipInfo("arrays.bin"), array_bytes)
    return buffer.getvalue()


def read_value(path: Path, kinds: Collection[str]) -> Any:
    """Return the value in a file of any format version. See `open_document`."""
    with open_document(path, kinds) as (document, array_bytes):
        return structure_value(document["value"], DOCUMENT_TYPES[document["kind"]], array_bytes)


@contextmanager
def open_document(path: Path, kinds: Collection[str]) -> Iterator[tuple[Document, bytes]]:
    """Yield a file's document, migrated in memory to the current format, and its array bytes.

    Args:
        path: The file, which is never modified.
        kinds: The keys of `DOCUMENT_TYPES` to accept.

    Raises:
        DamagedFileError: The file, or code in the `with` block, fails to parse.
        NewerFormatError: Its format version exceeds `FORMAT_VERSION`.
        OSError: It cannot be read.
    """
    content = BytesIO(path.read_bytes())
    try:
        with ZipFile(content) as archive:
            document = json.loads(_read_member(archive, "document.json"))
            if document["format"] > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{path} has format {document['format']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade feedercast."
                )
            array_bytes = _read_member(archive, "arrays.bin")
        while document["format"] < FORMAT_VERSION:
            document = MIGRATIONS[document["format"]](document)
        if document["kind"] not in kinds:
            raise ValueError(f"it holds a {document['kind']}, not a {' or '.join(kinds)}")
        yield document, array_bytes
    except NewerFormatError:
        raise
    except _PARSE_ERRORS as error:
        raise DamagedFileError(f"{path} is damaged, or is not such a file ({error}).") from error


def _read_member(archive: ZipFile, name: str) -> bytes:
    if (size := archive.getinfo(name).file_size) > MAX_MEMBER_BYTES:
        raise ValueError(f"{name} has {size} bytes, and the limit is {MAX_MEMBER_BYTES}")
    return archive.read(name)
