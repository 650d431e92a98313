"""Reading and checking a network table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecasting import InputError
from forecasting.core.notes import collect_notes, get_collected_notes
from forecasting.core.series import LoadSeries
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.operations.network.reading import read_network
from forecasting.operations.network.topology import Link, Network, span_days

COLUMNS = ["feeder", "parent", "share", "valid_from", "valid_to"]
ZONE = "Europe/Berlin"
TIMES = pd.date_range("2025-01-14", periods=72, freq="h", tz=ZONE)


def open_feeders(**columns):
    names = np.repeat(["a", "b", "007"], len(TIMES))
    return open_fleet(pd.DataFrame({"feeder": names, "time": [*TIMES] * 3, "load": 1.0, **columns}))


FLEET = open_feeders()


def read_rows(*rows):
    table = pd.DataFrame([(*row, *[None] * (5 - len(row))) for row in rows], columns=COLUMNS)
    return read_network(table, ReadOptions(), FLEET)


def compute_shares(network, feeder, parent):
    routes = [route for route in network.routes[parent] if route.feeder == feeder]
    return sum((route.compute_shares(LoadSeries.from_times(TIMES)) for route in routes), 0.0)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "a")], "cycle: 'a' > 'a'"),
        ([("a", "s"), ("s", "t"), ("t", "s")], "cycle: 's' > 't' > 's'"),
        ([("a", "s"), ("x", "y"), ("y", "x")], "cycle"),
        ([("a", "s"), ("7", "s")], "names '7', which is neither in the load nor a parent"),
        ([("A", "s")], "The similar name 'a'"),
        ([("a", "north"), ("b", "North")], "'North' differs from 'north' only in case"),
        ([("a", None)], "blank name"),
        ([("a", "s", 0)], "'a' under 's' has the share 0"),
        ([("a", "s", -0.5)], "the share -0.5"),
        ([("a", "s", 60)], "the share 60"),
        ([("a", "s", "half")], "half"),
        ([("a", "s"), ("a", "s")], "shares of 'a' in 's' add up to 2,"),
        (
            [("a", "s"), ("b", "s"), ("a", "b", 0.5, "2025-01-15 08:00")],
            "shares of 'a' in 's' add up to 1.5 from 2025-01-15 08:00",
        ),
        ([("a", "s", 1, "2025-01-16", "2025-01-15")], "after its valid_to"),
        ([("a", "s", 1, "11-01", "03-31")], "recurs"),
        (
            [("a", "s", 1, None, "2025-01-14"), ("s", "t", 1, "2025-01-15")],
            "'t' never has a feeder with readings",
        ),
    ],
)
def test_read_network_raises_for_invalid_rows(rows, message):
    with pytest.raises(InputError, match=message):
        read_rows(*rows)


@pytest.mark.parametrize(("stated_unit", "load_unit"), [("MW", None), ("", "MW")])
def test_read_network_raises_for_feeders_in_different_units(stated_unit, load_unit):
    fleet = open_feeders(unit=np.repeat(["kW", stated_unit, "kW"], len(TIMES)))
    network = pd.DataFrame({"feeder": ["a", "b"], "parent": "s"})
    with pytest.raises(InputError, match="'a' is in kW and 'b' is in MW"):
        read_network(network, ReadOptions(), fleet, load_unit)


def test_read_network_keeps_names_as_text(tmp_path):
    (path := tmp_path / "network.csv").write_text("Feeder,Parent\n007,01\n01,NA\n")
    routes = read_network(path, ReadOptions(), FLEET).routes
    assert {name: routes[name][0].feeder for name in routes} == {"01": "007", "NA": "007"}


def test_read_network_accepts_opposite_transfers_at_different_times():
    network = read_rows(("a", "b", 1, None, "2025-01-14"), ("b", "a", 1, "2025-01-15"))
    np.testing.assert_array_equal(compute_shares(network, "a", "b"), [1] * 24 + [0] * 48)
    np.testing.assert_array_equal(compute_shares(network, "b", "a"), [0] * 24 + [1] * 48)


@given(start=st.integers(1, 24 * 60 - 1), length=st.integers(1, 24 * 60), share=st.floats(0.1, 1))
def test_shares_are_means_over_the_minutes_of_each_interval(start, length, share):
    first, last = (TIMES[0] + pd.Timedelta(minutes=m) for m in (start, start + length))
    network = read_rows(("a", "s", share, f"{first:%Y-%m-%d %H:%M}", f"{last:%Y-%m-%d %H:%M}"))
    by_minute = np.zeros(72 * 60)
    by_minute[start : start + length + ((start + length) % (24 * 60) == 24 * 60 - 1)] = share
    expected = by_minute.reshape(72, 60).mean(axis=1)
    np.testing.assert_allclose(compute_shares(network, "a", "s"), expected)


def test_row_that_ends_at_24_00_leaves_no_gap():
    network = read_rows(("a", "s", 1, None, "2025-01-14 24:00"), ("a", "s", 1, "2025-01-15"))
    np.testing.assert_array_equal(compute_shares(network, "a", "s"), 1)


@given(st.integers(0, 1000))
def test_routes_give_the_leontief_inverse_of_the_shares(seed):
    direct = np.triu(np.random.default_rng(seed).uniform(0.01, 0.2, (5, 5)), 1)
    links = [Link(feeder=str(i), parent=str(j), share=direct[i, j]) for i, j in np.argwhere(direct)]
    network = Network.from_links(links, ["0"], ZONE)
    totals = [compute_shares(network, "0", str(parent))[0] for parent in range(1, 5)]
    np.testing.assert_allclose(totals, np.linalg.inv(np.eye(5) - direct)[0, 1:])


def test_tabulate_links_lists_rows_and_bounds_within_the_period():
    network = read_rows(
        ("a", "s", 1, None, "2025-01-14"),
        ("b", "s", 1, "2020-01-01"),
        ("007", "s", 0.5, "2025-01-15 08:30", "2025-01-20"),
    )
    day = TIMES[24].date()
    table = network.tabulate_links(span_days(day, day, ZONE), ZONE)
    assert table[COLUMNS[:3]].to_numpy().tolist() == [["b", "s", 1], ["007", "s", 0.5]]
    assert table["valid_from"].tolist() == [pd.NaT, pd.Timestamp("2025-01-15 08:30", tz=ZONE)]
    assert table["valid_to"].isna().all()


@pytest.mark.parametrize("cells", ["n/a,,", "NA,NA,NA", "-,-,-"])
def test_first_row_without_a_share_or_dates_is_no_row_of_units(tmp_path, cells):
    rows = [",".join(COLUMNS), f"a,s,{cells}", "b,s,0.5,2025-01-13,2025-01-31"]
    (path := tmp_path / "network.csv").write_text("\n".join(rows))
    links = read_network(path, ReadOptions(), FLEET).links
    assert [(link.feeder, link.share) for link in links] == [("a", 1), ("b", 0.5)]


def test_first_row_with_a_word_for_its_share_is_an_error(tmp_path):
    rows = [",".join(COLUMNS), "a,s,half,,", "b,s,0.5,2025-01-13,2025-01-31"]
    (path := tmp_path / "network.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="half"):
        read_network(path, ReadOptions(), FLEET)


def test_network_without_rows_gets_a_note(tmp_path):
    (path := tmp_path / "network.csv").write_text("feeder,parent\n")
    with collect_notes():
        assert read_network(path, ReadOptions(), FLEET).links == ()
        assert "The network has no rows, so no parent is forecast." in get_collected_notes()
