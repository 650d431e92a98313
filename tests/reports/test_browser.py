"""The reports in a real browser: search, sorting, charts and layout."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from forecasting import backtest, forecast, report, score, simulate_feeders

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, a dev dependency")

MARKUP_NAME = "</script></template><img src=x onerror=alert(1)>&amp;'\""
NAMES = [MARKUP_NAME, "Süd " + "x" * 120, "007", "__proto__"]
DESKTOP_WIDTH, TABLET_WIDTH = 1366, 768
FLEET_SIZE, AT_RISK_COUNT = 5000, 120


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a result's report. The test fails on a script error, a dialog or a further request."""
    page, errors, path = browser.new_page(), [], tmp_path / "report.html"
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda error: errors.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or errors.append(request))

    def open_page(result, width=DESKTOP_WIDTH):
        path.write_text(report(result), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 1000})
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def load():
    feeder = simulate_feeders(1, days=40, minutes=60)
    return pd.concat(feeder.assign(feeder=name) for name in NAMES)


@pytest.fixture(scope="module")
def options(load):
    limits = load["load"].tail(100).max() * np.array([0.7, 1, 3, 2])
    table = pd.DataFrame({"feeder": NAMES, "limit": limits, "rating": "<img src=x>"})
    return {"limits": table, "model": "analogue", "load_unit": "kW"}


@pytest.fixture(scope="module")
def result(load, options):
    return forecast(load, **options)


def list_names(page, selector):
    return page.locator(f"{selector}:visible").all_text_contents()


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, TABLET_WIDTH])
def test_forecast_report_keeps_names_as_text_and_filters_by_them(open_report, result, width):
    page = open_report(result, width)
    ranking = [NAMES[0], NAMES[1], NAMES[3], NAMES[2]]
    assert list_names(page, "h3") == list_names(page, "#feeders td:first-child") == ranking
    assert not has_horizontal_overflow(page)

    page.get_by_label("Find a feeder").fill("ONERROR")
    assert list_names(page, "h3") == list_names(page, "#feeders td:first-child") == [MARKUP_NAME]
    assert set(list_names(page, "#windows td:first-child")) == {MARKUP_NAME}
    window_count = result.overload_windows["feeder"].tolist().count(MARKUP_NAME)
    playwright.expect(page.locator(".feeder:visible .window")).to_have_count(window_count)
    assert list_names(page, ".rating") == ["<img src=x>"]
    assert page.locator("img").count() == 0

    page.get_by_label("Find a feeder").fill("")
    page.locator("#feeders").get_by_role("button", name="007").click()
    playwright.expect(page.get_by_role("heading", name="007")).to_be_in_viewport()


def test_network_tree_shows_transfer_and_follows_search(open_report, load, options):
    network = pd.DataFrame(
        {
            "feeder": ["007", "__proto__", "007", "<b>a", "<b>b"],
            "parent": ["<b>a", "<b>b", "<b>b", "grid", "spare"],
            "share": [1, 1, 0.5, 1, 1],
            "valid_from": [None, None, "2025-01-15 16:00", None, None],
        }
    )
    page = open_report(forecast(load, network=network, **options), TABLET_WIDTH)
    names = "#network .name"
    assert list_names(page, names) == ["grid", "<b>a", "007", "spare", "<b>b", "__proto__", "007"]
    assert list_names(page, "#network .transfer") == ["transfer: 50% from Wed 16:00"]
    assert page.get_by_text("Carries 007: 50% from Wed 16:00.").count() == 1
    page.locator("#network summary .muted").nth(2).click()
    assert list_names(page, names) == ["grid", "<b>a", "007", "spare"]
    page.get_by_label("Find a feeder").fill("proto")
    assert list_names(page, names) == ["spare", "<b>b", "__proto__"]
    page.get_by_label("Find a feeder").fill("<b>a")
    assert list_names(page, names) == ["grid", "<b>a", "007"]


def test_large_fleet_has_cards_for_feeders_at_risk_and_rows_for_all(open_report, result):
    sources = [MARKUP_NAME] * AT_RISK_COUNT + ["007"] * (FLEET_SIZE - AT_RISK_COUNT)
    copies = pd.DataFrame({"source": sources, "feeder": [f"f{i}" for i in range(FLEET_SIZE)]})
    tables = {
        name: copies.merge(table.rename(columns={"feeder": "source"})).drop(columns="source")
        for name, table in result.tables.items()
        if len(table) and name != "quantiles"
    }
    tables["overload"]["limit"] += np.random.default_rng(0).permutation(FLEET_SIZE)
    units = dict(zip(copies["feeder"], map(result.units.get, sources), strict=True))
    fields = {"config": result.config, "fits": 0, "unsaved": 0, "units": units}
    page = open_report(result.from_tables(result.tables | tables, **fields))
    assert set(page.locator("h3").all_text_contents()) == set(copies["feeder"][:AT_RISK_COUNT])
    cells = "#feeders td:first-child"

    expected = tables["overload"].sort_values("limit")["feeder"].tolist()
    page.locator("#feeders").get_by_role("button", name="limit", exact=True).click()
    assert list_names(page, cells) == expected[::-1][:100]
    page.locator("#feeders th[aria-sort]").click()
    page.locator("#feeders").get_by_role("button", name="Show more").click()
    assert list_names(page, cells) == expected[:200]

    page.get_by_label("Find a feeder").fill("f499")
    page.locator("#feeders th").first.click()
    assert list_names(page, cells) == ["f499", *(f"f499{digit}" for digit in range(10))]
    assert page.locator("#feeders [role=status]").text_content() == "11 of 5000 rows match."


def test_score_and_backtest_reports_chart_and_filter_feeders(open_report, load, options, tmp_path):
    forecast(load, day="2025-01-13", store=tmp_path, **options)
    past = backtest(load, first_day="2025-01-12", days=2, **options)
    for scored in (score(load, store=tmp_path), past):
        page = open_report(scored, TABLET_WIDTH)
        assert sorted(list_names(page, "h3")) == sorted(NAMES)
        assert not has_horizontal_overflow(page)
        page.get_by_label("Find a feeder").fill("onerror")
        assert list_names(page, "h3") == [MARKUP_NAME]
        assert set(list_names(page, ".sortable td:first-child")) == {MARKUP_NAME}
        for curve in (".median", ".line", ".trend .error"):
            path = page.locator(f".feeder:visible {curve}")
            playwright.expect(path).to_have_attribute("d", re.compile(r"^M[\d.,M ]+$"))
