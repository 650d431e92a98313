"""Drivers: the covariates that the user names, under names that cannot equal any other column's."""

from collections.abc import Container, Iterable
from hashlib import blake2b
from unicodedata import normalize

from forecasting.core.covariates import WEATHER_SPECS, CovariateSpec

DRIVER_PREFIX = "driver:"
LEVEL_CODE_BYTES = 6  # A float64 represents 48 bits exactly.


def is_driver(name: str) -> bool:
    """Return whether the covariate `name` is a driver."""
    return name.startswith(DRIVER_PREFIX)


def get_driver_header(name: str) -> str:
    """Return the user's spelling of the covariate `name`."""
    return name.removeprefix(DRIVER_PREFIX)


def build_driver_specs(headers: Iterable[str]) -> dict[str, CovariateSpec]:
    """Return a numeric spec for each of `headers` that is not weather, by covariate name."""
    names = (DRIVER_PREFIX + header for header in headers if header not in WEATHER_SPECS)
    return {name: CovariateSpec(name=name) for name in names}


def format_column_name(name: str, reserved_names: Container[str]) -> str:
    """Return the column of covariate `name` in a table whose other columns are `reserved_names`.

    A driver has its header, unless that is reserved or has the prefix. No two get the same column.
    """
    header = get_driver_header(name)
    return name if header in reserved_names or is_driver(header) else header


def encode_level(label: str) -> float:
    """Return the code of a categorical value.

    It is a hash of `label`, so it does not depend on which other levels exist. Codes therefore
    agree between files and runs, and a level that first occurs later changes no earlier snapshot.
    Letter case, character width and a final period are ignored.
    """
    key = normalize("NFKC", label).casefold().removesuffix(".")
    digest = blake2b(key.encode(errors="surrogatepass"), digest_size=LEVEL_CODE_BYTES).digest()
    return float(int.from_bytes(digest))
