"""Every request passes here first. Without the token, nothing can be read or changed.

A browser carries the token as the first part of each path, and never in a cookie: cookies are sent to every port of a
host, so also to other users' servers. A program carries it as the password of HTTP's basic scheme.
"""

import base64
import contextlib
import hmac
import urllib.parse
from typing import Any

import tornado.routing
import tornado.web
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest

_OWN_NAMES = ("localhost", "127.0.0.1", "[::1]")
_NO_TOKEN = "This scheduler needs its token, which changes at each start. `greenpipe scheduler status` prints the link."


@tornado.web.stream_request_body
class _Refusal(tornado.web.RequestHandler):
    """It answers before the body has been read, so a stranger cannot fill the scheduler's memory."""

    def initialize(self, reason: str) -> None:
        self._reason_given = reason

    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(self._reason_given + "\n")

    def data_received(self, chunk: bytes) -> None:
        pass


class Gate(tornado.routing.Router):
    def __init__(self, token: str, inside: tornado.routing.Router) -> None:
        self._token, self._inside = token, inside
        # It logs nothing: a path may hold a token, and a stranger could fill the disk.
        self._outside = tornado.web.Application(log_function=lambda handler: None)

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> HTTPMessageDelegate | None:
        if reason := _foreign(request):
            return self._outside.get_handler_delegate(request, _Refusal, {"reason": reason})
        first, slash, rest = request.path.removeprefix("/").partition("/")
        if self._is_token(first) and slash:
            request.path = f"/{rest}"
        elif self._is_token(first):
            return self._outside.get_handler_delegate(request, tornado.web.RedirectHandler, {"url": f"/{first}/"})
        elif not self._is_token(_password(request)):
            return self._outside.get_handler_delegate(request, _Refusal, {"reason": _NO_TOKEN})
        request.uri = request.path
        return self._inside.find_handler(request, **kwargs)

    def _is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), self._token.encode())


def _foreign(request: HTTPServerRequest) -> str:
    """Say why a request seems to come from another site. The port is free, because a tunnel may use any."""
    if request.host_name not in _OWN_NAMES:  # another site's name has been pointed at this host
        return "This scheduler answers only to the names 127.0.0.1 and localhost."
    origin = request.headers.get("Origin")
    is_other_origin = origin is not None and urllib.parse.urlsplit(origin).netloc != request.host
    is_other_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    is_link_to_page = request.headers.get("Sec-Fetch-Dest") == "document" and "/api/" not in request.path
    if is_other_origin or (is_other_site and not is_link_to_page):
        return "This scheduler takes no requests from other sites."
    return ""


def _password(request: HTTPServerRequest) -> str:
    with contextlib.suppress(ValueError):
        encoded = request.headers.get("Authorization", "").removeprefix("Basic ")
        return base64.b64decode(encoded).decode().partition(":")[2]
    return ""
