"""The worker's main program, and the only module that imports rpy2.

It runs on the R environment's Python 3.14, so it uses no newer syntax and imports nothing else of
this project. Requests and replies are pickles of built-in values on standard input and output, in
the encoding of `rbridge.serialization`.
"""

import os
import pickle
import queue
import shutil
import sys
import threading
from array import array
from typing import Any

PICKLE_PROTOCOL = 4
"""Fixed, because the caller and the worker run different Python versions."""


class EmbeddedR:
    """The R interpreter of this process.

    Args:
        bridge_path: The path of `r_scripts/bridge.R`.
    """

    def __init__(self, bridge_path: str) -> None:
        # Imported here because the caller, which has no rpy2, also imports this module.
        from rpy2 import rinterface
        from rpy2.rinterface_lib import callbacks

        self._output: list[str] = []
        callbacks.consolewrite_print = callbacks.consolewrite_warnerror = self._output.append
        rinterface.initr()
        self._r = rinterface
        self._bridge = rinterface.baseenv["new.env"]()
        rinterface.baseenv["sys.source"](bridge_path, self._bridge)

    def handle_request(self, script_path: str, function: str, arguments: Any) -> tuple[Any, str]:
        """Call `function` of the script at `script_path` with the encoded `arguments`.

        Returns:
            The encoded result of `call_function` in bridge.R, and R's console output.
        """
        self._output.clear()
        # A variable, not an argument: gamlss deparses the whole call stack, including its data.
        self._bridge["arguments"] = self._convert_to_r(arguments)
        result = self._bridge["call_function"](script_path, function)
        return self._convert_from_r(result), "".join(self._output)

    def _convert_to_r(self, value: Any) -> Any:
        if value is None:
            return self._r.NULL
        kind, content, attributes = value
        if kind == "double":
            vector = self._r.FloatSexpVector(array("d", content) if content else ())
        elif kind == "logical":
            vector = self._r.BoolSexpVector(content)
        elif kind == "character":
            vector = self._r.StrSexpVector(content)
        elif kind == "factor":
            vector = self._convert_to_r(content)
        else:
            vector = self._r.ListSexpVector([self._convert_to_r(item) for item in content])
        if not attributes:
            return vector
        r_attributes = {name: self._convert_to_r(item) for name, item in attributes.items()}
        return self._bridge["set_attributes"](kind, vector, **r_attributes)

    def _convert_from_r(self, value: Any) -> Any:
        """Encode a result of `simplify_value` in bridge.R."""
        if value is self._r.NULL or value.typeof == self._r.RTYPES.NILSXP:
            return None
        if value.typeof == self._r.RTYPES.STRSXP:
            strings = [None if item is self._r.NA_Character else item for item in value]
            return "character", strings, {}
        attributes = {
            name: list(value.do_slot(name))
            for name in value.list_attrs()
            if name in ("shape", "names")
        }
        if value.typeof == self._r.RTYPES.REALSXP:
            return "double", bytes(value.memoryview()) if len(value) else b"", attributes
        return "list", [self._convert_from_r(item) for item in value], attributes


def _read_requests(requests: queue.Queue[Any], temp_directory: str) -> None:
    """Queue each request. When the caller closes the pipe, exit even if R is busy."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)
        os._exit(0)


def serve_requests(bridge_path: str, temp_directory: str) -> None:
    """Send None once R has started, then one reply for each request.

    Args:
        bridge_path: The path of `r_scripts/bridge.R`.
        temp_directory: The worker's temporary directory, which is removed on exit.
    """
    # Compiled code may write to standard output, which must carry only replies.
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    interpreter, reply = EmbeddedR(bridge_path), None
    requests: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests, temp_directory), daemon=True).start()
    while True:
        pickle.dump(reply, reply_pipe, PICKLE_PROTOCOL)
        reply_pipe.flush()
        reply = interpreter.handle_request(*requests.get())


if __name__ == "__main__":
    serve_requests(*sys.argv[1:])
