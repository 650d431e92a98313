"""The report of what was inferred about load data."""

from markupsafe import Markup

from forecasting.io.inspection import Inspection
from forecasting.reports.figures import COLORS, create_figure, embed_figure, set_date_ticks
from forecasting.reports.page import render_page

MAX_PLOTTED_FEEDERS = 40


def render_inspection_report(result: Inspection) -> str:
    """Return the HTML page of `result`: the span and gaps of each feeder, then the tables."""
    return render_page("inspection.html", result=result, coverage=_render_coverage(result))


def _render_coverage(result: Inspection) -> Markup:
    feeders = result.feeders.dropna(subset="first")[:MAX_PLOTTED_FEEDERS]
    rows = {name: index for index, name in enumerate(feeders["feeder"])}
    gaps = result.gaps[result.gaps["feeder"].isin(rows)]
    with create_figure(8, 1 + 0.2 * len(feeders)) as figure:
        axes = figure.subplots()
        for spans, start, end, color in (
            (feeders, "first", "last", COLORS[0]),
            (gaps, "start", "end", COLORS[1]),
        ):
            left, right = ([t.tz_localize(None) for t in spans[name]] for name in (start, end))
            axes.hlines(spans["feeder"].map(rows), left, right, color=color, linewidth=6)
        axes.set_yticks(range(len(rows)), rows)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        set_date_ticks(axes)
    scope = f"the first {len(rows)} feeders" if len(rows) == MAX_PLOTTED_FEEDERS else "each feeder"
    return embed_figure(figure, f"The readings of {scope}, with gaps in orange.")
