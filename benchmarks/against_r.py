"""Agreement and speed of the native engine against gamlss and mgcv, and the R bridge's overhead.

Every fit uses one thread. The gamlss section takes minutes for each series and family, so it can
be split with --only, --series and --families.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from forecasting.core.request import build_request, resolve_forecast_day
from forecasting.core.snapshot import build_snapshot
from forecasting.features.table import build_feature_table
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.regression.engines import fit_model, gamlss, mgcv
from forecasting.regression.families.r_family import R_FAMILY_SUPPORTS
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.family import COUNTS, NON_NEGATIVE, SUCCESSES, UNIT
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model
from forecasting.regression.selection import try_family
from rbridge import location
from rbridge.calls import SCRIPT_DIRECTORY, call_function
from rbridge.errors import RError

SCRIPT = Path(__file__).with_suffix(".R")
SERIES = {
    "geevor_cb52": "wpd",
    "staplegrove_cb905": "wpd",
    "homes_5": "london_homes",
}
PERIODS = {"hour": 24, "day_of_year": 366}
LAGS = ("peak_1_day_ago", "peak_7_days_ago", "load_1_day_ago", "load_7_days_ago")
SMOOTHS = {
    "mu": ("hour", "day_of_year", "temperature", "wind_speed", *LAGS),
    "sigma": ("hour", "temperature"),
}
CONTINUOUS = "NO LO TF PE GU RG JSU SHASHo ST3 SEP3 GA LOGNO BCCGo BCTo BCPEo"

type Row = tuple[
    str, str, str, bool
]  # The measure, its value, its target, and whether that is met.


@dataclass(frozen=True)
class Case:
    """A year of hourly load, divided by its standard deviation, and the four weeks after it."""

    train: pd.DataFrame
    test: pd.DataFrame
    families: list[str] | None

    def fit_native(self, family: str, extra: str = "", **solver_options: Any) -> Fit:
        """Fit the ten-smooth model with the native engine; `extra` is appended to each `s()`."""
        return fit_model(
            build_ten_smooth_model(family, extra), self.train, self.train["y"], **solver_options
        )

    def build_mgcv_arguments(self, fit: Fit, extra: str = "") -> dict[str, Any]:
        """Return mgcv's arguments for the same model, on the knots of the native `fit`."""
        texts = build_formulas(
            lambda name: f"s({name}, k=20, bs='ps'{extra})",
            lambda name: f"s({name}, k=20, bs='cp'{extra})",
        )
        terms = fit.predictors["mu"].terms.values()
        knots = {spline.column: spline.knots for term in terms for spline in term.basis.splines}
        return {"train": self.train, "knots": knots} | to_r_formulas(texts)


def build_formulas(
    format_open: Callable[[str], str], format_cyclic: Callable[[str], str]
) -> dict[str, str]:
    """Return the formula of each parameter, given formatters of open and cyclic smooths."""
    texts = {
        parameter: " + ".join(
            (format_cyclic if name in PERIODS else format_open)(name) for name in names
        )
        for parameter, names in SMOOTHS.items()
    }
    return texts | {"mu": texts["mu"] + " + weekday"}


def build_ten_smooth_model(family: str, extra: str = "") -> Model:
    """Return the benchmark's model in `family`; `extra` is appended to each `s()`."""
    texts = build_formulas(
        lambda name: f"s({name}, k=20{extra})",
        lambda name: f's({name}, k=20, bs="cp", period={PERIODS[name]}{extra})',
    )
    return Model(family, texts)


def to_r_formulas(texts: dict[str, str]) -> dict[str, str]:
    """Return the `mu` and `sigma` of `texts` as R formulas."""
    return {"mu": f"y ~ {texts['mu']}", "sigma": f"~ {texts['sigma']}"}


def read_case(data_directory: Path, name: str, quick: bool, families: list[str] | None) -> Case:
    """Read the series `name`. With `quick`, sample 500 training rows."""
    rows = pd.read_parquet(data_directory / "load" / f"{SERIES[name]}.parquet")
    fleet = open_fleet(
        rows[rows["feeder"] == name], ReadOptions(timezone="Europe/London", resolution=60)
    )
    request = build_request(resolve_forecast_day(None, fleet.readings_end), fleet.zone)
    table = build_feature_table(build_snapshot(fleet.feeders[0].read_series(), request))
    table = table[["date", "load", "weekday", *SMOOTHS["mu"]]].dropna()
    age = (table["date"].max() - table["date"]).dt.days
    table = table.drop(columns="date").rename(columns={"load": "y"})
    train, test = table[age.between(28, 392)], table[age < 28].copy()
    if quick:
        train = train.sample(500, random_state=0)
    # Both sides see the same held-out covariates: R would extrapolate where we clamp.
    for column in set(SMOOTHS["mu"]) - set(PERIODS):
        test[column] = test[column].clip(train[column].min(), train[column].max())
    scale = train["y"].std(ddof=0)
    return Case(train.assign(y=train["y"] / scale), test.assign(y=test["y"] / scale), families)


def call_r(function: str, **arguments: Any) -> Any:
    """Return the value of `function` in `SCRIPT`."""
    return call_function(SCRIPT, function, timeout_seconds=7200, **arguments).value


def time_function(function: Callable[[], Any], repeat_count: int = 5) -> tuple[Any, float]:
    """Return the result of `function`, and its median CPU seconds after a warm-up call."""
    result, seconds = function(), []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return result, float(np.median(seconds))


def compare_with_peer(
    case: Case, family: str, peer: str, reply: dict[str, Any], min_speedup: int
) -> Iterator[Row]:
    """Yield the native speedup over the R fit in `reply`, and the difference in log score."""
    fit, native = time_function(lambda: case.fit_native(family))
    reference = reply["seconds"].item()
    remarks = "" if reply["converged"].item() else ", R not converged"
    remarks += "" if fit.converged else ", native not converged"
    figure = f"{reference / native:.0f} ({reference:.1f} s / {native:.3f} s{remarks})"
    yield (
        f"{family}: times as fast as {peer}",
        figure,
        f">= {min_speedup}",
        reference >= min_speedup * native,
    )
    densities = fit.predict_distribution(case.test).log_density(case.test["y"])
    score_loss = reply["log_density"].mean() - densities.mean()
    yield (
        f"{family}: held-out log score less {peer}'s",
        f"{score_loss:+.4f}",
        "<= 0.01",
        score_loss <= 0.01,
    )


def compare_with_gamlss(case: Case) -> Iterator[Row]:
    """Yield the speed and held-out score of each family against gamlss."""
    texts = build_formulas(
        lambda name: f"pb({name}, inter=17)", lambda name: f"pbc({name}, inter=20)"
    )
    for family in case.families or ("NO", "TF", "JSU"):
        reply = call_r(
            "time_gamlss", train=case.train, test=case.test, family=family, **to_r_formulas(texts)
        )
        yield from compare_with_peer(case, family, "gamlss", reply, 500)


def compare_with_gaulss(case: Case) -> Iterator[Row]:
    """Yield the speed and held-out score against mgcv's `gaulss`."""
    reply = call_r(
        "time_gaulss", test=case.test, **case.build_mgcv_arguments(case.fit_native("NO"))
    )
    yield from compare_with_peer(case, "NO", "gaulss", reply, 30)


def compare_with_bam(case: Case) -> Iterator[Row]:
    """Yield the time of the location-scale fit over that of `bam` for the mean alone."""
    fit, native = time_function(lambda: case.fit_native("NO"))
    arguments = {
        key: value for key, value in case.build_mgcv_arguments(fit).items() if key != "sigma"
    }
    reference = np.median([call_r("time_bam", **arguments).item() for _ in range(6)][1:])
    figure = f"{native / reference:.2f} ({native:.3f} s / {reference:.3f} s)"
    yield "NO: time over bam's for the mean alone", figure, "<= 1", native <= reference


def compare_coefficients(case: Case) -> Iterator[Row]:
    """Yield the largest difference from mgcv's coefficients at fixed smoothing parameters."""
    fit = case.fit_native("NO", ", sp=100", tolerance=1e-12, ridge=1e-12)
    reply = call_r("fit_fixed_gaulss", **case.build_mgcv_arguments(fit, ", sp=100"))
    native = [
        fit.predictors[p].terms[f"s({x})"].coefficients[:20] for p in SMOOTHS for x in SMOOTHS[p]
    ]
    # mgcv contrasts each weekday with the first.
    weekday_effects = fit.predictors["mu"].terms["weekday"].coefficients
    native.append(
        np.r_[
            fit.intercept() + weekday_effects[0],
            weekday_effects[1:] - weekday_effects[0],
            fit.intercept("sigma"),
        ]
    )
    reference = [*reply["smooths"], *reply["linear"].values()]
    difference = np.abs(np.concatenate(native) - np.concatenate(reference)).max()
    yield (
        "Fixed smoothing: largest gap to mgcv's coefficients",
        f"{difference:.1e}",
        "<= 1e-5",
        difference <= 1e-5,
    )


def adapt_response(family: str, y: pd.Series) -> pd.Series:
    """Return the load `y`, transformed to lie in the support of `family`."""
    support = get_native_families()[family].support
    support = UNIT if support.upper == 1 else support
    positive = y if y.min() > 0 else y - y.min() + 0.5
    if support.contains(y.to_numpy()).all() and support is not NON_NEGATIVE:
        return y
    return {
        SUCCESSES: (y > y.median()) * 1.0,
        COUNTS: (positive**2 * 20 / (positive**2).mean()).round(),
        UNIT: positive / positive.max() * 0.95,
        NON_NEGATIVE: positive.where(y > y.quantile(0.1), 0),
    }.get(support, positive)


def compare_deviances(case: Case) -> Iterator[Row]:
    """Yield the largest relative excess of a parametric fit's deviance over gamlss's."""
    data = case.train.iloc[:: max(1, len(case.train) // 1200)]
    texts = {"mu": "weekday + temperature + load_1_day_ago", "sigma": "temperature"}
    differences, remarks = {}, []
    shared = [name for name in get_native_families() if name in R_FAMILY_SUPPORTS]
    # A binary response cannot identify the other binomial families.
    defaults = [name for name in shared if name == "BI" or R_FAMILY_SUPPORTS[name] is not SUCCESSES]
    for family in case.families or defaults:
        y = adapt_response(family, data["y"])
        names = [parameter.name for parameter in get_native_families()[family].parameters]
        model = Model(family, {name: texts[name] for name in texts if name in names})
        native = fit_model(model, data, y, tolerance=1e-6).deviance
        try:
            reply = call_r(
                "compute_parametric_deviance",
                data=data.assign(y=y),
                family=family,
                **to_r_formulas(texts),
            )
        except RError:
            remarks.append(f"gamlss failed on {family}")
            continue
        differences[family] = (native - reply["deviance"].item()) / abs(native)
        if not reply["converged"].item():
            remarks.append(f"gamlss did not converge on {family}")
    failures = [
        f"{family} {difference:+.1e}"
        for family, difference in differences.items()
        if difference > 1e-6
    ]
    figure = "; ".join([*(failures or [f"{max(differences.values()):+.1e}"]), *remarks])
    measure = f"Parametric: worst relative deviance less gamlss's, {len(differences)} families"
    yield measure, figure, "<= 1e-6", not failures


def time_family_choice(case: Case) -> Iterator[Row]:
    """Yield the time to fit every continuous family, against that of `fitDist`."""
    y = adapt_response("GA", case.train["y"]).to_numpy()
    model, families = build_ten_smooth_model("NO"), CONTINUOUS.split()
    case.fit_native("NO")
    start = time.process_time()
    trials = [try_family(model, family, case.train, y, "native") for family in families]
    native, reference = time.process_time() - start, call_r("time_fitdist", y=y).item()
    unfitted = [family for family, trial in zip(families, trials, strict=True) if not trial.fit]
    figure = f"{native:.1f} s" + (f" (no fit: {', '.join(unfitted)})" if unfitted else "")
    yield (
        "Choice among 15 ten-smooth models",
        figure,
        f"< fitDist's {reference:.1f} s",
        native < reference,
    )


def time_bridge(case: Case) -> Iterator[Row]:
    """Yield the CPU time of `fit_model`, in Python and its worker, against the call in Rscript."""
    hour = 's(hour, k=20, bs="cp", period=24)'
    models = {
        gamlss: Model("NO", {"mu": f"{hour} + s(temperature) + s(load_1_day_ago) + weekday"}),
        mgcv: Model("NO", {"mu": f"{hour} + s(temperature) + weekday", "sigma": hour}),
    }
    for module, model in models.items():
        engine, seconds = module.__name__.rpartition(".")[2], []
        with patch.object(module, "call_r", wraps=module.call_r) as spy:
            for _ in range(6):
                start = time.process_time() + call_r("get_worker_seconds").item()
                fit_model(model, case.train, case.train["y"], engine=engine)
                seconds.append(time.process_time() + call_r("get_worker_seconds").item() - start)
        native = min(seconds[1:])
        reference = min(time_in_rscript(engine, spy.call_args.kwargs, 6)[1:])
        figure = f"{native / reference - 1:+.1%} ({native:.2f} s / {reference:.2f} s)"
        yield (
            f"Bridge: time added to {engine} in Rscript",
            figure,
            "< 10%",
            native < 1.1 * reference,
        )


def time_in_rscript(engine: str, arguments: dict[str, Any], repeat_count: int) -> list[float]:
    """Return the CPU seconds of each of `repeat_count` fits by `engine` in Rscript."""
    code = "a <- commandArgs(TRUE); source(a[1]); time_script(a[2], a[3], as.integer(a[4]))"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "arguments.rds")
        call_r("save_arguments", path=str(path), arguments=arguments)
        output = subprocess.check_output(
            [
                "Rscript",
                "-e",
                code,
                SCRIPT,
                SCRIPT_DIRECTORY / f"{engine}.R",
                path,
                str(repeat_count),
            ],
            env=location.build_worker_environment(location.get_interpreter(), Path(directory)),
        )
    return [float(word) for word in output.split()]


SECTIONS = {
    "coefficients": compare_coefficients,
    "deviances": compare_deviances,
    "gaulss": compare_with_gaulss,
    "bam": compare_with_bam,
    "choice": time_family_choice,
    "bridge": time_bridge,
    "gamlss": compare_with_gamlss,
}


def main() -> None:
    """Print the rows of the selected sections for each series."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--series", nargs="+", choices=SERIES)
    parser.add_argument("--families", nargs="+", help="for the gamlss and deviances sections")
    parser.add_argument("--quick", action="store_true", help="500 rows of one series: a check only")
    arguments = parser.parse_args()
    print("| Series | Measure | Figure | Target | Met |\n|---|---|---|---|---|")
    for name in arguments.series or list(SERIES)[: 1 if arguments.quick else None]:
        case = read_case(arguments.data, name, arguments.quick, arguments.families)
        for section in arguments.only:
            with threadpool_limits(1):
                for *cells, is_met in SECTIONS[section](case):
                    print(
                        "|", " | ".join([name, *cells, "yes" if is_met else "NO"]), "|", flush=True
                    )


if __name__ == "__main__":
    main()
