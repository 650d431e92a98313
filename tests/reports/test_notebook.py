"""The display and the figures of results in a notebook."""

import numpy as np
import pandas as pd
import pytest

from forecasting import InputError, backtest, fill, forecast, simulate_feeders

NAME = "<script>$a$</script>"


@pytest.fixture(scope="module")
def load():
    table = simulate_feeders(2, days=12, minutes=60)
    return table.assign(feeder=table["feeder"].cat.rename_categories([NAME, "south"]))


@pytest.fixture(scope="module")
def result(load):
    return forecast(load, model="naive", limits=pd.DataFrame({"feeder": ["south"], "limit": [300]}))


def get_lines(axes):
    return {line.get_label(): line.get_ydata() for line in axes.lines}


def test_html_previews_every_table_with_names_escaped(result):
    html = result._repr_html_()
    assert html.count("<details") == len(result.tables)
    assert f"<code>quantiles</code>: {len(result.quantiles)} rows" in html
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_plot_draws_each_feeders_median_and_limit(result):
    figure = result.plot()
    assert [axes.get_title("left") for axes in figure.axes] == [NAME, "south"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    (axes,) = result.plot("south").axes
    median = result.quantiles.query("feeder == 'south' and quantile == 0.5")["load"]
    np.testing.assert_allclose(get_lines(axes)["median"], median)
    assert set(get_lines(axes)["limit"]) == {300}


def test_plot_of_a_backtest_has_the_actual_load_and_then_the_reports_figures(load):
    past = backtest(load, model="naive", first_day="2025-01-13", days=1)
    actual = load[(load["feeder"] == "south") & (load["time"].dt.day == 13)]["load"]
    np.testing.assert_allclose(get_lines(past.plot("south").axes[0])["actual"], actual)
    assert "median" not in get_lines(past.plot(index=1).axes[0])


def test_plot_of_another_result_is_a_figure_of_its_report(station):
    table = station(days=10)[["time", "o3"]]
    table.loc[100:102, "o3"] = np.nan
    filling = fill(table, column="o3", method="linear")
    assert len(get_lines(filling.plot().axes[0])["measured"]) == len(table)
    assert len(get_lines(filling.plot(index=1).axes[0])["measured"]) < len(table)
    with pytest.raises(InputError, match="2 figures, so index cannot be 2"):
        filling.plot(index=2)
    with pytest.raises(InputError, match="only to the fan chart"):
        filling.plot("north")


def test_plot_raises_for_an_absent_feeder(result):
    with pytest.raises(InputError, match="no forecast for 'north'"):
        result.plot("north")
