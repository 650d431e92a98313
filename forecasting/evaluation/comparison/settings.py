"""The options of a comparison, and the models that they select."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option
from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.io.settings import ReadOptions
from forecasting.models.registry import (
    CHECKPOINT_HELP,
    DEFAULT_CHECKPOINT,
    DEFAULT_REFIT_DAYS,
    MEMBERS_HELP,
    MODEL_REGISTRY,
    ModelSettings,
)
from forecasting.models.specs import AMN, ModelSpec
from forecasting.operations.settings import Period, UnitOptions, WorkerOptions

NAIVE_MODEL, DEFAULT_REFERENCE = "naive", "gam"

ABLATION_STEPS: Mapping[str, str | None] = frozendict(
    {
        "constant scale": None,
        "varying scale": "constant scale",
        "family": "varying scale",
        "fusion": "family",
        "non-peak fusion": "family",
    }
)
"""The models that `--ladder` adds, each with the model from which it differs in one setting."""


@dataclass(frozen=True, kw_only=True)
class CompareOptions(UnitOptions):
    """The models, and how they are fitted. The naive forecast is always included."""

    models: tuple[str, ...] = declare_option(
        ("gam", "amn", "default", "analogue"), "Models to compare: built in, or your own."
    )
    reference: str | None = declare_option(
        None, "The model that skill is measured against. Default: gam if it runs, else naive."
    )
    refit_days: int = declare_option(DEFAULT_REFIT_DAYS, "Days for which a fitted model is used.")
    fit_once: bool = declare_option(
        False, "Keep the first day's fit for all days, even after a level shift."
    )
    engine: str | None = declare_option(
        None, "native, gamlss or mgcv, for every single-stage model."
    )
    engines: Mapping[str, str] | None = declare_option(
        None, "An engine for each model.", flag=False
    )
    own_models: Mapping[str, ModelSpec] | None = declare_option(
        None, "Your own models.", flag=False
    )
    members: tuple[str, ...] = declare_option((), MEMBERS_HELP)
    checkpoint: str = declare_option(DEFAULT_CHECKPOINT, CHECKPOINT_HELP)
    ladder: bool = declare_option(
        False, "Also go from gam to a fused GAMLSS, one change at a time."
    )
    ladder_family: str = declare_option("JSU", "The family that --ladder changes to.")

    def __post_init__(self) -> None:
        for name in (*self.models, *(self.engines or ())):
            self._build_settings(name)  # Raises for an unknown model or engine.
        if self.ladder and (conflicts := ABLATION_STEPS.keys() & self.models):
            raise InputError(f"--ladder reserves the name {min(conflicts)!r}. Rename your model.")

    @property
    def candidate_models(self) -> dict[str, ModelSettings]:
        """The settings of each model to backtest, by name."""
        models = {name: self._build_settings(name) for name in (*self.models, NAIVE_MODEL)}
        if not self.ladder:
            return models
        varying_scale = replace(AMN, fusion="none")
        with_family = replace(varying_scale, family=self.ladder_family)
        specs = (
            replace(varying_scale, sigma="1"),
            varying_scale,
            with_family,
            replace(with_family, fusion="published"),
            replace(with_family, fusion="non-peak"),
        )
        for name, spec in zip(ABLATION_STEPS, specs, strict=True):
            models[name] = ModelSettings(name, self.engine, own_models={name: spec})
        return models

    def select_reference(self, external_names: Collection[str]) -> str:
        """Return the name of the model that skill is measured against.

        Args:
            external_names: The models of the external forecasts.

        Raises:
            InputError: An external name is that of another model, or `reference` is unknown.
        """
        if conflicts := self.candidate_models.keys() & external_names:
            name = min(conflicts)
            raise InputError(f"The forecasts {name!r} have the name of a model. Rename them.")
        default = DEFAULT_REFERENCE if DEFAULT_REFERENCE in self.models else NAIVE_MODEL
        names = dict.fromkeys([*self.models, NAIVE_MODEL, *external_names])
        if (name := self.reference or default) not in names:
            raise InputError(f"--reference {name} is not among the models: {', '.join(names)}.")
        return name

    def _build_settings(self, name: str) -> ModelSettings:
        entry = None if name in (self.own_models or ()) else MODEL_REGISTRY.get(name)
        settings = ModelSettings(
            name,
            own_models=self.own_models,
            members=self.members if entry and entry.has_members else (),
            checkpoint=self.checkpoint,
        )
        engine = (self.engines or {}).get(name)
        return replace(settings, engine=(self.engine or engine) if settings.spec else engine)


COMPARE_GROUPS = (Period, CompareOptions, ReadOptions, CalendarOptions, IssueOptions, WorkerOptions)
