"""Asking a registry which image a tag stands for. Apptainer cannot be asked, and the driver may have no engine."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, NamedTuple

from contrib.errors import UserError

_HUB = "docker.io"
_SECONDS = 10
_MOST_BYTES = 4 << 20
_DIGEST = r"sha256:[0-9a-f]{64}"
_NAME = re.compile(
    r"(?:(localhost|[^\W_][\w-]*(?:\.[\w-]+)+|[^\W_][\w.-]*:\d+)/)?([a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    rf"(?::(\w[\w.-]{{0,127}}))?(?:@({_DIGEST}))?",
    re.ASCII,
).fullmatch
_MANIFESTS = (
    *("application/vnd.oci.image.index.v1+json", "application/vnd.docker.distribution.manifest.list.v2+json"),
    *("application/vnd.oci.image.manifest.v1+json", "application/vnd.docker.distribution.manifest.v2+json"),
)


class Unanswered(Exception):
    """Why the registry gave no digest."""


class Reference(NamedTuple):
    host: str
    repository: str
    tag: str
    digest: str

    def at(self, digest: str) -> str:
        return f"{self.host}/{self.repository}@{digest}"


def parse(image: str) -> Reference:
    match = _NAME(image.partition("://")[2])
    if not match:
        raise UserError(f"{image} is not the name of an image. Write docker://HOST/NAME:TAG, with NAME in lower case.")
    host, repository = _HUB if match[1] in (None, f"index.{_HUB}") else match[1], match[2]
    official = host == _HUB and "/" not in repository
    return Reference(host, f"library/{repository}" if official else repository, match[3] or "latest", match[4] or "")


def _saved_login(host: str) -> str:
    """Return the header for the login that `podman login`, `apptainer registry login` or `docker login` has saved."""
    get = os.environ.get
    files = [get("REGISTRY_AUTH_FILE", ""), f"{get('XDG_RUNTIME_DIR', '/run')}/containers/auth.json"]
    files += ["~/.config/containers/auth.json", "~/.apptainer/docker-config.json", "~/.singularity/docker-config.json"]
    for path in [*files, f"{get('DOCKER_CONFIG', '~/.docker')}/config.json"]:
        with contextlib.suppress(OSError, ValueError, KeyError), open(os.path.expanduser(path)) as file:
            for address, login in json.load(file)["auths"].items():
                if address.rpartition("://")[2].partition("/")[0] in (host, f"index.{host}"):
                    return f"Basic {login['auth']}"
    return ""


def _request(url: str, method: str, authorization: str) -> tuple[Any, bytes]:
    request = urllib.request.Request(url, headers={"Accept": ", ".join([*_MANIFESTS, "*/*;q=0.1"])}, method=method)
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    with urllib.request.urlopen(request, timeout=_SECONDS) as response:
        return response.headers, response.read(_MOST_BYTES)


def _answer_to(challenge: str, reference: Reference, url: str) -> str:
    login, asked = _saved_login(reference.host), dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not challenge.lower().startswith("bearer"):
        return login
    if not asked["realm"].startswith(("https:", url.partition("/")[0])):
        raise Unanswered("its login page is not HTTPS")
    query = {"service": asked.get("service", ""), "scope": f"repository:{reference.repository}:pull"}
    granted = json.loads(_request(f"{asked['realm']}?{urllib.parse.urlencode(query)}", "GET", login)[1])
    return f"Bearer {granted.get('token') or granted['access_token']}"


def _ask(scheme: str, reference: Reference) -> str:
    host = f"registry-1.{_HUB}" if reference.host == _HUB else reference.host
    url, authorization = f"{scheme}://{host}/v2/{reference.repository}/manifests/{reference.tag}", ""
    try:
        headers = _request(url, "HEAD", "")[0]  # unlike GET, this counts against no limit on pulls
    except urllib.error.HTTPError as error:
        if error.code != 401:
            raise
        authorization = _answer_to(error.headers.get("WWW-Authenticate", ""), reference, url)
        headers = _request(url, "HEAD", authorization)[0]
    if re.fullmatch(_DIGEST, digest := headers.get("Docker-Content-Digest", "")):
        return str(digest)
    return "sha256:" + hashlib.sha256(_request(url, "GET", authorization)[1]).hexdigest()


def digest_now(reference: Reference) -> str:
    if reference.host == "localhost":
        raise Unanswered("it is in no registry")  # Podman's name for an image built here
    cause: object = ""
    # As with Docker, a registry on this very machine may do without TLS.
    for scheme in ("https", "http") if re.fullmatch(r"(localhost|127[\d.]+)(:\d+)?", reference.host) else ("https",):
        try:
            return _ask(scheme, reference)
        except urllib.error.HTTPError as error:
            meaning = {401: "wants a login for it", 403: "refuses it", 404: "has no such image or tag"}
            raise Unanswered(f"{reference.host} {meaning.get(error.code, f'answered {error.code}')}") from None
        except (OSError, ValueError, KeyError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
    raise Unanswered(f"{reference.host} cannot be reached ({cause})")
