"""Commands for the R installation: setup-r, doctor, and victoria, which exports an R data set."""

import platform
from pathlib import Path
from typing import Annotated
lazy from importlib.metadata import version

import typer
lazy import pandas as pd

from forecasting.cli.command import EXIT_INCOMPLETE, EXIT_SUCCESS, register_command
from forecasting.core.errors import InputError
lazy from forecasting.regression.r_calls import call_r, translate_r_errors
lazy from forecasting.storage.files import write_atomically
lazy from rbridge.errors import RBridgeError
lazy from rbridge.location import get_interpreter
lazy from rbridge.setup import REQUIRED_PACKAGES, get_versions, install_r, select_interpreter

REPORTED_LIBRARIES = ("feedercast", "numpy", "scipy", "pandas", "numba")


@register_command("setup-r")
def run_setup_r(
    python: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use this Python, which has rpy2, and install nothing."),
    ] = None,
) -> None:
    """Install R and its packages in a private directory."""
    with translate_r_errors():
        if python:
            select_interpreter(python)
        else:
            install_r(typer.echo)
    typer.echo("R is ready.")


@register_command("doctor")
def run_doctor() -> int:
    """Report what is installed. Exits with 1 unless the R engines can run."""
    components: dict[str, object] = {"Python": platform.python_version()}
    components |= {name: version(name) for name in REPORTED_LIBRARIES}
    try:
        components |= {"R worker": get_interpreter(), **get_versions()}
    except RBridgeError as error:
        components["R"] = error
    for name, value in components.items():
        typer.echo(f"{name:<12} {value or 'not installed'}")
    return EXIT_SUCCESS if all(map(components.get, REQUIRED_PACKAGES)) else EXIT_INCOMPLETE


@register_command("victoria")
def export_victoria(file: Annotated[Path, typer.Argument(help="The CSV file to create.")]) -> None:
    """Write real example data: Victoria's demand in 2012-2014, from R's tsibbledata."""
    if file.exists():
        raise InputError(f"{file} exists already. Name a new file.")
    table = pd.DataFrame(call_r("tsibbledata", "load_victoria").value)
    utc_times = pd.to_datetime(table["time"], unit="s", utc=True)
    table["time"] = utc_times.dt.tz_convert("Australia/Melbourne")
    write_atomically(file, table.to_csv(index=False).encode())
    typer.echo(f"Wrote {len(table)} half-hours to {file}.")
