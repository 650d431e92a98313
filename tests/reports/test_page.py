"""Pages escape user input, and charts encode the values of the tables."""

import numpy as np
import pandas as pd

from forecasting.reports.fan import build_fan_charts
from forecasting.reports.figures import create_figure, embed_figure
from forecasting.reports.page import render_table


def test_render_table_escapes_formats_and_notes_truncation():
    frame = pd.DataFrame({"<b>": ["<script>", "x"], "cover": [0.9, 1], "mae": [np.nan, 1]})
    html = render_table(frame, {"cover": ".0%"}, max_rows=1)
    assert "<script>" not in html
    assert "<b>" not in html
    for part in ("&lt;script&gt;", ">90%<", ">\N{EN DASH}<", "first 1 of 2 rows"):
        assert part in html


def test_render_table_wraps_only_prose_columns():
    html = render_table(
        pd.DataFrame({"day": ["2025-01-01"] * 2, "reason": ["Short.", "Long. " * 10]})
    )
    assert "<td>2025-01-01</td>" in html
    assert '<td class="prose">Short.</td>' in html


def test_embed_figure_treats_markup_and_math_as_text():
    with create_figure(2, 1) as figure:
        figure.subplots().set(title=r"$\bad{$", xticks=[0], xticklabels=[r"$\bad{$"])
    html = embed_figure(figure, '"><script>')
    assert "<script>" not in html
    assert 'src="data:image/png;base64,iVBOR' in html


def test_build_fan_charts_quantizes_load_and_keeps_gaps():
    times = pd.date_range("2024-10-27", periods=6, freq="30min", tz="Europe/London").delete(3)
    loads = np.sort(np.random.default_rng(0).normal(0, 1e-3, (5, 5)))
    fan = pd.DataFrame(loads, columns=["p05", "p25", "p50", "p75", "p95"])
    chart = build_fan_charts(fan.assign(feeder="a", time=times, actual=np.nan), "actual")["a"]
    assert (chart["start"], chart["minutes"]) == (times[0].timestamp(), 30)
    codes = np.array(chart["series"])
    assert (codes[:, 3] == -1).all()
    assert (codes[5] == -1).all()
    decoded = chart["low"] + chart["unit"] * np.delete(codes[:5], 3, axis=1).T
    np.testing.assert_allclose(decoded, loads, atol=np.ptp(loads) / 1000)
