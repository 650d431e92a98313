"""Call R, and translate its failures into this package's exceptions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import TIMEOUT_MAX
from typing import Any

from forecasting.core.errors import FeedercastError, FitError
from rbridge.calls import DEFAULT_TIMEOUT_SECONDS, RReply, call_function
from rbridge.errors import RBridgeError, RTimeout, RUnavailable

TIMEOUT_VARIABLE = "FEEDERCAST_R_SECONDS"


@contextmanager
def translate_r_errors() -> Iterator[None]:
    """Translate the R bridge's exceptions within a `with` block.

    Raises:
        FitError: The call failed or timed out. A fallback model may catch this.
        FeedercastError: R is not installed. No fallback catches this.
    """
    try:
        yield
    except RUnavailable as error:
        raise FeedercastError(str(error)) from error
    except RTimeout as error:
        raise FitError(
            f"{error} Set {TIMEOUT_VARIABLE} to allow longer, or use the native engine."
        ) from error
    except RBridgeError as error:
        raise FitError(f"R failed: {error}") from error


def call_r(script: str | Path, function: str, /, **arguments: Any) -> RReply:
    """Call an R function, with the timeout in seconds that FEEDERCAST_R_SECONDS sets.

    Args:
        script: The name of a script in `r_scripts`, or the path of any R script.
        function: The name of a function that the script defines.
        **arguments: The function's named arguments.

    Returns:
        The function's value and R's warnings.

    Raises:
        FitError: The call failed or timed out.
        FeedercastError: R is not installed, or the timeout is not a positive number.
    """
    with translate_r_errors():
        return call_function(
            script, function, **{"timeout_seconds": _read_timeout_seconds(), **arguments}
        )


def _read_timeout_seconds() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(DEFAULT_TIMEOUT_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) < TIMEOUT_MAX:
            return float(text)
    raise FeedercastError(f"{TIMEOUT_VARIABLE} must be a positive number, not {text!r}.")
