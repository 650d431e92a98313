"""Covariate specifications. Gridding, screening and features read these, never a column's name."""

from dataclasses import dataclass
from typing import Literal

type CovariateKind = Literal["numeric", "circular", "categorical"]

MAX_COVARIATE_GAP_MINUTES = 6 * 60
"""The longest gap that is interpolated, which is the spacing of global weather models' output."""


@dataclass(frozen=True, kw_only=True)
class CovariateSpec:
    """How a covariate is recognised, gridded and checked.

    Attributes:
        name: Its key in a series or a snapshot. For a driver's, see `core.drivers`.
        kind: "circular" values are degrees. "categorical" values are codes from `encode_level`.
        levels: The labels of a categorical covariate, sorted, including those of future values.
        availability: "forecast" values are used up to the end of the forecast day, from the
            vintage of the issue time if there are vintages. "observed" values are used only up to
            the data cutoff. "scheduled" values are exact in advance.
        aliases: The headers that denote it, in lower case and without punctuation.
        smoothing_half_lives_hours: Of its moving averages in the feature table.
        unit_change_offset: A larger jump in a day's midrange indicates a change of unit.
        unit_change_ratio: A larger ratio between days' maxima indicates a change of unit.
    """

    name: str
    kind: CovariateKind = "numeric"
    levels: tuple[str, ...] = ()
    availability: Literal["observed", "forecast", "scheduled"] = "forecast"
    aliases: tuple[str, ...] = ()
    smoothing_half_lives_hours: tuple[int, ...] = ()
    unit_change_offset: float | None = None
    unit_change_ratio: float | None = None

    @property
    def is_circular(self) -> bool:
        """Whether the values are angles in degrees."""
        return self.kind == "circular"

    @property
    def is_categorical(self) -> bool:
        """Whether the values are codes of `levels`."""
        return self.kind == "categorical"


TEMPERATURE = CovariateSpec(
    name="temperature",
    aliases=(
        "temperature",
        "temp",
        "tempc",
        "temperaturec",
        "airtemperature",
        "t2m",
        "temperature2m",
    ),
    smoothing_half_lives_hours=(6, 36),
    # Fahrenheit exceeds Celsius by 32 + 0.8 C, which is more than this in any inhabited winter.
    unit_change_offset=18.0,
)
WIND_SPEED = CovariateSpec(
    name="wind_speed", aliases=("windspeed", "windspeedms", "windspeed10m"), unit_change_ratio=8.0
)
WIND_DIRECTION = CovariateSpec(
    name="wind_direction", kind="circular", aliases=("winddirection", "winddir", "winddirection10m")
)
IRRADIANCE = CovariateSpec(
    name="irradiance",
    aliases=("irradiance", "ghi", "solarirradiance", "solarradiation", "shortwaveradiation"),
    unit_change_ratio=50.0,
)

WEATHER_SPECS = frozendict(
    {spec.name: spec for spec in (TEMPERATURE, WIND_SPEED, WIND_DIRECTION, IRRADIANCE)}
)
"""The predefined covariates, by name."""
