"""The page and the report in headless Chromium. Screenshots are left in each test's folder."""

import contextlib
import datetime
import itertools
import re
import shlex
import socket
import subprocess
import urllib.parse

import pytest
from playwright.sync_api import expect
from support import study as small_study
from support.clusters import cluster_project
from support.flow import Flow
from support.project import wait_for
from support.study import MARKUP

from contrib.watch import cron_entries, luigid

pytestmark = pytest.mark.server
expect.set_options(timeout=120_000)

FLOW = """
    class Calibrate(Step):
        year = luigi.IntParameter()
        key = luigi.Parameter(significant=False, visibility=luigi.parameter.ParameterVisibility.PRIVATE)

        def requires(self):
            return File(f"raw/{self.year}.txt")

        def run(self):
            trace(self.year)
            self.set_status_message("reading <b>run 7</b>")
            self.set_progress_percentage(40)
            print("opened <i>constants</i> with", self.key, flush=True)
            gate(f"year{self.year}")
            assert read(self.input()) != "bad", "no constants for <b>run 7</b>"
            self.shell("cp {input} {output}")

    class Publish(Task):
        def requires(self):
            return [Calibrate(year) for year in (2017, 2018)]

        def output(self):
            return luigi.LocalTarget("results/summary.txt")

        def run(self):
            write(self.output(), "constants: " + " ".join(map(read, self.input())))
"""


def prepared(flow):
    flow.define(FLOW)
    flow.project.write("luigi.cfg", "[Calibrate]\nkey = hunter2\n")
    for year in (2017, 2018):
        flow.project.write(f"raw/{year}.txt", "good")
    return flow


class Reader:
    """Somebody who looks at the page."""

    def __init__(self, page, link):
        self.page, self.asked = page, []
        page.on("request", lambda request: self.asked.append(request.url))
        page.goto(link)

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def press(self, name):
        self.page.get_by_role("button", name=name).click()

    def sees(self, selector, text):
        expect(self.page.locator(selector).first).to_contain_text(text)

    def sees_outcome(self, outcome):
        expect(self.page.locator("#run .badge")).to_have_text(outcome)

    def sees_counts(self, stage, *counts):
        expect(self.page.locator(f"[data-stage={stage}] .counts span")).to_have_text(list(counts))

    def hosts_asked(self):
        return {urllib.parse.urlsplit(url).hostname for url in self.asked} - {None}


@contextlib.contextmanager
def through_tunnel(service, address):
    """Forward another port, as somebody does whose laptop has the scheduler's port in use."""
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    _, *options, forward, _ = shlex.split(luigid.tunnel(address))
    forward = f"127.0.0.1:{port}:{forward.partition(':')[2]}"
    with subprocess.Popen(["ssh", "-F", service("sshd")["SSH_TEST_CONFIG"], *options, forward, "node1"]) as ssh:
        try:
            wait_for(lambda: is_open(port))
            yield re.sub(r":\d+/", f":{port}/", luigid.link(address))
        finally:
            ssh.terminate()


def is_open(port):
    with socket.socket() as trial:
        return not trial.connect_ex(("127.0.0.1", port))


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["local", "slurm"])
def test_it_follows_a_failure_a_fix_a_kill_and_a_crash_through_a_tunnel(cluster, service, tmp_path, scheduler, page):
    with contextlib.ExitStack() as cleanup:
        project = cleanup.enter_context(cluster_project("slurm", service, tmp_path))
        flow = prepared(Flow(project, "--cluster", cluster, "--workers", "2"))
        reader = Reader(page, cleanup.enter_context(through_tunnel(service, scheduler.address)))
        reader.sees("main", "No project yet")

        project.write("raw/2018.txt", "bad")
        run = flow.start_and_hold("year2018", "Publish")
        reader.follow("project")
        reader.sees_outcome("running")
        reader.sees_counts("Calibrate", "1 done", "1 running")
        reader.sees_counts("Publish", "1 waiting")
        reader.sees("main", "40% · reading <b>run 7</b>")
        page.screenshot(path=tmp_path / "run.png")
        reader.follow("Calibrate(year=2018)")
        reader.sees("pre.log", "opened <i>constants</i> with ***")
        if cluster == "slurm":
            job = re.search(r"slurm job (\S+)", page.inner_text("#task"))[1]
            assert project.run("squeue", "-h", "-j", job, "-o", "%T").stdout.strip() == "RUNNING"

        flow.release("year2018")
        run.wait(ok=False)
        reader.sees("#task", "AssertionError: no constants for <b>run 7</b>")
        reader.sees("#headline", "1 task failed")
        reader.follow("Run")
        reader.sees_outcome("failed")
        reader.sees_counts("Publish", "1 not run")

        project.write("raw/2018.txt", "fixed")
        flow.run("Publish")
        reader.sees_outcome("succeeded")
        reader.sees_counts("Calibrate", "1 reused", "1 done")
        reader.sees("#headline", "Everything is up to date: 3 tasks.")

        project.write("raw/2018.txt", "newer")
        run = flow.start_and_hold("year2018", "Publish")
        reader.sees("main", "input raw/2018.txt changed")
        run.process.kill()
        run.wait(ok=False)
        reader.sees_outcome("killed")
        flow.release("year2018")
        project.greenpipe("cancel")
        reader.follow("Results")
        reader.sees(".result", "out of date")
        assert "constants: good" not in page.inner_text("main")

        scheduler.kill()
        reader.sees("[role=alert]", "The connection to the scheduler is lost")
        assert reader.hosts_asked() == {"127.0.0.1"}
        scheduler.start()
        reader = Reader(page, luigid.link(scheduler.address))
        reader.follow("project")
        reader.follow("History")
        expect(page.locator("td .badge")).to_have_text(["killed", "succeeded", "failed"])


@pytest.mark.slow
def test_a_run_is_paused_resumed_and_cancelled(flow, scheduler, page):
    prepared(flow)
    run = flow.start_and_hold("year2018", "Publish", "--workers", 2)
    reader = Reader(page, luigid.link(scheduler.address))
    reader.follow("project")
    reader.sees_counts("Calibrate", "1 done", "1 running")
    reader.press("Pause")
    reader.sees_outcome("paused")
    flow.release("year2018")
    wait_for(lambda: "has been paused" in run.text)
    assert not (flow.project / "results/summary.txt").exists()
    reader.press("Resume")
    run.wait()

    run = flow.start_and_hold("year2018", "Publish", "--force-all")
    reader.press("Cancel")
    reader.press("Stop it")
    assert run.wait(ok=False).code == 130
    reader.sees_outcome("stopped")


@pytest.mark.slow
def test_it_says_why_a_cluster_job_waits(service, tmp_path, scheduler, page):
    with cluster_project("slurm", service, tmp_path) as project:
        flow = prepared(Flow(project, "--cluster", "slurm"))
        project.write("luigi.cfg", "[Calibrate]\nkey = hunter2\ncluster_options = --begin=now+1hour\n")
        run = flow.start("Publish")
        reader = Reader(page, luigid.link(scheduler.address))
        reader.follow("project")
        reader.sees_counts("Calibrate", "2 queued")
        reader.sees("main", "BeginTime: its start time has not come")
        reader.press("Cancel")
        reader.press("Stop it")
        run.wait(ok=False)


@pytest.mark.slow
def test_a_task_is_found_by_keyboard_and_its_command_reruns_it_alone(flow, scheduler, page):
    prepared(flow).run("Publish")
    reader = Reader(page, luigid.link(scheduler.address))
    page.get_by_role("link", name="project", exact=True).press("Enter")
    reader.sees("#headline", "Everything is up to date")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.type("calib raw/2017")
    reader.sees("#found", "1 of 5")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    reader.sees("#task", "cp raw/2017.txt out/Calibrate-2017-***")
    assert "hunter2" not in page.content()
    (flow.project / "trace").unlink()
    subprocess.run(["sh", "-c", page.inner_text("#rerun")], cwd="/", env=flow.project.env, check=True)
    assert flow.trace() == ["2017"]

    flow.project.write("flow.py", "def (")
    reader.follow("Results")
    reader.press("Check now")
    reader.sees("#headline", "The project cannot be planned")
    reader.sees("#headline", "SyntaxError")
    reader.sees(".result .badge", "not checked")


@pytest.mark.slow
def test_a_restored_task_is_not_said_to_have_run(flow, scheduler, page):
    small_study.prepare(flow).run("Table")
    flow.run("Table", "--set", "bins=60")
    reader = Reader(page, luigid.link(scheduler.address))
    reader.follow("project")
    reader.sees("main", "Timeline")
    reader.follow("Tasks")
    reader.follow("Table(digits=1)")
    reader.sees("#task", "Why it last ran")
    subprocess.run(["sh", "-c", page.inner_text("#rerun")], cwd="/", env=flow.project.env, check=True)
    assert "is up to date" in flow.project.greenpipe("why", "--module", "flow", "Table", "--set", "bins=60").stdout

    flow.run("Table")
    reader.sees("#task", "Why it was restored")
    reader.follow("Run")
    reader.sees_counts("Select", "3 reused")
    reader.sees_counts("Table", "1 restored")
    reader.sees("main", "restored, not run: setting bins changed")
    reader.sees("#headline", "Everything is up to date")
    assert "Timeline" not in page.inner_text("main")
    reader.follow("History")
    expect(page.locator("tbody tr").first.locator(".counts span")).to_have_text(["3 reused", "1 restored"])


@pytest.mark.slow
def test_a_missed_cron_turn_is_told_from_a_quiet_night(flow, scheduler, page):
    prepared(flow).run("Publish")
    flow.project.greenpipe("cron", "install", "--scrontab", "@daily", "--module", "flow", "Publish")
    reader = Reader(page, luigid.link(scheduler.address))
    reader.sees(".project", "Next cron turn")
    (entry,) = cron_entries.stored()
    flow.project.run("touch", "-d", "2 days ago", entry.script)
    reader.sees(".project", "Cron missed its turn")
    flow.project.run("sh", entry.script)
    reader.sees(".project .badge", "nothing to do")
    reader.sees(".project", "Next cron turn")
    flow.project.write("flow.py", "def (")
    flow.project.run("sh", entry.script, ok=False)
    reader.sees(".project .badge", "could not start")
    reader.sees(".project", "failed with exit code 1")


def test_in_the_report_text_stays_text_and_every_view_fits_a_phone(flow, page, tmp_path):
    small_study.prepare(flow).run("Everything", ok=False)
    flow.project.greenpipe("report", "--logs")
    page.set_viewport_size({"width": 360, "height": 740})
    reader = Reader(page, (flow.project / "report.html").as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [90]
    page.locator(".result", has_text="table é.tsv").get_by_role("link", name="Provenance").click()
    for text in ("3 inputs", "raw/2", "pt > 417"):
        reader.sees("main", text)
    page.locator(".step", has_text="Select").get_by_text("Code").click()
    reader.sees("details[open] td", "flow.")
    views = {"Run": "What went wrong", "Resources": "of 2.0 GB", "History": "failed", "Tasks": "Stages"}
    for view, text in (*views.items(), (f"Bad(note={MARKUP!r})", "in the log"), ("Results", MARKUP)):
        reader.follow(view)
        reader.sees("main", text)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
    page.screenshot(path=tmp_path / "report.png")
    assert page.title() == "project · greenpipe"
    assert not reader.hosts_asked()


FAINTEST_TEXT = """() => {
    const brush = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const brightness = (layers) => {
        for (const colour of ["white", ...layers]) {
            brush.fillStyle = colour;
            brush.fillRect(0, 0, 1, 1);
        }
        const linear = (part) => (part < 11 ? part / 3294.6 : ((part / 255 + 0.055) / 1.055) ** 2.4);
        const [red, green, blue] = [...brush.getImageData(0, 0, 1, 1).data].map(linear);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const behind = (one) => (one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : []);
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const shown = [...document.body.querySelectorAll("*")].filter((one) => hasText(one) && one.checkVisibility());
    const contrasts = shown.map((element) => {
        const style = getComputedStyle(element);
        const ink = element instanceof SVGElement ? style.fill : style.color;
        const ratio = brightness([...behind(element), ink]) / brightness(behind(element));
        return [Math.max(ratio, 1 / ratio), element.outerHTML];
    });
    return contrasts.sort((one, other) => one[0] - other[0])[0];
}"""


@pytest.mark.slow
def test_every_live_view_is_legible_in_light_and_dark_on_a_laptop_and_a_phone(flow, scheduler, page, tmp_path):
    def check(view):
        for scheme, width in itertools.product(("light", "dark"), (1280, 360)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 740})
            page.screenshot(path=tmp_path / f"{view} {scheme} {width}.png", full_page=True, animations="disabled")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (view, width)
            contrast, element = page.evaluate(FAINTEST_TEXT)
            assert contrast >= 4.5, (view, scheme, element)  # the least that WCAG allows
        ink = page.evaluate("getComputedStyle(document.body).color")
        assert min(map(int, re.findall(r"\d+", ink))) > 128, "the text is not light in the dark"

    prepared(flow).run("Publish")
    flow.project.write("raw/2017.txt", "better")
    flow.project.write("raw/2018.txt", "bad")
    run = flow.start_and_hold("year2017", "Publish", "--workers", 2)
    reader = Reader(page, luigid.link(scheduler.address))
    reader.sees(".project .badge", "running")
    check("Projects")
    reader.follow("project")
    reader.sees("main", "no constants")
    check("Live run")
    flow.release("year2017")
    run.wait(ok=False)
    reader.sees("#headline", "1 task failed")
    views = {"Run": "Timeline", "Results": "summary.txt", "Resources": "Calibrate", "History": "succeeded"}
    for view, text in (*views.items(), ("Tasks", "Stages"), ("Calibrate(year=2018)", "opened")):
        reader.follow(view)
        reader.sees("main", text)
        check(view)


def test_the_report_gives_times_in_the_readers_zone_and_names_it(flow, page):
    prepared(flow).run("Publish")
    flow.project.greenpipe("report")
    written = float(re.search(r'"written":([\d.]+)', flow.project.read("report.html"))[1])
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    reader = Reader(page, (flow.project / "report.html").as_uri())
    there = datetime.datetime.fromtimestamp(written, datetime.timezone(datetime.timedelta(hours=5.5)))
    reader.sees("body", f"{there:%Y, %H:%M} GMT+5:30")


def test_luigis_page_shows_the_run_asks_no_other_host_and_runs_no_script_in_a_name(flow, scheduler, page):
    prepared(flow).project.write("raw/2018.txt", "bad")
    flow.run("Publish", ok=False)
    scheduler.call("add_task", worker="w", task_id="x", family=MARKUP, status="DONE")
    reader = Reader(page, luigid.link(scheduler.address))
    reader.follow("Luigi's page")
    for state, number in {"DONE": "4", "FAILED": "1", "UPSTREAM_FAILED": "1"}.items():
        expect(page.locator(f"#{state}_info .info-box-number")).to_have_text(number)
    page.locator("#taskTable .showError").first.click()
    reader.sees("#errorModal", "no constants for <b>run 7</b>")
    assert "luigi --module" not in page.inner_text("#errorModal")
    assert page.title() == "Luigi Task Visualiser"
    assert reader.hosts_asked() == {"127.0.0.1"}
