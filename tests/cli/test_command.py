"""Flags and configuration keys that come from option dataclasses."""

import json
import subprocess
import sys
from dataclasses import MISSING, dataclass
from datetime import date
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from forecasting.cli.command import COMMANDS, register_command
from forecasting.cli.settings import InputPaths, OutputDirectory
from forecasting.core.errors import InputError
from forecasting.core.options import build_options, declare_option


@dataclass(frozen=True, kw_only=True)
class NestedOptions:
    size: int = 0


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    count: int = declare_option(MISSING, "A number.")
    levels: tuple[float, ...] = declare_option((0.5,), "A list.")
    verbose: bool = declare_option(False, "A switch.")
    start: date | None = declare_option(None, "A date.")
    source: Path | None = declare_option(None, "A path.")
    rule: NestedOptions | None = declare_option(None, "Only for files.", flag=False)

    def __post_init__(self):
        if self.count < 0:
            raise InputError("--count cannot be negative.")


@pytest.fixture(scope="module")
def run_sample(cli):
    received = []

    @register_command("sample")
    def record_options(options: SampleOptions) -> int:
        received.append(options)
        return options.count

    app = typer.Typer(rich_markup_mode=None)
    app.command()(COMMANDS.pop("sample"))

    def invoke_command(*arguments):
        received.clear()
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return result, received[0] if received else None

    return invoke_command


def test_command_prefers_flags_to_config_to_defaults(run_sample, tmp_path):
    config = tmp_path / "options.toml"
    config.write_text(
        'count = 5\nverbose = true\nstart = 2025-01-02\nsource = "in.csv"\n'
        "refit-days = 3  # another command's\n[rule]\nsize = 4\n"
    )
    result, options = run_sample("--config", config, "--count", 1, "--no-verbose")
    assert options == SampleOptions(
        count=1,
        levels=(0.5,),
        verbose=False,
        start=date(2025, 1, 2),
        source=tmp_path / "in.csv",
        rule=NestedOptions(size=4),
    )
    assert result.exit_code == 1


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5))
def test_list_flag_round_trips_floats(run_sample, levels):
    _, options = run_sample("--count=0", "--levels=" + ", ".join(map(repr, levels)))
    assert options.levels == tuple(levels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cuont = 1", "Did you mean 'count'?"),
        ("count = 1\n[rule]\nsise = 2", "Unknown option 'rule.sise'"),
        ("count = -1", "--count cannot be negative."),
        ("count = 'many'", "count cannot be 'many'"),
        ("", "count is required"),
        ("count = ", "not valid TOML"),
        (None, "No such file"),
    ],
)
def test_command_exits_2_with_one_line_for_invalid_config(run_sample, tmp_path, text, message):
    config = tmp_path / "options.toml"
    if text is not None:
        config.write_text(text)
    result, options = run_sample("--config", config)
    assert (result.exit_code, options) == (2, None)
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_path_options_expand_home_in_flags_config_and_keywords(run_sample, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "options.toml").write_text('count = 0\nsource = "~/in.csv"')
    expected = tmp_path / "in.csv"
    assert run_sample("--config=~/options.toml")[1].source == expected
    assert run_sample("--count=0", "--source=~/in.csv")[1].source == expected
    assert build_options(SampleOptions, {"count": 0, "source": "~/in.csv"}).source == expected
    assert build_options(SampleOptions, {"count": 0, "source": "~in.csv"}).source == Path("~in.csv")


def test_path_arguments_expand_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    received = []

    @register_command("paths")
    def record_paths(data: InputPaths, out: OutputDirectory) -> None:
        received.extend([*data, out])

    app = typer.Typer()
    app.command()(COMMANDS.pop("paths"))
    CliRunner().invoke(app, ["~/a.csv", "b.csv", "--out=~/out"], catch_exceptions=False)
    assert received == [tmp_path / "a.csv", Path("b.csv"), tmp_path / "out"]


def test_data_expands_wildcards_that_the_shell_left(cli, tmp_path):
    for name in ("a[1].csv", "b[1].csv", "c1.csv"):
        (tmp_path / name).write_text("time,load\n2024-01-01 00:00,1\n2024-01-01 01:00,2\n")
    cli("forecast", tmp_path / "*[1].csv", "--out", tmp_path / "out", "--model", "naive")
    inputs = json.loads((tmp_path / "out/run.json").read_text())["inputs"]
    assert [Path(path).name for path in inputs] == ["a[1].csv", "b[1].csv"]


def test_main_leaves_wildcards_in_option_values_on_windows():
    # Typer tests `os.name` in its own module, so only that module sees Windows.
    code = (
        "import os, types, typer.core, forecasting.cli\n"
        "typer.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'})\n"
        "forecasting.cli.main()"
    )
    command = [sys.executable, "-c", code, "forecast", "a.csv", "--out", "b", "--sign", "READM*"]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert "cannot be 'READM*'" in process.stderr


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "forecasting", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "numba", "pydantic", "jinja2", "rich.console"}
    assert "backtest" in process.stdout
