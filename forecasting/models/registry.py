"""The registry of built-in models, and the options that choose among them.

Estimators are imported lazily, so that `--help` does not load NumPy.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option
from forecasting.models.specs import AMF, AMN, GAM, LAGS, ModelSpec
lazy from forecasting.models import baselines, chronos, ensemble, single_stage
lazy from forecasting.models.protocols import Estimator
lazy from forecasting.models.two_stage import estimator as two_stage

type EstimatorFactory = Callable[[ModelSettings], Estimator]
"""An alias is evaluated lazily. In a dataclass annotation, `Estimator` would be imported."""

DEFAULT_MODEL = "default"
DEFAULT_REFIT_DAYS = 10
DEFAULT_CHECKPOINT = "amazon/chronos-2"
ENGINES = ("native", "gamlss", "mgcv")


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    """How to build a model, and what the pipeline must know before it is built.

    Attributes:
        build_estimator: The factory, which receives the user's settings.
        spec: Its formulas, if it is a single-stage GAMLSS.
        engines: The values of `--engine` that it accepts.
        fallback_model: The model to try, without covariates, before the baselines.
        uses_donors: Whether it reads `Snapshot.donors`.
        has_members: Whether it needs `members`.
    """

    build_estimator: EstimatorFactory
    spec: ModelSpec | None = None
    engines: tuple[str, ...] = ENGINES
    fallback_model: str | None = DEFAULT_MODEL
    uses_donors: bool = False
    has_members: bool = False

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Return the entry of the single-stage model that `spec` describes."""

        def build_estimator(settings: ModelSettings) -> Estimator:
            return single_stage.build_estimator(spec, settings.engine, settings.family)

        return cls(build_estimator=build_estimator, spec=spec)


_TWO_STAGE = ModelEntry(
    build_estimator=lambda settings: two_stage.build_estimator(settings.family),
    engines=("native",),
    uses_donors=True,
)
_BASELINE = ModelEntry(
    build_estimator=lambda settings: baselines.BaselineEstimator(settings.model),
    fallback_model=None,
)

_CHRONOS = ModelEntry(
    build_estimator=lambda settings: chronos.ChronosEstimator(settings.checkpoint),
    engines=("native",),
)
_ENSEMBLE = ModelEntry(
    build_estimator=lambda settings: ensemble.EnsembleEstimator(
        tuple(member.build_estimator() for member in settings.list_members())
    ),
    uses_donors=True,
    has_members=True,
)

MODEL_REGISTRY = frozendict(
    default=_TWO_STAGE,
    gam=ModelEntry.from_spec(GAM),
    amn=ModelEntry.from_spec(AMN),
    amf=ModelEntry.from_spec(AMF),
    lags=ModelEntry.from_spec(LAGS),
    naive=_BASELINE,
    analogue=_BASELINE,
    recent=_BASELINE,
    climatology=_BASELINE,
    chronos=_CHRONOS,
    ensemble=_ENSEMBLE,
)
_RESERVED_NAMES = MODEL_REGISTRY.keys() - {"chronos", "ensemble"}  # Format 1 stores may use those.

MEMBERS_HELP = "The models that the model ensemble averages, such as default,chronos."
CHECKPOINT_HELP = "The weights of the model chronos: a Hugging Face id, or a directory."


@dataclass(frozen=True)
class ModelSettings:
    """The choice of model. `engine` and `family` override the chosen model's own."""

    model: str = declare_option(
        DEFAULT_MODEL, f"{', '.join(MODEL_REGISTRY)}, or one from the configuration."
    )
    engine: str | None = declare_option(
        None, "native, gamlss or mgcv; R fits single-stage models only."
    )
    family: str | None = declare_option(None, "A family such as JSU or NBI; or auto, or fitdist.")
    own_models: Mapping[str, ModelSpec] | None = declare_option(
        None, "Your models, by name.", flag=False
    )
    members: tuple[str, ...] = declare_option((), MEMBERS_HELP)
    checkpoint: str = declare_option(DEFAULT_CHECKPOINT, CHECKPOINT_HELP)

    def __post_init__(self) -> None:
        if conflicts := _RESERVED_NAMES & (self.own_models or {}).keys():
            raise InputError(f"{min(conflicts)!r} is a built-in model. Give yours another name.")
        if self.model not in (names := [*MODEL_REGISTRY, *(self.own_models or ())]):
            raise InputError(f"There is no model {self.model!r}. There are: {', '.join(names)}.")
        if self.engine not in (None, *ENGINES):
            raise InputError(f"There is no engine {self.engine!r}, only {', '.join(ENGINES)}.")
        if self.engine not in (None, *self.entry.engines):
            choices = [name for name, entry in MODEL_REGISTRY.items() if entry.spec]
            raise InputError(
                f"The {self.model} model is {' or '.join(self.entry.engines)} only. With --engine "
                f"{self.engine}, name a single-stage --model: {', '.join(choices)}, or your own."
            )
        if self.entry.has_members != bool(self.members) or len(set(self.members)) == 1:
            raise InputError("--model ensemble and two or more --members go together.")
        self.list_members()  # Raises for an invalid member, such as another ensemble.

    def list_members(self) -> list[Self]:
        """Return the settings of each of `members`, which share the other options."""
        return [replace(self, model=name, members=()) for name in dict.fromkeys(self.members)]

    @property
    def entry(self) -> ModelEntry:
        """The chosen model's entry, from the registry or from `own_models`."""
        if spec := (self.own_models or {}).get(self.model):
            return ModelEntry.from_spec(spec)
        return MODEL_REGISTRY[self.model]

    @property
    def spec(self) -> ModelSpec | None:
        """The chosen single-stage model with the overrides applied; None for any other model."""
        spec = self.entry.spec
        return spec and spec.override(self.engine, self.family)

    def build_estimator(self) -> Estimator:
        """Return the estimator of the chosen model."""
        return self.entry.build_estimator(self)
