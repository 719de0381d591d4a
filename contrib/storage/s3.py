"""s3://bucket/key. The driver makes an upload appear: it completes a multipart one, or puts a small file itself."""

import base64
import contextlib
import datetime
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import aiobotocore.session
import aiohttp
import botocore.exceptions as faults
import botocore.handlers
import botocore.utils
import s3fs

from contrib.engine.state import stamps
from contrib.errors import UserError
from contrib.storage import listing, servers, urls
from contrib.storage.settings import storage
from contrib.storage.store import UNFINISHED, Changed, Entry, Handle, Hidden, Range, ServerError, Store, folder_entry

_PART = 16 << 20
_MOST_PARTS = 10_000
_SMALL_FILE, _SMALL_FILES = 64 << 10, 4 << 20
"""Small files go to the driver with the task's outcome, because a multipart upload takes four requests."""
_BAD_LOGIN = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId"}
_PASSING = {"RequestTimeout", "SlowDown", "XAmzContentSHA256Mismatch", "BadDigest", "IncompleteBody"}
_NETWORK = (
    *(faults.ConnectionError, faults.HTTPClientError, faults.IncompleteReadError, aiohttp.ClientError),
    *(ConnectionError, TimeoutError, *s3fs.core.S3_RETRYABLE_ERRORS),
)


def _timestamp(text: Any) -> datetime.datetime:
    """botocore's own parser takes half the time of a listing."""
    try:
        return datetime.datetime.fromisoformat(text)
    except (ValueError, TypeError):
        parsed: datetime.datetime = botocore.utils.parse_timestamp(text)
        return parsed


def _answer(error: BaseException) -> tuple[int, str, str]:
    """Return the status, code and message of the server's answer, which s3fs keeps as its error's cause."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None) or {}
    details, status = response.get("Error", {}), response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, details.get("Code", ""), (details.get("Message") or "").rstrip(".")


def _key(url: str) -> str:
    return urls.split(url)[1][1:]


def _entry(url: str, size: int, described: dict[str, Any]) -> Entry:
    # Only a listing gives fractions of a second, and the answer to an upload gives no time.
    modified = int(described["LastModified"].timestamp()) if "LastModified" in described else 0
    return Entry(url, size, "etag:" + described["ETag"].strip('"'), False, modified)


class S3Store(Store):
    parallel = 16
    is_flat = can_write = True

    def __init__(self) -> None:
        self._system: s3fs.S3FileSystem | None = None
        self._connecting = threading.Lock()
        self._anonymous = False

    @property
    def system(self) -> s3fs.S3FileSystem:
        with self._connecting:
            if self._system is None:
                self._system = self._connect()
                if self._system.s3._request_signer._credentials is None:  # a public bucket needs none
                    self._anonymous = True
                    self._system = self._connect()
            return self._system

    def _connect(self) -> s3fs.S3FileSystem:
        session = aiobotocore.session.AioSession()
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_timestamp)
        # aiohttp would wait with no time limit for "100 Continue", which a stalled server or an old proxy never sends.
        session.unregister("before-call.s3", botocore.handlers.add_expect_header)
        seconds = storage().timeout
        options: dict[str, Any] = {
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": 32,
            "read_timeout": seconds,
        }
        options["connect_timeout"] = min(seconds, 15)
        # Ceph and other servers refuse the checksums that botocore adds by default. The signature covers the body.
        for name in ("request_checksum_calculation", "response_checksum_validation"):
            options[name] = os.environ.get(f"AWS_{name.upper()}", "when_required").lower()
        system = s3fs.S3FileSystem(
            anon=self._anonymous,
            session=session,
            config_kwargs=options,
            use_listings_cache=False,
            skip_instance_cache=True,
        )
        system.retries = 1
        return system

    def _call(self, method: str, **arguments: Any) -> Any:
        return self.system.call_s3(method, Bucket=self.server.removeprefix("s3://"), **arguments)

    def _retried(self, method: str, url: str, **arguments: Any) -> Any:
        """Make one request of many. If it fails, only that one is made again."""
        return servers.call(url, lambda _: self._call(method, Key=_key(url), **arguments))

    def explain(self, error: Exception, url: str) -> Exception | None:
        status, code, message = _answer(error)
        if code in _BAD_LOGIN:
            advice = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            return ServerError(f"{self.server}: the login was refused ({code}). {advice}")
        if status == 403 and self._anonymous:
            advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            return UserError(f"{self.server} is not public, and no credentials were found. {advice}")
        if code == "NoSuchBucket":
            return ServerError(f"{self.server}: there is no such bucket at {self.system.s3.meta.endpoint_url}.")
        if status == 412:
            return Changed.at(url)
        if status == 404 and code != "NoSuchUpload":
            return FileNotFoundError()
        if isinstance(error, faults.SSLError):
            return ServerError(f"{self.server}: {error}. AWS_CA_BUNDLE names the authorities to trust.")
        if code in _PASSING or status == 429 or (status >= 500 and status != 507) or isinstance(error, _NETWORK):
            return None
        if status:
            return UserError(f"{url}: {message or 'the server refused'} ({code}).")
        if isinstance(cause := error.__cause__ or error, faults.BotoCoreError):
            return ServerError(f"{self.server}: {' '.join(str(cause).split()[:30])}")
        return error

    def stat(self, url: str) -> Entry | None:
        key = _key(url)
        refusal = None
        try:
            if key:
                head = self._call("head_object", Key=key)
                return _entry(url, head["ContentLength"], head)
        except OSError as error:
            if _answer(error)[0] not in (400, 403, 404):
                raise
            refusal = error
        # This finds a folder. It also tells why HEAD failed, whose answer has no body.
        try:
            listed = self._call("list_objects_v2", Prefix=key and key + "/", MaxKeys=1)
        except OSError as error:
            if not key or self._anonymous or _answer(error)[1] != "AccessDenied":
                raise
            raise Hidden(
                f"{url} does not exist, or you may not read it (AccessDenied). "
                "The server does not tell which to a user who lacks the right s3:ListBucket."
            ) from None
        if listed.get("Contents") or not key:
            return folder_entry(url)
        if refusal and _answer(refusal)[0] != 404:
            raise refusal
        return None

    def check_upload(self, url: str) -> None:
        upload = self._call("create_multipart_upload", Key=_key(url))["UploadId"]
        with contextlib.suppress(OSError):  # aborting needs a separate permission
            self._call("abort_multipart_upload", Key=_key(url), UploadId=upload)

    def _list(self, prefix: str, token: str, **options: str) -> tuple[list[Entry], str]:
        options |= {"ContinuationToken": token} if token else {}
        answer = self._call("list_objects_v2", Prefix=_key(prefix), **options)
        objects = [item for item in answer.get("Contents", ()) if not item["Key"].endswith("/")]
        entries = [_entry(f"{self.server}/{item['Key']}", item["Size"], item) for item in objects]
        entries += [folder_entry(f"{self.server}/{item['Prefix'][:-1]}") for item in answer.get("CommonPrefixes", ())]
        return entries, answer.get("NextContinuationToken", "")

    def page(self, prefix: str, token: str) -> tuple[list[Entry], str]:
        return self._list(prefix, token)

    def children(self, url: str) -> Iterator[Entry]:
        token = None
        while token != "":
            entries, token = self._list(url + "/", token or "", Delimiter="/")
            yield from entries

    def get(self, url: str, **conditions: str) -> tuple[dict[str, Any], bytes]:
        async def body() -> tuple[dict[str, Any], bytes]:
            answer = await system._call_s3("get_object", Bucket=bucket, Key=_key(url), **conditions)
            with contextlib.closing(answer["Body"]) as stream:
                return answer, await stream.read()

        system, bucket = self.system, self.server.removeprefix("s3://")
        got: tuple[dict[str, Any], bytes] = s3fs.core.sync(system.loop, body)
        return got

    def read_whole(self, url: str) -> bytes:
        return self.get(url)[1]

    def read_start(self, url: str, length: int) -> tuple[Entry, bytes] | None:
        try:
            answer, data = self.get(url, Range=f"bytes=0-{length - 1}") if _key(url) else ({}, b"")
        except OSError as error:
            if _answer(error)[0] in (403, 404, 416):  # perhaps a folder, or an empty file
                return None
            raise
        size = answer.get("ContentRange", "").rpartition("/")[2]
        return (_entry(url, int(size), answer), data) if size.isdigit() else None

    def handle(self, entry: Entry) -> Handle:
        return _Object(self, entry)

    def send(self, path: str, url: str, tag: str) -> Any:
        if not _key(url):
            raise UserError(f"{url}: an output cannot be a whole bucket. Name a file or folder in it.")
        files = list(stamps.walk(path)) if os.path.isdir(path) else [(path, os.stat(path))]
        if not files:
            raise UserError(f"{url} would be an empty folder, which S3 cannot hold.")
        sent, large, room = {}, {}, _SMALL_FILES
        for file, status in files:
            if status.st_size <= min(room, _SMALL_FILE):
                room -= status.st_size
                with open(file, "rb") as stream:
                    sent[file[len(path) :]] = {"data": base64.b64encode(stream.read()).decode(), "size": status.st_size}
            else:
                large[file[len(path) :]] = status.st_size
        begun = servers.several_at_once(lambda name: self._send_parts(path + name, url + name, large[name]), large, 4)
        return sent | dict(zip(large, begun, strict=True))

    def _send_parts(self, path: str, url: str, size: int) -> dict[str, Any]:
        with contextlib.suppress(OSError):  # not everyone who may upload may list uploads
            self._abort(_key(url), beneath=False)
        upload = self._retried("create_multipart_upload", url)["UploadId"]
        length = max(_PART, -(-size // _MOST_PARTS))

        def send_part(index: int) -> dict[str, Any]:
            with open(path, "rb") as file:
                file.seek(index * length)
                answer = self._retried(
                    "upload_part", url, UploadId=upload, PartNumber=index + 1, Body=file.read(length)
                )
            return {"PartNumber": index + 1, "ETag": answer["ETag"]}

        parts = list(servers.several_at_once(send_part, range(-(-size // length) or 1), 4))
        return {"upload": upload, "parts": parts, "size": size}

    def commit(self, url: str, tag: str, sent: Any) -> Entry | None:
        if "" in sent:
            return self._complete(url, sent[""])
        new = {url + name: file for name, file in sent.items()}
        with self._replacing(url, new) as old:
            self._each(lambda file: self._complete(file, new[file]), new)
            self._delete(old - new.keys())
        return folder_entry(url)

    def _complete(self, url: str, sent: dict[str, Any]) -> Entry:
        if "data" in sent:
            answer = self._retried("put_object", url, Body=base64.b64decode(sent["data"]))
        else:
            parts = {"Parts": sent["parts"]}
            answer = self._retried("complete_multipart_upload", url, UploadId=sent["upload"], MultipartUpload=parts)
        return _entry(url, sent["size"], answer)

    @contextlib.contextmanager
    def _replacing(self, url: str, new: Iterable[str]) -> Iterator[set[str]]:
        """Give a folder's files. Until the block has succeeded, it and each folder in it are marked as unfinished."""
        old, markers = {entry.location for entry in listing.starting_with(url + "/")}, set()
        for name in (*old, *new):
            while len(name := name.rpartition("/")[0]) > len(url):
                markers.add(name + UNFINISHED)
        self._delete([url])  # a file of the folder's name would hide it
        self._retried("put_object", url + UNFINISHED)
        self._each(lambda marker: self._retried("put_object", marker), markers)
        yield {name for name in old if not name.endswith(UNFINISHED)}
        self._delete(markers)
        self._delete([url + UNFINISHED])

    def discard(self, url: str, tag: str) -> None:
        self._abort(_key(url), beneath=True)

    def _abort(self, key: str, *, beneath: bool) -> None:
        for upload in self._call("list_multipart_uploads", Prefix=key).get("Uploads", ()):
            if upload["Key"] == key or (beneath and upload["Key"].startswith(key + "/")):
                self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])

    def remove(self, url: str) -> None:
        entry = self.stat(url)
        if entry and entry.is_folder:
            with self._replacing(url, ()) as old:
                self._delete(old)
        elif entry:
            self._delete([url])

    def erase(self, url: str) -> None:
        key = _key(url)
        self._abort(key, beneath=True)
        self.remove(url)
        versions = []
        markers: dict[str, str] = {}
        while True:
            answer = self._call("list_object_versions", Prefix=key, **markers)
            versions += [*answer.get("Versions", ()), *answer.get("DeleteMarkers", ())]
            if not answer.get("IsTruncated"):
                break
            markers = {"KeyMarker": answer["NextKeyMarker"], "VersionIdMarker": answer.get("NextVersionIdMarker", "")}
        for version in versions:
            if version["Key"] == key or version["Key"].startswith(key + "/"):
                self._retried("delete_object", f"{self.server}/{version['Key']}", VersionId=version["VersionId"])

    def _delete(self, files: Collection[str]) -> None:
        self._each(lambda url: self._retried("delete_object", url), files)

    def _each(self, request: Callable[[str], object], files: Collection[str]) -> None:
        list(servers.several_at_once(request, files, self.parallel))


class _Object(Handle):
    def __init__(self, store: S3Store, entry: Entry) -> None:
        self._store, self._entry = store, entry

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        def get(span: Range) -> bytes:
            return self._store.get(self._entry.location, Range=f"bytes={span[0]}-{span[1] - 1}", IfMatch=tag)[1]

        tag = '"{}"'.format(self._entry.stamp.removeprefix("etag:"))
        return list(servers.several_at_once(get, ranges, self._store.parallel))
