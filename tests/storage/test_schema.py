"""Stored tags and keys are part of the format. Changing one needs a new format and a migration."""

from pathlib import Path

from forecasting.storage.container import FORMAT_VERSION
from forecasting.storage.schema import DOCUMENT_TYPES, FORECASTER_TAGS, STORED_KEYS


def test_schema_has_pinned_tags_and_keys():
    path = Path(__file__).with_name(f"format_{FORMAT_VERSION}_keys.txt")
    lines = [", ".join(DOCUMENT_TYPES), *FORECASTER_TAGS.values()]
    lines += [" ".join(sorted(keys.values())) for keys in STORED_KEYS.values()]
    assert sorted(lines) == sorted(path.read_text().splitlines())
