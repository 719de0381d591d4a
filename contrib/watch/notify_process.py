"""Delivers one message, in a process of its own: apprise's threads would keep a run from ending while a server hangs.

Reads the message as JSON, and prints the number of each URL that has taken it.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import apprise

_VERBATIM = ("mailto", "json", "xml", "form")
_HARMLESS_IN_CHAT = str.maketrans({">": "›", "@": "@\u200b"})
"""A chat service would take <!channel> or @everyone in a task's error as a call to people, and <url|text> as a link."""


def _deliver(number: str, url: str, message: dict[str, str]) -> None:
    service = apprise.Apprise(url, asset=apprise.AppriseAsset(app_id="greenpipe", async_mode=False))
    changes = {} if url.lower().startswith(_VERBATIM) else _HARMLESS_IN_CHAT
    title, body = (message[part].translate(changes) for part in ("title", "body"))
    if service.notify(body=body, title=title, notify_type=message["kind"], body_format="text"):
        os.write(sys.stdout.fileno(), f"{number}\n".encode())


if __name__ == "__main__":
    given = json.load(sys.stdin)
    with ThreadPoolExecutor(len(given["urls"])) as pool:
        for numbered in given["urls"].items():
            pool.submit(_deliver, numbered[0], numbered[1], given)
