"""Cloud Storage's JSON API on loopback, for one flat bucket, as roles/storage.objectAdmin sees it.

The `bucket` fixture points this process and its children at it. Outside pytest, use
`with FakeBucket() as bucket`, and add `bucket.environment` to a subprocess's.
"""

import base64
import hashlib
import http.server
import itertools
import json
import re
import socketserver
import threading
import urllib.parse

import fsspec.config
import pytest

from blade_tpu.storage import bucket_client

NAME = "fake-bucket"
_PAGE = 5  # Small, so that listings have several pages.
_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/(.+))?")
_MESSAGES = {403: "The caller does not have permission.", 404: "Not Found", 412: "Not met"}


class FakeBucket:
    """A server that runs in a thread.

    Attributes:
        objects: Each object's content, by name.
        fault: Gets a request's method and object name. It returns a status to fail with, or None.
        fault_after: The same, but the request takes effect and only its answer is lost.
        log: The method, name and status of each request.
    """

    url = f"gs://{NAME}"

    def __init__(self):
        self.objects, self.log = {}, []
        self.fault = self.fault_after = lambda method, name: None
        self._generations, self._clock, self._lock = {}, itertools.count(2), threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.bucket = self
        endpoint = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.client_options = {"token": "anon", "endpoint_url": endpoint}
        self.environment = {
            "STORAGE_EMULATOR_HOST": endpoint,
            "FSSPEC_GCS": json.dumps(self.client_options),  # No search for credentials,
            "NO_GCE_CHECK": "true",  # no probe of the metadata server by gcsfs's telemetry,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # and no gRPC.
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def fail_with(self, status):
        """Every request fails from now on, until `status` is None."""
        self.fault = lambda method, name: status

    def put(self, name, content):
        with self._lock:
            self.objects[name], self._generations[name] = content, next(self._clock)

    def answer(self, method, target, body):
        url = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(url.query))
        bucket, of_objects, name = _ROUTE.fullmatch(url.path).groups("")
        name = urllib.parse.unquote(name)
        if method == "POST":
            name, body = _upload(body)
        status, answer = self.fault(method, name), None
        if not status and bucket != NAME:
            status = 404
        if not status and not of_objects:
            status = 403  # The bucket's own metadata.
        if not status:
            with self._lock:
                status, answer = self._perform(method, name, query, body)
            status = self.fault_after(method, name) or status
        self.log.append((method, name, status))
        if status >= 400:
            answer = {"error": {"code": status, "message": _MESSAGES.get(status, "Try later")}}
        return status, answer if isinstance(answer, bytes) else json.dumps(answer).encode()

    def _perform(self, method, name, query, body):
        if not name:
            return 200, self._listing(query)
        if method == "POST":
            if int(query.get("ifGenerationMatch", self._generation(name))) != self._generation(
                name
            ):
                return 412, None
            self.put(name, body)
        elif name not in self.objects:
            return 404, None
        elif method == "DELETE":
            del self.objects[name]
            return 204, b""
        return 200, self.objects[name] if query.get("alt") == "media" else self._resource(name)

    def _generation(self, name):
        return self._generations.get(name, 1) if name in self.objects else 0

    def _resource(self, name):
        return {
            "name": name,
            "size": str(len(self.objects[name])),
            "generation": str(self._generation(name)),
            "md5Hash": base64.b64encode(hashlib.md5(self.objects[name]).digest()).decode(),
        }

    def _listing(self, query):
        prefix, is_folder = query.get("prefix", ""), {}
        for name in list(self.objects):
            if name.startswith(prefix):
                head, slash, _ = name.removeprefix(prefix).partition("/")
                folded = bool(slash and query.get("delimiter"))
                is_folder[f"{prefix}{head}/" if folded else name] = folded
        names = sorted(name for name in is_folder if name > query.get("pageToken", ""))
        page = names[:_PAGE]
        return {
            "kind": "storage#objects",
            "prefixes": [name for name in page if is_folder[name]],
            "items": [self._resource(name) for name in page if not is_folder[name]],
        } | ({"nextPageToken": page[-1]} if names[_PAGE:] else {})


def _upload(body):
    """The name and content in a multipart upload."""
    boundary = body.partition(b"\n")[0]
    metadata, content = (p.partition(b"\n\n")[2][:-1] for p in body.split(boundary)[1:3])
    return json.loads(metadata)["name"], content


class _Server(socketserver.ThreadingTCPServer):
    """HTTPServer would look its own name up."""

    daemon_threads = True


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:  # The client was killed.
            return
        status, answer = self.server.bucket.answer(self.command, self.path, body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    """An empty bucket. In this process, leases and retries run on a quick clock."""
    with FakeBucket() as fake:
        for name, value in fake.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "gcs", fake.client_options)
        bucket_client._client.cache_clear()  # The new one stays on loopback, even after the test.
        monkeypatch.setattr("blade_tpu.storage.lease.RENEWAL_SECONDS", 0.5)
        monkeypatch.setattr("blade_tpu.storage.bucket.LONGEST_PAUSE_SECONDS", 0.05)
        yield fake
