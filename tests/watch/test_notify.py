"""Notifications, to an SMTP server and a webhook on loopback."""

import contextlib
import html
import json
import os
import random
from pathlib import Path

import pytest
from support.clusters import cluster_project
from support.flow import Flow

from contrib import RunReport
from contrib.watch import notify

SECRET = "hunter2xyz"
FLOW = """
    class Part(Step):
        index = luigi.IntParameter()

        def run(self):
            print("reading part", self.index)
            if os.path.exists("bad"):
                raise ValueError(f"part {self.index} is <b>empty</b>, é")
            write(self.output(), "")

    class Parts(luigi.WrapperTask):
        def requires(self):
            return [Part(index) for index in range(12)]

    class Nosy(Step):
        token = luigi.Parameter(visibility=luigi.parameter.ParameterVisibility.PRIVATE)

        def run(self):
            gate("nosy")
            config = luigi.configuration.get_config()
            print(dict(os.environ), {name: config.items(name, raw=True) for name in config.sections()})
            self.shell("test {token} = another")
"""


@pytest.mark.slow
def test_a_failed_run_sends_one_message_to_each_url_and_a_good_one_none(flow, mailbox, webhook):
    flow.define(FLOW)
    flow.project.write("luigi.cfg", f"[notify]\nurls = {mailbox.url}\n  json://{webhook.place}/a%20b\n")
    flow.project.write("bad", "")
    flow.run("Parts", ok=False)
    (mail,), (post,) = mailbox.messages, webhook.messages
    assert (mail["To"], post["type"]) == ("me@example.org", "failure")
    assert mail["Subject"] == post["title"] == "greenpipe: Parts FAILED in project"
    for text in (mail.get_body(["plain"]).get_content(), post["message"]):
        assert text.count("): ValueError: part ") == 10
        assert "is <b>empty</b>, é" in text
        assert "and 2 more" in text
        assert "reading part" in text
    (flow.project / "bad").unlink()
    flow.run("Parts")
    assert len(mailbox.messages) == len(webhook.messages) == 1


@pytest.mark.slow
def test_always_reports_work_done_and_a_failed_notification_fails_nothing(flow, webhook):
    flow.define(FLOW)
    flow.project.write("luigi.cfg", "[notify]\nwhen = always\n")
    urls = [f"json://{webhook.place}/{path}/{SECRET}" for path in ("refuse", "fine")]
    flow.project.env["GREENPIPE_NOTIFY_URLS"] = " ".join([*urls, f"nonsense://{SECRET}"])
    text = flow.run("Parts", "--log-level", "DEBUG").text
    assert "Notification URL 1 (json://...) could not be reached, or refused it" in text
    assert "Notification URL 3 (nonsense://...) is not one that apprise understands" in text
    assert SECRET not in text
    flow.run("Parts")
    assert [(post["type"], post["title"]) for post in webhook.messages] == [
        ("success", "greenpipe: Parts finished in project")
    ]


@pytest.mark.slow
def test_a_server_that_hangs_does_not_keep_a_run_from_ending(flow, webhook):
    flow.define(FLOW)
    flow.project.write(
        "luigi.cfg", f"[notify]\nwhen = always\ntimeout = 3\nurls = json://{webhook.place}/hang?rto=900\n"
    )
    assert "did not answer in time" in flow.start("Parts").wait(seconds=120).text


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["local", pytest.param("slurm", marks=pytest.mark.server)])
def test_secrets_reach_no_file_no_page_and_no_message(cluster, project, service, tmp_path, webhook, scheduler):
    with contextlib.ExitStack() as cleanup:
        if cluster != "local":
            project = cleanup.enter_context(cluster_project(cluster, service, tmp_path))
        flow = Flow(project, "--cluster", cluster)
        flow.define(FLOW)
        urls = f"json://{webhook.place}/{SECRET}-cfg, json://{webhook.place}/${{HOOK}}"
        project.write("luigi.cfg", f"[notify]\nurls = {urls}\n")
        project.env.update(HOOK=f"{SECRET}-named", GREENPIPE_NOTIFY_URLS=f"json://{webhook.place}/{SECRET}-variable")
        run = flow.start_and_hold("nosy", "Nosy", "--token", "private value")
        held = b""
        for folder, _, names in os.walk(project / ".greenpipe"):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # the run is renaming its files meanwhile
                    held += Path(folder, name).read_bytes()
        flow.release("nosy")
        said = run.wait(ok=False).text + project.greenpipe("status").text + project.greenpipe("report", "--logs").text
    assert sorted(post.pop("path") for post in webhook.messages) == [
        f"/{SECRET}-{n}" for n in ("cfg", "named", "variable")
    ]
    assert b"class Nosy" in held
    assert SECRET.encode() not in held
    (row,) = scheduler.rows()
    error = scheduler.call("fetch_error", task_id=row["id"])
    assert "$ test *** = another" in error["error"]
    files = [*(project / "logs").rglob("*.log"), project / ".greenpipe/journal", project / "report.html"]
    everything = said + json.dumps([row, error, webhook.messages]) + "".join(file.read_text() for file in files)
    assert "XDG_STATE_HOME" in everything
    assert SECRET not in everything
    assert "private value" not in everything


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({"url": SECRET}, "no option 'url'. Did you mean 'urls'?"),
        ({"when": "fail"}, "when"),
        ({"timeout": "x"}, "seconds"),
        ({"timeout": "0"}, "above 0"),
    ],
)
def test_a_wrong_setting_is_named(section, complaint):
    mistake = notify.settings_from(section).mistake
    assert complaint in mistake
    assert SECRET not in mistake


def test_a_wrong_setting_stops_the_run_and_is_itself_reported(flow, webhook):
    flow.define(FLOW)
    flow.project.write("luigi.cfg", f"[Notifications]\nURLs = json://{webhook.place}/\nwhen = allways\n")
    assert "Did you mean 'always'" in flow.run("Parts", ok=False).stderr
    assert "Did you mean 'always'" in webhook.messages[0]["message"]


def test_comments_quotes_and_empty_values_are_read_as_meant():
    settings = notify.settings_from({"urls": "slack://a/#b  # the group", "when": '"Always" ; for now', "timeout": ""})
    assert (settings.urls, settings.when, settings.timeout) == (("slack://a/#b",), "always", 30)


def test_urls_are_told_apart_however_they_are_listed():
    chance = random.Random(6)
    urls = ["mailto://u:p%40@h?to=a@x.org,b@x.org", "slack://a/b/c/#one", "json://h/a b?x=1", "tgram://1:A/2"]
    for _ in range(300):
        chosen, quote = chance.sample(urls, chance.randint(1, 4)), chance.choice(["", '"', "'"])
        text = "".join(quote + url + quote + chance.choice([" ", ",", ", ", ",\n", "\r\n"]) for url in chosen)
        assert notify.settings_from({"urls": text}).urls == tuple(chosen)
        noise = "".join(chance.choices("ab:/ ,\n${}%'\"é", k=30))
        assert all(notify.settings_from({"urls": noise}).urls)


def test_an_error_cannot_call_on_a_channel_or_add_a_mail_header(webhook):
    cause = "<!channel> @everyone x != 0 > out \x1b[31m\udcff"
    message = notify.compose(RunReport(False, ["A(x=\nBcc: you)"], failures={"A": cause}), "luigi", "/study")
    assert "\n" not in message.title
    notify.send({1: f"json://{webhook.place}/plain", 2: f"mmost://{webhook.place}/chat"}, 120, message)
    posts = {post["path"]: post for post in webhook.messages}
    assert "A: <!channel> @everyone x != 0 > out ?\n" in posts["/plain"]["message"]
    assert "A: <!channel› @\u200beveryone" in posts["/hooks/chat"]["text"]


@pytest.mark.slow
def test_a_secret_in_an_error_is_not_passed_on(flow, webhook, scheduler):
    flow.define(f"""
        class Download(Step):
            password = luigi.Parameter(visibility=luigi.parameter.ParameterVisibility.PRIVATE)
            url = luigi.Parameter()

            def run(self):
                told = f"{{self.password}} {{os.environ['API_TOKEN']}} {{self.url}} ftp://me:{SECRET}@host"
                self.set_status_message(told)
                print("trying", told)
                raise ValueError("refused " + told)
    """)
    flow.project.env.update(API_TOKEN=f"{SECRET}-token", GREENPIPE_NOTIFY_URLS=f"json://{webhook.place}/")
    flow.run("Download", "--password", f"{SECRET}'s", "--url", f"https://host/a?x=1&X-Amz-Signature={SECRET}", ok=False)
    flow.project.greenpipe("report")
    (row,), (post,) = scheduler.rows(), webhook.messages
    page = json.dumps([row, scheduler.call("fetch_error", task_id=row["id"])])
    for text in (page, post["title"] + post["message"], html.unescape(flow.project.read("report.html"))):
        assert "refused *** *** https://host/a?x=1&X-Amz-Signature=*** ftp://me:***@host" in text
        assert SECRET not in text
    assert "trying *** ***" in post["message"]
