"""The Python functions expand `~` in their path arguments."""

from forecasting import forecast, load_model, save_model, simulate_feeders
from forecasting.operations.archive import read_record


def test_public_functions_expand_home_in_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    simulate_feeders(1, days=30, minutes=60).to_csv(tmp_path / "load.csv", index=False)
    result = forecast("~/load.csv", store="~/store", model="recent", timezone="UTC", jobs=1)
    (archived,) = tmp_path.glob("store/feeders/*/forecasts/*.zip")
    assert read_record("~" / archived.relative_to(tmp_path)).feeder == result.status["feeder"][0]
    (stored,) = tmp_path.glob("store/feeders/*/models/*.zip")
    save_model(load_model(stored), "~/model.zip")
    assert type(load_model("~/model.zip")) is type(load_model(stored))
    assert {path.name for path in tmp_path.iterdir()} >= {"model.zip", "store"}
    assert not (tmp_path / "~").exists()
