"""Zero-inflated and zero-adjusted families, which give a bound of the support its own parameter."""

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.regression.families.binomial import BetaBinomial, Binomial
from forecasting.regression.families.discrete import (
    NegativeBinomial,
    Poisson,
    PoissonInverseGaussian,
)
from forecasting.regression.families.positive import Gamma, InverseGaussian
from forecasting.regression.families.unit_interval import Beta, PrecisionBeta
from forecasting.regression.families.wrappers import Reparameterized
from forecasting.regression.family import (
    CLOSED_UNIT,
    MAX_PROBABILITY,
    NON_NEGATIVE,
    PARAMETER_NAMES,
    POSITIVE,
    TINY,
    UNIT,
    UNIT_WITH_ONE,
    UNIT_WITH_ZERO,
    ZERO,
    Family,
    Quadrature,
    join_quadratures,
    positive,
    probability,
)

_SUPPORTS_WITH_ATOM = frozendict(
    {
        (POSITIVE, 0): NON_NEGATIVE,
        (UNIT, 0): UNIT_WITH_ZERO,
        (UNIT, 1): UNIT_WITH_ONE,
        (UNIT_WITH_ZERO, 1): CLOSED_UNIT,
    }
)
_INTERIOR_VALUE = 0.5  # stands in for the atom, where a continuous base has no density


class Inflated(Family):
    """`atom` with a probability that is the last parameter, and otherwise a draw from `base`.

    Args:
        name: The family's name.
        base: A family of counts, or a continuous one of which `atom` is a bound.
        atom: 0, or 1 for a continuous family on the unit interval.
    """

    def __init__(self, name: str, base: Family, atom: int = 0) -> None:
        self.name, self.base, self.atom = name, base, atom
        self.parameters = (*base.parameters, probability(PARAMETER_NAMES[len(base.parameters)]))
        self.inflated_values = (*base.inflated_values, atom)
        is_discrete = base.support.discrete
        self.support = base.support if is_discrete else _SUPPORTS_WITH_ATOM[base.support, atom]
        self.orthogonal = base.orthogonal and not is_discrete

    def compute_masses(self, nu: Floats, base_mass: Floats) -> tuple[Floats, Floats]:
        """Return the atom's probability, and the factor on the base's other probabilities.

        Args:
            nu: The last parameter.
            base_mass: The base's probability of the atom.
        """
        return nu + (1 - nu) * base_mass, 1 - nu

    def log_density(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        _, mass, factor = self._split_probability(values, constants)
        base_part = self.base.log_density(self._replace_atom(y), *values[:-1], **constants)
        return np.where(y == self.atom, np.log(mass), np.log(factor) + base_part)

    def compute_gradient(
        self, y: Floats, *values: Floats, **constants: Floats
    ) -> tuple[Floats, ...]:
        base_mass, mass, _ = self._split_probability(values, constants)
        *base_values, nu = values
        is_atom = y == self.atom
        # The base's share of the row: the posterior probability that it produced y.
        share = np.where(is_atom, (1 - nu) * base_mass / mass, 1.0)
        scores = self.base.compute_gradient(self._replace_atom(y), *base_values, **constants)
        d_nu = np.where(is_atom, (1 - base_mass) / mass, 1 / (nu - 1))
        return *(share * score for score in scores), d_nu

    def information(self, *values: Floats, **constants: Floats) -> tuple[Floats, ...]:
        if self.support.discrete:
            return super().information(*values, **constants)
        *base_values, nu = values
        base_parts = self.base.information(*base_values)
        return *((1 - nu) * part for part in base_parts), 1 / (nu * (1 - nu))

    def build_quadrature(
        self, rule: Quadrature, *values: Floats, **constants: Floats
    ) -> Quadrature:
        _, mass, factor = self._split_probability(values, constants)
        y, weights = self.base.build_quadrature(rule, *values[:-1], **constants)
        atom = Quadrature(ZERO + self.atom, mass)
        return join_quadratures(atom, Quadrature(y, factor * weights * (y != self.atom)))

    def cdf(self, y: Floats, *values: Floats, **constants: Floats) -> Floats:
        base_mass, mass, factor = self._split_probability(values, constants)
        base_cdf = self.base.evaluate_cdf(y, *values[:-1], **constants)
        return np.minimum(mass * (y >= self.atom) + factor * (base_cdf - base_mass), 1)

    def quantile(self, p: Floats, *values: Floats, **constants: Floats) -> Floats:
        base_mass, mass, factor = self._split_probability(values, constants)
        level = p / factor if self.atom else base_mass + (p - mass) / factor
        y = self.base.quantile(level.clip(TINY, MAX_PROBABILITY), *values[:-1], **constants)
        return np.where(p > factor if self.atom else p <= mass, self.atom, y)

    def mean(self, *values: Floats, **constants: Floats) -> Floats:
        _, mass, factor = self._split_probability(values, constants)
        return mass * self.atom + factor * self.base.mean(*values[:-1], **constants)

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        is_atom = y == self.atom
        (fraction,) = Binomial().initialize_parameters(is_atom * 1.0, weights)
        if is_atom.all():
            return *self.base.initialize_parameters(y * 0 + _INTERIOR_VALUE, weights), fraction
        return *self.base.initialize_parameters(y[~is_atom], weights[~is_atom]), fraction

    def _split_probability(
        self, values: tuple[Floats, ...], constants: dict[str, Floats]
    ) -> tuple[Floats, Floats, Floats]:
        """Return the base's probability of the atom, and the results of `compute_masses`."""
        base_mass = ZERO
        if self.support.discrete:
            base_mass = np.exp(self.base.log_density(ZERO, *values[:-1], **constants))
        return base_mass, *self.compute_masses(values[-1], base_mass)

    def _replace_atom(self, y: Floats) -> Floats:
        return y if self.support.discrete else np.where(y == self.atom, _INTERIOR_VALUE, y)


class ZeroAdjusted(Inflated):
    """A hurdle: 0 with the probability of the last parameter, or else a positive count of `base`.

    For a continuous base, that is `Inflated`.
    """

    def compute_masses(self, nu: Floats, base_mass: Floats) -> tuple[Floats, Floats]:
        return nu, (1 - nu) / (1 - base_mass)

    def compute_gradient(
        self, y: Floats, *values: Floats, **constants: Floats
    ) -> tuple[Floats, ...]:
        base_mass, nu, _ = self._split_probability(values, constants)
        scores, zero_scores = (
            self.base.compute_gradient(count, *values[:-1], **constants) for count in (y, ZERO)
        )
        odds = base_mass / (1 - base_mass)
        truncated = (score + odds * zero for score, zero in zip(scores, zero_scores, strict=True))
        return *(score * (y > 0) for score in truncated), 1 / (nu - (y > 0))


class MeanZeroInflatedPoisson(Reparameterized):
    """The zero-inflated Poisson distribution, with mean mu."""

    name = "ZIP2"
    base = Inflated("ZIP", Poisson())
    parameters = base.parameters

    def convert(self, mu: Floats, sigma: Floats) -> tuple[Floats, ...]:
        return mu / (1 - sigma), sigma


class OddsInflatedBeta(Reparameterized):
    """BE with further parameters: the probability of each of `atoms` over that of the interior."""

    def __init__(self, name: str, *atoms: int) -> None:
        self.name, self.base = name, Beta()
        names = PARAMETER_NAMES[2 : 2 + len(atoms)]
        self.parameters = (*Beta.parameters, *(positive(name, 1e-12, 1e12) for name in names))
        for atom in atoms:
            self.base = Inflated(name, self.base, atom)
        super().__init__()

    def convert(self, mu: Floats, sigma: Floats, *odds: Floats) -> tuple[Floats, ...]:
        return mu, sigma, *(part / sum(odds[: index + 1], 1) for index, part in enumerate(odds))

    def initialize_parameters(self, y: Floats, weights: Floats) -> tuple[float, ...]:
        mu, sigma, *fractions = self.base.initialize_parameters(y, weights)
        return mu, sigma, *(fraction / (1 - fraction) for fraction in fractions)


FAMILIES = (
    Inflated("ZAGA", Gamma()),
    Inflated("ZAIG", InverseGaussian()),
    Inflated("BEZI", PrecisionBeta()),
    Inflated("BEOI", PrecisionBeta(), atom=1),
    OddsInflatedBeta("BEINF", 0, 1),
    OddsInflatedBeta("BEINF0", 0),
    OddsInflatedBeta("BEINF1", 1),
    Inflated("ZIP", Poisson()),
    MeanZeroInflatedPoisson(),
    Inflated("ZINBI", NegativeBinomial()),
    Inflated("ZIPIG", PoissonInverseGaussian()),
    Inflated("ZIBI", Binomial()),
    Inflated("ZIBB", BetaBinomial()),
    ZeroAdjusted("ZAP", Poisson()),
    ZeroAdjusted("ZANBI", NegativeBinomial()),
    ZeroAdjusted("ZAPIG", PoissonInverseGaussian()),
    ZeroAdjusted("ZABI", Binomial()),
    ZeroAdjusted("ZABB", BetaBinomial()),
)
