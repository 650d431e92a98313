"""Single-stage models: one GAMLSS on the feature table, optionally fused with peak models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats
from forecasting.core.covariates import WEATHER_SPECS
from forecasting.core.errors import FitError, ModelError
from forecasting.core.peaks import find_daily_peaks
from forecasting.core.snapshot import Snapshot
from forecasting.features.table import aggregate_by_day, build_feature_table, find_source_covariate
from forecasting.models.peak_time import build_hazard_features, fit_hazard, predict_peak_time
from forecasting.models.protocols import Forecaster, check_feature_version
from forecasting.models.specs import ModelSpec
from forecasting.predictive.copula import fit_correlation, select_interval_correlation
from forecasting.predictive.forecast import FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import ParametricCurves, QuantileCurves
from forecasting.regression.families.registry import get_native_families, get_native_family
from forecasting.regression.fit import Fit
from forecasting.regression.formula.parser import parse_formula
from forecasting.regression.formula.summands import Summand, join_formula, split_formula
from forecasting.regression.model import Model
from forecasting.regression.selection import fit_with_selection

FEATURE_VERSION = 1
TRAINING_DAYS = 365
MIN_TRAINING_DAYS = 14
HAZARD_FORMULA = "s(hour, k=12) + s(hour, k=6, by=day_off) + climatology_hazard + recent_hazard"


@dataclass(frozen=True, kw_only=True)
class SingleStageForecaster:
    """A fitted single-stage model.

    Attributes:
        load_fit: The regression of each slot's load.
        correlation: Of the slots' quantile residuals, shape (slots, slots).
        peak_size_fit: With fusion, the regression of the daily peak.
        peak_time_fit: With fusion, the hazard regression of the peak's slot.
    """

    load_fit: Fit
    correlation: Floats
    peak_size_fit: Fit | None = None
    peak_time_fit: Fit | None = None
    feature_version: int = FEATURE_VERSION

    @property
    def required_covariates(self) -> tuple[str, ...]:
        """The covariates that any of its regressions reads."""
        fits = filter(None, (self.load_fit, self.peak_size_fit))
        return _list_source_covariates([*fit.columns for fit in fits])

    def describe_fit(self) -> dict[str, Fit]:
        """Return each regression by what it models."""
        fits = {
            "load": self.load_fit,
            "peak size": self.peak_size_fit,
            "peak time": self.peak_time_fit,
        }
        return {name: fit for name, fit in fits.items() if fit}

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Forecast the target times of `snapshot`; see `Forecaster.predict`."""
        check_feature_version(self, FEATURE_VERSION)
        table = build_feature_table(snapshot).tail(snapshot.slot_count)
        marginals: QuantileCurves = _predict_curves(self.load_fit, table)[snapshot.target_slots]
        peak = None
        if self.peak_size_fit and self.peak_time_fit:
            time = predict_peak_time(self.peak_time_fit, build_hazard_features(snapshot), snapshot)
            size = _predict_curves(self.peak_size_fit, aggregate_by_day(table, snapshot))
            peak, marginals = PeakPrediction(size=size, time=time), marginals.mix_with(size, time)
        return FeederForecast(
            times=snapshot.target_times,
            marginals=marginals,
            correlation=select_interval_correlation(self.correlation, snapshot.target_slots),
            direct_peak=peak,
            allows_recalibration=False,
        )


@dataclass(frozen=True)
class SingleStageEstimator:
    """Fits `spec` to the latest year. Terms in covariates that the feeder lacks are omitted."""

    spec: ModelSpec
    feature_version = FEATURE_VERSION

    def select_covariates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return those of `names` from which a column of the formulas derives."""
        peak_formulas = self.spec.peak_formulas if self.spec.fusion != "none" else {}
        texts = [*self.spec.formulas.values(), *peak_formulas.values()]
        columns = [*_list_columns(text) for text in texts]
        sources = {*columns, *_list_source_covariates(columns)}
        return tuple(name for name in names if name in sources)

    def fit(
        self, snapshot: Snapshot, *, warm_start: Forecaster | None = None
    ) -> SingleStageForecaster:
        """Fit to the history in `snapshot`; see `Estimator.fit`. `warm_start` is not used."""
        spec, (day_count, slot_count) = self.spec, snapshot.load.shape
        table, peak_slots = build_feature_table(snapshot), find_daily_peaks(snapshot.load)[1]
        day_mask = np.arange(day_count) >= day_count - 1 - TRAINING_DAYS
        row_mask = day_mask.repeat(slot_count)
        if spec.fusion == "non-peak":
            row_mask &= (np.arange(slot_count) != peak_slots[:, None]).ravel()
        load_fit, row_mask = self._fit_regression(spec.formulas, table, row_mask, snapshot)

        rows, scores = table[row_mask], np.full(len(table), np.nan)
        distribution = load_fit.predict_distribution(rows)
        scores[row_mask] = distribution.quantile_residuals(rows["load"].to_numpy())
        correlation = fit_correlation(scores.reshape(day_count, slot_count), np.ones(day_count))
        forecaster = SingleStageForecaster(load_fit=load_fit, correlation=correlation)
        if spec.fusion == "none":
            return forecaster

        daily_table = aggregate_by_day(table, snapshot)
        size_fit, _ = self._fit_regression(spec.peak_formulas, daily_table, day_mask, snapshot)
        time_fit = fit_hazard(
            HAZARD_FORMULA,
            build_hazard_features(snapshot),
            peak_slots,
            day_mask.astype(float),
            engine="native" if spec.engine == "native" else "mgcv",
        )
        return replace(forecaster, peak_size_fit=size_fit, peak_time_fit=time_fit)

    def _fit_regression(
        self, formulas: Mapping[str, str], table: pd.DataFrame, row_mask: Bools, snapshot: Snapshot
    ) -> tuple[Fit, Bools]:
        """Fit to the complete rows in `row_mask`, and return the mask of those rows too."""
        formulas = drop_unavailable_terms(formulas, table, snapshot.covariate_specs)
        model = Model(self.spec.family, formulas, links=self.spec.links)
        row_mask = row_mask & table[["load", *model.columns]].notna().all(axis=1).to_numpy()
        rows = table[row_mask]
        if (day_count := rows["date"].nunique()) < MIN_TRAINING_DAYS:
            raise FitError(
                f"The model needs {MIN_TRAINING_DAYS} days of readings, and {day_count} are usable."
            )
        load, dates = rows["load"].to_numpy(), rows["date"].to_numpy()
        return fit_with_selection(model, rows, load, dates, self.spec.engine), row_mask


def build_estimator(
    spec: ModelSpec, engine: str | None, family: str | None
) -> SingleStageEstimator:
    """Return the estimator of `spec`, with `engine` and `family` in place of its own if given."""
    if family in get_native_families() and len(get_native_family(family).parameters) == 1:
        spec = replace(spec, sigma="1", peak_sigma="1")  # Such as the Poisson, which has no scale.
    return SingleStageEstimator(spec.override(engine, family))


def drop_unavailable_terms(
    formulas: Mapping[str, str],
    table: pd.DataFrame,
    covariate_names: Collection[str] = WEATHER_SPECS,
) -> dict[str, str]:
    """Return `formulas` without their terms in those `covariate_names` that `table` lacks.

    Raises:
        ModelError: A term reads a column that is no feature of any feeder.
    """
    available = table.columns.drop(["date", "load"])

    def is_available(summand: Summand) -> bool:
        missing = [name for name in summand.term.columns if name not in available]
        if unknown := [n for n in missing if find_source_covariate(n) not in covariate_names]:
            raise ModelError(
                f"There is no feature {unknown[0]!r}, only {', '.join(available)}. "
                "To use another column of the data, name it in --drivers."
            )
        return not missing

    def drop_terms(text: str) -> str:
        summands = split_formula(text)
        kept = list(filter(is_available, summands))
        has_intercept = parse_formula(text).intercept or not kept
        return text if len(kept) == len(summands) else join_formula(kept, has_intercept)

    return {parameter: drop_terms(text) for parameter, text in formulas.items()}


def _list_columns(formula: str) -> tuple[str, ...]:
    return Model("NO", {"mu": formula}).columns


def _list_source_covariates(columns: Iterable[str]) -> tuple[str, ...]:
    sources = dict.fromkeys(filter(None, map(find_source_covariate, columns)))
    return tuple(dict.fromkeys([*(name for name in WEATHER_SPECS if name in sources), *sources]))


def _predict_curves(fit: Fit, table: pd.DataFrame) -> ParametricCurves:
    if missing := [name for name in fit.columns if name not in table or table[name].isna().any()]:
        raise FitError(f"The model needs {missing[0]}, which is missing on the forecast day.")
    return ParametricCurves.from_distribution(fit.predict_distribution(table))
