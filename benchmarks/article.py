"""The source article's table, GAM against fused GAMLSS, on public data. Needs R.

Each series is run with the options of configs/article.toml, and printed as soon as it is done.
"""

import argparse
import tomllib
from pathlib import Path

import pandas as pd
from printing import print_header, print_row

from forecasting.evaluation.comparison.api import compare
from forecasting.evaluation.comparison.settings import ABLATION_STEPS

CONFIG = Path(__file__).parents[1] / "configs/article.toml"
REPORTED_MAPE_CHANGES = {"amn": -0.147, "amf": -0.168}  # On four private feeders.

BRITAIN = {"timezone": "Europe/London", "country": "GB", "region": "ENG"}
# WPD's series that stay positive, and the first four GEFCom zones with no known fault.
SERIES = {
    "geevor_cb52": ("wpd", {"first_day": "2021-03-01", **BRITAIN}),
    "mousehole_cb51": ("wpd", {"first_day": "2021-03-01", **BRITAIN}),
    "stentaway": ("wpd", {"first_day": "2019-08-01", **BRITAIN}),
    **{
        f"zone_{zone:02}": ("gefcom2012", {"first_day": "2008-01-01", "country": "US"})
        for zone in (1, 2, 5, 8)
    },
}


def main() -> None:
    """Print the scores by series, their means, and the effect of each modelling step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--quick", action="store_true", help="one series, 30 days of history")
    parser.add_argument("--native", action="store_true", help="fit amn natively, not with gamlss")
    parser.add_argument("--amf-engine", choices=["native", "gamlss"], help="replaces the config's")
    parser.add_argument("--series", nargs="+", choices=SERIES, default=list(SERIES))
    arguments = parser.parse_args()
    options = tomllib.loads(CONFIG.read_text(encoding="utf-8"))
    if arguments.amf_engine:
        options["engines"]["amf"] = arguments.amf_engine
    if arguments.native:
        options["engines"]["amn"] = "native"
    if arguments.quick:
        options |= {"history_days": 30, "days": 7}

    models = ["gam", "amn", "amf"]
    print_header("Series", "Days", *models, "amf's family", "Not converged", "Seconds a fit")
    results = []
    for name in arguments.series[: 1 if arguments.quick else None]:
        file_name, series_options = SERIES[name]
        table = pd.read_parquet(arguments.data / f"load/{file_name}.parquet")
        results.append(compare(table[table["feeder"] == name], **options, **series_options))
        rows = results[-1].scores.set_index("model").loc[models]
        gam, *fused = (row for _, row in rows.iterrows())
        print_row(
            name,
            gam["days"],
            gam["mape_withheld"] or f"{gam['mape']:.2%}",
            *(f"{row['mape']:.2%} ({row['mape_change']:+.1%})" for row in fused),
            rows.loc["amf", "family"],
            ", ".join(rows.index[rows["converged"].eq(False)]),
            ", ".join(f"{seconds:.0f}" for seconds in rows["fit_seconds"]),
        )

    summary = pd.concat(result.summary for result in results).groupby("model").mean()
    print_header(
        "Against gam", "MAPE", "The article's", "CRPS skill", "Peak-size skill", "90% covers"
    )
    for model, row in summary.loc[[*models, "naive"]].iterrows():
        reported = f"{REPORTED_MAPE_CHANGES[model]:+.1%}" if model in REPORTED_MAPE_CHANGES else ""
        skills = (f"{row[name]:+.1%}" for name in ("crps_skill", "peak_crps_skill"))
        print_row(model, f"{row['mape_change']:+.1%}", reported, *skills, f"{row['cover90']:.1%}")

    steps = pd.concat(result.ladder for result in results).drop(columns="against")
    print_header("Change", "From", "MAPE", "CRPS skill", "Peak-size skill")
    for model, row in steps.groupby("model", sort=False).mean().iterrows():
        changes = row[["mape_change", "crps_skill", "peak_crps_skill"]]
        print_row(model, ABLATION_STEPS[model], *(f"{change:+.1%}" for change in changes))


if __name__ == "__main__":
    main()
