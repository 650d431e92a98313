"""The fixture for tests that need R."""

from pathlib import Path

import pytest

from rbridge import location
from rbridge.errors import RUnavailable


@pytest.fixture(scope="session")
def r():
    """Evaluate R code: `r("qnorm(p)", p=[0.5, 0.9])`. `make test` sets R up, so none is skipped."""
    from rbridge.calls import call_function

    try:
        location.get_interpreter()
    except RUnavailable as error:
        pytest.skip(str(error))
    script = Path(__file__).with_name("r_code.R")
    return lambda code, /, **variables: (
        call_function(script, "evaluate_code", **{".code": code}, **variables).value
    )
