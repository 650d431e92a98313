"""The paths of the R installation, and the environment variables of its workers."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from rbridge.errors import RUnavailable

ROOT_VARIABLE = "FEEDERCAST_R_DIR"
INTERPRETER_FILE = "interpreter"
"""The file in the root directory that holds the path of the selected Python."""
FALLBACK_TEMP_DIRECTORIES = ("/tmp", "/var/tmp")


def check_platform() -> None:
    """Raise RUnavailable on Windows, which lacks the process groups that workers need."""
    if sys.platform == "win32":
        raise RUnavailable(
            "The R engines do not run on Windows. Use the native engine, or run under WSL."
        )


def has_whitespace(path: str | Path) -> bool:
    """Return whether `path` contains whitespace, which R rejects in its home and in TMPDIR."""
    return any(map(str.isspace, str(path)))


def get_root_directory() -> Path:
    """Return the directory that holds everything that the installation writes."""
    if override := os.environ.get(ROOT_VARIABLE):
        return Path(override).expanduser().absolute()
    return user_cache_path("feedercast") / "r"


def get_private_prefix() -> Path:
    """Return the directory of the private conda environment, whether or not it exists."""
    return get_root_directory() / "env"


def get_private_interpreter() -> Path:
    """Return the Python executable of the private environment, whether or not it exists."""
    return get_private_prefix() / "bin" / "python"


def get_interpreter() -> Path:
    """Return the Python executable that workers run on.

    Raises:
        RUnavailable: No existing interpreter is selected, or the platform is Windows.
    """
    check_platform()
    path = get_root_directory() / INTERPRETER_FILE
    if path.is_file() and (interpreter := Path(path.read_text(encoding="utf-8"))).is_file():
        return interpreter
    raise RUnavailable("This needs R, which is not set up. Run `feedercast setup-r`.")


def set_interpreter(interpreter: Path) -> None:
    """Atomically record `interpreter` as the Python executable that workers run on."""
    (root := get_root_directory()).mkdir(parents=True, exist_ok=True)
    temp_path = root / f"{INTERPRETER_FILE}.{os.getpid()}"
    temp_path.write_text(str(interpreter), encoding="utf-8")
    temp_path.replace(root / INTERPRETER_FILE)


def clear_interpreter() -> None:
    """Make R unavailable until the next `set_interpreter`."""
    (get_root_directory() / INTERPRETER_FILE).unlink(missing_ok=True)


def create_temp_directory() -> Path:
    """Create a worker's TMPDIR.

    Raises:
        RUnavailable: No candidate is both writable and free of whitespace.
    """
    parents = (tempfile.gettempdir(), *FALLBACK_TEMP_DIRECTORIES)
    for parent in parents:
        if not has_whitespace(parent):
            with suppress(OSError):
                return Path(tempfile.mkdtemp(prefix="feedercast-r-", dir=parent))
    raise RUnavailable(
        f"R cannot use any of {', '.join(parents)} for temporary files. "
        "Set TMPDIR to a writable directory with no space in its path."
    )


def build_worker_environment(interpreter: Path, temp_directory: Path) -> dict[str, str]:
    """Return a worker's environment variables: one thread, UTC and no user profile.

    Args:
        interpreter: The worker's Python executable. The private one is also isolated from the
            user's R installation and libraries, which any other needs.
        temp_directory: The worker's TMPDIR.
    """
    variables = dict(os.environ)
    if interpreter == get_private_interpreter():
        r_home = get_private_prefix() / "lib" / "R"
        variables = {k: v for k, v in variables.items() if not k.startswith(("R_", "RPY2_"))}
        variables |= {
            "R_HOME": str(r_home),
            "R_LIBS_USER": str(r_home / "library"),
            "R_ENVIRON_USER": os.devnull,
        }
    return variables | {
        "PATH": os.pathsep.join([str(interpreter.parent), *os.get_exec_path()]),
        "R_PROFILE_USER": os.devnull,
        "TMPDIR": str(temp_directory),
        "TZ": "UTC",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
