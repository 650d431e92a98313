"""Pipeline stage 8 for a feeder outside any network: sample whole-day scenarios."""

from datetime import date
from zlib import crc32

from forecasting.core.arrays import Floats
from forecasting.operations.outcome import ForecastOutcome
from forecasting.operations.settings import RunOptions


def sample_paths(name: str, outcome: ForecastOutcome, options: RunOptions) -> Floats | None:
    """Return the paths of the feeder `name`, shape (scenarios, intervals), if any are requested.

    Feeders and days are sampled independently.
    """
    if not options.paths or not outcome.forecast:
        return None
    seed = derive_seed(options.seed, name, outcome.request.day)
    return outcome.forecast.sample_paths(options.paths, seed)


def derive_seed(run_seed: int, name: str, day: date) -> int:
    """Return a seed that differs between feeders and days, and not between processes."""
    return crc32(ascii((run_seed, name, day.toordinal())).encode())
