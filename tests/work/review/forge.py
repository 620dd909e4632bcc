"""A scripted GitHub and GitLab API, for the real `gh` and `glab`."""

import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

TOKEN = "made-up"


class Forge:
    """Holds the pull requests as they were posted. `failures` maps an HTTP method to the status that it gets."""

    def __init__(self):
        self.pulls, self.failures, self.requests = [], {}, []

    def answer(self, method, target, fields):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        self.requests.append((method, path))
        if status := self.failures.get(method):
            return status, {"message": "scripted failure"}
        collection, _, number = path.rpartition("/") if path[-1].isdigit() else (path, "", "")
        if not collection.endswith(("/repos/acme/app/pulls", "/api/v4/projects/acme%2Fapp/merge_requests")):
            return 200, {"data": {"viewer": {"login": "owner"}}, "username": "owner"}  # For `auth status`.
        if method == "GET":
            branch = query.get("source_branch") or query["head"].removeprefix("acme:")
            return 200, [pull for pull in self.pulls if branch in (pull.get("head"), pull.get("source_branch"))]
        if method == "POST":
            number = len(self.pulls) + 1
            url = f"https://forge.example/acme/app/{number}"
            own = {"number": number, "html_url": url} if "head" in fields else {"iid": number, "web_url": url}
            self.pulls.append({"draft": fields["title"].startswith("Draft: "), **own})
        self.pulls[int(number) - 1] |= fields
        return 200, self.pulls[int(number) - 1]


class Handler(BaseHTTPRequestHandler):
    def _serve(self):
        fields = json.loads(self._body() or "{}")
        is_signed_in = TOKEN in self.headers.get("Authorization", "") + self.headers.get("Private-Token", "")
        status, reply = self.server.forge.answer(self.command, self.path, fields) if is_signed_in else (401, {})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Oauth-Scopes", "repo, read:org")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = do_PUT = _serve  # noqa: N815

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        """Keep requests out of the output that tests read."""
