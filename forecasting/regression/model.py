"""The engine-independent specification of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from math import isnan
from numbers import Real

from forecasting.core.errors import ModelError
from forecasting.regression.family import PARAMETER_NAMES
from forecasting.regression.formula.parser import parse_formula
from forecasting.regression.formula.terms import Formula

__all__ = ["PARAMETER_NAMES", "Limits", "Model"]

type Limits = tuple[float | str | None, float | str | None]


@dataclass(frozen=True)
class Model:
    """A family, and a formula for each of its parameters that is not constant.

    >>> Model("TF", {"mu": 's(hour, bs="cp", period=24) + weekday', "sigma": "s(wind)"}).columns
    ('hour', 'weekday', 'wind')

    Attributes:
        family: The family's name in gamlss.dist.
        formulas: Formula text by parameter name; docs/formulas.md has the syntax.
        links: Replacements for the default links, as in `{"mu": "log"}`.
        trials: For a binomial family, the number of trials or the name of its column.
        truncation: The least and greatest response that could have entered the data. Each is a
            number, the name of a column, or None.
        censoring: Likewise, the limits at or beyond which the response's value is unknown.

    Raises:
        ModelError: A key is not a parameter name, or a formula or constant is invalid.
    """

    family: str
    formulas: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    _: KW_ONLY
    trials: int | str | None = None
    truncation: Limits | None = None
    censoring: Limits | None = None

    def __post_init__(self) -> None:
        for setting in (self.formulas, self.links):
            if not isinstance(setting, Mapping) or not all(
                name in PARAMETER_NAMES and isinstance(text, str) for name, text in setting.items()
            ):
                raise ModelError(
                    f"formulas and links must map {', '.join(PARAMETER_NAMES)} to text, "
                    f"as in {{'mu': 's(x)'}}; got {setting!r}."
                )
        for text in self.formulas.values():
            parse_formula(text)
        _check_trials(self.trials)
        _check_limits("truncation", self.truncation)
        _check_limits("censoring", self.censoring)

    @property
    def constants(self) -> dict[str, float | str]:
        """The number or column of each constant that is set, by its name in `Distribution`."""
        sources: dict[str, float | str | None] = {"trials": self.trials}
        for kind, limits in (("truncation", self.truncation), ("censoring", self.censoring)):
            sources[f"{kind}_lower"], sources[f"{kind}_upper"] = limits or (None, None)
        return {
            name: source if isinstance(source, str) else float(source)
            for name, source in sources.items()
            if source is not None
        }

    @property
    def columns(self) -> tuple[str, ...]:
        """The distinct columns that the formulas read."""
        formulas = map(self.get_formula, self.formulas)
        return tuple(dict.fromkeys([*formula.columns for formula in formulas]))

    def get_formula(self, parameter: str) -> Formula:
        """Return the parsed formula of `parameter`, which defaults to an intercept."""
        return parse_formula(self.formulas.get(parameter, "1"))

    def check_parameters(self, names: Sequence[str]) -> None:
        """Raise ModelError if a formula or link is for a parameter that is not in `names`."""
        if unknown := {*self.formulas, *self.links}.difference(names):
            raise ModelError(
                f"Family {self.family} has no {min(unknown)}, only {', '.join(names)}."
            )


def _check_trials(trials: object) -> None:
    is_count = isinstance(trials, Real) and float(trials) >= 1 and float(trials).is_integer()
    if not (is_count or isinstance(trials, str | None)):
        raise ModelError(
            f"trials must be an integer from 1, or the name of a column; got {trials!r:.60}."
        )


def _check_limits(kind: str, limits: object) -> None:
    match limits:
        case Real() as lower, Real() as upper if not float(lower) < float(upper):
            raise ModelError(f"{kind} needs a lower limit below the upper one; got {limits!r}.")
        case None:
            return
        case (Real() | str() | None, Real() | str() | None) as pair if not any(
            isinstance(limit, Real) and isnan(limit) for limit in pair
        ):
            return
    raise ModelError(
        f"{kind} must be a pair (lower, upper), each a number, the name of a column or None, "
        f"as in (0.5, None); got {limits!r:.60}."
    )
