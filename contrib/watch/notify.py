"""One message about a run, through apprise. The URLs hold passwords and tokens, so nothing here prints one."""

import contextlib
import json
import logging
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import luigi.configuration

from contrib.engine.base.hooks import RunReport
from contrib.engine.base.masking import fit_to_share, masked_urls
from contrib.engine.display.logs import log_tail
from contrib.errors import did_you_mean
from contrib.text import count, duration, printable

VARIABLE = "GREENPIPE_NOTIFY_URLS"
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_COMMENT = re.compile(r"[ \t]+[#;].*")
_NO_SECRETS = {"HOME", "HOSTNAME", "LOGNAME", "USER"}
_OPTIONS = ("urls", "when", "timeout")
_WHEN = ("failure", "always", "never")
_CAUSES_LISTED = 10
_LONGEST_CAUSE = 500


@dataclass(frozen=True)
class Settings:
    urls: tuple[str, ...] = ()
    when: str = "failure"
    timeout: float = 30
    variables: tuple[str, ...] = (VARIABLE,)
    """The environment variables that the URLs come from."""
    mistake: str = ""
    """What is wrong with the section. This stops a run, and the URLs still get a message about it."""


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    kind: str


def take_section() -> dict[str, Any]:
    """Take [notify] out of Luigi's config, which tasks and jobs inherit."""
    config = luigi.configuration.get_config()
    if not isinstance(config, luigi.configuration.LuigiConfigParser):
        return dict(config.data.pop("notify", {}))
    taken = {}
    for section in [name for name in config.sections() if name.strip().lower().startswith("notif")]:
        # Raw, because URLs are full of %, and the parser's complaint would quote them.
        items = {
            key.lower(): text for key, text in config.items(section, raw=True) if config.defaults().get(key) != text
        }
        if section == "notify" or "urls" in items:  # [Notify] may also be a task's section
            config.remove_section(section)
            taken.update(items)
    return taken


def _mistake(section: dict[str, Any], when: str, timeout: str) -> str:
    if unknown := min(section.keys() - _OPTIONS, default=""):
        # A URL on a line of its own that is not indented is read as an option named for its scheme.
        advice = did_you_mean(unknown, _OPTIONS) or " It takes urls (indent further lines), when and timeout."
        return f"luigi.cfg: [notify] has no option {unknown!r}.{advice}"
    if when not in _WHEN:
        return f"luigi.cfg: [notify] when must be failure, always or never.{did_you_mean(when, _WHEN)}"
    if not re.fullmatch(r"\d{1,6}(\.\d*)?", timeout) or not float(timeout):
        return "luigi.cfg: [notify] timeout must be a number of seconds, above 0."
    return ""


def settings_from(section: dict[str, Any]) -> Settings:
    when, timeout = (_COMMENT.sub("", str(section.get(name, ""))).strip("\"' ").lower() for name in ("when", "timeout"))
    when, timeout = when or Settings.when, timeout or str(Settings.timeout)
    listed = section.get("urls", "")
    text = _COMMENT.sub("", listed) if isinstance(listed, str) else " ".join(listed)
    variables = (VARIABLE, *(name for name in _REFERENCE.findall(text) if name not in _NO_SECRETS))
    text = _REFERENCE.sub(lambda found: os.environ.get(found[1], found[0]), text)
    # A space or comma separates two URLs only before a scheme: both also occur inside one.
    pieces = re.split(r"""\n|[\s,]+(?=["']?[\w+]+://)""", f"{text}\n{os.environ.get(VARIABLE, '')}")
    urls = dict.fromkeys(filter(None, (piece.strip(" \t\r,\"'") for piece in pieces)))
    if mistake := _mistake(section, when, timeout):
        return Settings(tuple(urls), variables=variables, mistake=mistake)
    return Settings(tuple(urls), when, float(timeout), variables)


def compose(report: RunReport, command: str, folder: str, private: Collection[str] = ()) -> Message:
    asked = masked_urls(", ".join(key.removesuffix("()") for key in report.requested[:3]))
    title = f"greenpipe: {asked[:120]} {'finished' if report.succeeded else 'FAILED'} in {os.path.basename(folder)}"
    lines = []
    for key, cause in list(report.failures.items())[:_CAUSES_LISTED]:
        cause = fit_to_share(cause, private)
        short = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:200]} ... {cause[200 - _LONGEST_CAUSE :]}"
        lines.append(short if key == "run" else f"{masked_urls(key)[:200]}: {short}")
    if len(report.failures) > _CAUSES_LISTED:
        lines.append(f"and {len(report.failures) - _CAUSES_LISTED:,} more")
    if not report.succeeded and not lines:
        lines.append("It was stopped before all its tasks had run.")
    lines.append("")
    if report.seconds:
        lines.append(f"Ran {count(len(report.ran), 'task')} in {duration(report.seconds)}.")
    lines += [f"Command: {command}", f"Folder: {os.uname()[1]}:{folder}"]
    # Last, because chat services cut a long message short.
    for log in list(report.logs.values())[:1]:
        if tail := log_tail(log):
            lines += ["", f"The end of {log}:", fit_to_share(tail, private)[-2000:]]
    title, body = (printable(text).encode(errors="replace").decode() for text in (title, "\n".join(lines).strip()))
    return Message(" ".join(title.split()), body, "success" if report.succeeded else "failure")


@contextlib.contextmanager
def _no_logging() -> Iterator[None]:
    """apprise and urllib3 log URLs, to whichever handlers the user has set up."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


def _warn(number: int, url: str, problem: str) -> None:
    scheme = re.match(r"[A-Za-z0-9+]{2,20}://", url)
    with contextlib.suppress(OSError):
        print(f"Notification URL {number}{f' ({scheme[0]}...)' if scheme else ''} {problem}.", file=sys.stderr)


def usable_urls(settings: Settings) -> dict[int, str]:
    """Return the URLs that apprise understands, by number. Warn of the others."""
    if not settings.urls or settings.when == "never":
        return {}
    import apprise

    found = {}
    for number, url in enumerate(settings.urls, 1):
        if unset := _REFERENCE.search(url):
            _warn(number, url, f"needs the variable {unset[1]}, which is not set")
            continue
        with _no_logging(), contextlib.suppress(Exception):
            if apprise.Apprise().add(url):
                found[number] = url
        if number not in found:
            _warn(number, url, "is not one that apprise understands")
    return found


def send(urls: dict[int, str], timeout: float, message: Message) -> None:
    """This never raises, and takes no longer than the timeout."""
    if not urls:
        return
    given = json.dumps({"urls": urls, **asdict(message)}).encode()
    delivered, problem = b"", "could not be reached, or refused it"
    try:
        sender = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "notify_process.py")]
        delivered = subprocess.run(sender, input=given, capture_output=True, timeout=timeout).stdout
    except subprocess.TimeoutExpired as late:
        delivered, problem = late.stdout or b"", "refused it, or did not answer in time"
    except OSError as error:
        problem = f"was not tried ({error.strerror})"
    for number, url in urls.items():
        if b"%d" % number not in delivered.split():
            _warn(number, url, f"{problem}, so no message was sent there")
