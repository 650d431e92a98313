"""Run one function on many items: in this process, in a process pool, or on a Dask cluster."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from functools import cache, partial
from typing import Any
from uuid import uuid4

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits
lazy import psutil
lazy from distributed import Client, KilledWorker
lazy from distributed.comm.core import CommClosedError

from forecasting.core.errors import FeedercastError, InputError
from forecasting.core.notes import collect_notes, get_collected_notes, log_note
from forecasting.operations.settings import FEEDERS_PER_JOB, MAX_DEFAULT_JOBS, WorkerOptions

type ProgressCallback = Callable[[int, int], None]
"""Called with the completed and the total number of steps."""

type StepCallback = Callable[[], None]
type Work[Item, Output] = Callable[[Item, StepCallback], Output]
type WithNotes[Output] = tuple[Output, list[str]]

# Enough pending tasks to keep a cluster busy, and few enough to hold their results.
PENDING_TASKS_PER_THREAD, MIN_CLUSTER_THREADS = 8, 8
POLL_SECONDS, WORKER_TIMEOUT_SECONDS, PARENT_POLL_SECONDS = 5.0, 120.0, 0.5
RESUME_HINT = "With --store, a rerun resumes from the feeders that were done."


def map_tasks[Item, Output](
    work: Work[Item, Output],
    items: Sequence[Item],
    options: WorkerOptions,
    progress: ProgressCallback | None = None,
    steps_per_item: int = 1,
) -> list[Output]:
    """Return the outputs of `iterate_tasks` as a list."""
    return list(iterate_tasks(work, items, options, progress, steps_per_item))


def iterate_tasks[Item, Output](
    work: Work[Item, Output],
    items: Sequence[Item],
    options: WorkerOptions,
    progress: ProgressCallback | None = None,
    steps_per_item: int = 1,
) -> Iterator[Output]:
    """Yield `work(item, report_step)` for each of `items`, in order, each on one BLAS thread.

    Args:
        work: May call `report_step` after each step. On a cluster it may run twice for an item.
        items: Usually feeders.
        options: Where to run.
        progress: Called after each step in this process, or else after each item.
        steps_per_item: The most times that `work` calls `report_step`.

    Raises:
        FeedercastError: A worker process died, or the cluster failed.
    """
    completed_steps = 0

    def set_progress(step_count: int) -> None:
        nonlocal completed_steps
        completed_steps = step_count
        if progress:
            progress(completed_steps, steps_per_item * len(items))

    set_progress(0)
    if options.scheduler:
        tasks = (partial(_run_in_worker, work, item) for item in items)
        results = run_on_cluster(tasks, options.scheduler)
    elif (job_count := count_jobs(options, len(items))) > 1:
        results = _run_in_processes(work, items, job_count)
    else:
        results = (
            _run_task(work, item, lambda: set_progress(completed_steps + 1)) for item in items
        )
    with threadpool_limits(1):
        for item_count, (output, notes) in enumerate(results, 1):
            for message in notes:
                log_note("%s", message)
            set_progress(steps_per_item * item_count)
            yield output


def count_jobs(options: WorkerOptions, item_count: int) -> int:
    """Return the number of processes for `item_count` items. A few finish before a pool starts."""
    default = min(cpu_count(), MAX_DEFAULT_JOBS, item_count // FEEDERS_PER_JOB)
    return max(min(options.jobs or default, item_count), 1)


def run_on_cluster[Output](tasks: Iterable[Callable[[], Output]], address: str) -> Iterator[Output]:
    """Yield the results of `tasks`, in order, from the Dask scheduler at `address`.

    A task carries its own data, so the scheduler can run it again when a worker dies.

    Raises:
        InputError: Dask is not installed, or the scheduler is unreachable.
        FeedercastError: The scheduler or every worker was lost.
    """
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install '.[dask]' in the source.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the Dask scheduler at {address}: {error}") from None

    pending: deque[Any] = deque()
    with client:
        try:
            thread_count = sum(client.nthreads().values())  # type: ignore[no-untyped-call]
            max_pending = PENDING_TASKS_PER_THREAD * max(thread_count, MIN_CLUSTER_THREADS)
            for task in tasks:
                pending.append(client.submit(task, key=f"feeder-{uuid4().hex}"))
                if len(pending) >= max_pending:
                    yield _wait_for_result(client, pending.popleft())
            while pending:
                yield _wait_for_result(client, pending.popleft())
        except (Exception, asyncio.CancelledError) as error:
            # The exception type depends on the call during which the connection closed.
            if client.status != "running" or isinstance(error, CommClosedError):
                message = f"Lost the connection to the Dask scheduler at {address}."
            elif isinstance(error, KilledWorker | CancelledError | asyncio.CancelledError):
                message = f"The cluster gave up on a feeder: {error}"
            else:
                raise
            raise FeedercastError(f"{message} {RESUME_HINT}") from error


def _wait_for_result(client: Any, future: Any) -> Any:
    """Wait without a timeout, as long as the cluster has a worker."""
    while not future.done():
        try:
            future.exception(timeout=POLL_SECONDS)
        except TimeoutError:
            try:
                client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
            except TimeoutError:
                raise FeedercastError(
                    f"The cluster has had no worker for {WORKER_TIMEOUT_SECONDS:g} seconds. "
                    f"{RESUME_HINT}"
                ) from None
    return future.result()


def _run_in_processes[Item, Output](
    work: Work[Item, Output], items: Sequence[Item], job_count: int
) -> Iterator[WithNotes[Output]]:
    task = delayed(partial(_run_in_worker, work, parent_pid=os.getpid()))
    with parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(job_count, return_as="generator", max_nbytes=None)
        try:
            yield from pool(map(task, items))
        except BrokenExecutor as error:
            message = f"A worker died, perhaps for lack of memory. {RESUME_HINT}"
            raise FeedercastError(message) from error


def _run_in_worker[Item, Output](
    work: Work[Item, Output], item: Item, parent_pid: int | None = None
) -> WithNotes[Output]:
    _initialize_worker(parent_pid)
    return _run_task(work, item, lambda: None)


def _run_task[Item, Output](
    work: Work[Item, Output], item: Item, report_step: StepCallback
) -> WithNotes[Output]:
    with collect_notes(quiet=True):
        return work(item, report_step), get_collected_notes()


@cache
def _initialize_worker(parent_pid: int | None) -> None:
    """Limit BLAS to one thread, and exit with `parent_pid`, which cannot clean up if killed."""

    def exit_with_parent() -> None:
        # Not `os.getppid`, which on Windows keeps returning the ID of a parent that has ended.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threadpool_limits(1)
    if parent_pid not in (None, os.getpid()):  # Inside another pool, joblib runs tasks in place.
        threading.Thread(target=exit_with_parent, daemon=True).start()
