"""The default against the analogue baseline by issue time and lead, at native resolution."""

from datetime import date

import numpy as np
from held_out import Case, compute_mean_ratio, parse_data_directory, read_cases, score_marginals

from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.models.registry import ModelSettings

LEADS = (("24:00", 1), ("11:00", 1), ("06:00", 1), ("06:00", 2), ("06:00", 4), ("06:00", 7))


def main() -> None:
    """Print a row for each resolution and lead."""
    data_directory = parse_data_directory(__doc__)
    path = data_directory / "as_published/ausgrid_Aberdeen_66_11kV_FY2018.csv"
    (feeder,) = open_fleet(path, ReadOptions(timezone="Australia/Sydney")).feeders
    fit_days = [date(2017, 11, 10), date(2018, 1, 10), date(2018, 2, 20), date(2018, 4, 10)]
    groups = {
        "30 minutes, weather": list(read_cases(data_directory, minutes=None, file_prefix="wpd")),
        "15 minutes, no weather": [
            Case(feeder.read_series(), CalendarOptions("AU", "NSW"), fit_days)
        ],
    }
    print("| Data | Issued | Days ahead | CRPS over the analogues' | 90% interval covers |")
    print("|---" * 5 + "|")
    for label, group in groups.items():
        for issue_time, horizon in LEADS:
            options = IssueOptions(issue_time=issue_time, horizon=horizon)
            default, analogue = (
                np.array([score_marginals(case.forecast_days(model, options)) for case in group])
                for model in (ModelSettings(), ModelSettings("analogue"))
            )
            ratio, coverage = (
                compute_mean_ratio(default[:, 0], analogue[:, 0]),
                default[:, 1].mean(),
            )
            print(
                f"| {label} | {issue_time} | {horizon} | {ratio:.2f} | {coverage:.1%} |", flush=True
            )


if __name__ == "__main__":
    main()
