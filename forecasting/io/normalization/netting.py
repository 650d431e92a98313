"""Net load from import and export channels."""

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats
from forecasting.core.notes import log_note

EXPORT_COLUMN = "__export__"
MIN_OMITTED_FRACTION = 0.1  # Fewer gaps in export that is never zero are lost readings.


def net_channels(origin: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with `load`, the import, less `EXPORT_COLUMN`, which may have either sign.

    A reading that one channel lacks is missing, unless the channel evidently omits its zeros: the
    two are never given together, or export is often absent and never zero.
    """
    codes = rows["feeder"].cat.codes.to_numpy()
    imports, exports = rows["load"].to_numpy(), rows[EXPORT_COLUMN].to_numpy()
    has_import, has_export = ~np.isnan(imports), ~np.isnan(exports)

    def sum_by_feeder(values: Floats | Bools) -> Floats:
        return np.asarray(np.bincount(codes, values)[codes])

    exports = np.where(sum_by_feeder(np.nan_to_num(exports)) < 0, -exports, exports)
    is_exclusive = sum_by_feeder(has_import & has_export) == 0
    is_sparse = sum_by_feeder(has_import & ~has_export) >= MIN_OMITTED_FRACTION * sum_by_feeder(
        has_import
    )
    omits_zeros = is_exclusive | (is_sparse & (sum_by_feeder(exports == 0) == 0))
    imports = np.where(is_exclusive & has_export, 0, imports)
    load = imports - np.where(omits_zeros & ~has_export, 0, exports)
    log_note("%s: netted import and export.", origin)
    if (lost_mask := np.isnan(load) & (has_import | has_export)).any():
        log_note(
            "%s: treated times with only one of import and export, such as %s, as missing "
            "(%d in all).",
            *(origin, rows["time"].iloc[lost_mask.argmax()], lost_mask.sum()),
        )
    return rows.drop(columns=EXPORT_COLUMN).assign(load=load)
