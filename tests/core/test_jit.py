"""A faulty Numba cache never changes a kernel's result."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import forecasting

PROGRAM = """
import errno, sys
from numba.core.caching import IndexDataCacheFile
from forecasting.core.jit import compile_kernel

def raise_disk_full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")

for method in sys.argv[1:]:
    setattr(IndexDataCacheFile, method, raise_disk_full)

@compile_kernel()
def scale_value(value):
    return value * {factor}

print(scale_value(7), sum(scale_value.stats.cache_hits.values()))
"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(PROGRAM.format(factor=2))
    return path


def run_kernel(program, *failing_methods):
    """Return the kernel's result and its number of cache hits."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    variables["HOME"] = str(program.with_name("home"))
    variables["PYTHONPATH"] = str(Path(forecasting.__file__).parents[1])
    command = [sys.executable, program, *failing_methods]
    return tuple(map(int, subprocess.check_output(command, env=variables).split()))


def test_kernel_runs_without_writable_cache_directory(program):
    for name in ("__pycache__", "home"):  # A regular file blocks even the root user.
        program.with_name(name).touch()
    assert run_kernel(program) == (14, 0)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_cache_is_rebuilt_after_truncation(program, pattern):
    run_kernel(program)
    (path,) = program.parent.rglob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    assert run_kernel(program) == (14, 0)
    assert run_kernel(program) == (14, 1)


def test_kernel_runs_on_full_disk(program):
    assert run_kernel(program, "_open_for_write") == (14, 0)


def test_cache_drops_old_code_when_disk_fills_after_index_write(program):
    run_kernel(program)
    program.write_text(PROGRAM.format(factor=30))
    assert run_kernel(program, "_save_data") == (210, 0)
    assert run_kernel(program) == (210, 0)
