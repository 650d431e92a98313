"""Decide, for one request, which forecasts a parent is the sum of, or why it has none."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError
from forecasting.core.request import ForecastRequest
from forecasting.core.series import LoadSeries
from forecasting.operations.network.parents import RESOLUTION_ERROR
from forecasting.operations.network.reconciliation import BaseForecast, Composition
from forecasting.operations.network.topology import Link, Network, list_share_changes, span_days
from forecasting.operations.outcome import ForecastOutcome
from forecasting.operations.prediction import SHIFT_WINDOW_DAYS
from forecasting.operations.validity import TimeRange


@dataclass(frozen=True, kw_only=True)
class Composer:
    """The forecasts of one request from which its parents are composed.

    Attributes:
        outcomes: Of each member of `network`, from its own readings or, without a meter, the sum
            of its feeders' readings.
        bases: By the name of a feeder, or of the metered parent whose remainder it is.
        remainder_errors: Why a metered parent that has a forecast has no base.
    """

    network: Network
    request: ForecastRequest
    outcomes: Mapping[str, ForecastOutcome]
    bases: Mapping[str, BaseForecast]
    remainder_errors: Mapping[str, str]

    def compose_parent(self, parent: str) -> tuple[Composition, list[str]]:
        """Return the composition of `parent`, and the failed feeders that its meters account for.

        Raises:
            FitError: A part of its load has no forecast, so the sum would be too low.
        """
        is_metered = parent in self.network.metered
        if is_metered and not self.outcomes[parent].forecast:
            raise FitError(self.outcomes[parent].reason)
        day = span_days(self.request.day, self.request.day, str(self.request.issue_time.tz))
        # A model follows a change in what a parent carries no faster than any other level shift.
        cutoff = self.request.data_cutoff
        recent = TimeRange((cutoff - pd.Timedelta(days=SHIFT_WINDOW_DAYS)).value, cutoff.value)
        routes = [Link(feeder=parent, parent=parent)] if is_metered else []
        absorbed = []
        for route in self.network.routes[parent]:
            chain = (route.feeder, *route.via)
            failed = next((name for name in chain[::-1] if not self.outcomes[name].forecast), None)
            # A failed feeder is not subtracted from the meter above, so it is in that remainder.
            has_meter_above = is_metered or failed != chain[-1]
            if failed and has_meter_above and route.covers(TimeRange(recent.start, day.end)):
                absorbed.append(failed)
            elif failed and route.overlaps(day):
                reason = self.outcomes[failed].reason
                raise FitError(f"Its feeder {failed!r} has no forecast. {reason}")
            else:
                routes.append(route)
        shares = self._compute_shares(routes, day)
        times = self.bases[next(iter(shares))].forecast.times
        direct_shares = self._find_direct_shares(routes, recent, times)
        direct = self.outcomes[parent].forecast
        composition = Composition(shares=shares)
        if is_metered and direct and not direct_shares and len(direct.readings):
            # Today's readings hold even while the forecast of the meter's history does not.
            is_reading = np.ptp(direct.marginals.values, axis=1) == 0
            is_reading[direct.remaining] = False
            direct_shares = {name: is_reading * share for name, share in shares.items()}
        # A meter that lately carried no feeder only repeats what its own base forecasts.
        if direct and direct.times.equals(times) and direct_shares.keys() - {parent}:
            composition = replace(composition, direct=direct.marginals, direct_shares=direct_shares)
        return composition, list(dict.fromkeys(absorbed))

    def _compute_shares(self, routes: Sequence[Link], day: TimeRange) -> dict[str, Floats]:
        if not (active := [route for route in routes if route.overlaps(day)]):
            # The parent carries nothing today, and any of its feeders gives the day's intervals.
            active = [route for route in routes if route.feeder in self.bases][:1]
        if not active:
            raise FitError("None of its feeders has a forecast.")
        for route in active:
            if reason := self.remainder_errors.get(route.feeder):
                raise FitError(f"The remainder of {route.feeder!r} has no forecast. {reason}")
        times = self.bases[active[0].feeder].forecast.times
        grid = LoadSeries.from_times(times)
        shares: dict[str, Floats] = {}
        for route in active:
            if not self._has_base(route.feeder, times):
                raise FitError(RESOLUTION_ERROR)
            shares[route.feeder] = shares.get(route.feeder, 0.0) + route.compute_shares(grid)
        return shares

    def _find_direct_shares(
        self, routes: Sequence[Link], recent: TimeRange, times: pd.DatetimeIndex
    ) -> dict[str, Floats]:
        """Return the shares of the bases throughout `recent`; none if any changed or is unknown."""
        routes_by_base = defaultdict(list)
        for route in routes:
            if route.overlaps(recent):
                routes_by_base[route.feeder].append(route)
        shares = {}
        for name, base_routes in routes_by_base.items():
            changes = list_share_changes(base_routes)
            has_changed = any(recent.start < time < recent.end for time in changes)
            if has_changed or not self._has_base(name, times):
                return {}
            share = sum(change for time, change in changes.items() if time <= recent.start)
            shares[name] = np.full(len(times), share, float)
        return shares

    def _has_base(self, name: str, times: pd.DatetimeIndex) -> bool:
        return name in self.bases and self.bases[name].forecast.times.equals(times)


def group_compositions(compositions: Mapping[str, Composition]) -> list[dict[str, Composition]]:
    """Split `compositions` into groups that have no base in common, and so reconcile separately."""
    indices = {name: index for index, name in enumerate(compositions)}
    pairs = [
        (indices[name], indices.setdefault(base, len(indices)))
        for name, composition in compositions.items()
        for base in (*composition.shares, *composition.direct_shares)
    ]
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(pairs)), (rows, columns)), shape=(len(indices),) * 2)
    groups: dict[int, dict[str, Composition]] = defaultdict(dict)
    _, labels = connected_components(graph, directed=False)
    for name, composition in compositions.items():
        groups[labels[indices[name]]][name] = composition
    return list(groups.values())
