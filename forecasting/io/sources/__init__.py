"""Stage 1: an adapter per storage format, each of which returns a `RawTable`."""
