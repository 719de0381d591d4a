import asyncio
import contextlib
import email
import email.policy
import http.server
import json
import os
import signal
import threading

import pytest
from support.project import wait_for

from contrib.engine.scheduler.client import SchedulerClient, own_address
from contrib.watch import luigid


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "état 100%"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GREENPIPE_NOTIFY_URLS", raising=False)
    yield
    if address := own_address():
        os.kill(address.pid, signal.SIGKILL)


class Scheduler:
    """The user's own luigid, asked as its page asks it."""

    def start(self):
        self.address = luigid.start(0, None)[0]

    def kill(self):
        os.kill(self.address.pid, signal.SIGKILL)
        os.waitpid(self.address.pid, 0)

    def call(self, method, **arguments):
        with contextlib.closing(SchedulerClient(self.address.url)) as central:
            return central.call(method, **arguments)

    def rows(self):
        return [{"id": identity, **row} for identity, row in self.call("task_list").items()]

    def states(self):
        return sorted(f"{row['display_name']} {row['status']}" for row in self.rows())

    def row(self, name, status):
        """Waits for it."""
        return wait_for(lambda: [r for r in self.rows() if (r["display_name"], r["status"]) == (name, status)])[0]


@pytest.fixture
def scheduler():
    made = Scheduler()
    made.start()
    return made


@pytest.fixture
def webhook():
    """Keeps what is posted to it. It refuses a path with "refuse" in it, and never answers one with "hang"."""
    done = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "hang" in self.path:
                done.wait()
                return
            if "refuse" not in self.path:
                server.messages.append({"path": self.path, **posted})
            self.send_response(403 if "refuse" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.place = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        done.set()
        server.shutdown()


@pytest.fixture
def mailbox():
    from aiosmtpd.smtp import SMTP

    class Mailbox:
        messages = []

        async def handle_DATA(self, server, session, envelope):
            self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    box, loop = Mailbox(), asyncio.new_event_loop()
    server = loop.run_until_complete(loop.create_server(lambda: SMTP(box, hostname="mail", loop=loop), "127.0.0.1", 0))
    box.url = f"mailto://127.0.0.1:{server.sockets[0].getsockname()[1]}?from=run@example.org&to=me@example.org"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield box
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.close()
