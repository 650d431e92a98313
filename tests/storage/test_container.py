"""Files report damage and newer formats, and hold only models and records."""

from zipfile import ZipFile

import numpy as np
import pytest

from forecasting import GAMLSS, InputError, load_model, save_model, simulate_feeders
from forecasting.operations.archive import read_record
from forecasting.storage.container import DamagedFileError, NewerFormatError, serialize_document
from forecasting.storage.records import ForecastRecord

RECORD = ForecastRecord(feeder="a", source="b", curve=np.arange(3.0))


def test_read_record_reports_or_survives_damage_to_any_byte(tmp_path):
    path, content = tmp_path / "record.zip", serialize_document("forecast", RECORD)
    flipped = (
        content[:index] + bytes([content[index] ^ bit]) + content[index + 1 :]
        for index in range(len(content))
        for bit in (1, 128)
    )
    report_count = 0
    for damaged in (*flipped, *(content[:size] for size in range(0, len(content), 7))):
        path.write_bytes(damaged)
        try:
            assert read_record(path).curve.tolist() == [0, 1, 2]
        except DamagedFileError as error:
            report_count += str(path) in str(error)
    assert report_count > len(content)


def test_load_model_asks_for_upgrade_for_newer_format(tmp_path):
    with ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("document.json", '{"format": 3}')
    with pytest.raises(NewerFormatError, match=r"format 3.*Upgrade"):
        load_model(tmp_path / "model.zip")


def test_save_and_load_model_raise_for_other_values(tmp_path):
    with pytest.raises(InputError, match="Cannot save a dict"):
        save_model({}, tmp_path / "model.zip")
    (tmp_path / "record.zip").write_bytes(serialize_document("forecast", RECORD))
    with pytest.raises(InputError, match="holds a forecast"):
        load_model(tmp_path / "record.zip")


def test_regression_predicts_identically_after_round_trip(tmp_path):
    rows = simulate_feeders(1, days=30, minutes=60).dropna()
    rows["weekday"] = rows["time"].dt.day_name()
    model = GAMLSS("TF", mu="s(temperature) + weekday", sigma="wind_speed")
    fit = model.fit(rows, rows["load"]).fit_
    save_model(fit, tmp_path / "model.zip")
    loaded = load_model(tmp_path / "model.zip")
    assert loaded.effects("s(temperature)").equals(fit.effects("s(temperature)"))
    expected, actual = (each.predict_distribution(rows).quantile(0.9) for each in (fit, loaded))
    np.testing.assert_array_equal(actual, expected)
