"""How many injected faults each method misses at 0.5% false alarms, and the default's speed."""

from pathlib import Path

from measured_series import SERIES, read_series, run_benchmark
from printing import format_with_target, print_header, print_row

from forecasting.quality.outliers.study import compare_methods
from forecasting.quality.outliers.validate import detect_outliers
from forecasting.quality.settings import OutlierStudyOptions, ValidateOptions


def report_accuracy(data_directory: Path, quick: bool) -> None:
    methods = ["default", "glm", "change-points", "extremes"]
    ratios = "Over the better of I and II (target)", "Over GLM", "False alarms when set to 0.5%"
    print_header("Series", "Default", "GLM", "Method I", "Method II", *ratios)
    for label, file, feeder, column in SERIES[: 1 if quick else None]:
        options = OutlierStudyOptions(repeats=1 if quick else 2, days=1461)
        series = read_series(data_directory, file, feeder, column)
        study = compare_methods([series], options, ["real"])
        rates = study.methods.set_index("method")
        missed = rates["missed"][methods]
        print_row(
            f"{label}, {column}",
            *(f"{share:.0%}" for share in missed),
            format_with_target(missed["default"] / missed[2:].min(), 0.5),
            format_with_target(missed["default"] / missed["glm"], 1),
            f"{rates['false_alarms']['default']:.2%}",
        )


if __name__ == "__main__":
    run_benchmark(
        __doc__, report_accuracy, lambda series: detect_outliers(series, ValidateOptions())
    )
