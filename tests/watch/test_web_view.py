"""Luigi's web view in headless Chromium, while FitResults runs on Slurm. Screenshots are left in the test's folder."""

import re
import urllib.parse

import pytest
from support.clusters import cluster_project
from support.flow import Flow
from support.project import wait_for

from contrib.watch import luigid

ANALYSIS = """
    samples: {data: toy}
    years: [2018]
    toy: {files: 2, signal: 500, background: 2000}
    fit: {observable: B_M, range: [5000, 5700]}
"""
FLOW = """
    from tasks.hep import FitResults

    class Calibrate(Step):
        "Stays on the cluster for as long as the test looks at it."

        def run(self):
            self.set_status_message("reading <b>run 7</b>")
            self.set_progress_percentage(40)
            gate("calibrate")
            print("opened constants.db")
            raise ValueError("no constants for <b>run 7</b>")

    class Publish(Step):
        def requires(self):
            return FitResults(config="toy.yml"), Calibrate()

        def run(self):
            write(self.output(), "")
"""


def load(page, url):
    page.goto("about:blank")
    page.goto(url)


def row(page, family):
    return page.locator(f"#taskTable tbody tr:has(td:text-is('{family}'))")


@pytest.mark.server
@pytest.mark.slow
def test_the_page_shows_states_the_graph_progress_jobs_and_errors(service, tmp_path, scheduler, page):
    url = luigid.link(scheduler.address) + "static/visualiser/index.html"
    with cluster_project("slurm", service, tmp_path) as project:
        flow = Flow(project, "--cluster", "slurm")
        flow.define(FLOW)
        project.write("toy.yml", ANALYSIS)
        run = flow.start_and_hold("calibrate", "Publish")
        wait_for(lambda: scheduler.row("Calibrate()", "RUNNING")["progress_percentage"])
        load(page, f"{url}#length=100")
        assert "RUNNING" in row(page, "Calibrate").inner_text()
        assert "PENDING" in row(page, "Publish").inner_text()
        page.screenshot(path=tmp_path / "tasks.png", animations="disabled")
        row(page, "Calibrate").locator(".statusMessage").click()
        dialog = page.locator("#statusMessageModal")
        dialog.get_by_text("reading <b>run 7</b>").wait_for()
        dialog.get_by_text("40%").wait_for()
        shown_job = re.search(r"slurm job (\S+)", dialog.inner_text())[1]
        assert project.run("squeue", "-h", "-j", shown_job, "-o", "%T").stdout.strip() == "RUNNING"
        page.screenshot(path=tmp_path / "progress.png", animations="disabled")

        flow.release("calibrate")
        run.wait(ok=False)
        made = project.successes()
        assert "FitResults(config=toy.yml)" in made
        load(page, f"{url}#length=100")
        inputs = sum(listed["name"] == "File" for listed in scheduler.rows())
        expected = {"PENDING": 0, "RUNNING": 0, "DONE": len(made) + inputs, "FAILED": 1, "UPSTREAM_FAILED": 1}
        for state, number in expected.items():
            page.locator(f"#{state}_info .info-box-number:text-is('{number}')").wait_for()
        on_slurm = [line.split("\t") for line in project.greenpipe("usage").stdout.splitlines() if "\tslurm\t" in line]
        messages = {
            (listed["name"], (listed["status_message"] or "").partition("\n")[0]) for listed in scheduler.rows()
        }
        assert len(on_slurm) > 3
        assert {(fields[1], f"slurm job {fields[-1]}") for fields in on_slurm} <= messages

    row(page, "Calibrate").locator(".showError").click()
    dialog = page.locator("#errorModal")
    dialog.get_by_text("ValueError: no constants for <b>run 7</b>").wait_for()
    assert "opened constants.db" in dialog.inner_text()
    assert "logs/Calibrate/Calibrate.log" in dialog.inner_text()
    page.screenshot(path=tmp_path / "error.png", animations="disabled")

    root = urllib.parse.quote(scheduler.row("Publish()", "PENDING")["id"])
    load(page, f"{url}#tab=graph&taskId={root}")
    page.locator(".graph-node-a").first.wait_for()
    drawn = page.eval_on_selector_all(".graph-node-a", "all => all.map(a => [a.textContent, a.dataset.taskStatus])")
    assert sorted(drawn) == sorted([listed["name"], listed["status"]] for listed in scheduler.rows())
    page.screenshot(path=tmp_path / "graph.png", animations="disabled")
