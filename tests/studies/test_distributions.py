"""The distribution experiment, on data whose family is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from forecasting.core.errors import InputError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.regression import selection
from forecasting.regression.families.registry import get_support
from forecasting.regression.family import COUNTS
from forecasting.reports.studies.distributions import render_distribution_report
from forecasting.studies.distributions.ranking import compute_mean_interval, rank_by_mean
from forecasting.studies.distributions.study import choose_distribution

ROW_COUNT = 1500
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame({"x": RNG.exponential(8, ROW_COUNT)})
TABLE["y"] = TABLE.x + RNG.logistic(size=ROW_COUNT)
OPTIONS = {"response": "y", "mu": "x", "families": ("NO", "RG", "LO", "GA"), "fitdist": False}


@pytest.fixture(scope="module")
def result(r):
    return choose_distribution(TABLE, **OPTIONS | {"fitdist": True})


def test_fitdist_winner_loses_when_covariate_is_skewed(result):
    winners = result.winners.set_index("way")
    assert winners["family"].to_dict().items() >= {
        "fitDist": "RG", "GAIC": "LO", "held-out deviance": "LO"
    }.items()  # fmt: skip
    assert winners.at["fitDist", "loss_lower"] > 0
    assert winners.at["GAIC", "coverage_90"] == pytest.approx(0.9, abs=0.04)
    page = render_distribution_report(result)
    assert "RG loses to the held-out choice, LO" in page
    assert page.count("<img") == 2


def test_normal_scores_match_least_squares():
    result = choose_distribution(TABLE, **OPTIONS | {"families": ("NO",), "penalty": 5})

    def compute_deviances(fitted, scored):
        line = np.poly1d(np.polyfit(TABLE.x[fitted], TABLE.y[fitted], 1))
        errors = TABLE.y - line(TABLE.x)
        return -2 * stats.norm(0, errors[fitted].std(ddof=0)).logpdf(errors[scored])

    def compute_rolling_deviances(first):
        origins = range(first, first + 300, 100)
        return np.hstack([compute_deviances(slice(o), slice(o, o + 100)) for o in origins])

    non_final = slice(1200)
    scores = result.rankings.set_index("way")["score"]
    assert scores["GAIC"] == pytest.approx(
        compute_deviances(non_final, non_final).sum() + 15, abs=0.05
    )
    held_out, final = compute_rolling_deviances(900), compute_rolling_deviances(1200)
    expected = held_out.reshape(3, 100).mean(axis=1)
    np.testing.assert_allclose(result.origins["deviance"], expected, atol=0.002)
    assert result.origins["first"].tolist() == ["901", "1001", "1101"]
    assert scores["held-out deviance"] == pytest.approx(held_out.mean(), abs=0.005)
    assert result.winners["final_deviance"][0] == pytest.approx(final.mean(), abs=0.005)
    assert result.periods["rows"].tolist() == [900, 300, 300]


def test_rankings_are_independent_of_final_period(result):
    altered = TABLE.assign(y=TABLE.y.where(TABLE.index < 1200, -5 * TABLE.y))
    altered_result = choose_distribution(altered, **OPTIONS | {"fitdist": True})
    pd.testing.assert_frame_equal(altered_result.rankings, result.rankings)
    assert (altered_result.winners["final_crps"] > result.winners["final_crps"]).all()


def test_rankings_exclude_failed_and_unconverged_fits(monkeypatch):
    def fit_unconverged_logistic(model, *arguments, fit=selection.fit_model_silently, **keywords):
        return replace(fit(model, *arguments, **keywords), converged=model.family != "LO")

    monkeypatch.setattr(selection, "fit_model_silently", fit_unconverged_logistic)
    result = choose_distribution(TABLE, **OPTIONS)
    rows = result.rankings.set_index("family")
    assert set(rows.loc["LO", "status"]) == {"not converged"}
    assert rows.loc["GA", "reason"].str.contains("needs values above 0").all()
    assert rows.loc[["LO", "GA"], ["score", "rank"]].isna().all(axis=None)
    assert set(result.winners["family"]) == {"NO"}


def test_choose_distribution_handles_value_outside_support():
    table = pd.DataFrame({"y": np.random.default_rng(0).gamma(2, 1, 200)})
    options = {"response": "y", "mu": "1", "families": ("GA", "NO"), "fitdist": False}
    in_validation = choose_distribution(
        table.assign(y=table.y.mask(table.index == 130, 0)), **options
    )
    assert set(in_validation.winners["family"]) == {"NO"}
    in_final = choose_distribution(table.assign(y=table.y.mask(table.index == 190, 0)), **options)
    assert (in_final.winners["final_deviance"] == np.inf).any()
    assert "<td>GA</td>" in render_distribution_report(in_final)


def test_rankings_mark_indistinguishable_families_as_tied():
    table = pd.DataFrame({"y": np.random.default_rng(3).normal(size=1000)})
    result = choose_distribution(table, **OPTIONS | {"mu": "1", "families": ("NO", "PE", "RG")})
    tied = result.rankings[result.rankings["tied"]].groupby("way")["family"].agg(set)
    assert tied["GAIC"] == tied["held-out deviance"] == {"NO", "PE"}


@pytest.mark.parametrize("bad_batch_count", [1, 3])
def test_erratic_family_is_not_tied(bad_batch_count):
    best, noise = np.random.default_rng(0).normal(size=(2, 100))
    erratic = best + noise + 500 * (np.arange(100) < 10 * bad_batch_count)
    ranking = rank_by_mean({"best": best, "erratic": erratic}, has_units=False)
    assert ranking.at["erratic", "behind_lower"] < 0
    assert ranking["tied"].tolist() == [True, False]


def test_family_below_rejected_one_is_not_tied():
    scores = {"a": np.zeros(100), "b": np.full(100, 0.1), "c": np.repeat([9.0, -8.0], 50)}
    assert rank_by_mean(scores, has_units=False)["tied"].tolist() == [True, False, False]
    del scores["b"]
    assert rank_by_mean(scores, has_units=False)["tied"].all()


@pytest.mark.parametrize(("link", "inverse"), [("identity", np.positive), ("log", np.exp)])
def test_rankings_select_true_link(link, inverse):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0.2, 3, 500)})
    table["y"] = rng.gamma(20, inverse(table.x) / 20)
    options = OPTIONS | {"families": ("GA", "NO")}
    result = choose_distribution(table, **options)
    assert result.winners[["family", "link"]].drop_duplicates().values.tolist() == [["GA", link]]
    assert result.origins.groupby(["family", "link"]).size().to_dict() == {
        ("GA", "identity"): 3, ("GA", "log"): 3, ("NO", "identity"): 3
    }  # fmt: skip
    fixed = choose_distribution(table, **options, links={"mu": "log"}, origins=1)
    assert fixed.origins["link"].tolist() == ["log", "log"]


def test_dropped_table_lists_days_with_reasons():
    data = simulate_feeders(1, days=60, minutes=60).dropna().reset_index(drop=True)
    data.loc[1000:1002, "load"] = np.nan
    data.loc[1200, "load"] *= 100
    result = choose_distribution(data, families=("NO",), fitdist=False, window_days=50, mu="hour")
    days = data["time"][[1000, 1200]].dt.date.astype(str).tolist()
    assert result.dropped[["when", "reason", "rows"]].values.tolist() == [
        [days[0], "missing load", 3], [days[1], "meter fault", 1]
    ]  # fmt: skip
    assert "<td>meter fault</td>" in render_distribution_report(result)


def test_mean_interval_has_nominal_coverage_under_autocorrelation():
    steps = np.random.default_rng(0).normal(size=(400, 1019))
    series = np.lib.stride_tricks.sliding_window_view(steps, 20, axis=1).mean(axis=2)
    intervals = np.array([compute_mean_interval(row) for row in series])
    assert np.mean((intervals[:, 1] < 0) & (intervals[:, 2] > 0)) == pytest.approx(0.95, abs=0.03)


def test_periods_follow_order_column_and_keep_days_whole():
    timed = TABLE.assign(at=pd.date_range("2024-01-01", periods=ROW_COUNT, freq="h"))
    timed.loc[5, "x"] = np.nan
    result = choose_distribution(timed[::-1], **OPTIONS, order_by="at")
    assert result.periods["first"].tolist() == ["2024-01-01", "2024-02-08", "2024-02-20"]
    assert result.periods["rows"].tolist() == [38 * 24 - 1, 12 * 24, ROW_COUNT - 50 * 24]
    assert result.status["rows_left_out"].item() == 1


@pytest.mark.parametrize(("target", "dropped_count"), [("load", 3), ("peak", 1)])
def test_status_counts_only_interior_gaps_as_dropped(target, dropped_count):
    data = simulate_feeders(1, days=60, minutes=60).dropna()[:-12]
    data.loc[1000:1002, "load"] = np.nan
    result = choose_distribution(
        data, target=target, families=("NO",), fitdist=False, window_days=50
    )
    assert result.status["rows_left_out"].item() == dropped_count
    assert (
        result.periods["rows"].sum() == {"load": 50 * 24 - 12, "peak": 49}[target] - dropped_count
    )


def test_default_families_are_discrete_for_counts():
    table = pd.DataFrame({"visits": np.random.default_rng(0).negative_binomial(2, 0.2, 400)})
    result = choose_distribution(table, response="visits", mu="1", fitdist=False)
    assert all(get_support(family) is COUNTS for family in result.rankings["family"])
    by_gaic = result.rankings[result.rankings["way"] == "GAIC"].set_index("family")
    assert by_gaic.at["NBI", "tied"] and not by_gaic.at["PO", "tied"]
    assert not set(result.winners["family"]) & {"PO", "ZIP", "ZIP2", "ZAP", "GEOM"}


def test_fitdist_searches_requested_list(r):
    table = pd.DataFrame({"y": np.random.default_rng(0).beta(2, 5, 100)})
    options = {"families": ("BE",), "fitdist_type": "real0to1", "origins": 1}
    rankings = choose_distribution(table, response="y", mu="1", **options).rankings
    searched = set(rankings.loc[rankings["way"] == "fitDist", "family"])
    assert len(searched) == 10 and {"BE", "SIMPLEX"} <= searched


def test_rankings_list_screened_out_families():
    table = pd.DataFrame({"y": np.random.default_rng(0).gumbel(size=200)})
    rankings = choose_distribution(table, response="y", mu="1", fitdist=False, origins=1).rankings
    statuses = rankings[rankings["way"] == "GAIC"].set_index("family")["status"]
    assert statuses[["RG", "NO", "GU"]].tolist() == ["ok", "ok", "screened out"]


def test_gamlss_engine_selects_family_that_only_r_has(r):
    table = pd.DataFrame({"y": np.random.default_rng(0).weibull(1.1, 200)})
    result = choose_distribution(
        table, response="y", mu="1", families=("NO", "WEI2"), engine="gamlss"
    )
    by_likelihood = result.winners.query("way != 'held-out CRPS'")
    assert by_likelihood["family"].tolist() == ["WEI2"] * 3
    assert result.winners["final_crps"].notna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mu": None}, "needs --mu"),
        ({"mu": "s(y)"}, "is the response"),
        ({"mu": "z"}, "no column 'z'"),
        ({"mu": "s(x"}, "Cannot read the formula"),
        ({"families": ("jsu",)}, "Did you mean JSU"),
        ({"families": ("SEP4",)}, "gamlss engine has"),
        ({"target": "peak"}, "--target is for feeders"),
        ({"penalty": -1}, "0 or more"),
        ({"origins": 0}, "at least 1"),
    ],
)
def test_choose_distribution_raises_for_invalid_options(changes, message):
    with pytest.raises(InputError, match=message):
        choose_distribution(TABLE, **OPTIONS | changes)


@pytest.mark.parametrize(("target", "rows"), [("load", 10 * 24), ("peak", 10)])
def test_distributions_command_continues_after_failed_feeder(cli, tmp_path, target, rows):
    data = simulate_feeders(2, days=60, minutes=60).dropna()
    name = "<b>=new</b>"
    pd.concat([data, data.tail(100).assign(feeder=name)]).to_csv(tmp_path / "load.csv", index=False)
    output_directory = tmp_path / "out"
    result = cli(
        "distributions", tmp_path / "load.csv", "--out", output_directory, "--target", target,
        "--no-fitdist", "--families", "NO,TF", "--window-days", 50, "--timezone", "Europe/London",
    )  # fmt: skip
    assert result.exit_code == 1
    assert "needs complete rows on 25 days" in result.stderr
    final = pd.read_csv(output_directory / "periods.csv").query("period == 'final'")
    assert (
        final[["first", "last", "rows"]].values.tolist() == [["2025-01-05", "2025-01-14", rows]] * 2
    )
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert name not in page
    assert "&lt;b&gt;=new" in page
