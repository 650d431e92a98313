"""Descriptions of single-stage models: the type, and the presets."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self


@dataclass(frozen=True)
class ModelSpec:
    """A family and a formula for each of its parameters, on the columns of the feature table.

    Attributes:
        family: A name from gamlss.dist; or "auto", chosen on held-out days; or "fitdist".
        mu: The formula of the location. `sigma`, `nu` and `tau` are those of the other parameters.
        links: Link functions by parameter, in place of the family's defaults.
        engine: "native", "gamlss" or "mgcv".
        fusion: With "published" or "non-peak", models of the daily peak's size and time are
            fitted too, and mixed into each interval. "non-peak" excludes each day's peak from the
            load model, so that it is not counted twice.
        peak_mu: The formula of the peak size's location. A day's covariates are its means.
        peak_sigma: The formula of the peak size's scale.
    """

    family: str = "NO"
    mu: str = "1"
    sigma: str = "1"
    nu: str = "1"
    tau: str = "1"
    links: dict[str, str] = field(default_factory=dict)
    engine: str = "native"
    fusion: Literal["none", "published", "non-peak"] = "none"
    peak_mu: str = "weekday + s(temperature, k=6) + peak_1_day_ago + peak_7_days_ago"
    peak_sigma: str = "1"

    @property
    def formulas(self) -> dict[str, str]:
        """The load model's non-constant formulas, by parameter."""
        return _drop_constant_formulas(mu=self.mu, sigma=self.sigma, nu=self.nu, tau=self.tau)

    @property
    def peak_formulas(self) -> dict[str, str]:
        """The peak size model's non-constant formulas, by parameter."""
        return _drop_constant_formulas(mu=self.peak_mu, sigma=self.peak_sigma)

    def override(self, engine: str | None, family: str | None) -> Self:
        """Return a copy with `engine` and `family` in place of its own, unless they are None."""
        return replace(self, engine=engine or self.engine, family=family or self.family)


def _drop_constant_formulas(**formulas: str) -> dict[str, str]:
    return {parameter: text for parameter, text in formulas.items() if text.strip() != "1"}


# The source article names its features but not its bases. These are small, as gamlss is slow.
_HOUR_TERM = 's(hour, bs="cp", period=24, k=20)'

GAM = ModelSpec(
    mu=f'{_HOUR_TERM} + weekday + s(day_of_year, bs="cp", period=366) + s(temperature, k=8)'
    ' + s(wind_speed, k=5) + s(wind_direction, bs="cp", period=360, k=6)'
    " + s(peak_1_day_ago, k=6) + s(peak_7_days_ago, k=6)"
)
AMN = replace(GAM, sigma=f"{_HOUR_TERM} + s(temperature, k=6)", fusion="published")
# R's fitDist chooses the family on any engine. Only gamlss can fit its whole catalogue.
AMF = replace(AMN, family="fitdist")
LAGS = ModelSpec(
    family="TF",
    mu=f'{_HOUR_TERM} + weekday + holiday + s(hour, bs="cp", period=24, by=day_off)'
    " + s(temperature) + s(irradiance, k=5) + s(load_1_day_ago, k=6)"
    " + s(load_7_days_ago, k=6) + s(recent_load, k=6) + s(recent_mean, k=6)",
    sigma='s(hour, bs="cp", period=24) + day_off',
)
