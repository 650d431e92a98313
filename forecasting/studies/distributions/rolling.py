"""Forecast a period from rolling origins, with a refit on all earlier rows at each."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from forecasting.regression.distribution import Distribution
from forecasting.regression.families.registry import resolve_family
from forecasting.regression.family import Parameter
from forecasting.regression.selection import FamilyTrial, try_family
from forecasting.studies.distributions.sample import OrderedSample


class Candidate(NamedTuple):
    """A family, and the link of its mu."""

    family: str
    link: str


class OriginForecast(NamedTuple):
    """The forecast of `rows`, and the `trial` of the fit to all earlier rows."""

    rows: slice
    trial: FamilyTrial
    distribution: Distribution


@dataclass(frozen=True)
class RollingFitter:
    """Fits candidates to the first rows of `sample` with `engine`, each once."""

    sample: OrderedSample
    engine: str
    _trials: dict[Candidate, dict[int, FamilyTrial]] = field(default_factory=dict)

    def list_candidates(self, family: str) -> list[Candidate]:
        """Return `family` with the configured link, or else with its default and the identity.

        Only a log link has the identity as an alternative. It exponentiates the extrapolation of a
        lagged load, which can make a suitable family score badly.
        """
        if link := self.sample.model.links.get("mu"):
            return [Candidate(family, link)]
        mu = resolve_family(family).parameters[0]
        links = mu.links if isinstance(mu, Parameter) else (mu.link, "identity")
        has_alternative = links[0] == "log" and "identity" in links
        is_constant = not self.sample.model.get_formula("mu").terms
        selected = ["log", "identity"] if has_alternative and not is_constant else links[:1]
        return [Candidate(family, link) for link in selected]

    def fit_rows(self, candidate: Candidate, row_count: int) -> FamilyTrial:
        """Fit `candidate` to the first `row_count` rows, starting from its latest earlier fit."""
        sample, trials = self.sample, self._trials.setdefault(candidate, {})
        if row_count not in trials:
            earlier = [t.fit for count, t in sorted(trials.items()) if t.fit and count < row_count]
            model = replace(sample.model, links={**sample.model.links, "mu": candidate.link})
            data, y = sample.data[:row_count], sample.y[:row_count]
            start = earlier[-1] if earlier else None
            trials[row_count] = try_family(model, candidate.family, data, y, self.engine, start)
        return trials[row_count]

    def forecast_blocks(self, candidate: Candidate, blocks: list[slice]) -> list[OriginForecast]:
        """Forecast each of the consecutive `blocks`, or none if the first fit fails.

        After a later failure the previous fit stays in use.
        """
        forecasts, fit = [], None
        for rows in blocks:
            trial = self.fit_rows(candidate, rows.start)
            if (fit := trial.fit or fit) is None:
                return []
            distribution = fit.predict_distribution(self.sample.data[rows])
            forecasts.append(OriginForecast(rows, trial, distribution))
        return forecasts


def join_forecasts(forecasts: list[OriginForecast]) -> Distribution:
    """Return the distributions of consecutive `forecasts` as one."""
    parts = [forecast.distribution for forecast in forecasts]
    names = parts[0].parameters
    values = {name: np.concatenate([part.parameters[name] for part in parts]) for name in names}
    return replace(parts[0], parameters=values)
