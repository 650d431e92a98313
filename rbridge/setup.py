"""Install a private conda environment with Python, R and rpy2, or select an existing one."""

import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
lazy import asyncio

from filelock import FileLock
lazy from rattler import Gateway, RepoDataRecord, VirtualPackage, install, solve
lazy from rattler.exceptions import GatewayError, InstallerError, InvalidChannelError, SolverError

from rbridge import location
from rbridge.calls import RReply, RWorker
from rbridge.errors import RBridgeError, RUnavailable
from rbridge.mirrors import find_channel_urls, find_r_startup_files, redact_credentials

CONDA_CHANNEL = "conda-forge"
CONDA_SPECS = (
    "python 3.14.*",
    "rpy2 3.6.*",
    "r-base 4.5.*",
    "r-gamlss 5.5.*",
    "r-gamlss.dist 6.1.*",
    "r-mgcv 1.9.*",
    "r-tsibbledata",
)
RECEIPT_FILE = "specs.txt"
"""The file in the environment that lists the `CONDA_SPECS` of a completed build."""
REQUIRED_PACKAGES = ("gamlss", "gamlss.dist", "mgcv")
R_PACKAGES = (*REQUIRED_PACKAGES, "glinternet", "tsibbledata")
SETUP_TIMEOUT_SECONDS = 600.0

type MessageCallback = Callable[[str], None]
type PackageVersions = dict[str, str | None]


def install_r(log: MessageCallback) -> None:
    """Select the private environment, after building it if it is missing, outdated or damaged.

    Args:
        log: Receives progress messages and warnings.

    Raises:
        RUnavailable: The platform or directory is unsuitable, or the installation fails.
    """
    location.check_platform()
    prefix, interpreter = location.get_private_prefix(), location.get_private_interpreter()
    if location.has_whitespace(prefix):
        raise RUnavailable(
            f"R cannot run from {prefix}, whose path has a space. "
            f"Set {location.ROOT_VARIABLE} to a directory without one."
        )
    (root := location.get_root_directory()).mkdir(parents=True, exist_ok=True)
    with FileLock(root / "setup.lock"):
        versions, receipt = None, prefix / RECEIPT_FILE
        if receipt.is_file() and receipt.read_text() == "\n".join(CONDA_SPECS):
            try:
                versions = select_interpreter(interpreter)
            except RUnavailable:
                log(f"The R in {prefix} no longer works, so it will be installed again.")
        if versions is None:
            build_environment(log)
            versions = select_interpreter(interpreter)
        if not versions["glinternet"]:
            _install_glinternet(interpreter, log)


def select_interpreter(interpreter: Path) -> PackageVersions:
    """Verify an interpreter, and make later workers run on it.

    Args:
        interpreter: A Python executable that has rpy2.

    Returns:
        The result of `get_versions`.

    Raises:
        RUnavailable: It does not exist, or its R does not start or lacks a required package.
    """
    location.check_platform()
    # Resolving a symbolic link would leave the interpreter's virtual environment.
    interpreter = interpreter.absolute()
    if not interpreter.is_file():
        raise RUnavailable(f"There is no Python interpreter at {interpreter}.")
    versions = get_versions(interpreter)
    if missing := [name for name in REQUIRED_PACKAGES if not versions[name]]:
        raise RUnavailable(f"The R that {interpreter} loads lacks {', '.join(missing)}.")
    location.set_interpreter(interpreter)
    return versions


def get_versions(interpreter: Path | None = None) -> PackageVersions:
    """Return the versions of R and of `R_PACKAGES`, with None for a missing package.

    Args:
        interpreter: The Python executable whose R is queried; by default, the selected one.

    Raises:
        RBridgeError: R does not start, or the query fails.
    """
    interpreter = interpreter or location.get_interpreter()
    reply = _call_in_new_worker(interpreter, "versions", packages=R_PACKAGES)
    return {name: version and version[0] for name, version in reply.value.items()}


def read_cran_repositories(interpreter: Path) -> Any:
    """Return the URLs that the user's startup files set as `repos` in the R of `interpreter`."""
    return _call_in_new_worker(interpreter, "read_repositories", **find_r_startup_files()).value


def build_environment(log: MessageCallback) -> None:
    """Build the private environment from scratch. The caller must hold the setup lock.

    The receipt is written last, so an interrupted build is never taken for a complete one.

    Args:
        log: Receives the package count and download size before the installation starts.

    Raises:
        RUnavailable: The directory holds other files, or a package cannot be found or installed.
    """
    prefix = location.get_private_prefix()
    receipt, build_marker = prefix / RECEIPT_FILE, location.get_root_directory() / "build.begun"
    if prefix.exists() and not (receipt.is_file() or build_marker.is_file()):
        raise RUnavailable(
            f"{prefix} would be replaced, but setup-r did not create it. "
            f"Remove it, or set {location.ROOT_VARIABLE} to another directory."
        )
    packages = _resolve_packages()
    megabytes = sum(package.size or 0 for package in packages) / 1e6
    log(f"Installing {len(packages)} packages from {CONDA_CHANNEL} into {prefix}.")
    log(f"The download is at most {megabytes:.0f} MB.")
    location.clear_interpreter()
    build_marker.touch()
    receipt.unlink(missing_ok=True)
    if prefix.exists():
        shutil.rmtree(prefix)
    _install_packages(packages)
    receipt.write_text("\n".join(CONDA_SPECS))
    build_marker.unlink()


def _resolve_packages() -> list[RepoDataRecord]:
    """Resolve `CONDA_SPECS` against the first mirror that satisfies them."""
    gateway = Gateway(cache_dir=location.get_root_directory() / "index")
    failures = []
    for url in find_channel_urls(CONDA_CHANNEL):
        try:
            return asyncio.run(
                solve([url], CONDA_SPECS, gateway=gateway, virtual_packages=VirtualPackage.detect())
            )
        except (GatewayError, InvalidChannelError, SolverError) as error:
            failures.append(f"Could not find R's packages on {url}: {error}")
    raise RUnavailable(redact_credentials("\n".join(failures)))


def _install_packages(packages: list[RepoDataRecord]) -> None:
    prefix, cache = location.get_private_prefix(), location.get_root_directory() / "packages"
    try:
        asyncio.run(install(packages, prefix, cache_dir=cache, show_progress=False))
    except InstallerError as error:
        reason = redact_credentials(str(error))
        raise RUnavailable(f"Could not install R: {reason}. Run the command again.") from None


def _install_glinternet(interpreter: Path, log: MessageCallback) -> None:
    """Install glinternet from CRAN, because conda-forge lacks it. A failure is only logged."""
    try:
        repositories = read_cran_repositories(interpreter)
        reply = _call_in_new_worker(
            interpreter, "install_from_cran", package="glinternet", repositories=repositories
        )
    except RBridgeError as error:
        reason = str(error)
    else:
        if reply.value.item():
            return
        reason = reply.warnings[0].splitlines()[0] if reply.warnings else "R gave no reason"
    log(f"glinternet could not be installed from CRAN: {redact_credentials(reason).rstrip(':.')}.")
    log("The gamlss and mgcv engines do not need it. Run this command again to retry.")


def _call_in_new_worker(interpreter: Path, function: str, **arguments: Any) -> RReply:
    """Call a function of packages.R outside the pool: a user profile can alter the R session."""
    with closing(RWorker(interpreter)) as worker:
        return worker.call_function("packages", function, arguments, SETUP_TIMEOUT_SECONDS)
