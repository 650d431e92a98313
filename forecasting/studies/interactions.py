"""Propose interactions for a feeder's single-stage model, and score them on held-out days."""

import json
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import InputError
from forecasting.core.options import split_options
from forecasting.core.request import build_request, resolve_forecast_day
from forecasting.core.results import Result
from forecasting.core.snapshot import Snapshot, build_snapshot
from forecasting.features.table import build_feature_table
from forecasting.io.fleet import open_fleet
from forecasting.io.normalization.series import find_series_end
from forecasting.io.raw import format_names
from forecasting.io.sources.dispatch import Source
from forecasting.models.registry import ModelSettings
from forecasting.models.single_stage import TRAINING_DAYS, SingleStageEstimator
from forecasting.models.specs import ModelSpec
from forecasting.regression.fit import Fit
from forecasting.regression.formula.parser import quote_column
from forecasting.regression.group_lasso.problem import read_problem
from forecasting.regression.group_lasso.validation import (
    CrossValidation,
    assign_folds,
    cross_validate,
)
from forecasting.scores.metrics import SCORING_LEVELS, compute_crps
from forecasting.scores.skill import estimate_skill
from forecasting.studies.settings import INTERACTION_GROUPS, SelectionOptions

# Trends and angles have no slope that extrapolates, and `day_off` already includes holidays.
EXCLUDED_FEATURES = ["date", "load", "day", "day_of_year", "wind_direction", "holiday"]
FACTOR_FEATURES = ("weekday", "day_off")
HOURS_PER_LEVEL = 3  # A factor with many levels enters the path late.
BLOCK_DAYS = 7  # Folds consist of whole weeks, because residuals are autocorrelated.
PATH_STEPS = 15
PATH_RATIO = 0.1


@dataclass(frozen=True, kw_only=True, repr=False)
class InteractionStudy(Result):
    """The result of `study_interactions`.

    Attributes:
        feeder: The feeder's name.
        base_model: The name of the model that was extended.
        spec: That model, with the `interactions` and their main effects added to `mu`.
        lasso: The cross-validated path on the base model's residuals.
        step: The index of the selected lambda.
        interactions: The proposed terms, strongest first.
        check: One row: the CRPS of both models on the held-out days, in the load's unit, and the
            skill of the proposal with its 90% interval.
    """

    feeder: str
    base_model: str
    spec: ModelSpec
    lasso: CrossValidation
    step: int
    interactions: pd.DataFrame
    check: pd.DataFrame

    @property
    def conclusion(self) -> str:
        """The summary that the command prints."""
        if self.interactions.empty:
            return f"No interaction improves {self.base_model} for {self.feeder}."
        check = self.check.iloc[0]
        warning = "" if check["lower"] > 0 else f" That is no clear gain over {self.base_model}."
        if np.isnan(check["lower"]):
            warning = (
                " The check has too few days for an interval, so it cannot tell a gain from "
                "noise. Increase --check-days."
            )
        return (
            f"Interactions proposed for {self.feeder}: {len(self.interactions)}. On the last "
            f"{check['days']:.0f} days, which were held out, the CRPS goes from "
            f"{check['crps_before']:.4g} to {check['crps_after']:.4g}: "
            f"{'better' if check['skill'] > 0 else 'worse'} by {abs(check['skill']):.1%}.{warning}"
        )

    @property
    def configuration(self) -> str:
        """TOML that defines the proposed model and selects it."""
        defaults, lines = vars(ModelSpec()), ['model = "screened"', "", "[own_models.screened]"]
        for name, value in vars(self.spec).items():
            if isinstance(value, dict):
                lines += [f"{name}.{key} = {json.dumps(text)}" for key, text in value.items()]
            elif value != defaults[name]:
                is_literal = value.isprintable() and "'" not in value
                lines.append(f"{name} = {f"'{value}'" if is_literal else json.dumps(value)}")
        return "\n".join(lines) + "\n"


def study_interactions(
    data: Source, *, weather: Source | None = None, **options: Any
) -> InteractionStudy:
    """Run the group lasso on a model's residuals, and score the selected pairs on held-out days.

    Args:
        data: A DataFrame, or the path of a table of load.
        weather: A separate table of weather.
        options: The fields of the classes in `INTERACTION_GROUPS`.

    Raises:
        InputError: An option is invalid, the model has no formula, the feeder is ambiguous, or
            its history is too short.
        FitError: A model could not be fitted.
    """
    study_options, selection_options, read_options, calendar, issue_options = split_options(
        options, *INTERACTION_GROUPS
    )
    base_model, feeder_name = study_options.start_from, study_options.feeder
    base_spec = ModelSettings(base_model, own_models=study_options.own_models).spec
    if base_spec is None:
        raise InputError(
            f"--start-from {base_model} has no formula to extend. Use one such as lags."
        )
    feeders = {feeder.name: feeder for feeder in open_fleet(data, read_options, weather).feeders}
    if feeder_name not in feeders and (feeder_name or len(feeders) > 1):
        raise InputError(f"--feeder must name one of {format_names(list(feeders))}.")
    series = feeders[feeder_name or next(iter(feeders))].read_series()
    series_end = find_series_end(series)
    day = resolve_forecast_day(None, series_end)
    request = build_request(day, series.zone, issue_options, series_end)
    snapshot, training, held_out = _split_history(
        build_snapshot(series, request, calendar), study_options.check_days
    )
    if training["date"].nunique() < BLOCK_DAYS * selection_options.folds or held_out.empty:
        raise InputError(
            f"{series.name} needs {BLOCK_DAYS * selection_options.folds} days of readings, a week "
            f"for each fold, and then {study_options.check_days} for the check."
        )

    base_fit = _fit_load_model(snapshot, base_spec)
    lasso = _cross_validate_residuals(base_fit, training, selection_options)
    step = lasso.step(selection_options.rule)
    existing_terms = [set(term.basis.columns) for term in base_fit.predictors["mu"].terms.values()]
    factors = {*FACTOR_FEATURES, *training.select_dtypes("category")}
    new_pairs = [
        (*pair, format_term(pair, factors), norm)
        for pair, norm in lasso.path.norms(step).items()
        if len(pair) == 2 and set(pair) not in existing_terms
    ][: study_options.max_terms]
    interactions = pd.DataFrame(new_pairs, columns=["first", "second", "term", "strength"])
    parents = dict.fromkeys(interactions[["first", "second"]].to_numpy().ravel())
    main_effects = [
        format_term((name,), factors) for name in parents if {name} not in existing_terms
    ]
    spec = replace(base_spec, mu=" + ".join([base_spec.mu, *main_effects, *interactions["term"]]))
    return InteractionStudy(
        feeder=series.name,
        base_model=base_model,
        spec=spec,
        lasso=lasso,
        step=step,
        interactions=interactions,
        check=_compare_fits(base_fit, _fit_load_model(snapshot, spec), held_out),
    )


def format_term(features: tuple[str, ...], factors: Container[str] = FACTOR_FEATURES) -> str:
    """Return the formula term of one feature, or of a pair in the feature table's order.

    Any feature that is not in `factors` is smoothed.
    """
    has_factor = any(name in factors for name in features)
    features = tuple(map(quote_column, features))
    first, *others = features
    if first == "hour":
        by = "".join(f", by={name}" for name in others)
        return f's(hour, bs="cp", period=24, k=10{by})'
    if has_factor:
        return ":".join(features)
    return f"ti({', '.join(features)})" if others else f"s({first}, k=6)"


def _split_history(
    snapshot: Snapshot, held_out_days: int
) -> tuple[Snapshot, pd.DataFrame, pd.DataFrame]:
    """Return the snapshot without the held-out load, and complete training and held-out rows."""
    table, dates = build_feature_table(snapshot).dropna(), snapshot.dates
    training_start = dates[-1] - np.timedelta64(TRAINING_DAYS, "D")
    cutoff = dates[-1] - np.timedelta64(held_out_days, "D")
    return (
        replace(snapshot, load=np.where(dates[:, None] < cutoff, snapshot.load, np.nan)),
        table[table["date"].between(training_start, cutoff, inclusive="left")],
        table[table["date"] >= cutoff],
    )


def _fit_load_model(snapshot: Snapshot, spec: ModelSpec) -> Fit:
    return SingleStageEstimator(replace(spec, fusion="none")).fit(snapshot).load_fit


def _cross_validate_residuals(
    fit: Fit, rows: pd.DataFrame, options: SelectionOptions
) -> CrossValidation:
    residuals = rows["load"] - fit.predict_distribution(rows).quantile(0.5)
    features = rows.drop(columns=EXCLUDED_FEATURES, errors="ignore")
    features["hour"] //= HOURS_PER_LEVEL
    problem = read_problem(features, residuals, factors=["hour"])
    blocks = (rows["date"] - rows["date"].min()).dt.days // BLOCK_DAYS
    folds = assign_folds(blocks, options.folds, options.seed)
    return cross_validate(problem, folds, steps=PATH_STEPS, ratio=PATH_RATIO, engine=options.engine)


def _compare_fits(base_fit: Fit, proposed_fit: Fit, rows: pd.DataFrame) -> pd.DataFrame:
    before, after = _compute_daily_crps(base_fit, rows), _compute_daily_crps(proposed_fit, rows)
    skill = dict(zip(("skill", "lower", "upper"), estimate_skill(after, before), strict=True))
    means = {"crps_before": before.mean(), "crps_after": after.mean()}
    return pd.DataFrame([{"days": len(before), **means, **skill}])


def _compute_daily_crps(fit: Fit, rows: pd.DataFrame) -> Floats:
    quantiles = fit.predict_distribution(rows).quantiles(SCORING_LEVELS)
    scores = pd.Series(compute_crps(rows["load"].to_numpy(), quantiles, SCORING_LEVELS), rows.index)
    return np.asarray(scores.groupby(rows["date"]).mean())
