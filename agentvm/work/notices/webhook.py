"""Posts a notice to ntfy, Slack or any URL. The URL is a secret, so no part of it is in any message."""

import base64
import json
import re
from urllib.parse import urlsplit

from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.work.notices.notice import Notice

_TIMEOUT = (5, 10)
_JSON = {"Content-Type": "application/json"}
# ntfy makes an attachment of a message over 4096 bytes, and Slack refuses a section over 3000 characters.
_MAX_MESSAGE_BYTES = 2900
_MAX_SLACK_HEADER = 150

_Request = tuple[dict[str, str], bytes]


class Webhook:
    def __init__(self, secret: str, url: str) -> None:
        """`secret` is the name of the secret that holds `url`."""
        self._url, self._fix = url.strip(), f"check the URL, and run `agentvm secret set {secret}`"
        if not (host := _host(self._url)):
            raise InputError(f"the secret {secret} is not an http or https URL", self._fix)
        # A server of the user's own can have any address, so the secret's name can say what it is.
        if host == "hooks.slack.com":
            self._format = _for_slack
        elif host.startswith("ntfy.") or secret.lower().startswith("ntfy"):
            self._format = _for_ntfy
        else:
            self._format = _for_slack if secret.lower().startswith("slack") else _as_json

    def post(self, notice: Notice) -> None:
        """Raise FailedError if the server refuses this notice, and UnreachableError if it can take none now."""
        import requests  # requests is slow to import, and most commands post nothing.

        headers, body = self._format(notice)
        try:
            # A redirect could hand the notice to another server. The reply's body is never read.
            with requests.post(
                self._url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False, stream=True
            ) as reply:
                status = reply.status_code
        except (OSError, ValueError) as error:  # These include all the errors of requests, whose text has the URL.
            cause = f"its server cannot be reached ({type(error).__name__})"
            raise UnreachableError(cause, f"if this computer is online, {self._fix}") from None
        if status == 429 or status >= 500:
            raise UnreachableError(f"its server answered {status}", f"if that goes on, {self._fix}")
        if not 200 <= status < 300:
            redirect = ", a redirect, which is not followed" if 300 <= status < 400 else ""
            raise FailedError(f"its server answered {status}{redirect}", self._fix)


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return parts.hostname if parts.scheme in ("http", "https") and not re.search(r"\s", url) else None


def _for_ntfy(notice: Notice) -> _Request:
    title = notice.title
    if not re.fullmatch(r"[\w ():.,-]+", title, re.ASCII):
        title = f"=?UTF-8?B?{base64.b64encode(title.encode()).decode()}?="  # ntfy decodes RFC 2047.
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Title": title,
        "Tags": "white_check_mark" if notice.good else "warning",
        "Priority": "high" if notice.is_request else "default",
    }
    return headers, _short_message(notice).encode()


def _for_slack(notice: Notice) -> _Request:
    # Slack finds no mention and no link in plain text. It would fetch a link for a preview, and a guest can put what
    # it has read into the name of a host.
    parts = {"header": notice.title[:_MAX_SLACK_HEADER], "section": _short_message(notice)}
    blocks = [{"type": kind, "text": {"type": "plain_text", "text": parts[kind], "emoji": False}} for kind in parts]
    message = {
        "text": notice.title.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return _JSON, json.dumps(message).encode()


def _as_json(notice: Notice) -> _Request:
    return _JSON, json.dumps(notice.as_json()).encode()


def _short_message(notice: Notice) -> str:
    """Return the message with as much of its lines as fits. The command stays whole, since it may be copied."""
    room = _MAX_MESSAGE_BYTES - len(notice.command.encode())
    return "\n".join(notice.lines).encode()[:room].decode(errors="ignore") + f"\n{notice.command}"
