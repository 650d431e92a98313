"""Log output when standard error is not a terminal."""

import logging
import re
import sys

import pytest

from forecasting.cli import console, main
from forecasting.cli.commands import forecasts

TIMESTAMP_PATTERN = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4}"


def test_show_progress_logs_throttled_timestamped_and_escaped_lines(capsys, monkeypatch):
    with console.show_progress("Süd\n\x1b[2J") as report_progress:
        report_progress(1, 3)
        monkeypatch.setattr(console, "PROGRESS_LOG_INTERVAL_SECONDS", 0)
        report_progress(2, 3)
    assert re.fullmatch(
        TIMESTAMP_PATTERN + re.escape(r" Süd\n\x1b[2J: 2 of 3") + "\n", capsys.readouterr().err
    )


def test_main_logs_traceback_and_exits_2_on_unexpected_error(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(logging.getLogger("forecasting"), "handlers", [])
    monkeypatch.setattr(forecasts, "forecast", lambda *arguments, **options: 1 / 0)
    monkeypatch.setattr(sys, "argv", ["feedercast", "forecast", "in.csv", "--out", str(tmp_path)])
    with pytest.raises(SystemExit) as raised:
        main()
    assert raised.value.code == 2
    assert re.match(
        TIMESTAMP_PATTERN + " Unexpected failure\n.*ZeroDivisionError",
        capsys.readouterr().err,
        re.S,
    )
