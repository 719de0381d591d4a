"""The manual's web site builds, has no broken link, lists all that is public, and needs no other host."""

import functools
import http.server
import re
import shutil
import subprocess
import sys
import threading
import urllib.parse

import pytest
from support import manual
from test_structure import PUBLIC

import contrib

ROOT = manual.DOCS.parent
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("site")]


def build(config, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--config-file", config, "--site-dir", site]
    return subprocess.run(command, cwd=site.parent, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "site"
    done = build(ROOT / "scripts/manual/mkdocs.yml", folder)
    assert not done.returncode, done.stderr
    return folder


def test_the_reference_has_commands_flags_keys_and_names(site):
    expected = {
        "commands": ["greenpipe data put file", "greenpipe withdraw", "--keep-variable NAME"],
        "settings": ["--fail-fast", "--slurm-account", "--storage-retries", "--query-cache-size"],
        "shipped-tasks": ["FitResults", "TemperatureRange", "Metagenomics", "Rebuild", "--config"],
        "file-keys": ["fit.limit.level", "samples.NAME.rename", "humann.protein_database", "input.pfs.glob"],
        "python": [*(f'id="contrib.{name}"' for name in contrib.__all__), *(f">{name}<" for name in PUBLIC)],
    }
    for page, texts in expected.items():
        html = (site / f"reference/{page}.html").read_text()
        assert not [text for text in texts if text not in html], page


def test_broken_links_and_forgotten_pages_stop_the_build(tmp_path):
    shutil.copytree(ROOT / "scripts/manual", tmp_path / "scripts/manual")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text("# Home\n\n[a](gone.md) [b](index.md#nowhere)\n")
    (tmp_path / "docs/forgotten.md").write_text("# Forgotten\n")
    done = build(tmp_path / "scripts/manual/mkdocs.yml", tmp_path / "site")
    assert done.returncode
    assert "Aborted with 3 warnings" in done.stdout + done.stderr


def test_the_links_of_the_top_level_pages_lead_somewhere(site):
    for name in ("README.md", "CHANGELOG.md"):
        for path, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", (ROOT / name).read_text()):
            assert (ROOT / path).exists(), f"{name}: {path}"
            if anchor and path.startswith("docs/"):
                page = (site / path.removeprefix("docs/")).with_suffix(".html")
                assert f'id="{anchor}"' in page.read_text(), f"{name}: {path}#{anchor}"


@pytest.mark.server
def test_it_is_searched_with_no_other_host(site, page):
    asked = set()
    page.on("request", lambda request: asked.add(urllib.parse.urlsplit(request.url).hostname))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/index.html")
        page.get_by_placeholder("Search docs").fill("wgsim")
        page.keyboard.press("Enter")
        page.locator("#mkdocs-search-results").get_by_role("link", name="Make some data").click()
        page.wait_for_url("**/tutorials/first-pipeline.html*")
        server.shutdown()
    assert asked - {None} == {"127.0.0.1"}
