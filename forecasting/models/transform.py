"""The transform from load to the scale on which a model is additive."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecasting.core.arrays import Floats

POSITIVITY_LEVEL = 0.005  # The quantile that must exceed 0 for a logarithmic transform.


@dataclass(frozen=True, kw_only=True)
class TargetTransform:
    """A monotone map from load to about zero mean and unit variance.

    Attributes:
        center: Subtracted after the optional inverse hyperbolic sine.
        scale: The divisor that follows.
        asinh_scale: Well above this load the map is logarithmic, so that effects multiply. With
            None it is linear.
    """

    center: float
    scale: float
    asinh_scale: float | None = None

    @classmethod
    def fit(cls, load: Floats, asinh_scale_share: float | None) -> Self:
        """Fit to `load`, shape (n,).

        `asinh_scale` is `asinh_scale_share` times the median; None if the load reaches zero.
        """
        lowest, median = np.quantile(load, [POSITIVITY_LEVEL, 0.5])
        asinh_scale = (
            float(median) * asinh_scale_share if asinh_scale_share and lowest > 0 else None
        )
        values = cls(center=0.0, scale=1.0, asinh_scale=asinh_scale).transform(load)
        return cls(
            center=float(values.mean()), scale=float(values.std()) or 1.0, asinh_scale=asinh_scale
        )

    def transform(self, load: Floats) -> Floats:
        """Map `load` from the user's unit."""
        values = np.arcsinh(load / self.asinh_scale) if self.asinh_scale else load
        return (values - self.center) / self.scale

    def inverse_transform(self, values: Floats) -> Floats:
        """Map `values` to the user's unit."""
        values = self.center + self.scale * values
        return self.asinh_scale * np.sinh(values) if self.asinh_scale else values

    def compute_slope(self, load: Floats) -> Floats:
        """Return the change in load per unit of the transformed value, at `load`."""
        slope = np.hypot(self.asinh_scale, load) if self.asinh_scale else np.ones_like(load)
        return np.asarray(self.scale * slope)
