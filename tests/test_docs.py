"""The manual's examples run, its links resolve, and it names every option and public name."""

import ast
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from dataclasses import MISSING, fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pandas as pd
import pytest
import typer

import forecasting
from forecasting.cli.app import build_app
from forecasting.cli.command import COMMANDS
from forecasting.core.options import build_options, list_option_names
from forecasting.models.registry import ModelSettings
from forecasting.regression.families.registry import get_native_families
from forecasting.regression.model import Model
from forecasting.reports.dispatch import render_report

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# An example's flag takes this value, which suits the small inputs.
FLAG_OVERRIDES = {"--day": "2025-01-14", "--days": "2", "--jobs": "1", "--repeats": "1"}
# Flags added to a command, to shorten it.
EXTRA_FLAGS = {
    "distributions": "--window-days 30 --no-fitdist",
    "study glm": "--folds 2",
    "study interactions": "--folds 2 --check-days 7",
    "study outliers": "--days 14",
}
# These are slow or need a cluster, so they are only parsed. Other tests run their like.
ONLY_PARSED = re.compile(r"demo|setup-r|--engine gamlss|--scheduler")
NEEDS_R = re.compile(r"mgcv|amf|call_r|choose_distribution|doctor|victoria")


def read_page(page):
    return PAGES[page].read_text(encoding="utf-8")


def list_code_blocks(page, language):
    return [body for kind, body in FENCED.findall(read_page(page)) if kind == language]


def list_commands(page):
    """The arguments of each `feedercast` line in the page's code."""
    indented = re.findall(r"^ {4}(.*)", FENCED.sub("", read_page(page)), re.MULTILINE)
    lines = "\n".join([*indented, *list_code_blocks(page, "sh")]).replace("\\\n", " ")
    found = re.findall(r"^(?:\S*/)?feedercast (.*)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


def parametrize_pages(find):
    return pytest.mark.parametrize("page", sorted(filter(find, PAGES)))


def list_option_groups():
    """Every dataclass of options."""
    paths = (path.relative_to(ROOT) for path in ROOT.glob("forecasting/**/[sr]e[tg]*.py"))
    modules = (import_module(".".join(path.with_suffix("").parts)) for path in paths)
    classes = {item for module in modules for item in vars(module).values() if type(item) is type}
    return [item for item in classes if is_dataclass(item) and fields(item)[0].doc]


def format_default(option):
    default = option.default
    if default is MISSING:
        return "required"
    if default in (None, ()):
        return ""
    values = default if isinstance(default, tuple) else (default,)
    if isinstance(default, bool):
        return "on" if default else "off"
    return ", ".join(f"`{value}`" if isinstance(value, str) else f"{value:g}" for value in values)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, station):
    """A directory of the files that the examples name."""
    directory, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    shutil.copytree(ROOT / "configs", directory / "configs")

    load = forecasting.simulate_feeders(1, days=70, minutes=60)
    load = load.assign(feeder="north", time=load["time"].dt.tz_localize(None))
    load.to_csv(directory / "load.csv", index=False)
    load.to_parquet(directory / "load.parquet")
    with closing(sqlite3.connect(directory / "scada.db")) as connection:
        load.to_sql("readings", connection, index=False)
    fleet = forecasting.simulate_feeders(6, days=30, minutes=60)
    fleet.to_parquet(directory / "fleet.parquet")
    (directory / "limits.csv").write_text(f"feeder,limit\nnorth,{load['load'].quantile(0.99)}\n")
    (directory / "network.csv").write_text("feeder,parent\nnorth,grid\n")
    (directory / "events.csv").write_text("feeder,start,end\nnorth,2025-01-02,2025-01-03\n")

    air = station(days=30)
    air["pm10"] = air["no2"] * random.lognormal(0, 0.1, len(air))
    air.loc[100:103, "o3"] = np.nan
    air.to_csv(directory / "station.csv", index=False)

    days = pd.date_range("2024-01-01", periods=200)
    temperature = random.normal(12, 5, len(days))
    visits = {"date": days, "weekday": days.day_name(), "temperature": temperature}
    visits["visits"] = random.poisson(np.exp(2 + temperature / 20))
    pd.DataFrame(visits).to_csv(directory / "visits.csv", index=False)

    plants = pd.MultiIndex.from_product(
        [list("ABCD"), range(2001, 2016)], names=["station", "year"]
    )
    plants = plants.to_frame(index=False)
    plants["generation_gwh"] = random.uniform(500, 5000, len(plants))
    plants["age"] = random.integers(5, 50, len(plants))
    plants["nox_control"] = random.choice(["none", "scr"], len(plants))
    plants["nox_t"] = plants["generation_gwh"] * random.lognormal(0, 0.2, len(plants))
    plants.to_csv(directory / "stations.csv", index=False)

    columns = tomllib.loads((ROOT / "configs/study-cluster.toml").read_text())["columns"]
    indicators = pd.DataFrame(random.normal(size=(40, len(columns))), columns=columns)
    indicators["country"] = [f"Country {row}" for row in indicators.index]
    indicators.to_csv(directory / "indicators.csv", index=False)
    return directory


@pytest.fixture
def working_directory(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@parametrize_pages(lambda page: list_code_blocks(page, "python"))
def test_python_examples_run(page, working_directory, request):
    scope = {}  # A page's examples may build on each other.
    for code in list_code_blocks(page, "python"):
        if NEEDS_R.search(code):
            request.getfixturevalue("r")
        exec(compile(code, page, "exec"), scope)


@parametrize_pages(list_commands)
def test_commands_run(page, working_directory, cli, request):
    for arguments in list_commands(page):
        line = shlex.join(arguments)
        name = next(name for name in COMMANDS if f"{line} ".startswith(f"{name} "))
        command = typer.main.get_command(build_app())
        for word in name.split():
            command = command.commands[word]
        command.make_context(name, arguments[len(name.split()) :])  # Raises for a bad flag.
        if ONLY_PARSED.search(line):
            continue
        if NEEDS_R.search(line):
            request.getfixturevalue("r")
        flags = ["", *arguments[:-1]]
        small = [
            FLAG_OVERRIDES.get(flag, word) for flag, word in zip(flags, arguments, strict=True)
        ]
        if name == "study cluster" and "--config" not in small:
            small[2] = "fleet.parquet"  # One feeder makes no clusters.
        result = cli(*small, *EXTRA_FLAGS.get(name, "").split())
        assert result.exit_code == 0, f"{line}\n{result.output}"
        if "--out" in small:
            assert Path(small[small.index("--out") + 1], "report.html").is_file()


@parametrize_pages(lambda page: list_code_blocks(page, "toml"))
def test_configurations_hold_real_options(page):
    features = forecasting.feature_table(forecasting.simulate_feeders(1, days=10, minutes=60))
    for code in list_code_blocks(page, "toml"):
        values = tomllib.loads(code)
        assert values.keys() <= list_option_names(*list_option_groups())
        settings = build_options(ModelSettings, values)
        for spec in (settings.own_models or {}).values():
            assert set(Model(spec.family, spec.formulas).columns) <= set(features)


def test_example_family_fits(monkeypatch):
    scope = {}
    exec(list_code_blocks("architecture.md", "python")[0], scope)
    monkeypatch.setitem(get_native_families(), "RAYLEIGH", scope["Rayleigh"]())
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.uniform(size=5000)})
    model = forecasting.GAMLSS("RAYLEIGH", mu="x").fit(table, random.rayleigh(np.exp(table["x"])))
    np.testing.assert_allclose(model.predict(table), np.exp(table["x"]) * np.sqrt(np.pi / 2), 0.1)


def test_every_family_is_documented():
    page, families = read_page("families.md"), get_native_families()
    assert f"has {len(families)} families" in page
    assert [name for name in families if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_and_paths_resolve(page):
    text = read_page(page)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", text)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
    directories = "benchmarks|configs|forecasting|r_scripts|rbridge|tests"
    for path in re.findall(
        rf"(?<![\w/])(?:{directories})/[a-z0-9_/.-]*[a-z0-9/](?=[`\s)\]])", text
    ):
        assert (ROOT / path).exists(), path


def test_readme_lists_every_page():
    documented = set(re.findall(r"\]\(docs/([\w-]+\.md)", read_page("README.md")))
    assert documented == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_option_is_listed_with_its_default():
    own_models, options = read_page("configuration.md").split("## Every option")
    rows = re.findall(r"^\| `(\w+)`(?: †)? \|(.*?)\|", options, re.MULTILINE)
    documented = {(name, default.strip()) for name, default in rows}
    declared = {
        (o.name, format_default(o)) for group in list_option_groups() for o in fields(group)
    }
    assert documented == declared
    assert all(f"`{name}`" in own_models for name in list_option_names(forecasting.ModelSpec))


def test_every_command_and_public_name_is_listed():
    documented = set(re.findall(r"`([\w -]+)[`(]", read_page("api.md")))
    assert {*forecasting.__all__, *COMMANDS} - documented == set()


def test_public_names_are_imported_from_their_definitions():
    imports = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(forecasting.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("forecasting")
        for alias in node.names
    }
    assert imports == {name: getattr(forecasting, name).__module__ for name in forecasting.__all__}


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, forecasting; print(*{'numpy', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_result_is_public_and_has_a_report():
    public = [getattr(forecasting, name) for name in forecasting.__all__]
    returned = {get_type_hints(item).get("return") for item in public}
    results = {kind for kind in returned if is_dataclass(kind)}
    assert results == render_report.registry.keys() - {object}
    assert results <= set(public)


def test_report_distinguishes_backtest_from_forecast():
    load = forecasting.simulate_feeders(1, days=30, minutes=60)
    live = forecasting.forecast(load, model="naive")
    past = forecasting.backtest(load, model="naive", first_day="2025-01-13", days=2)
    titles = [re.search("<title>(.*)</title>", forecasting.report(r))[1] for r in (live, past)]
    assert ["Backtest" in title for title in titles] == [False, True]
    with pytest.raises(forecasting.InputError, match="DataFrame has no report"):
        forecasting.report(live.quantiles)


def test_feature_table_has_the_listed_columns():
    load = forecasting.simulate_feeders(1, days=10, minutes=60)
    load = load.assign(wind_speed=3.0, wind_direction=90.0, irradiance=1.0)
    section = read_page("api.md").split("## The feature table")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", cells)) == set(forecasting.feature_table(load))


def test_feature_table_lags_respect_issue_time():
    load = forecasting.simulate_feeders(2, days=20, minutes=60)
    table = forecasting.feature_table(load, issue_time="06:00")
    assert len(table) == len(load)
    for name, rows in table.groupby("feeder"):
        readings = load.loc[load["feeder"] == name, "load"].to_numpy().reshape(-1, 24)
        lagged = rows["load_1_day_ago"].to_numpy().reshape(-1, 24)
        np.testing.assert_allclose(lagged[2:, :6], readings[1:-1, :6])
        np.testing.assert_allclose(lagged[2:, 6:], readings[:-2, 6:])
        assert rows["load"].iloc[-42:].isna().all()


def test_read_load_takes_keywords():
    raw = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=4, freq="h"), "mw": -2.0})
    assert forecasting.read_load(raw, sign="reversed")["load"].tolist() == [2.0] * 4
    with pytest.raises(forecasting.InputError, match="Did you mean 'timezone'"):
        forecasting.read_load(raw, time_zone="UTC")
