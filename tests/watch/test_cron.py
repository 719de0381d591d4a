"""`greenpipe cron`, with the real crontab command and the real daemon."""

import contextlib
import os
import random
import re
import subprocess
import time

import pytest
from support.clusters import cluster_project
from support.flow import Flow
from support.project import Project, wait_for

from contrib import UserError
from contrib.watch import cron_entries, crontab

FLOW = """
    class Nightly(Step):
        note = luigi.Parameter(default="")

        def output(self):
            return luigi.LocalTarget("out/nightly")

        def run(self):
            trace("nightly")
            gate("nightly")
            assert not os.path.exists("bad"), "the disk is full"
            write(self.output(), [self.note, os.environ.get("SITE"), os.environ.get("A_TOKEN")])

    class Lacks(luigi.WrapperTask):
        def requires(self):
            return File("gone")

    class Loud(Step):
        def run(self):
            for _ in range(6000):
                self.announce("x" * 1000)
            write(self.output(), "")
"""
AWKWARD = "100% $(touch x) 'é'"
OTHERS = "MAILTO=me\n# greenpipe is nice\n\n5 4 * * * echo 50\\% # mine\n"


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / AWKWARD)
    yield made
    made.close()


@pytest.fixture
def own_table(project, service, tmp_path):
    """`crontab` works on a table that no other test has."""
    (tmp_path / "tables").mkdir()
    project.env.update(CRON_HOME=str(tmp_path), PATH=f"{service('cron')['CRON_BIN']}:{project.env['PATH']}")
    return lambda argument, text=None: (
        subprocess.run(
            ["crontab", argument], input=text, env=project.env, capture_output=True, text=True, check=True
        ).stdout
    )


def entry_for_scrontab(flow, *arguments):
    """A function that starts the printed command as a site's scheduler would, with a bare environment."""
    flow.define(FLOW)
    printed = flow.project.greenpipe("cron", "install", "@daily", "--scrontab", "--module", "flow", *arguments).stdout
    *options, line = printed.splitlines()
    assert all(option.startswith("#SCRON --") for option in options)
    assert line.startswith("0 0 * * * /bin/sh ")
    return lambda: flow.project.start("env", "-i", "-C", "/", "PATH=/usr/bin:/bin", "sh", "-c", line.split(" ", 5)[5])


def log_of(project):
    return "".join(file.read_text() for file in (project / "logs/cron").glob("*.log"))


@pytest.mark.slow
def test_an_entry_is_silent_never_overlaps_itself_and_keeps_its_settings(flow):
    flow.project.env.update(SITE=AWKWARD, A_TOKEN="s3cret")
    start = entry_for_scrontab(flow, "Nightly", "--note", AWKWARD)
    flow.project.write("nightly.hold", "")
    first = start()
    wait_for(lambda: flow.reached("nightly"))
    assert start().wait().text == ""
    assert "Skipped: the last run of this entry has not ended." in log_of(flow.project)
    flow.release("nightly")
    assert first.wait().text == start().wait().text == ""
    assert "Nothing to do." in log_of(flow.project)
    assert flow.trace() == ["nightly"]
    assert flow.project.read("out/nightly") == str([AWKWARD, AWKWARD, None])


@pytest.mark.slow
def test_a_failure_or_a_crash_exits_non_zero_says_why_and_sends_one_message(flow, webhook):
    flow.project.env["GREENPIPE_NOTIFY_URLS"] = f"json://me:s3cret@{webhook.place}/"
    start = entry_for_scrontab(flow, "Nightly")
    flow.project.write("bad", "")
    assert "the disk is full" in start().wait(ok=False).stderr
    flow.project.write("flow.py", "def (")
    assert "SyntaxError" in start().wait(ok=False).stderr
    failed, crashed = (post["message"] for post in webhook.messages)
    assert "the disk is full" in failed
    assert "SyntaxError" in crashed
    assert "s3cret" not in log_of(flow.project)


@pytest.mark.slow
def test_an_entry_that_cannot_start_or_never_ends_says_so(flow, webhook, tmp_path):
    project, settings = flow.project, f"[notify]\nurls = json://{webhook.place}/\n"
    project.write("luigi.cfg", settings)
    start = entry_for_scrontab(flow, "Nightly")
    (entry,) = cron_entries.stored()
    project.path.rename(tmp_path / "moved")
    assert subprocess.run(["sh", entry.script], capture_output=True).returncode == 1
    (tmp_path / "moved").rename(project.path)
    assert "could not run" in entry.file("last").read_text()
    project.write("luigi.cfg", "[core]\n[core]\n")
    start().wait(ok=False)
    project.write("luigi.cfg", settings.replace("/\n", "/anew\n"))
    project.write("nightly.hold", "")
    hanging = start()
    wait_for(lambda: flow.reached("nightly"))
    os.utime(entry.file("last"), (time.time() - 86400,) * 2)
    assert "skips its turns" in start().wait(ok=False).stderr
    assert start().wait().text == ""
    flow.release("nightly")
    hanging.wait()
    gone, unreadable, hangs = webhook.messages
    assert "No such file or directory" in gone["message"]
    assert "section 'core' already exists" in unreadable["message"]
    assert (hangs["path"], "has not ended" in hangs["message"]) == ("/anew", True)
    assert entry.missed_turn() is None
    for file in (entry.script, entry.file("lock")):
        os.utime(file, (time.time() - 3 * 86400,) * 2)
    assert 1.9 < (time.time() - entry.missed_turn().timestamp()) / 86400 < 3.1


@pytest.mark.slow
def test_logs_are_bounded(flow):
    entry_for_scrontab(flow, "Loud")().wait()
    sizes = [file.stat().st_size for file in (flow.project / "logs/cron").iterdir()]
    assert len(sizes) == 4
    assert max(sizes) <= 1_000_000
    assert "Ended: ok." in log_of(flow.project)


@pytest.mark.server
def test_only_our_own_lines_are_touched(flow, own_table):
    def cron(*arguments, ok=True):
        return flow.project.greenpipe("cron", *arguments, ok=ok).text

    flow.define(FLOW)
    assert "no greenpipe entries" in cron("list")
    own_table("-", OTHERS)
    cron("install", "1 1 * * *", "--module", "flow", "Nightly")
    cron("install", "15 2 * * *", "--module", "flow", "Nightly")
    cron("install", "@weekly", "--module", "flow", "Loud")
    assert "There is no task 'Nihgtly'" in cron("install", "@daily", "--module", "flow", "Nihgtly", ok=False)
    assert "not a cron schedule" in cron("install", "15 2 * *", "--module", "flow", "Loud", ok=False)
    table = own_table("-l")
    assert table.startswith(OTHERS)
    assert [line.split(" /bin/sh")[0] for line in table[len(OTHERS) :].splitlines()] == ["15 2 * * *", "0 0 * * 0"]
    assert re.search(r"Nightly-\w+  15 2 \* \* \*\n  runs: greenpipe run --module flow Nightly\n", cron("list"))
    assert "several" in cron("remove", ok=False)
    cron("remove", "Nightly")
    cron("remove")
    assert own_table("-l") == OTHERS


def accepted_schedules():
    chance, found = random.Random(6), []
    pieces = ["*"] * 40 + ["0", "1", "5", "7", "1-5", "*/2", "1,3"] * 4
    pieces += ["31", "60", "5-1", "*/0", "2/3", "MON", "jan", "mon-fri", "L", "1#2", "-1", "٣", "%", ";id", "\n", ""]
    for _ in range(1500):
        with contextlib.suppress(UserError):
            found.append(crontab.parse_schedule(" ".join(chance.choices(pieces, k=chance.choice([4, 5, 5, 5, 6])))))
    return found


def test_a_schedule_is_five_plain_fields_or_a_clear_error():
    found = accepted_schedules()
    assert len(found) > 100
    assert all(re.fullmatch(r"[a-z0-9*,/-]+( [a-z0-9*,/-]+){4}", schedule) for schedule in found)
    for never in ("0 0 31 2 *", "0 24 * * *", "@reboot"):
        with pytest.raises(UserError, match="Give minute, hour"):
            crontab.parse_schedule(never)


@pytest.mark.server
def test_cron_takes_every_schedule_that_we_take(own_table):
    table = "".join(f"{schedule} true\n" for schedule in accepted_schedules())
    own_table("-", table)
    assert own_table("-l") == table


@pytest.mark.server
@pytest.mark.slow
def test_the_daemon_runs_entries_on_the_users_cluster(service, tmp_path, webhook):
    with cluster_project("slurm", service, tmp_path, AWKWARD) as project:
        project.env["PATH"] = f"{service('cron')['CRON_BIN']}:{project.env['PATH']}"
        Flow(project).define(FLOW)
        project.write("luigi.cfg", f"[greenpipe]\ncluster = slurm\n[notify]\nurls = json://{webhook.place}/\n")
        with contextlib.ExitStack() as cleanup:
            for task in ("Nightly", "Lacks"):
                project.greenpipe("cron", "install", "* * * * *", "--module", "flow", task)
                cleanup.callback(project.greenpipe, "cron", "remove", task)
            wait_for(lambda: "Ended: ok" in log_of(project) and "Ended: failed" in log_of(project), 300)
        assert "\tslurm\t" in project.greenpipe("usage").stdout
    assert "Ended: failed with exit code 1." in log_of(project)
    assert "gone does not exist" in webhook.messages[0]["message"]


def test_installing_with_no_task_says_to_name_one(project):
    said = project.run("greenpipe", "cron", "install", "15 2 * * *", "--scrontab", ok=False).stderr
    assert said.startswith("Name a task")
