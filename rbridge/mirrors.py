"""Read the user's conda and CRAN mirror configuration."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy import yaml  # type: ignore[import-untyped]

from rbridge.errors import RUnavailable

SYSTEM_CONDA_DIRECTORIES = ("/etc/conda", "/var/lib/conda")
SYSTEM_R_PROFILE = "/etc/R/Rprofile.site"

_PER_CHANNEL_KEYS = ("mirrored_channels", "custom_multichannels", "custom_channels")


def find_channel_urls(channel: str) -> list[str]:
    """Return the URLs to try for a conda channel, in order, or only its name if it has no mirror.

    Args:
        channel: The channel's name, such as "conda-forge".

    Raises:
        RUnavailable: A conda configuration file is invalid.
    """
    settings, suffix = _read_conda_settings(channel), f"/{channel}"
    if urls := settings.get("mirrored_channels") or settings.get("custom_multichannels"):
        return urls
    if urls := [url for url in settings.get("channels", []) if url.endswith(suffix)]:
        return urls
    if urls := settings.get("custom_channels") or settings.get("channel_alias"):
        base = urls[0]
        # conda appends the name, but its manual shows a URL that already ends with it.
        return [base + suffix, base] if base.endswith(suffix) else [base + suffix]
    return [channel]


def find_r_startup_files() -> dict[str, str]:
    """Return the files that can set a CRAN mirror, as the arguments of `read_repositories` in R."""

    def resolve_path(variable: str, default: str) -> str:
        return str(Path(os.environ.get(variable) or default).expanduser().absolute())

    r_home = os.environ.get("R_HOME")
    site_profile = f"{r_home}/etc/Rprofile.site" if r_home else SYSTEM_R_PROFILE
    return {
        "environ": resolve_path("R_ENVIRON_USER", "~/.Renviron"),
        "repositories": resolve_path("R_REPOSITORIES", "~/.R/repositories"),
        "site_profile": resolve_path("R_PROFILE", site_profile),
        "user_profile": resolve_path("R_PROFILE_USER", "~/.Rprofile"),
    }


def redact_credentials(message: str) -> str:
    """Mask the user information, conda token and query string of each URL in `message`."""
    message = re.sub(r"(?<=://)\S*@", "***@", message)
    message = re.sub(r"/t/[^/\s]+", "/t/***", message)
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1?***", message)


def _read_conda_settings(channel: str) -> dict[str, list[str]]:
    """Merge the settings that locate `channel`. Later sources take precedence, as in conda."""
    variables = {
        "channel_alias": os.environ.get("CONDA_CHANNEL_ALIAS"),
        "channels": os.environ.get("CONDA_CHANNELS", "").split(","),
    }
    settings: dict[str, list[str]] = {}
    for source in [*map(_read_condarc, _list_condarc_files()), variables]:
        for key in (*_PER_CHANNEL_KEYS, "channels", "channel_alias"):
            value = source.get(key)
            if key in _PER_CHANNEL_KEYS and value:
                value = value.get(channel)
            items = value if isinstance(value, list) else [value]
            urls = [os.path.expandvars(str(item)).strip().rstrip("/") for item in items if item]
            if key == "channels":  # conda concatenates this list across its sources.
                urls += settings.get(key, [])
            if urls:
                settings[key] = urls
    return settings


def _list_condarc_files() -> Iterator[Path]:
    """Yield the files on conda's search path, in order of increasing precedence."""

    def list_candidates(*directories: str | Path | None) -> list[Path]:
        names = (".condarc", "condarc", "condarc.d")
        return [Path(directory, name) for directory in directories if directory for name in names]

    home, executable = Path.home(), os.environ.get("CONDA_EXE")
    conda_root = os.environ.get("CONDA_ROOT") or (executable and Path(executable).parent.parent)
    xdg_home = os.environ.get("XDG_CONFIG_HOME")
    paths = [
        *list_candidates(*SYSTEM_CONDA_DIRECTORIES, conda_root),
        *list_candidates(xdg_home and Path(xdg_home, "conda"), home / ".config" / "conda"),
        *list_candidates(home / ".conda"),
        home / ".condarc",
        home / ".mambarc",
        *list_candidates(os.environ.get("CONDA_PREFIX")),
    ]
    if condarc := os.environ.get("CONDARC"):
        paths.append(Path(condarc).expanduser())
    for path in paths:
        if path.is_dir():
            yield from sorted([*path.glob("*.yml"), *path.glob("*.yaml")])
        elif path.is_file():
            yield path


def _read_condarc(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError:  # Its message quotes the file, which may hold credentials.
        raise RUnavailable(f"The conda configuration {path} is not valid YAML.") from None
    if not isinstance(document, dict):
        raise RUnavailable(f"The conda configuration {path} must be a YAML mapping.")
    for key in _PER_CHANNEL_KEYS:
        if not isinstance(document.get(key) or {}, dict):
            raise RUnavailable(f"{key} in {path} must map channel names to URLs.")
    return document
