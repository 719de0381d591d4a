"""The addresses that the scheduler answers, besides Luigi's own."""

import asyncio
import time
from typing import Any

import luigi.scheduler
import tornado.web
from tornado.httputil import HTTPHeaders

from contrib.engine.scheduler import projects
from contrib.engine.state.run_history import encode
from contrib.errors import UserError
from contrib.watch import page
from contrib.watch.server import luigi_page
from contrib.watch.server.project_view import ProjectView


class Views:
    def __init__(self) -> None:
        self._views: dict[str, ProjectView] = {}

    def of(self, project: projects.Project) -> ProjectView:
        view = self._views.get(project.id)
        if view is None or view.project.logs != project.logs:
            view = self._views[project.id] = ProjectView(project)
        view.project = project
        return view

    def find(self, identity: str) -> ProjectView:
        if project := projects.find(identity):
            return self.of(project)
        raise UserError("This project is no longer there.")

    def close(self) -> None:
        for view in self._views.values():
            view.checker.close()


class SafetyHeaders(tornado.web.OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers["Referrer-Policy"] = "no-referrer"  # the address holds the token
        headers["X-Content-Type-Options"] = "nosniff"
        headers["X-Frame-Options"] = "DENY"
        headers.setdefault("Content-Security-Policy", "frame-ancestors 'none'")
        return status_code, headers, chunk


class _Fixed(tornado.web.RequestHandler):
    def initialize(self, content: str | bytes, kind: str, policy: str = "") -> None:
        self._content = content
        self.set_header("Content-Type", f"{kind}; charset=utf-8")
        if policy:
            self.set_header("Content-Security-Policy", policy)

    def get(self) -> None:
        self.write(self._content)


class _Data(tornado.web.RequestHandler):
    """The answers are made in threads, so that a slow file system does not hold up Luigi's workers."""

    def initialize(self, views: Views, scheduler: luigi.scheduler.Scheduler) -> None:
        self._views, self._scheduler = views, scheduler
        self.set_header("Content-Type", "application/json")
        self.set_header("Cache-Control", "no-store")

    def compute_etag(self) -> None:
        return None

    async def get(self, identity: str = "", part: str = "") -> None:
        await self._answer(self._read, identity, part)

    async def post(self, identity: str, part: str) -> None:
        if part not in ("pause", "resume", "stop"):
            raise tornado.web.HTTPError(404)
        await self._answer(self._control, identity, part)

    async def _answer(self, make: Any, identity: str, part: str) -> None:
        try:
            self.write(await asyncio.to_thread(make, identity, part))
        except UserError as error:
            self.set_status(404)
            self.write(encode({"error": str(error)}))

    def _control(self, identity: str, action: str) -> bytes:
        self._views.find(identity).control(self.get_argument("run"), action)
        return b"{}"

    def _read(self, identity: str, part: str) -> bytes:
        common = {"now": time.time(), "paused": self._scheduler.is_paused()["paused"]}
        if not identity:
            return encode(common | {"projects": [self._views.of(one).summary() for one in projects.listed()]})
        view = self._views.find(identity)
        if part in ("overview", "table") and view.checker.last:
            return bytes(getattr(view.checker.last, part))
        if part == "task":
            return encode(view.task(self.get_argument("key", strip=False)))
        if part == "ended":
            return encode(view.ended_since_check())
        if part != "news":
            raise tornado.web.HTTPError(404)
        wants = self.get_argument("wants", "").split(",")
        news = view.news(
            self.get_argument("run", ""),
            wants_verdicts="verdicts" in wants,
            wants_history="history" in wants,
            at_once="check" in wants,
        )
        return encode(common | news)


def routes(views: Views, scheduler: luigi.scheduler.Scheduler) -> list[Any]:
    data = {"views": views, "scheduler": scheduler}
    index = {"content": luigi_page.index(), "kind": "text/html", "policy": luigi_page.policy()}
    return [
        ("/", _Fixed, {"content": page.html(), "kind": "text/html"}),
        ("/data/projects", _Data, data),
        ("/data/([0-9a-f]+)/([a-z]+)", _Data, data),
        (f"/{luigi_page.INDEX}", _Fixed, index),
        (f"/{luigi_page.THEME}", _Fixed, {"content": luigi_page.theme(), "kind": "text/css"}),
    ]
