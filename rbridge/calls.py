"""Call R functions from any thread or process, through a pool of worker processes."""

import atexit
import os
import pickle
import shutil
import signal
import subprocess
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from rbridge import embedded, location
from rbridge.errors import RCrash, RError, RTimeout, RUnavailable
from rbridge.serialization import decode_value, encode_value

SCRIPT_DIRECTORY = Path(__file__).parents[1] / "r_scripts"
DEFAULT_TIMEOUT_SECONDS = 1800.0
STARTUP_TIMEOUT_SECONDS = 120.0

# Keyed by process ID, because a forked child must not use its parent's workers.
_idle_workers: defaultdict[int, list[RWorker]] = defaultdict(list)


@dataclass(frozen=True, kw_only=True)
class RReply:
    """The result of a call to R.

    Attributes:
        value: The return value, converted by `decode_value`.
        warnings: The distinct warning messages, in order of occurrence.
        console_output: The text that R printed.
    """

    value: Any
    warnings: tuple[str, ...]
    console_output: str


def call_function(
    script: str | Path,
    function: str,
    /,
    *,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    **arguments: Any,
) -> RReply:
    """Run an R function in an idle worker, or in a new one. No failure affects the next call.

    Args:
        script: The name of a script in `r_scripts`, without the suffix, or the `Path` of any other.
        function: The name of a function that the script defines.
        timeout_seconds: The timeout in seconds, excluding the worker's startup.
        **arguments: The function's named arguments, converted by `encode_value`.

    Raises:
        RUnavailable: R is not installed or does not start.
        RError: The function raised an error.
        RTimeout: The call exceeded the timeout.
        RCrash: The worker exited.
        TypeError: An argument cannot be converted.
    """
    worker = _acquire_worker(location.get_interpreter())
    try:
        return worker.call_function(script, function, arguments, timeout_seconds)
    finally:
        _idle_workers[os.getpid()].append(worker)


@atexit.register
def close_workers() -> None:
    """Terminate this process's idle workers."""
    for worker in _idle_workers.pop(os.getpid(), []):
        worker.close()


def _acquire_worker(interpreter: Path) -> RWorker:
    while True:
        try:
            worker = _idle_workers[os.getpid()].pop()  # Atomic, so threads need no lock.
        except IndexError:
            return RWorker(interpreter)
        if worker.is_alive() and worker.interpreter == interpreter:
            return worker
        worker.close()


class RWorker:
    """A child process that runs `rbridge.embedded`, and serves one call at a time.

    Args:
        interpreter: A Python executable that has rpy2.

    Raises:
        RUnavailable: The interpreter or its R does not start.
    """

    def __init__(self, interpreter: Path) -> None:
        self.interpreter = interpreter
        self._temp_directory = directory = location.create_temp_directory()
        self._log_path = directory / "stderr.log"
        try:
            with self._log_path.open("ab") as log_file:
                self._process = subprocess.Popen(
                    [
                        interpreter,
                        "-I",
                        embedded.__file__,
                        SCRIPT_DIRECTORY / "bridge.R",
                        directory,
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log_file,
                    cwd=directory,
                    env=location.build_worker_environment(interpreter, directory),
                    start_new_session=True,  # R traps SIGINT, so the caller kills the group.
                )
        except OSError as error:
            shutil.rmtree(directory, ignore_errors=True)
            raise RUnavailable(f"Cannot run {interpreter}: {error.strerror}.") from None
        self._request_pipe = cast(IO[bytes], self._process.stdin)
        self._reply_pipe = cast(IO[bytes], self._process.stdout)
        try:
            self._send_request(b"", STARTUP_TIMEOUT_SECONDS)  # The first reply signals readiness.
        except (RCrash, RTimeout) as error:
            raise RUnavailable(
                f"R does not start from {interpreter}. {error} Run `feedercast setup-r`."
            ) from None

    def is_alive(self) -> bool:
        """Return whether the process is running."""
        return self._process.poll() is None

    def call_function(
        self, script: str | Path, function: str, arguments: dict[str, Any], timeout_seconds: float
    ) -> RReply:
        """Run an R function. Parameters and exceptions are as in the module's `call_function`."""
        path = script.absolute() if isinstance(script, Path) else SCRIPT_DIRECTORY / f"{script}.R"
        request = (str(path), function, encode_value(arguments))
        encoded_result, console_output = self._send_request(
            pickle.dumps(request, embedded.PICKLE_PROTOCOL), timeout_seconds
        )
        result = decode_value(encoded_result)
        if "error" in result:
            raise RError(" ".join(result["error"][0].split()))
        warnings = tuple(result["warnings"])
        return RReply(value=result["value"], warnings=warnings, console_output=console_output)

    def close(self) -> None:
        """Kill the process and its children, and remove its temporary files."""
        self._kill_process_group()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._request_pipe.close()
        self._reply_pipe.close()
        shutil.rmtree(self._temp_directory, ignore_errors=True)

    def _kill_process_group(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _send_request(self, request: bytes, timeout_seconds: float) -> Any:
        """Return the reply. Any exception, including KeyboardInterrupt, closes the worker."""
        timed_out = threading.Event()

        def handle_timeout() -> None:
            timed_out.set()
            self._kill_process_group()

        timer = threading.Timer(timeout_seconds, handle_timeout)
        timer.daemon = True
        try:
            timer.start()
            self._request_pipe.write(request)
            self._request_pipe.flush()
            return pickle.load(self._reply_pipe)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            last_line = self._log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            self.close()
            if timed_out.is_set():
                raise RTimeout(f"R was stopped after {timeout_seconds:g} seconds.") from None
            raise RCrash(f"R exited unexpectedly: {last_line or 'no error message'}.") from None
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()
