"""Clusters of rows and of feeders, against R, the published figures and simulated clusters."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from forecasting.core.errors import InputError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.studies.cluster import study_cluster

CONFIG = Path(__file__).parents[2] / "configs" / "study-cluster.toml"
EXAMPLE = tomllib.loads(CONFIG.read_text(encoding="utf-8"))
TRUE_LABELS = np.repeat([1, 2, 3], [25, 20, 15])


@pytest.fixture
def blobs():
    values = (
        np.random.default_rng(0).normal(size=(60, 6)) + 8 * np.tile(np.eye(3), 2)[TRUE_LABELS - 1]
    )
    rows = pd.DataFrame(values * 10.0 ** np.arange(6), columns=EXAMPLE["columns"])
    return rows.assign(country=[f"<i>Land {i}" for i in range(60)])


def test_study_cluster_matches_published_figures(shared):
    study = study_cluster(shared / "data" / "worldbank" / "wbcc_bc.csv", **EXAMPLE)
    assert study.clusters["kmeans"].value_counts().tolist() == [87, 86, 1]
    assert study.clusters["ward"].value_counts().tolist() == [108, 65, 1]
    choice = study.choice.set_index("k")
    assert choice["ward_silhouette"][3] == pytest.approx(0.2875157, abs=5e-8)
    within = choice["within_sum_of_squares"][[3, 4, 5]]
    np.testing.assert_allclose(within, [518.6684, 392.7355, 319.9771], rtol=0, atol=5e-5)
    assert study.outliers[["row", "name"]].to_numpy().tolist() == [[76, "Equatorial Guinea"]]
    assert study.explained_variance_ratio.round(3).tolist() == [0.347, 0.314]


def test_ward_linkage_matches_r(r, blobs):
    study = study_cluster(blobs, k=7, max_k=2)
    expected = r(
        'h <- hclust(dist(scale(d)), "ward.D2"); list(height = h$height, cut = cutree(h, 7))',
        d=blobs.drop(columns="country"),
    )
    np.testing.assert_allclose(study.linkage[:, 2], expected["height"])
    assert adjusted_rand_score(study.clusters["ward"], expected["cut"]) == 1


def test_cluster_command_recovers_simulated_clusters(cli, blobs, tmp_path):
    blobs.to_csv(tmp_path / "in.csv", index=False)
    output_directory = tmp_path / "out"
    result = cli(
        "study", "cluster", tmp_path / "in.csv", "--out", output_directory, "--config", CONFIG
    )
    assert "3 clusters, of sizes 25, 20, 15. Outliers: none." in result.stdout
    assert pd.read_csv(output_directory / "clusters.csv")["kmeans"].tolist() == TRUE_LABELS.tolist()
    np.testing.assert_equal(
        pd.read_csv(output_directory / "cross_table.csv").values[:, 1:], np.diag([25, 20, 15])
    )
    assert "<i>" not in (output_directory / "report.html").read_text(encoding="utf-8")


def test_study_cluster_reports_outlier_and_ignores_it_when_choosing_k(blobs):
    blobs.iloc[0, :6] = 60 * 10.0 ** np.arange(6)
    study = study_cluster(blobs, max_k=5)
    assert list(study.outliers["name"]) == ["<i>Land 0"]
    assert study.choice["kmeans_silhouette"].idxmax() == 0
    assert study.k == 4


def test_cluster_command_groups_feeders_by_profile(cli, tmp_path):
    fleet = simulate_feeders(16, days=28, minutes=60).astype({"feeder": str})
    fleet = fleet[fleet["feeder"].str.match("residential|commercial")].dropna(subset="load")
    residential = fleet[fleet["feeder"] == "residential_1"]
    extra_feeders = [
        residential.assign(feeder="residential_large", load=1000 * residential["load"] + 5e5),
        residential.assign(feeder="night", load=np.roll(residential["load"], 9)),
        residential.head(48).assign(feeder="new"),
    ]
    pd.concat([fleet, *extra_feeders]).to_parquet(tmp_path / "in.parquet")
    output_directory = tmp_path / "out"
    result = cli(
        "study", "cluster", tmp_path / "in.parquet", "--out", output_directory, "--max-k", 4
    )
    assert result.exit_code == 0, result.stderr
    clusters = pd.read_csv(output_directory / "clusters.csv").query("not outlier")
    assert adjusted_rand_score(clusters["name"].str[:3], clusters["kmeans"]) == 1
    assert list(pd.read_csv(output_directory / "outliers.csv")["name"]) == ["night"]
    assert list(pd.read_csv(output_directory / "dropped.csv")["name"]) == ["new"]


@pytest.mark.parametrize(("country", "weekend_days"), [("IL", [4, 5]), ("GB", [5, 6])])
def test_cluster_command_uses_weekend_of_country(cli, tmp_path, country, weekend_days):
    time = pd.date_range("2024-01-08", periods=14 * 24, freq="h", tz="UTC")
    is_weekend = time.day_of_week.isin(weekend_days)
    # Each load is 10 except on the weekend, so only the correct weekend separates the two values.
    pd.concat(
        pd.DataFrame({"feeder": f"feeder_{index}", "time": time, "load": 10.0 + step * is_weekend})
        for index, step in enumerate([1, 2, -1, -2])
    ).to_parquet(tmp_path / "in.parquet")
    options = ["--out", tmp_path / "out", "--country", country, "--timezone", "UTC", "--k", 2]
    result = cli("study", "cluster", tmp_path / "in.parquet", *options)
    assert result.exit_code == 0, result.stderr
    centers = pd.read_csv(tmp_path / "out" / "centres.csv")
    expected = (is_weekend - is_weekend.mean()) / is_weekend.std(ddof=1)
    np.testing.assert_allclose(centers.filter(like="weekend").abs(), expected.max())
    np.testing.assert_allclose(centers.filter(like="weekday").abs(), -expected.min())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"a": [1, 2]}, {}, "at least 3 rows"),
        ({"a": [1, 1, 2, 2]}, {"k": 3}, "Cannot make 3 clusters"),
        ({"a": [1, 2, 3], "b": [1, 1, 1]}, {"columns": ["a", "b"]}, "'b' is constant"),
        ({"a": list("xyz")}, {}, "column of numbers"),
        ({"a": [1, 2, 3]}, {"k": 1}, "--k must be at least 2"),
        ({"a": np.arange(15_001)}, {}, "limited to 15,000 rows"),
    ],
)
def test_study_cluster_raises_for_invalid_input(table, options, message):
    with pytest.raises(InputError, match=message):
        study_cluster(pd.DataFrame(table), **options)
