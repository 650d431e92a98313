"""The data of small plots that `svg_plots.html` draws, where Matplotlib would be too slow.

Coordinates are percentages of the plot's width and height, from its top left corner.
"""

from base64 import b64encode
from collections import defaultdict
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.image import imsave

from forecasting.reports.diagnostics import HEAT_MAP_COLORMAP, build_peak_time_grid
from forecasting.reports.figures import COLORS

MAX_TREND_SHARE = 1.0  # A day whose load is near zero must not flatten the other days.


def build_heat_map(rows: pd.DataFrame) -> dict[str, Any]:
    """Return the probabilities of the peak's time as a PNG, with the observed peaks' coordinates.

    Args:
        rows: One feeder's time, probability and peaked.
    """
    grid, buffer = build_peak_time_grid(rows), BytesIO()
    imsave(buffer, np.sqrt(grid.probabilities), 0, 1, HEAT_MAP_COLORMAP, "png", origin="lower")
    x, y = 100 * (grid.peak_days + 0.5) / len(grid.days), 100 * (1 - grid.peak_hours / 24)
    return {
        "image": b64encode(buffer.getvalue()).decode(),
        "peaks": np.column_stack([x, y]).round(1).tolist(),
        "first_day": grid.days[0].date(),
        "last_day": grid.days[-1].date(),
    }


def build_trend(daily: pd.DataFrame) -> dict[str, Any]:
    """Return SVG paths of each day's relative bias and error, and of drift. x counts days.

    Args:
        daily: The scored days of one series, from the `daily` table.
    """
    days = daily["day"].to_numpy()
    x = np.array([(day - days[0]).days for day in days])
    bias, error = (
        (daily[name] / daily["level"].where(daily["level"] > 0)).fillna(0).to_numpy()
        for name in ("bias", "mae")
    )
    bound = min(np.ceil(10 * error.max()) / 10 or 0.1, MAX_TREND_SHARE)
    bias_y, error_y = (50 - 50 * np.clip(values / bound, -1, 1) for values in (bias, error))
    return {
        "bias": "".join(map("M{}.1,50V{:.0f}h.8V50".format, x, bias_y, strict=True)),
        "error": "M" + " ".join(map("{}.5,{:.0f}".format, x, error_y, strict=True)),
        "drift": "".join(map("M{},0h1v100h-1Z".format, x[daily["drift"]])),
        "bound": bound,
        "day_count": x[-1] + 1,
        "first_day": days[0],
        "last_day": days[-1],
    }


def build_effect_panels(effects: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Return a panel for each term, grouped under a heading for each fit and parameter.

    Args:
        effects: One feeder's rows of a backtest's `effects` table.
    """
    panels = defaultdict(list)
    terms = effects.groupby(["fit", "parameter", "link", "term"], sort=False)
    for (fit, parameter, link, term), rows in terms:
        link_suffix = "" if link == "identity" else f" ({link} link)"
        panels[f"{fit}: {parameter}{link_suffix}"].append({"term": term, **_build_panel(rows)})
    return panels


def _build_panel(rows: pd.DataFrame) -> dict[str, Any]:
    """Return a curve for each level if the term has a numeric variable, and otherwise bars."""
    effects, values, levels = (rows[name].to_numpy() for name in ("effect", "value", "level"))
    y_min, y_max = min(effects.min(), 0), max(effects.max(), 0)
    y_range = (y_max - y_min) or 1
    y, y_zero = 100 * (y_max - effects) / y_range, 100 * y_max / y_range
    if not (variable := rows["variable"].iloc[0]):
        starts, widths = 100 - np.maximum(y, y_zero), np.abs(y - y_zero)
        return {"bars": list(zip(levels, effects, starts.round(1), widths.round(1), strict=True))}
    x = 100 * (values - values.min()) / (np.ptp(values) or 1)
    points = np.array(list(map("{:.0f},{:.1f}".format, x, y, strict=True)))
    curves = [
        (level, COLORS[index % len(COLORS)], " ".join(points[levels == level]))
        for index, level in enumerate(dict.fromkeys(levels))
    ]
    bounds = {"y_min": y_min, "y_max": y_max, "x_min": values.min(), "x_max": values.max()}
    return {"curves": curves, "variable": variable, "y_zero": round(y_zero, 1), **bounds}
