"""The demo's inputs: four simulated feeders under two substations, with a planned transfer."""

from datetime import date, timedelta
from typing import Any

import pandas as pd

from forecasting.datasets.simulation import simulate_feeders

DEMO_DAY = date(2025, 1, 15)
DEMO_OPTIONS: frozendict[str, Any] = frozendict(
    day=DEMO_DAY, timezone="Europe/London", country="GB", region="ENG", load_unit="kW"
)
DEMO_NOTE = (
    "These feeders are simulated. From 16:00 to 21:00, a planned transfer moves 40% of solar_1 "
    "from the substation north to south."
)


def build_demo_tables() -> dict[str, pd.DataFrame]:
    """Return the tables load, limits and network, by name. Load and limits are in kW."""
    start, end = f"{DEMO_DAY} 16:00", f"{DEMO_DAY} 21:00"
    limits = [
        ("north", 950, "normal"),
        ("south", 630, "normal"),
        ("south", 780, "emergency"),
        ("chaotic_1", 450, "normal"),
        ("commercial_1", 400, "normal"),
        ("residential_1", 340, "normal"),
        ("solar_1", 585, "normal"),
    ]
    network = [
        ("chaotic_1", "north", 1.0, None, None),
        ("commercial_1", "south", 1.0, None, None),
        ("residential_1", "south", 1.0, None, None),
        ("solar_1", "north", 1.0, None, start),
        ("solar_1", "north", 0.6, start, end),
        ("solar_1", "south", 0.4, start, end),
        ("solar_1", "north", 1.0, end, None),
    ]
    return {
        "load": simulate_feeders(last_day=DEMO_DAY - timedelta(days=1)),
        "limits": pd.DataFrame(limits, columns=["feeder", "limit", "rating"]),
        "network": pd.DataFrame(
            network, columns=["feeder", "parent", "share", "valid_from", "valid_to"]
        ),
    }
