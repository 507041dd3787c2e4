"""A Hugging Face Hub and its CDN on loopback, as huggingface_hub and its docs describe them."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, quote, unquote

from tests.storage.proxy import LoopbackServer

REPOSITORY = "datasets/owner/name"
_API = re.compile(r"/api/(\w+)/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.*))?)?")
_RESOLVE = re.compile(r"/(.+?)/resolve/([^/]+)/(.+)")


@dataclass
class Request:
    kind: str
    """One of "api", "resolve" and "cdn"."""
    path: str
    token: str | None
    sent: int = 0


class Hub:
    """It has one dataset. `fault(request)` gives None, or a status and headers to answer with."""

    def __init__(self):
        self.commits, self.branches, self.requests = {}, {}, []
        self.fault = lambda request: None
        self.access, self.token = "public", "hf_hush-hush"
        self.entries_a_page, self.takes_ranges = 1000, True
        self.signature = 0
        """Links that were signed with another have expired."""
        self.servers = [LoopbackServer(_Handler), LoopbackServer(_Handler)]
        self.endpoint, self.cdn = (f"http://127.0.0.1:{each.port}" for each in self.servers)
        for server in self.servers:
            server.hub = self

    def __enter__(self):
        for server in self.servers:
            server.__enter__()
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.__exit__()

    def __truediv__(self, path):
        return f"hf://{REPOSITORY}/{path}"

    def push(self, files, branch="main"):
        """Gives the commit. A file whose content is None is deleted."""
        tree = self.commits.get(self.branches.get(branch), {}) | files
        commit = hashlib.sha1(f"{self.endpoint} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = {path: tree[path] for path in sorted(tree) if tree[path] is not None}
        self.branches[branch] = commit
        return commit

    def taken(self):
        """How many requests there were of each kind since the last call, and the files' bytes."""
        taken, self.requests = self.requests, []
        sent = sum(each.sent for each in taken if each.kind != "api")
        return Counter(each.kind for each in taken), sent


class _Refusal(Exception):
    def __init__(self, status, code=None):
        self.answer = status, {"X-Error-Code": code} if code else {}, b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.hub = hub = self.server.hub
        path, _, query = self.path.partition("?")
        self.query = {name: values[0] for name, values in parse_qs(query).items()}
        is_cdn = self.server is hub.servers[1]
        kind = "cdn" if is_cdn else "api" if _API.fullmatch(path) else "resolve"
        hub.requests.append(request := Request(kind, path, self.headers["Authorization"]))
        try:
            fault = hub.fault(request)
            status, headers, content = (*fault, b"") if fault else getattr(self, kind)(path)
        except _Refusal as refusal:
            status, headers, content = refusal.answer
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        request.sent = len(content := b"" if self.command == "HEAD" else content)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = serve

    def api(self, path):
        kind, name, call, revision, folder = _API.fullmatch(path).groups()
        commit = self._commit(f"{kind}/{name}", revision or "main")
        if call != "tree":
            return 200, {}, json.dumps({"id": name, "sha": commit}).encode()
        entries = self._entries(commit, unquote(folder or ""))
        start, headers = int(self.query.get("cursor", 0)), {}
        if (stop := start + self.hub.entries_a_page) < len(entries):
            query = f"recursive={self.query.get('recursive', False)}&cursor={stop}"
            headers["Link"] = f'<{self.hub.endpoint}{path}?{query}>; rel="next"'
        return 200, headers, json.dumps(entries[start:stop]).encode()

    def resolve(self, path):
        repository, revision, name = _RESOLVE.fullmatch(path).groups()
        commit, name = self._commit(repository, revision), unquote(name)
        if self.hub.access == "gated" and not self._is_member():
            raise _Refusal(403 if self.headers["Authorization"] else 401, "GatedRepo")
        if name not in self.hub.commits[commit]:
            raise _Refusal(404, "EntryNotFound")
        if name.endswith((".json", ".csv")):
            # What git itself holds is served by the Hub.
            if "cached" in self.query:
                return self._content(commit, name)
            return 307, {"Location": f"{path}?cached=1"}, b""
        # A link that is asked for with a range is good for no other.
        query = f"Signature={self.hub.signature}&range={quote(self.headers.get('Range', ''))}"
        return 302, {"Location": f"{self.hub.cdn}/{commit}/{quote(name)}?{query}"}, b""

    def cdn(self, path):
        is_valid = self.query["Signature"] == str(self.hub.signature) and self.command == "GET"
        if not is_valid or self.query.get("range") not in (None, self.headers["Range"]):
            raise _Refusal(403)
        return self._content(*unquote(path).split("/", 2)[1:])

    def _is_member(self):
        return self.headers["Authorization"] == f"Bearer {self.hub.token}"

    def _commit(self, repository, revision):
        if repository != REPOSITORY or (self.hub.access == "private" and not self._is_member()):
            raise _Refusal(404, "RepoNotFound") if self.headers["Authorization"] else _Refusal(401)
        if (commit := self.hub.branches.get(unquote(revision), revision)) not in self.hub.commits:
            raise _Refusal(404, "RevisionNotFound")
        return commit

    def _entries(self, commit, folder):
        start, entries = f"{folder}/".lstrip("/"), {}
        is_recursive = self.query.get("recursive", "").lower() == "true"
        for path, content in self.hub.commits[commit].items():
            parts = path.removeprefix(start).split("/") if path.startswith(start) else []
            for depth in range(1, 1 + (len(parts) if is_recursive else min(1, len(parts)))):
                is_file, below = depth == len(parts), start + "/".join(parts[:depth])
                entries[below] = {
                    "type": "file" if is_file else "directory",
                    "oid": hashlib.sha1(content).hexdigest(),
                    "size": len(content) * is_file,
                    "path": below,
                }
        if not entries:
            raise _Refusal(404, "EntryNotFound")
        return list(entries.values())

    def _content(self, commit, name):
        content = self.hub.commits[commit][name]
        if not (self.headers["Range"] and self.hub.takes_ranges):
            return 200, {}, content
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        return 206, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"}, part
