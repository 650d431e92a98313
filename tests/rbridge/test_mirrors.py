"""Installation from configured mirrors. Each mirror here is a directory or a loopback server."""

import base64
import json
import os
import tarfile
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rbridge import location, mirrors, setup
from rbridge.calls import RWorker
from rbridge.errors import RUnavailable


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home directory, with no conda or R configuration elsewhere."""
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(location.get_root_directory()))
    for name in list(os.environ):
        if name.startswith(("CONDA", "XDG_CONFIG", "R_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(mirrors, "SYSTEM_CONDA_DIRECTORIES", ())
    monkeypatch.setattr(mirrors, "SYSTEM_R_PROFILE", str(tmp_path / "site"))
    return tmp_path


@pytest.mark.parametrize(
    ("condarc", "expected"),
    [
        ("", ["conda-forge"]),
        ("channels: [defaults, conda-forge]", ["conda-forge"]),
        ("channel_alias: file:///a/", ["file:///a/conda-forge"]),
        ("channel_alias: file://$HOME", ["file://{home}/conda-forge"]),
        ("channels: [file:///a/other, file:///a/conda-forge/]", ["file:///a/conda-forge"]),
        (
            "channel_alias: file:///a\ncustom_channels: {conda-forge: file:///b}",
            ["file:///b/conda-forge"],
        ),
        (
            "custom_channels: {conda-forge: file:///conda-forge}",
            ["file:///conda-forge/conda-forge", "file:///conda-forge"],
        ),
        ("mirrored_channels: {conda-forge: [file:///a, file:///b]}", ["file:///a", "file:///b"]),
    ],
)
def test_find_channel_urls_reads_condarc(home, condarc, expected):
    (home / ".condarc").write_text(condarc)
    assert mirrors.find_channel_urls("conda-forge") == [url.format(home=home) for url in expected]


def test_find_channel_urls_prefers_variable_over_condarc_over_home(home, monkeypatch):
    (home / ".condarc").write_text("channel_alias: file:///home")
    (home / "named").write_text("channel_alias: file:///named")
    monkeypatch.setenv("CONDARC", str(home / "named"))
    assert mirrors.find_channel_urls("x") == ["file:///named/x"]
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "file:///variable")
    assert mirrors.find_channel_urls("x") == ["file:///variable/x"]
    monkeypatch.setenv("CONDA_CHANNELS", "defaults, file:///listed/x")
    assert mirrors.find_channel_urls("x") == ["file:///listed/x"]


@pytest.mark.parametrize("condarc", ["a: [hunter2", "- hunter2", "custom_channels: hunter2"])
def test_find_channel_urls_names_invalid_file_without_quoting_it(home, condarc):
    (home / ".condarc").write_text(condarc)
    with pytest.raises(RUnavailable, match=r"\.condarc") as raised:
        mirrors.find_channel_urls("conda-forge")
    assert "hunter2" not in str(raised.value).replace(str(home), "")


@pytest.fixture
def conda_mirror(home, monkeypatch):
    """The address of a password-protected channel that lists one package but lacks its archive."""
    monkeypatch.setenv("FEEDERCAST_R_DIR", str(home / "r"))
    monkeypatch.setattr(setup, "CONDA_SPECS", ("example",))
    record = {"name": "example", "version": "1", "build": "0", "build_number": 0, "depends": []}
    (subdirectory := home / "conda-forge" / "noarch").mkdir(parents=True)
    index = {"packages": {"example-1-0.tar.bz2": record | {"subdir": "noarch"}}}
    (subdirectory / "repodata.json").write_text(json.dumps(index))

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}":
                return super().send_head()
            return self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=home)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "expected"), [("", "Could not install R"), ("/t/secret", "Could not find R's")]
)
def test_build_environment_uses_mirror_and_redacts_credentials(
    conda_mirror, monkeypatch, path, expected
):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://me:secret@{conda_mirror}{path}")
    location.get_root_directory().mkdir()
    messages = []
    with pytest.raises(RUnavailable, match=expected) as raised:
        setup.build_environment(messages.append)
    assert "secret" not in str([*messages, raised.value])


def test_read_cran_repositories_follows_startup_order(r, home):
    interpreter = location.get_interpreter()
    assert list(setup.read_cran_repositories(interpreter)) == ["@CRAN@"]
    (home / ".R").mkdir()
    (home / ".R" / "repositories").write_text("URL\tdefault\nCRAN\tfile:///listed\tTRUE\n")
    assert list(setup.read_cran_repositories(interpreter)) == ["file:///listed"]
    (home / "site").write_text('options(repos = c(CRAN = "file:///site"))')
    assert list(setup.read_cran_repositories(interpreter)) == ["file:///site"]
    (home / ".Renviron").write_text("MIRROR=file:///user\n")
    (home / ".Rprofile").write_text('library(absent)\noptions(repos = Sys.getenv("MIRROR"))')
    assert list(setup.read_cran_repositories(interpreter)) == ["file:///user"]


def test_install_from_cran_uses_configured_mirror(r, home):
    (source := home / "example").mkdir()
    (source / "DESCRIPTION").write_text("Package: example\nVersion: 1.0\n")
    (source / "NAMESPACE").touch()
    (contrib := home / "src" / "contrib").mkdir(parents=True)
    (source / "DESCRIPTION").copy(contrib / "PACKAGES")
    with tarfile.open(contrib / "example_1.0.tar.gz", "w:gz") as archive:
        archive.add(source, "example")
    (library := home / "library").mkdir()
    (home / ".Rprofile").write_text(f'options(repos = c(CRAN = "{home.as_uri()}"))')
    (script := home / "library.R").write_text("set_library <- function(path) .libPaths(path)")
    interpreter = location.get_interpreter()
    arguments = {"package": "example", "repositories": setup.read_cran_repositories(interpreter)}
    with closing(RWorker(interpreter)) as worker:
        reply = worker.call_function(
            script, "set_library", {"path": str(library)}, setup.SETUP_TIMEOUT_SECONDS
        )
        assert reply.value[0] == str(library.resolve())
        reply = worker.call_function(
            "packages", "install_from_cran", arguments, setup.SETUP_TIMEOUT_SECONDS
        )
    assert reply.value.item(), reply.warnings
    assert (library / "example" / "DESCRIPTION").is_file()
