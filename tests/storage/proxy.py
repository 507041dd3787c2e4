"""Stands between a client and a store on loopback: counts requests, delays them and fails them."""

import os
import socket
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

_CODES = {400: "ExpiredToken", 403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}
_OWN_HEADERS = ("connection", "content-length", "transfer-encoding", "expect")


@dataclass
class Request:
    kind: str
    """The method, or LIST or COPY."""
    path: str
    query: str
    sent: int = 0
    token: str | None = None

    @property
    def changes(self):
        return self.kind not in ("GET", "HEAD", "LIST")


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_port

    def server_bind(self):
        # HTTPServer's own would look up the host's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up, and are killed."""


class Proxy(LoopbackServer):
    """`fault(request)` gives None; an HTTP status; "cut", to stop halfway through the answer;
    "lost", to do what was asked and give no answer; or "silent", to wait until the client goes."""

    def __init__(self, store_port):
        super().__init__(_Handler)
        self.store_port = store_port
        self.delay, self.fault = 0.0, lambda request: None
        self.requests, self.under_way, self.most_at_once = [], 0, 0
        self.keys_a_page = 1000
        self.may_list = True
        """Without s3:ListBucket, S3 refuses listings, and requests for what is not there."""
        self.remembered = None
        """If a dict, a read that has been made before is answered without the store."""
        self.lock = threading.Lock()
        self.bodies = tempfile.TemporaryFile()  # noqa: SIM115

    def __exit__(self, *_):
        super().__exit__()
        self.bodies.close()

    def set_aside(self, content):
        """Gives its place in a file, from which the kernel sends it with no copy."""
        with self.lock:
            start = self.bodies.tell()
            self.bodies.write(content)
            self.bodies.flush()
        return range(start, start + len(content))

    def taken(self):
        """The requests since the last call."""
        taken, self.requests, self.most_at_once = self.requests, [], 0
        return taken


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        proxy, body = self.server, self._body()
        path, _, query = self.path.partition("?")
        kind = "COPY" if "x-amz-copy-source" in self.headers else self.command
        request = Request("LIST" if "list-type" in query else kind, unquote(path), query)
        request.token = self.headers["x-amz-security-token"]
        with proxy.lock:
            proxy.requests.append(request)
            proxy.under_way += 1
            proxy.most_at_once = max(proxy.most_at_once, proxy.under_way)
        try:
            fault = proxy.fault(request)
            if fault == "silent":
                self.rfile.read()
                raise ConnectionError("the client has gone")
            time.sleep(proxy.delay)
            answer = _refusal(fault) if fault in _CODES else self._answer(request, body)
            if not proxy.may_list and (request.kind == "LIST" or answer[0] == 404):
                answer = _refusal(fault if fault in _CODES else 403)
        finally:
            with proxy.lock:
                proxy.under_way -= 1
        if fault != "lost":
            self._send(request, *answer, half=fault == "cut")
        if fault in ("cut", "lost"):
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            length = int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(length)) < length:
                raise ConnectionError("the client has gone")
            return body
        chunks = []
        while length := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(length))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, request, body):
        remembered = self.server.remembered
        if remembered is None or request.changes:
            return self._from_the_store(body)
        key = self.command, self.path, self.headers["Range"]
        if key not in remembered:
            *head, content = self._from_the_store(body)
            remembered[key] = *head, self.server.set_aside(content)
        return remembered[key]

    def _from_the_store(self, body):
        store = HTTPConnection("127.0.0.1", self.server.store_port)
        try:
            path = self.path.replace("max-keys=1000", f"max-keys={self.server.keys_a_page}")
            store.request(self.command, path, body, dict(_passed_on(self.headers.items())))
            answer = store.getresponse()
            content = answer.read()
            length = (
                answer.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
            )
            return answer.status, _passed_on(answer.getheaders()), length, content
        finally:
            store.close()

    def _send(self, request, status, headers, length, content, *, half):
        content = b"" if self.command == "HEAD" else content
        request.sent = len(content)
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", length)]:
            self.send_header(name, value)
        self.end_headers()
        content = content[: len(content) // 2] if half else content
        if not isinstance(content, range):
            self.wfile.write(content)
            return
        ends = self.connection.fileno(), self.server.bodies.fileno()
        while content:
            content = content[os.sendfile(*ends, content.start, len(content)) :]


def _passed_on(headers):
    return [(name, value) for name, value in headers if name.lower() not in _OWN_HEADERS]


def _refusal(status):
    content = f"<Error><Code>{_CODES[status]}</Code><Message>injected</Message></Error>".encode()
    return status, [("Content-Type", "application/xml")], len(content), content
