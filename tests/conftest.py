import contextlib
import os
import signal
from pathlib import Path

import pytest
from support.flow import Flow
from support.project import Project
from support.servers import SHARED, OwnServers, variables_in

from contrib.account import user_name

REFERENCE = Path(os.environ.get("GREENPIPE_REFERENCE", Path(__file__).parents[2] / "shared"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and all of xdist's workers must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every server, tool and reference file, so there a test that skips has failed."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"With CI set, no test may skip. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """No test finds the developer's own scheduler or settings, or asks a cloud for credentials."""
    os.environ.update(XDG_STATE_HOME=str(tmp_path_factory.mktemp("state")), AWS_EC2_METADATA_DISABLED="true")
    os.environ["DOCKER_HOST"] = f"unix://{os.environ['XDG_STATE_HOME']}/no-docker"
    os.environ.pop("LUIGI_CONFIG_PATH", None)
    os.environ.setdefault("LOGNAME", user_name())  # Snakemake and release 0.1.0 fail for a user without a name
    # Under `nohup` or `&` these are ignored, and the commands that tests send them to would inherit that.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project_name():
    return "project"


@pytest.fixture
def project(tmp_path, project_name):
    made = Project(tmp_path / project_name)
    yield made
    made.close()


@pytest.fixture
def flow(project):
    return Flow(project)


@pytest.fixture(scope="session")
def reference_data():
    if not (REFERENCE / "data").is_dir():
        pytest.skip(f"the public reference data is not in {REFERENCE / 'data'}; set GREENPIPE_REFERENCE")
    return REFERENCE / "data"


@pytest.fixture(scope="session")
def service():
    """service("slurm") gives the variables for reaching that server. Without it a test skips."""

    def variables(name):
        file = SHARED / name / "env"
        if not file.exists():
            pytest.skip(f"needs a server: run `scripts/services/{name} start`")
        return variables_in(file)

    return variables


@pytest.fixture
def own_servers():
    if os.geteuid():
        pytest.skip("only root can start the servers")
    with contextlib.closing(OwnServers()) as servers:
        yield servers


@pytest.fixture
def page(service):
    """A tab of headless Chromium that can reach only this machine. An error in a page's script fails the test."""
    from playwright.sync_api import sync_playwright

    program, errors = service("browser")["CHROMIUM"], []
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        tab = browser.new_page(viewport={"width": 1280, "height": 800}, locale="en-GB")
        tab.set_default_timeout(120_000)
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
        browser.close()
    assert not errors
