"""Value conversion, failures and the worker lifecycle. Tests kill only their own processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rbridge import location
from rbridge.calls import call_function, close_workers
from rbridge.errors import RCrash, RError, RTimeout

pytestmark = pytest.mark.usefixtures("r")
SCRIPT_PATH = Path(__file__).parents[1] / "r_code.R"
UNINTERRUPTIBLE_LOOP = "repeat try(for (i in 1:1e6) sqrt(i), silent = TRUE)"


def evaluate_code(code, **arguments):
    return call_function(SCRIPT_PATH, "evaluate_code", **{".code": code}, **arguments)


def get_worker_pid():
    return int(evaluate_code("Sys.getpid()").value.item())


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@given(arrays(np.float64, array_shapes(max_dims=3, min_side=0, max_side=4)))
def test_call_round_trips_arrays(array):
    np.testing.assert_array_equal(evaluate_code("x", x=array).value, array, strict=True)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_call_round_trips_strings(texts):
    assert evaluate_code("x", x=texts).value == texts


def test_call_preserves_matrix_orientation(r):
    assert r("m[1, ]", m=np.array([[1, 2, 3], [4, 5, 6]])).tolist() == [1, 2, 3]


def test_call_sends_unsigned_and_nullable_columns_as_doubles(r):
    frame = pd.DataFrame(
        {
            "unsigned": np.array([1, 2**32 - 1], np.uint32),
            "long": [1, 2**40],
            "arrow": pd.array([0.5, None], "float64[pyarrow]"),
            "whole": pd.array([3, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
        }
    )
    assert r("all(sapply(d, is.double))", d=frame)
    pd.testing.assert_frame_equal(pd.DataFrame(r("d", d=frame)), frame.astype(float))


def test_call_drops_unused_factor_levels(r):
    frame = pd.DataFrame({"f": pd.Categorical([7, None, 3], categories=[3, 5, 7])})
    assert r("list(levels(d$f), d$f)", d=frame) == [["3", "7"], ["7", None, "3"]]


def test_call_returns_nan_for_integer_and_logical_na(r):
    for values in r("list(c(1L, NA), c(TRUE, NA), c(1, NA))"):
        np.testing.assert_array_equal(values, [1, np.nan])


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"t": pd.date_range("2024-10-27", periods=4, freq="h", tz="Europe/London")}),
        pd.DataFrame({"t": pd.to_timedelta([1], "h")}),
        pd.DataFrame([[1, 2]], columns=["a", "a"]),
    ],
)
def test_call_raises_for_frames_that_r_would_alter(r, frame):
    with pytest.raises(TypeError, match="Cannot send"):
        r("d", d=frame)


def test_reply_holds_only_its_own_warnings_and_output():
    reply = evaluate_code("warning('odd'); warning('odd'); cat('said'); system('echo stray'); 1")
    assert (reply.value.item(), reply.warnings, reply.console_output) == (1, ("odd",), "said")
    next_reply = evaluate_code("2")
    assert (next_reply.warnings, next_reply.console_output) == ((), "")


def test_worker_is_reused_after_r_error():
    original_pid = get_worker_pid()
    with pytest.raises(RError, match=r"^no such thing$"):
        evaluate_code("stop('no such\n thing')")
    with pytest.raises(RError, match="class function"):
        evaluate_code("mean")
    assert get_worker_pid() == original_pid


def test_call_resets_random_seed(r):
    assert r("runif(1)") == r("runif(1)")


def test_call_keeps_data_out_of_r_call_stack(r):
    """gamlss deparses the call stack for every smooth, which would cost more than the fit."""
    assert (
        r("sum(nchar(as.character(sys.calls())))", x=np.random.default_rng(0).random(9999)) < 9999
    )


@pytest.mark.parametrize(
    ("code", "timeout_seconds", "error_type"),
    [
        (UNINTERRUPTIBLE_LOOP, 0.2, RTimeout),
        ("quit(save = 'no')", 60, RCrash),
        ("tools::pskill(Sys.getpid(), tools::SIGKILL)", 60, RCrash),
    ],
)
def test_worker_is_cleaned_up_and_replaced_after_timeout_or_crash(
    r, code, timeout_seconds, error_type
):
    original_pid, temp_directory = get_worker_pid(), Path(r("tempdir()")[0])
    with pytest.raises(error_type):
        evaluate_code(code, timeout_seconds=timeout_seconds)
    assert has_exited(original_pid)
    assert not temp_directory.parent.exists()
    assert get_worker_pid() != original_pid


def test_worker_is_replaced_after_dying_idle():
    original_pid = get_worker_pid()
    os.kill(original_pid, signal.SIGKILL)
    assert wait_until(
        lambda: has_exited(original_pid) and psutil.Process(original_pid).num_threads() == 1
    )
    assert get_worker_pid() != original_pid


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_worker_exits_when_caller_is_killed_during_call(tmp_path, signal_number):
    marker = tmp_path / "pid"
    code = f"cat(Sys.getpid(), file = path); {UNINTERRUPTIBLE_LOOP}"
    program = (
        "import signal, sys; from pathlib import Path;"
        "from rbridge.calls import call_function;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "arguments = {'.code': sys.argv[2], 'path': sys.argv[3]};"
        "call_function(Path(sys.argv[1]), 'evaluate_code', **arguments)"
    )
    command = [sys.executable, "-c", program, SCRIPT_PATH, code, marker]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as caller:
        started = wait_until(lambda: marker.exists() and marker.read_text())
        caller.send_signal(signal_number)
        stderr = caller.communicate(timeout=60)[1]
    assert started
    assert ("KeyboardInterrupt" in stderr) == (signal_number == signal.SIGINT)
    assert wait_until(lambda: has_exited(int(marker.read_text())))


def test_call_returns_matching_replies_to_concurrent_threads():
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(lambda x: evaluate_code("Sys.sleep(0.02); x^2", x=x), range(8))
        assert [reply.value.item() for reply in replies] == [x**2 for x in range(8)]


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_call_starts_new_worker_in_forked_child():
    parent_worker_pid = get_worker_pid()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        child_worker_pid = pool.apply(get_worker_pid)
    assert child_worker_pid != parent_worker_pid == get_worker_pid()
    assert wait_until(lambda: has_exited(child_worker_pid))


def test_worker_memory_is_bounded_over_repeated_calls(r):
    def measure_memory():
        return r("sum(gc()[, 2])").item(), psutil.Process(get_worker_pid()).memory_info().rss / 1e6

    measurements = []
    for _ in range(2):
        for _ in range(250):
            r("list(x + 1)", x=np.zeros(50_000))
        measurements.append(measure_memory())
    # 250 calls move 200 MB.
    assert (np.diff(measurements, axis=0) < [1, 40]).all()


def test_worker_ignores_user_r_settings(r, tmp_path, monkeypatch):
    (tmp_path / ".Rprofile").write_text("leaked <- TRUE\n")
    (tmp_path / ".Renviron").write_text("LEAKED=1\n")
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(location.get_root_directory()))
    for name in ("HOME", "R_HOME", "R_LIBS", "R_LIBS_USER"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    close_workers()
    assert not r("exists('leaked') || nzchar(Sys.getenv('LEAKED'))")
    assert str(tmp_path) not in r(".libPaths()")
    assert "rpy2" not in sys.modules
