"""Numba compilation with an optional disk cache.

With `njit(cache=True)`, a read-only install fails at import, and a full disk or a truncated index
fails at the first call. Here each of these costs only the compilation time.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """A function cache that treats every read or write failure as a cache miss."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # Unpickling a corrupt file can raise any exception type.
            with suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]  # Resets the index for the next save.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except BaseException as error:
            # Numba writes the index first, so it may now name a data file that holds older code.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()
            if not isinstance(error, Exception):
                raise


def compile_kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator that compiles a function in nopython mode, caching it where possible.

    Args:
        options: Keyword arguments of `numba.njit`, other than `cache`.
    """

    def decorate(function: F) -> F:
        kernel: Any = njit(**options)(function)
        with suppress(RuntimeError, OSError):  # No cache directory is writable.
            kernel._cache = _OptionalCache(function)  # type: ignore[no-untyped-call]
        return kernel  # type: ignore[no-any-return]

    return decorate
