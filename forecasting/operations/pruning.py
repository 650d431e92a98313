"""The public function `prune`, which lists or deletes old forecasts in a store's archive."""

from contextlib import nullcontext
from datetime import date, timedelta
from typing import Any

import pandas as pd

from forecasting.core.notes import log_note
from forecasting.core.options import split_options
from forecasting.operations.archive import Archive
from forecasting.operations.recalibration import RECALIBRATION_WINDOW_DAYS
from forecasting.operations.settings import PruneOptions
from forecasting.operations.store import ARCHIVE_DIRECTORY, Store, lock_feeder


def prune(**options: Any) -> pd.DataFrame:
    """List the forecasts in `store` whose day is more than `older_than` days before today.

    They are deleted only with `delete=True`. Models and unrecognised files are never touched.

    Args:
        options: Those of `feedercast prune`.

    Returns:
        The columns path, day (YYYY-MM-DD) and bytes, with a row for each file.

    Raises:
        InputError: An option is invalid, or `store` is not a store.
        OSError: A file cannot be deleted. A rerun continues from it.
    """
    (settings,) = split_options(options, PruneOptions)
    store, rows = Store.open_existing(settings.store), []
    first_kept_day = date.today() - timedelta(days=settings.older_than)
    if settings.older_than < RECALIBRATION_WINDOW_DAYS:
        log_note(
            "Live forecasts are recalibrated from the last %s days' forecasts, and --older-than %s "
            "keeps fewer.",
            *(RECALIBRATION_WINDOW_DAYS, settings.older_than),
        )
    for directory in store.list_directories():
        with lock_feeder(directory) if settings.delete else nullcontext():
            for day, path in Archive(directory / ARCHIVE_DIRECTORY).list_before(first_kept_day):
                rows.append((str(path), day, path.lstat().st_size))
                if settings.delete:
                    path.unlink()
    return pd.DataFrame(rows, columns=["path", "day", "bytes"])
