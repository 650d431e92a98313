"""A temporary PostgreSQL server that listens only on a Unix socket, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

USER, PASSWORD = "forecaster", "s3cret p@ss/word"


def find_server_directory() -> Path | None:
    """Return the directory of `initdb` and `pg_ctl`; None if no server is installed."""
    if os.name != "posix":
        return None
    candidates = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(path).parent for path in candidates if path), None)


@contextmanager
def run_server(server_directory: Path) -> Iterator[str]:
    """Yield the URL, with a password, of an empty database."""
    # The server refuses to run as root, and a socket's path must be short.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(name: str, *arguments: str) -> None:
            command = [server_directory / name, "--pgdata", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb",
            *("--username", USER, "--pwfile", "password", "--auth", "scram-sha-256"),
            *("--encoding", "UTF8", "--locale", "C", "--no-sync"),
        )
        settings = f"-c listen_addresses='' -c fsync=off -c timezone=Asia/Tokyo -k {directory}"
        run_program("pg_ctl", "start", "--wait", "--log", "log", "--options", settings)
        try:
            yield f"postgresql://{USER}:{quote(PASSWORD, safe='')}@/postgres?host={directory}"
        finally:
            run_program("pg_ctl", "stop", "--wait", "--mode", "immediate")
